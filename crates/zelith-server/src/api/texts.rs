//! `prompt` and `input`, which are one text or several, as strings or as tokens.

use serde::Deserialize;
use serde_json::Value;

use super::{ApiResult, Fields};

pub enum Texts {
    Strings(Vec<String>),
    Tokens(Vec<Vec<u32>>),
}

impl Texts {
    pub fn read(fields: &Fields<'_>, name: &str, most: usize) -> ApiResult<Self> {
        let wanted = format!("a string, a list of tokens, or a list of 1 to {most} of either");
        let texts = fields.read(name, wanted, |value| {
            let texts = match value.get(0).unwrap_or(value) {
                Value::String(one) if value.is_string() => Self::Strings(vec![one.clone()]),
                Value::String(_) => Self::Strings(Vec::deserialize(value).ok()?),
                Value::Number(_) => Self::Tokens(vec![Vec::deserialize(value).ok()?]),
                _ => Self::Tokens(Vec::deserialize(value).ok()?),
            };
            (1..=most).contains(&texts.count()).then_some(texts)
        })?;
        texts.ok_or_else(|| fields.missing(name))
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Strings(all) => all.len(),
            Self::Tokens(all) => all.len(),
        }
    }
}
