//! What the host tells the device about a step: one array of integers, so that it is one copy.

use zelith::{Array, DType, Graph, Value};

use super::{PAGE, Storage};
use crate::Result;

/// The name of that input.
pub(crate) const STEP: &str = "step";
/// As a slot of the cache or of the recurrent state: none is read, or nothing is written.
const NO_SLOT: i32 = -1;

/// The size of a step. Its rows are `tokens` of the first sequence, then of the second.
///
/// A sequence with fewer tokens is padded at the front. So its last token is always in its last
/// row, and attention never reaches past what has been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Batch {
    pub sequences: usize,
    pub tokens: usize,
}

/// One sequence's share of a step. The default is padding, which changes nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sequence<'a> {
    /// How many tokens the cache holds already.
    pub start: usize,
    pub tokens: &'a [u32],
    pub pages: &'a [usize],
    /// The slot that the recurrent state is read from, unless it starts as zeros.
    pub state_before: Option<usize>,
    pub state_after: Option<usize>,
}

/// The step as a graph sees it. All are `i32`.
pub(super) struct StepInputs {
    /// `[rows]`.
    pub tokens: Value,
    /// `[rows]`: each token's place in its sequence.
    pub positions: Value,
    /// `[rows]`: `page · PAGE + row of the page`, or -1 for padding.
    pub slots: Value,
    /// `[sequences]`: the tokens in the cache, this step's included.
    pub lengths: Value,
    /// `[sequences]`: how many of the rows are padding.
    pub padding: Value,
    /// `[sequences]`: a slot of the recurrent state, or -1.
    pub states_before: Value,
    pub states_after: Value,
    /// `[sequences, pages of a context]`.
    pub table: Value,
}

impl Batch {
    pub const ONE_TOKEN: Self = Self { sequences: 1, tokens: 1 };

    pub fn rows(self) -> usize {
        self.sequences * self.tokens
    }

    /// The lengths of the fields of [`StepInputs`].
    fn sections(self, storage: &Storage) -> [usize; 8] {
        let (rows, count) = (self.rows(), self.sequences);
        [rows, rows, rows, count, count, count, count, count * storage.context.div_ceil(PAGE)]
    }

    /// The input for these sequences, which may be fewer than the batch holds.
    pub fn input(self, storage: &Storage, sequences: &[Sequence<'_>]) -> Result<Array> {
        let lens = self.sections(storage);
        let mut sections = lens.map(|len| vec![0; len]);
        let [tokens, positions, slots, lengths, padding, before, after, table] = &mut sections;
        slots.fill(NO_SLOT);
        let slot = |slot: Option<usize>| slot.map_or(NO_SLOT, |slot| slot as i32);
        for (index, table) in table.chunks_mut(lens[7] / self.sequences).enumerate() {
            let sequence = sequences.get(index).copied().unwrap_or_default();
            let first_row = (index + 1) * self.tokens - sequence.tokens.len();
            for (offset, &token) in sequence.tokens.iter().enumerate() {
                let (row, position) = (first_row + offset, sequence.start + offset);
                tokens[row] = token as i32;
                positions[row] = position as i32;
                slots[row] = (sequence.pages[position / PAGE] * PAGE + position % PAGE) as i32;
            }
            lengths[index] = (sequence.start + sequence.tokens.len()) as i32;
            padding[index] = (self.tokens - sequence.tokens.len()) as i32;
            before[index] = slot(sequence.state_before);
            after[index] = slot(sequence.state_after);
            for (entry, &page) in table.iter_mut().zip(sequence.pages) {
                *entry = page as i32;
            }
        }
        let all = sections.concat();
        Ok(Array::from_vec(&[all.len()], all).map_err(zelith::Error::from)?)
    }
}

impl StepInputs {
    pub fn declare(g: &Graph, storage: &Storage, batch: Batch) -> Result<Self> {
        let lens = batch.sections(storage);
        let all = g.input(STEP, DType::I32, &[lens.iter().sum()])?;
        let sections = g.split(&all, 0, &lens)?;
        Ok(Self {
            tokens: sections[0].clone(),
            positions: sections[1].clone(),
            slots: sections[2].clone(),
            lengths: sections[3].clone(),
            padding: sections[4].clone(),
            states_before: sections[5].clone(),
            states_after: sections[6].clone(),
            table: g.reshape(&sections[7], &[batch.sequences, lens[7] / batch.sequences])?,
        })
    }
}
