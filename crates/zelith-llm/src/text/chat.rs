//! Conversations, through the model's template.

use super::template::Template;
use super::{ChatOptions, Message, Tokenizer, literal};
use crate::{Error, Result};

impl Tokenizer {
    /// As [`encode_chat`](Self::encode_chat), with tools and variables. Their text stays text too.
    pub fn encode_chat_with(
        &self,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<Vec<u32>> {
        let variables = options.with_messages(messages)?;
        literal::encode(&self.inner, &self.literal, self.chat_template()?, variables, self.context)
    }

    /// The text that the template makes, in which a message's text cannot be told from its own.
    #[doc(hidden)]
    pub fn render_chat(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        self.chat_template()?.render(&options.with_messages(messages)?)
    }

    fn chat_template(&self) -> Result<&Template> {
        self.template.as_ref().ok_or_else(|| Error::Template("the model has none".to_owned()))
    }
}
