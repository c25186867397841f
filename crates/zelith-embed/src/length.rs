//! How many tokens a model takes.

use crate::Result;
use crate::config::Config;
use crate::error::require;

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
        if let Some(chosen) = chosen {
            require!(
                chosen <= most,
                "the model has positions for {most} tokens, so its length cannot be {chosen}"
            );
        }
        let stated = chosen.or(own).map(|limit| limit.min(most)).or(positions);
        Ok(Self { stated, counts_after: counts_after.map(|padding| padding as u32) })
    }
}
