//! Before a collective, the ranks compare what they are about to do.
//!
//! With different sizes or calls oneCCL hangs, or writes past a buffer. And a rank that returned
//! early with an error of its own would leave the others waiting.

use crate::{Error, Result, session::Session};

/// A number, a byte that says whether the rank failed, and a text that is padded with zeros.
const RECORD_BYTES: usize = 512;
const NUMBER_BYTES: usize = size_of::<u64>();

/// What one rank is about to do.
pub(crate) struct Intent {
    /// The call, with everything in which the ranks must agree.
    pub call: String,
    /// The one thing in which they may differ.
    pub number: usize,
}

/// Returns every rank's number if all can make the same call, and otherwise the reason why not.
/// The inner result is the same on every rank.
pub(crate) fn agree(
    session: &Session,
    ranks: usize,
    own: Result<Intent, &Error>,
) -> Result<Result<Vec<usize>>> {
    let (number, text) = match &own {
        Ok(Intent { call, number }) => (*number as u64, call.clone()),
        Err(error) => (0, error.to_string()),
    };
    let text = &text[..text.floor_char_boundary(RECORD_BYTES - NUMBER_BYTES - 1)];
    let mut record = [&number.to_le_bytes()[..], &[own.is_err().into()], text.as_bytes()].concat();
    record.resize(RECORD_BYTES, 0);

    let mut records = vec![[0; RECORD_BYTES]; ranks];
    session.all_gather(&record, &vec![RECORD_BYTES; ranks], |rank, offset, piece| {
        records[rank][offset..][..piece.len()].copy_from_slice(piece);
    })?;
    Ok(judge(&records))
}

fn judge(records: &[[u8; RECORD_BYTES]]) -> Result<Vec<usize>> {
    let bytes = |rank: usize| &records[rank][NUMBER_BYTES + 1..];
    let text = |rank| String::from_utf8_lossy(bytes(rank)).trim_end_matches('\0').to_owned();
    if let Some(rank) = records.iter().position(|record| record[NUMBER_BYTES] != 0) {
        return Err(Error::RankFailed { rank, reason: text(rank) });
    }
    if let Some(rank) = (1..records.len()).find(|&rank| bytes(rank) != bytes(0)) {
        return Err(Error::Mismatch { first: text(0), rank, other: text(rank) });
    }
    let number = |record: &[u8; _]| u64::from_le_bytes(std::array::from_fn(|at| record[at]));
    Ok(records.iter().map(|record| number(record) as usize).collect())
}
