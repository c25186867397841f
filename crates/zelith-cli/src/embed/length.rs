//! How many tokens a model takes.

use anyhow::Result;

use crate::hub::ModelFiles;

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

pub struct Length {
    /// The smallest limit that the model's settings state, special tokens included.
    pub stated: Option<usize>,
    /// The position of a text's first token.
    pub first_position: usize,
}

impl Length {
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let sentences = files.optional_settings("sentence_bert_config.json")?;
        let tokenizer = files.optional_settings("tokenizer_config.json")?;
        let config = files.optional_settings("config.json")?;
        let first_position = match config.text("model_type")? {
            Some(kind) if ROBERTA_KINDS.contains(&kind) => {
                config.integer("pad_token_id")?.unwrap_or(1).clamp(0, LONGEST_REAL_LENGTH) + 1
            }
            _ => 0,
        };
        let limits = [
            sentences.integer("max_seq_length")?,
            tokenizer.integer("model_max_length")?,
            config.integer("max_position_embeddings")?.map(|it| it.saturating_sub(first_position)),
        ];
        let real = limits.into_iter().flatten().filter(|it| (1..=LONGEST_REAL_LENGTH).contains(it));
        Ok(Self {
            stated: real.min().map(|limit| limit as usize),
            first_position: first_position as usize,
        })
    }
}
