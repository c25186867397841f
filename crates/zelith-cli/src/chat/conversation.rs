//! The messages so far, of which the oldest make way when the context fills.
//!
//! When less than a quarter of the context would be left for an answer, or less than `--max-tokens`
//! if that is smaller, turns are forgotten until half of the context is free.

use anyhow::{Result, ensure};
use zelith_llm::{Error, Message, Tokenizer};

use crate::console;

pub struct Conversation<'a> {
    tokenizer: &'a Tokenizer,
    system: Option<Message>,
    /// Questions and answers in turn.
    turns: Vec<Message>,
    context: usize,
    /// The room that is kept for an answer, unless the question alone takes it.
    answer_room: usize,
}

impl<'a> Conversation<'a> {
    /// Tries the template, so that a faulty one is refused before the model is loaded.
    pub fn new(
        tokenizer: &'a Tokenizer,
        system: Option<String>,
        context: usize,
        longest_answer: usize,
    ) -> Result<Self> {
        let (system, answer_room) = (system.map(Message::system), longest_answer.min(context / 4));
        let conversation = Self { tokenizer, system, turns: Vec::new(), context, answer_room };
        let trial = conversation.encode(&[Message::user("Hi")], context)?;
        ensure!(
            trial.is_some(),
            "a context of {context} tokens has no room for a message after the system message and \
             the template's own words: raise --context"
        );
        Ok(conversation)
    }

    pub fn clear(&mut self) {
        self.turns.clear();
    }

    /// Adds a question, and returns the prompt. If it is too long, says so and changes nothing.
    pub fn ask(&mut self, question: String) -> Result<Option<Vec<u32>>> {
        self.turns.push(Message::user(question));
        if let Some(prompt) = self.encode(&self.turns, self.context - self.answer_room)? {
            return Ok(Some(prompt));
        }
        let mut first = self.turns.len() - 1;
        let Some(mut prompt) = self.encode(&self.turns[first..], self.context)? else {
            self.turns.pop();
            console::warning(format_args!(
                "that message does not fit the context of {} tokens: shorten it, or raise --context",
                self.context
            ));
            return Ok(None);
        };
        // All that is kept must be read again. Freeing half of the context makes that rare.
        while first > 0
            && let Some(longer) = self.encode(&self.turns[first - 2..], self.context / 2)?
        {
            (first, prompt) = (first - 2, longer);
        }
        if first > 0 {
            console::note(format_args!(
                "the context is full, so the oldest {first} messages are forgotten"
            ));
            self.turns.drain(..first);
        }
        Ok(Some(prompt))
    }

    /// Adds the answer. A question that got none is taken back.
    pub fn answer(&mut self, text: String) {
        if text.is_empty() {
            self.turns.pop();
        } else {
            self.turns.push(Message::assistant(text));
        }
    }

    /// The prompt for `turns`, unless it has more than `most` tokens.
    fn encode(&self, turns: &[Message], most: usize) -> Result<Option<Vec<u32>>> {
        let messages: Vec<Message> = self.system.iter().chain(turns).cloned().collect();
        let prompt = match self.tokenizer.encode_chat(&messages) {
            Err(Error::TextTooLong { .. }) => return Ok(None),
            other => other?,
        };
        ensure!(!prompt.is_empty(), "the model's chat template gives no text");
        Ok((prompt.len() <= most).then_some(prompt))
    }
}
