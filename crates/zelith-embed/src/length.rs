//! How many tokens a model takes, and what is lost of a text that has more.

use std::fmt;

use crate::config::Config;
use crate::{Error, Result};

/// Settings that state no limit hold a huge number in its place.
const LONGEST_REAL_LENGTH: i64 = 1 << 20;
/// These count positions from just after the padding token, as RoBERTa does.
const ROBERTA_KINDS: [&str; 11] = [
    "camembert",
    "data2vec-text",
    "ibert",
    "longformer",
    "luke",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
];

pub(crate) struct Length {
    /// The limit that was chosen or that the settings state, special tokens included.
    pub stated: Option<usize>,
    /// The padding token of a model that counts positions from after it.
    pub counts_after: Option<u32>,
}

impl Length {
    pub fn read(config: &Config, chosen: Option<usize>) -> Result<Self> {
        let counts_after = match config.model.text("model_type")? {
            // Its code ignores the setting.
            Some("mpnet") => Some(1),
            Some(kind) if ROBERTA_KINDS.contains(&kind) => Some(
                config.model.integer("pad_token_id")?.unwrap_or(1).clamp(0, LONGEST_REAL_LENGTH),
            ),
            _ => None,
        };
        let real = |limit: Option<i64>| {
            limit.filter(|it| (1..=LONGEST_REAL_LENGTH).contains(it)).map(|it| it as usize)
        };
        let unused = counts_after.map_or(0, |padding| padding + 1);
        let positions = config.model.integer("max_position_embeddings")?;
        let positions = real(positions.map(|count| count.saturating_sub(unused)));
        let trained = real(config.transformer.integer("max_seq_length")?);
        let own = trained.or(real(config.tokenizer.integer("model_max_length")?));
        let most = positions.unwrap_or(LONGEST_REAL_LENGTH as usize);
        if let Some(chosen) = chosen.filter(|&chosen| chosen > most) {
            return Err(Error::Invalid(format!(
                "the model has positions for {most} tokens, so its length cannot be {chosen}"
            )));
        }
        let stated = chosen.or(own).map(|limit| limit.min(most)).or(positions);
        Ok(Self { stated, counts_after: counts_after.map(|padding| padding as u32) })
    }
}

/// What was lost of a text that is too long. It reads as the rest of a sentence about that text,
/// such as "has 600 tokens, and was cut to the model's 512".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The size of the text, and how much of it was tokenized.
    pub(crate) bytes: usize,
    pub(crate) bytes_read: usize,
    /// How many tokens that made, and how many of them the model saw.
    pub(crate) tokens: usize,
    pub(crate) kept: usize,
}

impl Cut {
    pub(crate) fn loses_something(&self) -> bool {
        self.bytes_read < self.bytes || self.kept < self.tokens
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, bytes_read, tokens, kept } = self;
        if bytes_read == bytes {
            write!(f, "has {tokens} tokens, and was cut to the model's {kept}")
        } else if kept < tokens {
            write!(f, "has {bytes} bytes, and was cut to the model's {kept} tokens")
        } else {
            write!(
                f,
                "has {bytes} bytes, and was cut to {bytes_read} of them, which make only {kept} tokens"
            )
        }
    }
}
