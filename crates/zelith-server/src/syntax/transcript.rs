//! An answer for a terminal, which has one place for both reasoning and content.

use std::sync::Arc;

use zelith_llm::{Config, Tokenizer};

use super::{Parser, Part, Syntax};

/// Writes reasoning between `<think>` and `</think>`, whatever the model's own markers are.
#[doc(hidden)]
pub struct Transcript {
    syntax: Arc<Syntax>,
    parser: Parser,
    is_reasoning: bool,
    content: String,
}

impl Transcript {
    /// For the answer to `prompt`, which the model's chat template made.
    pub fn new(tokenizer: &Tokenizer, config: &Config, prompt: &[u32]) -> Self {
        let syntax = Syntax::detect(tokenizer, config.vocabulary_size(), config.stop_tokens());
        Self::in_syntax(Arc::new(syntax), prompt)
    }

    pub(super) fn in_syntax(syntax: Arc<Syntax>, prompt: &[u32]) -> Self {
        let parser = Parser::new(syntax.clone(), Arc::new([]), syntax.opening(prompt));
        Self { syntax, parser, is_reasoning: false, content: String::new() }
    }

    /// What to show for a `token` and the `text` that it completed.
    pub fn push(&mut self, token: Option<u32>, text: &str) -> String {
        let mut parts = Vec::new();
        self.parser.push(&self.syntax.vocabulary.spell_token(token, text), &mut parts);
        self.show(parts)
    }

    /// What is left to show, and all of the answer but its reasoning.
    pub fn finish(mut self) -> (String, String) {
        let mut parts = Vec::new();
        self.parser.finish(&mut parts);
        (self.show(parts), self.content)
    }

    fn show(&mut self, parts: Vec<Part>) -> String {
        let mut shown = String::new();
        for part in parts {
            match part {
                Part::Reasoning(text) => {
                    let was_reasoning = std::mem::replace(&mut self.is_reasoning, true);
                    shown.extend([if was_reasoning { "" } else { "<think>\n" }, &text]);
                }
                Part::Content(text) => {
                    let was_reasoning = std::mem::take(&mut self.is_reasoning);
                    shown.extend([if was_reasoning { "\n</think>\n\n" } else { "" }, &text]);
                    self.content += &text;
                }
                // It was given no tools.
                Part::Call(_) => {}
            }
        }
        shown
    }
}
