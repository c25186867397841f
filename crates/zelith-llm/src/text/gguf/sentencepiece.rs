//! SentencePiece's BPE: merges over a whole text's characters, with `▁` for a space, and the tokens
//! `<0x00>` to `<0xFF>` for a character that has none.

use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::{self, fuse::Fuse, strip::Strip};
use tokenizers::models::bpe::Merges;
use tokenizers::normalizers::{self, Prepend, Replace};
use zelith_gguf::Value;

use super::keys::Keys;
use super::vocabulary::{Family, Kind, MAX_MERGES, Vocabulary};
use crate::Result;

const SPACE: &str = "▁";
/// Finding a token's merges takes the square of its length. Real ones have under 100 bytes.
const MAX_PIECE_BYTES: usize = 256;

/// Llama 2, Mistral, Phi-3 and Gemma 3, whose files have a score for each token and no merges.
pub fn from_scores(keys: &Keys<'_>, vocabulary: &Vocabulary<'_>) -> Result<Family> {
    let scores = keys.numbers("scores", vocabulary.tokens().len())?;
    let scores = scores.ok_or_else(|| keys.error("it lacks tokenizer.ggml.scores"))?;
    let mut merges = Vec::new();
    for (token, score) in vocabulary.tokens().zip(scores).filter(|it| it.0.kind == Kind::Normal) {
        if token.text.len() > MAX_PIECE_BYTES {
            return Err(keys.error(format!("a token has more than {MAX_PIECE_BYTES} bytes")));
        }
        for (at, _) in token.text.char_indices().skip(1) {
            let (left, right) = token.text.split_at(at);
            if vocabulary.id(left).is_some() && vocabulary.id(right).is_some() {
                merges.push((score, left, right));
            }
        }
        if merges.len() > MAX_MERGES {
            return Err(keys.error(format!("its tokens make more than {MAX_MERGES} merges")));
        }
    }
    // Among equal scores, as all runs of spaces have, SentencePiece merges the leftmost pair. That
    // is the one whose left side has grown longest.
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.len().cmp(&a.1.len())));
    let merges = merges.into_iter().map(|(_, left, right)| (left.to_owned(), right.to_owned()));
    let adds_space = keys.get("add_space_prefix", "true or false", Value::as_bool)?.unwrap_or(true);
    build(keys, vocabulary, merges.collect(), adds_space)
}

/// Gemma 4, whose files list the merges.
pub fn from_merges(keys: &Keys<'_>, vocabulary: &Vocabulary<'_>) -> Result<Family> {
    build(keys, vocabulary, vocabulary.listed_merges(keys)?, false)
}

/// With `adds_space`, one goes before the text and after each special token.
fn build(
    keys: &Keys<'_>,
    vocabulary: &Vocabulary<'_>,
    merges: Merges,
    adds_space: bool,
) -> Result<Family> {
    let mut bpe = vocabulary.bpe(merges).byte_fallback(true);
    if let Some(unknown) = vocabulary.id_under(keys, "unknown_token_id")? {
        bpe = bpe.unk_token(vocabulary.text(unknown).to_owned());
    }
    let assemble = || {
        let mut encoding = vec![Replace::new(" ", SPACE)?.into()];
        let mut decoding =
            vec![Replace::new(SPACE, " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
        if adds_space {
            encoding.push(Prepend::new(SPACE.to_owned()).into());
            decoding.push(Strip::new(' ', 1, 0).into());
        }
        let mut tokenizer = tokenizers::Tokenizer::new(bpe.build()?);
        tokenizer.with_normalizer(Some(normalizers::Sequence::new(encoding)))?;
        tokenizer.with_decoder(Some(decoders::sequence::Sequence::new(decoding)));
        tokenizers::Result::Ok(Family { tokenizer, adds_start: true })
    };
    assemble().map_err(|error| keys.error(error))
}
