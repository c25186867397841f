//! Texts as padded batches of tokens.

use std::cmp::Reverse;

use anyhow::{Result, anyhow};
use tokenizers::{PostProcessor, TruncationDirection};

use super::Text;
use crate::console;
use crate::hub::ModelFiles;

/// Bounds a batch's memory, padding included.
const TOKENS_PER_BATCH: usize = 4096;
/// Each shape is planned anew, so many batches share a few widths.
const WIDTH_STEP: usize = 16;
const USUAL_LENGTH: usize = 512;
/// Settings that state no limit hold a huge number in its place.
const LONGEST_REAL_LENGTH: u64 = 1 << 20;
const CUTS_SHOWN: usize = 5;

/// Texts of similar length, to run together.
pub struct Batch {
    /// Each text's position among all, and its tokens.
    pub rows: Vec<(usize, Vec<u32>)>,
    pub width: usize,
    pub padding: u32,
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The most tokens that the model takes, special ones included.
    length: usize,
    padding: u32,
}

impl Tokenizer {
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let path = files.require(&["tokenizer.json"])?;
        let unreadable = |error| anyhow!("cannot read {}: {error}", path.display());
        let mut inner = tokenizers::Tokenizer::from_file(&path).map_err(unreadable)?;
        let mut limits = Vec::new();
        for (file, key) in [
            ("sentence_bert_config.json", "max_seq_length"),
            ("tokenizer_config.json", "model_max_length"),
            ("config.json", "max_position_embeddings"),
        ] {
            let limit = files.optional_settings(file)?[key].as_u64();
            limits.extend(limit.filter(|limit| (1..=LONGEST_REAL_LENGTH).contains(limit)));
        }
        let stated = limits.into_iter().min().map(|limit| limit as usize);
        let own = inner.get_truncation().map(|truncation| truncation.max_length);
        let padding = inner.get_padding().map_or(0, |padding| padding.pad_id);
        inner.with_padding(None).with_truncation(None).map_err(unreadable)?;
        Ok(Self { inner, length: stated.or(own).unwrap_or(USUAL_LENGTH), padding })
    }

    /// Tokenizes `texts`, says which had to be cut, and groups them, the longest first.
    pub fn batches(&self, texts: &[Text]) -> Result<Vec<Batch>> {
        let (mut rows, mut cuts) = (Vec::new(), 0);
        for (position, Text { place, content }) in texts.iter().enumerate() {
            let (tokens, full_length) = self
                .tokens(content)
                .map_err(|error| anyhow!("cannot tokenize {place}: {error}"))?;
            if full_length > tokens.len() {
                cuts += 1;
                if cuts <= CUTS_SHOWN {
                    console::note(format_args!(
                        "{place} has {full_length} tokens, and was cut to the model's {}",
                        tokens.len()
                    ));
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
            batches.push(Batch { rows, width, padding: self.padding });
        }
        Ok(batches)
    }

    /// The tokens that fit, and how many the whole text has.
    fn tokens(&self, text: &str) -> tokenizers::Result<(Vec<u32>, usize)> {
        let special = self.inner.get_post_processor().map_or(0, |post| post.added_tokens(false));
        let mut encoding = self.inner.encode_fast(text, false)?;
        let full_length = encoding.len() + special;
        encoding.truncate(self.length.saturating_sub(special), 0, TruncationDirection::Right);
        encoding.take_overflowing();
        Ok((self.inner.post_process(encoding, None, true)?.get_ids().to_vec(), full_length))
    }
}
