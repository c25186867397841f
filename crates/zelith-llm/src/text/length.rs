//! Refuses a text that is far too long, before it costs the memory of tokenizing it whole.

use tokenizers::Tokenizer;

use super::failure;
use crate::{Error, Result};

const PIECE_BYTES: usize = 64 << 10;
/// Cutting a word or a special token in two adds a few tokens, which the whole text does not have.
const TOKENS_PER_CUT: usize = 64;

/// The tokens of `text`, with the tokenizer's own start token if `adds_start`.
pub(super) fn encode(
    tokenizer: &Tokenizer,
    text: &str,
    adds_start: bool,
    context: Option<usize>,
) -> Result<Vec<u32>> {
    check(tokenizer, text, context)?;
    Ok(tokenizer.encode_fast(text, adds_start).map_err(failure)?.get_ids().to_vec())
}

/// Counts the tokens of `text` a piece at a time, and stops once they surely exceed `context`.
fn check(tokenizer: &Tokenizer, text: &str, context: Option<usize>) -> Result<()> {
    let Some(context) = context else { return Ok(()) };
    let (mut rest, mut fewest) = (text, 0);
    while rest.len() > PIECE_BYTES {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        let count = tokenizer.encode_fast(piece, false).map_err(failure)?.len();
        fewest += count.saturating_sub(TOKENS_PER_CUT);
        if fewest > context {
            return Err(Error::TextTooLong { tokens: fewest, context });
        }
    }
    Ok(())
}
