//! The bytes of each token, and the markers among the special ones.
//!
//! Where a marker is a special token, only that token is the marker: the same letters from ordinary
//! tokens are text. So the parser sees such a token as one of Unicode's noncharacters, which are
//! set aside for uses like this.

use zelith_llm::{TokenText, Tokenizer};

const MARKERS: [&str; 23] = [
    "<think>",
    "</think>",
    "[THINK]",
    "[/THINK]",
    "<tool_call>",
    "</tool_call>",
    "<|tool_call|>",
    "<|python_tag|>",
    "[TOOL_CALLS]",
    "[CALL_ID]",
    "[ARGS]",
    "<|tool_call>",
    "<tool_call|>",
    "<|\"|>",
    "<|channel>",
    "<channel|>",
    "<|start|>",
    "<|channel|>",
    "<|constrain|>",
    "<|message|>",
    "<|end|>",
    "<response>",
    "</response>",
];
const SIGNS: std::ops::RangeInclusive<char> = '\u{fdd0}'..='\u{fdef}';

pub struct Vocabulary {
    /// One for each of the model's logits.
    pub tokens: Vec<TokenText>,
    pub end_tokens: Vec<u32>,
    /// Whether the space that starts an answer only marks a word's start, as in SentencePiece.
    pub drops_first_space: bool,
    /// The markers that are special tokens, each with its token and its noncharacter.
    signs: Vec<(&'static str, u32, char)>,
}

impl Vocabulary {
    pub fn new(tokenizer: &Tokenizer, size: usize, stop_tokens: &[u32]) -> Self {
        let tokens = tokenizer.token_texts(size);
        let mut end_tokens = [stop_tokens, tokenizer.end_tokens()].concat();
        end_tokens.retain(|&token| (token as usize) < size);
        let mut vocabulary =
            Self { tokens, end_tokens, drops_first_space: false, signs: Vec::new() };
        let word = vocabulary.find(" a").and_then(|token| tokenizer.decode(&[token]).ok());
        vocabulary.drops_first_space = word.is_some_and(|word| word == "a");
        for (marker, sign) in MARKERS.into_iter().zip(SIGNS) {
            if let Some(token) = vocabulary.find(marker)
                && vocabulary.tokens[token as usize].is_special
            {
                vocabulary.signs.push((marker, token, sign));
            }
        }
        vocabulary
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// Makes `ends` end an answer, and `others` not.
    pub fn end_at(&mut self, ends: &[&str], others: &[&str]) {
        let [ends, others] = [ends, others]
            .map(|names| names.iter().filter_map(|name| self.find(name)).collect::<Vec<_>>());
        self.end_tokens.extend(ends);
        self.end_tokens.retain(|token| !others.contains(token));
    }

    /// `text` as the parser would see it, had the model used special tokens for its markers.
    pub fn spell(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for &(marker, _, sign) in &self.signs {
            text = text.replace(marker, &sign.to_string());
        }
        text
    }

    /// A special token that is no marker adds nothing.
    pub fn append_spelled(&self, token: u32, bytes: &mut Vec<u8>) {
        match self.sign_of(token) {
            Some(sign) => bytes.extend(sign.to_string().bytes()),
            None => bytes.extend(self.text_of(token)),
        }
    }

    /// What the parser sees of a `token`, given the `text` that it completes.
    pub fn spell_token(&self, token: Option<u32>, text: &str) -> String {
        let mut spelled = self.without_signs(text);
        spelled.extend(token.and_then(|token| self.sign_of(token)));
        spelled
    }

    /// Nothing for a special token.
    pub fn text_of(&self, token: u32) -> &[u8] {
        self.tokens.get(token as usize).filter(|it| !it.is_special).map_or(&[], |it| &it.bytes)
    }

    fn sign_of(&self, token: u32) -> Option<char> {
        self.signs.iter().find(|it| it.1 == token).map(|it| it.2)
    }

    pub fn token_of(&self, sign: char) -> Option<u32> {
        self.signs.iter().find(|it| it.2 == sign).map(|it| it.1)
    }

    /// The reverse of [`spell`](Self::spell), for markers that turn out to be quoted.
    pub fn unspell(&self, text: &str) -> String {
        self.signs
            .iter()
            .fold(text.to_owned(), |text, &(marker, _, sign)| text.replace(sign, marker))
    }

    /// Drops the noncharacters that stand for markers.
    pub fn without_signs(&self, text: &str) -> String {
        text.replace(
            |character| SIGNS.contains(&character) && self.token_of(character).is_some(),
            "",
        )
    }

    fn find(&self, name: &str) -> Option<u32> {
        self.tokens.iter().rposition(|it| it.bytes == name.as_bytes()).map(|token| token as u32)
    }
}
