//! Texts as padded batches of tokens.

use std::cmp::Reverse;

use anyhow::{Context, Result, anyhow};
use tokenizers::{Encoding, PostProcessor, TruncationDirection};

use super::Text;
use super::length::Length;
use crate::console;
use crate::hub::ModelFiles;

/// Bounds a batch's memory, padding included.
const TOKENS_PER_BATCH: usize = 4096;
/// Each shape is planned anew, so many batches share a few widths.
const WIDTH_STEP: usize = 16;
const USUAL_LENGTH: usize = 512;
const CUTS_SHOWN: usize = 5;
/// Tokenizing takes some hundred bytes of memory for each byte, so only the start of a long text is
/// tokenized: first this much, and then twice as much until that is enough.
const FIRST_BYTES: usize = 16 << 10;
/// Where the doubling ends, if a text is nearly all spaces or one endless word.
const MOST_BYTES: usize = 512 << 10;
/// It ends later for a model that takes very long texts.
const MOST_BYTES_PER_TOKEN: usize = 32;
/// The last tokens of a text's start may not be those of the whole text, so this many are spare.
const SPARE_TOKENS: usize = 256;

/// Texts of similar length, to run together.
pub struct Batch {
    /// Each text's position among all, and its tokens.
    pub rows: Vec<(usize, Vec<u32>)>,
    pub width: usize,
    pub padding: u32,
    pub first_position: usize,
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The most tokens that the model takes, special ones included.
    length: usize,
    padding: u32,
    first_position: usize,
}

impl Tokenizer {
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let path = files.require(&["tokenizer.json"])?;
        let unreadable = |error| anyhow!("cannot read {}: {error}", path.display());
        let json = zelith_files::read_text(&path)?;
        let json = json.with_context(|| format!("{} is gone", path.display()))?;
        let mut inner: tokenizers::Tokenizer = json.parse().map_err(unreadable)?;
        let Length { stated, first_position } = Length::read(files)?;
        let own = inner.get_truncation().map(|truncation| truncation.max_length);
        let padding = inner.get_padding().map_or(0, |padding| padding.pad_id);
        inner.with_padding(None).with_truncation(None).map_err(unreadable)?;
        Ok(Self { inner, length: stated.or(own).unwrap_or(USUAL_LENGTH), padding, first_position })
    }

    /// Tokenizes `texts`, says which had to be cut, and groups them, the longest first.
    pub fn batches(&self, texts: &[Text]) -> Result<Vec<Batch>> {
        let (mut rows, mut cuts) = (Vec::new(), 0);
        for (position, Text { place, content }) in texts.iter().enumerate() {
            let (tokens, cut) = self
                .tokens(content)
                .map_err(|error| anyhow!("cannot tokenize {place}: {error}"))?;
            if let Some(cut) = cut {
                cuts += 1;
                if cuts <= CUTS_SHOWN {
                    console::note(format_args!("{place} {cut}"));
                }
            }
            rows.push((position, tokens));
        }
        if cuts > CUTS_SHOWN {
            console::note(format_args!("{cuts} texts in all were cut"));
        }
        rows.sort_by_key(|(_, tokens)| Reverse(tokens.len()));

        let one_batch =
            rows.first().is_some_and(|row| row.1.len() * rows.len() <= TOKENS_PER_BATCH);
        let step = if one_batch { 1 } else { WIDTH_STEP };
        let mut rows = rows.into_iter().peekable();
        let mut batches = Vec::new();
        while let Some((_, longest)) = rows.peek() {
            let width = longest.len().next_multiple_of(step).min(self.length).max(longest.len());
            let width = width.max(1);
            let rows = rows.by_ref().take((TOKENS_PER_BATCH / width).max(1)).collect();
            let Self { padding, first_position, .. } = *self;
            batches.push(Batch { rows, width, padding, first_position });
        }
        Ok(batches)
    }

    /// The tokens that fit, and what to tell the user if that is not all.
    fn tokens(&self, text: &str) -> tokenizers::Result<(Vec<u32>, Option<String>)> {
        let special = self.inner.get_post_processor().map_or(0, |post| post.added_tokens(false));
        let (mut encoding, bytes) = self.encode_start(text)?;
        let count = encoding.len() + special;
        encoding.truncate(self.length.saturating_sub(special), 0, TruncationDirection::Right);
        encoding.take_overflowing();
        let tokens = self.inner.post_process(encoding, None, true)?.get_ids().to_vec();
        let kept = tokens.len();
        let cut = match (bytes == text.len(), count > kept) {
            (true, false) => None,
            (true, true) => Some(format!("has {count} tokens, and was cut to the model's {kept}")),
            (false, true) => {
                Some(format!("has {} bytes, and was cut to the model's {kept} tokens", text.len()))
            }
            (false, false) => Some(format!(
                "has {} bytes, and was cut to its first {bytes}, which make only {kept} tokens",
                text.len()
            )),
        };
        Ok((tokens, cut))
    }

    /// The tokens of as much of `text` as the model can take, and how many bytes that was.
    fn encode_start(&self, text: &str) -> tokenizers::Result<(Encoding, usize)> {
        let most = MOST_BYTES.max(self.length.saturating_mul(MOST_BYTES_PER_TOKEN));
        let mut bytes = FIRST_BYTES;
        loop {
            let start = start_of(text, bytes);
            let encoding = self.inner.encode_fast(start, false)?;
            let is_enough = encoding.len().saturating_sub(SPARE_TOKENS) > self.length;
            if is_enough || start.len() == text.len() || bytes >= most {
                return Ok((encoding, start.len()));
            }
            bytes *= 2;
        }
    }
}

/// At most `bytes` of `text`. It ends with a whole word, unless that would lose half of it.
fn start_of(text: &str, bytes: usize) -> &str {
    let start = &text[..text.floor_char_boundary(bytes)];
    match start.rfind(char::is_whitespace) {
        Some(end) if start.len() < text.len() && end > bytes / 2 => &start[..end],
        _ => start,
    }
}
