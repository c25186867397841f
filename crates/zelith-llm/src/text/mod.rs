//! Text in and out: the tokenizer, the chat template and streaming.

mod chat;
mod gguf;
mod length;
mod literal;
mod settings;
mod stream;
mod template;
mod token_text;

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use zelith_files::{names, read_tokenizer};

use settings::{read_settings, token_text};
pub use stream::{Text, TextDecoder};
use template::Template;
pub use template::{ChatOptions, Message, ToolCall};
pub use token_text::TokenText;

use crate::error::invalid;
use crate::{Error, Result, Tokens};

/// A model's tokenizer and chat template.
///
/// ```no_run
/// use zelith::Device;
/// use zelith_llm::{LanguageModel, LoadOptions, Message, Sampling, Tokenizer};
///
/// let folder = "SmolLM2-135M-Instruct";
/// let tokenizer = Tokenizer::load(folder)?;
/// let mut model = LanguageModel::load(folder, &Device::auto(), &LoadOptions::default())?;
///
/// let prompt = tokenizer.encode_chat(&[Message::user("Why is the sky blue?")])?;
/// let tokens = model.generate(&prompt, &Sampling::default())?.limit(200);
/// for piece in tokenizer.stream(tokens)? {
///     print!("{}", piece?);
/// }
/// # Ok::<(), zelith_llm::Error>(())
/// ```
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<Template>,
    end_tokens: Vec<u32>,
    context: Option<usize>,
    /// The copy of `inner` for messages that quote a special token.
    literal: OnceLock<tokenizers::Tokenizer>,
}

impl Tokenizer {
    /// Reads `tokenizer.json` in a model's folder, and `tokenizer_config.json`,
    /// `special_tokens_map.json`, `chat_template.jinja` and
    /// `additional_chat_templates/tool_use.jinja` if they are there. Given a GGUF file, it reads
    /// the tokenizer and the template in that.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        if zelith_gguf::is_gguf(&folder) {
            return Self::of_gguf(zelith_gguf::Gguf::open(&folder)?.header(), folder.as_ref());
        }
        let (folder, path) = (folder.as_ref(), folder.as_ref().join(names::TOKENIZER));
        let unreadable = |error| zelith_files::Error::new(&path, error);
        let mut inner = read_tokenizer(&path)?;
        inner.with_padding(None).with_truncation(None).map_err(unreadable)?;
        let settings = read_settings(folder)?;
        let end_token = token_text(&settings["eos_token"]).and_then(|text| inner.token_to_id(text));
        let template = Template::load(folder, &settings)?;
        Ok(Self::new(inner, template, Vec::from_iter(end_token)))
    }

    fn new(inner: tokenizers::Tokenizer, template: Option<Template>, end_tokens: Vec<u32>) -> Self {
        Self { inner, template, end_tokens, context: None, literal: OnceLock::new() }
    }

    /// The tokens that end an answer, besides [the model's](crate::Config::stop_tokens).
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// Refuses a text of far more than `tokens` tokens without tokenizing all of it, which takes
    /// some hundred bytes of memory for each of its own. [`Config::check_prompt`] makes the exact
    /// check.
    ///
    /// [`Config::check_prompt`]: crate::Config::check_prompt
    #[must_use]
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// The tokens of a text that the model is to continue, after its start token if it has one.
    /// The name of a special token, such as `<|im_end|>`, becomes that token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        length::encode(&self.inner, text, true, self.context)
    }

    /// Whether [`encode_chat`](Self::encode_chat) can be used. Base models mostly have none.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// The tokens of a conversation, up to where the assistant's answer starts.
    ///
    /// The name of a special token in a message stays text, so a message cannot end its own turn.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode_chat_with(messages, &ChatOptions::default())
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(failure)
    }

    /// The text of `tokens` as they come. The tokenizer's own end tokens stop them too.
    pub fn stream<'a>(&'a self, mut tokens: Tokens<'a>) -> Result<Text<'a>> {
        tokens.stop_tokens_mut().extend(&self.end_tokens);
        Ok(Text::new(self.decoder(tokens.model().history())?, tokens))
    }

    /// A decoder for the tokens that follow `prompt`, for a loop of your own.
    pub fn decoder(&self, prompt: &[u32]) -> Result<TextDecoder<'_>> {
        TextDecoder::new(self, prompt)
    }
}

fn failure(error: tokenizers::Error) -> Error {
    invalid!("the tokenizer failed: {error}")
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("end_tokens", &self.end_tokens).finish_non_exhaustive()
    }
}
