//! A file's tokens and merges.

use std::borrow::Cow;
use std::collections::HashMap;

use tokenizers::models::bpe::{BPE, BpeBuilder, Merges, Vocab};
use zelith_gguf::Value;

use super::keys::Keys;
use crate::Result;

const MAX_TOKENS: usize = 1 << 20;
pub const MAX_MERGES: usize = 1 << 22;
const MAX_TOKEN_BYTES: usize = 4096;

// The values of `tokenizer.ggml.token_type`, which are SentencePiece's.
const UNKNOWN: u8 = 2;
const CONTROL: u8 = 3;
const USER_DEFINED: u8 = 4;
const UNUSED: u8 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Merges make it.
    Normal,
    /// It is found whole in any text, and shown.
    UserDefined,
    /// It is found whole except in a message, and never shown.
    Control,
}

pub struct Token<'a> {
    pub text: Cow<'a, str>,
    pub kind: Kind,
}

pub struct Vocabulary<'a> {
    tokens: Vec<Token<'a>>,
    ids: HashMap<&'a str, u32>,
    is_sentencepiece: bool,
}

/// What each kind of tokenizer makes of a vocabulary.
pub struct Family {
    pub tokenizer: tokenizers::Tokenizer,
    /// Whether a text begins with the start token, where the file does not say.
    pub adds_start: bool,
}

impl<'a> Vocabulary<'a> {
    pub fn read(keys: &Keys<'a>, is_sentencepiece: bool) -> Result<Self> {
        check_count(keys, "tokens", MAX_TOKENS)?;
        let texts = keys.strings("tokens")?;
        if texts.is_empty() {
            return Err(keys.error("tokenizer.ggml.tokens is empty"));
        }
        let types = keys.numbers("token_type", texts.len())?;
        let (mut tokens, mut ids) = (Vec::new(), HashMap::with_capacity(texts.len()));
        for (id, text) in texts.into_iter().enumerate() {
            if text.len() > MAX_TOKEN_BYTES {
                return Err(keys.error(format!("token {id} has more than {MAX_TOKEN_BYTES} bytes")));
            }
            let stated = types.as_ref().map(|types| types[id] as u8);
            if stated == Some(UNUSED) || text.is_empty() || ids.contains_key(text) {
                // Each id needs a text of its own. This one is made of a noncharacter, so that it
                // is in no prompt.
                tokens.push(Token {
                    text: format!("\u{ffff}{id}\u{ffff}").into(),
                    kind: Kind::Control,
                });
                continue;
            }
            let kind = match stated {
                Some(UNKNOWN | CONTROL) => Kind::Control,
                Some(USER_DEFINED) => Kind::UserDefined,
                _ => Kind::Normal,
            };
            ids.insert(text, id as u32);
            tokens.push(Token { text: text.into(), kind });
        }
        Ok(Self { tokens, ids, is_sentencepiece })
    }

    /// In the order of their ids.
    pub fn tokens(&self) -> impl ExactSizeIterator<Item = &Token<'a>> {
        self.tokens.iter()
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        self.ids.get(text).copied()
    }

    pub fn text(&self, id: u32) -> &str {
        &self.tokens[id as usize].text
    }

    pub fn kind(&self, id: u32) -> Kind {
        self.tokens[id as usize].kind
    }

    pub fn make_control(&mut self, id: u32) {
        self.tokens[id as usize].kind = Kind::Control;
    }

    /// The token that a key such as `bos_token_id` names. Files say that there is none by an id
    /// that is out of range.
    pub fn id_under(&self, keys: &Keys<'_>, key: &str) -> Result<Option<u32>> {
        let usual = match key {
            "unknown_token_id" => Some(0),
            "bos_token_id" => Some(1),
            "eos_token_id" => Some(2),
            _ => None,
        };
        let stated = keys.get(key, "a whole number", Value::as_i64)?;
        let mut ids = stated.into_iter().chain(usual.filter(|_| self.is_sentencepiece));
        Ok(ids.find(|id| (0..self.tokens.len() as i64).contains(id)).map(|id| id as u32))
    }

    /// The merges that the file lists, without those that would spell a control token out of a
    /// user's text. Some real files list a few whose tokens they lack, which can never apply.
    pub fn listed_merges(&self, keys: &Keys<'_>) -> Result<Merges> {
        check_count(keys, "merges", MAX_MERGES)?;
        let (mut merges, mut joined) = (Vec::new(), String::new());
        for (rank, merge) in keys.strings("merges")?.into_iter().enumerate() {
            // The first token may itself begin with a space.
            let Some((space, _)) = merge.match_indices(' ').find(|(at, _)| *at > 0) else {
                return Err(
                    keys.error(format!("merge {rank} is not two tokens with a space between"))
                );
            };
            let (left, right) = (&merge[..space], &merge[space + 1..]);
            joined.clear();
            joined.extend([left, right]);
            let is_text = self.id(&joined).is_some_and(|id| self.kind(id) != Kind::Control);
            if is_text && self.id(left).is_some() && self.id(right).is_some() {
                merges.push((left.to_owned(), right.to_owned()));
            }
        }
        Ok(merges)
    }

    pub fn bpe(&self, merges: Merges) -> BpeBuilder {
        let ids = self.tokens().zip(0..).map(|(token, id)| (token.text.clone().into_owned(), id));
        BPE::builder().vocab_and_merges(ids.collect::<Vocab>(), merges)
    }
}

fn check_count(keys: &Keys<'_>, name: &str, limit: usize) -> Result<()> {
    match keys.get(name, "an array of strings", Value::as_array_len)? {
        Some(count) if count > limit => {
            Err(keys.error(format!("it has {count} {name}, but the limit is {limit}")))
        }
        _ => Ok(()),
    }
}
