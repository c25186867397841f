//! Each token's own bytes, for grammars and for log-probabilities.

use std::collections::HashMap;

use super::Tokenizer;

/// What a token adds to a text, which need not be whole characters.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct TokenText {
    /// For a special token, its name.
    pub bytes: Vec<u8>,
    pub is_special: bool,
}

impl Tokenizer {
    /// Those of the first `count` tokens. One that the tokenizer lacks is empty.
    #[doc(hidden)]
    pub fn token_texts(&self, count: usize) -> Vec<TokenText> {
        let decoder = serde_json::to_string(&self.inner.get_decoder()).unwrap_or_default();
        let alphabet = decoder.contains("\"ByteLevel\"").then(byte_level_alphabet);
        let added = self.inner.get_added_tokens_decoder();
        let text = |token| {
            if let Some(added) = added.get(&token) {
                let mut bytes = added.content.clone().into_bytes();
                if !added.special && alphabet.is_none() {
                    bytes = sentencepiece_bytes(&added.content);
                }
                return TokenText { bytes, is_special: added.special };
            }
            let name = self.inner.id_to_token(token).unwrap_or_default();
            let bytes = match &alphabet {
                Some(alphabet) => {
                    let bytes: Option<_> =
                        name.chars().map(|it| alphabet.get(&it).copied()).collect();
                    bytes.unwrap_or_else(|| name.into_bytes())
                }
                None => sentencepiece_bytes(&name),
            };
            TokenText { bytes, is_special: false }
        };
        (0..).take(count).map(text).collect()
    }
}

/// GPT-2 writes a printable byte as itself, and the others as U+0100 onwards.
fn byte_level_alphabet() -> HashMap<char, u8> {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    let (printable, others): (Vec<u8>, Vec<u8>) = (0..=255).partition(is_printable);
    printable.into_iter().map(|byte| (byte.into(), byte)).chain(('\u{100}'..).zip(others)).collect()
}

fn sentencepiece_bytes(name: &str) -> Vec<u8> {
    let digits = name.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    match digits.filter(|it| it.len() == 2).and_then(|it| u8::from_str_radix(it, 16).ok()) {
        Some(byte) => vec![byte],
        None => name.replace('▁', " ").into_bytes(),
    }
}
