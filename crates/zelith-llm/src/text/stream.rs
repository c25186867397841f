//! Text from tokens that come one at a time. A token may end in the middle of a character.

use std::char::REPLACEMENT_CHARACTER;
use std::iter::FusedIterator;

use super::Tokenizer;
use crate::{Finish, Result, StopStrings, Tokens};

/// The most tokens of a prompt that are searched for the start of its last character.
const LOOK_BACK: usize = 8;

/// Turns tokens into text that never splits a character. [`Tokenizer::decoder`] makes one.
#[derive(Debug)]
pub struct TextDecoder<'a> {
    tokenizer: &'a Tokenizer,
    /// The latest tokens that were given out, then those held back. A token's text can depend on
    /// the one before: some tokenizers drop the space at the start of a text.
    window: Vec<u32>,
    /// How many were given out, and their text.
    given: (usize, String),
}

impl<'a> TextDecoder<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer, prompt: &[u32]) -> Result<Self> {
        for start in (0..prompt.len()).rev().take(LOOK_BACK) {
            let (window, text) = (prompt[start..].to_vec(), tokenizer.decode(&prompt[start..])?);
            if !text.contains(REPLACEMENT_CHARACTER) {
                return Ok(Self { tokenizer, given: (window.len(), text), window });
            }
        }
        Ok(Self { tokenizer, window: Vec::new(), given: (0, String::new()) })
    }

    /// The text that `token` completes, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.window.push(token);
        let text = self.held()?;
        if text.is_empty() || text.ends_with(REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.window.drain(..self.given.0);
        self.given = (self.window.len(), self.tokenizer.decode(&self.window)?);
        Ok(text)
    }

    /// What is still held back, without a last character that was never completed.
    pub fn finish(self) -> Result<String> {
        Ok(self.held()?.trim_end_matches(REPLACEMENT_CHARACTER).to_owned())
    }

    fn held(&self) -> Result<String> {
        match self.tokenizer.decode(&self.window)?.strip_prefix(&self.given.1) {
            Some(text) => Ok(text.to_owned()),
            // Stray bytes can spoil the character before them, which has been given out already.
            None => self.tokenizer.decode(&self.window[self.given.0..]),
        }
    }
}

/// The text that a model generates: one piece for each token, which is empty while a character is
/// incomplete or a stop string may have begun, and perhaps one more at the end.
/// [`Tokenizer::stream`] makes it.
#[derive(Debug)]
#[must_use = "no text is generated until it is asked for"]
pub struct Text<'a> {
    /// `None` once the tokens have ended.
    decoder: Option<TextDecoder<'a>>,
    stop: StopStrings,
    tokens: Tokens<'a>,
}

impl<'a> Text<'a> {
    pub(super) fn new(decoder: TextDecoder<'a>, tokens: Tokens<'a>) -> Self {
        Self { decoder: Some(decoder), stop: StopStrings::new(&tokens.sampler.sampling), tokens }
    }

    /// The tokens behind it, which tell how many there were and why they ended.
    pub fn tokens(&self) -> &Tokens<'a> {
        &self.tokens
    }

    fn before_stop(&mut self, text: &str) -> String {
        let text = self.stop.push(text);
        if self.stop.is_found() {
            self.tokens.end(Some(Finish::StopString));
        }
        text
    }
}

impl Iterator for Text<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        let decoder = self.decoder.as_mut()?;
        if let Some(token) = self.tokens.next() {
            let text = token.and_then(|token| decoder.push(token));
            return Some(text.map(|text| self.before_stop(&text)));
        }
        let rest = self.decoder.take()?.finish();
        Some(rest.map(|rest| self.before_stop(&rest) + &self.stop.finish()))
            .filter(|rest| !rest.as_ref().is_ok_and(String::is_empty))
    }
}

impl FusedIterator for Text<'_> {}
