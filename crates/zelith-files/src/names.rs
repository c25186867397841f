//! The files that transformers keeps beside a model's weights.

/// What the model is.
pub const CONFIG: &str = "config.json";
/// How to sample, and when to stop.
pub const GENERATION_CONFIG: &str = "generation_config.json";
/// The vocabulary, and the rules that split a text.
pub const TOKENIZER: &str = "tokenizer.json";
/// The special tokens, and in older models the chat templates.
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
/// The special tokens of older models.
pub const SPECIAL_TOKENS: &str = "special_tokens_map.json";
/// The chat template.
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";
/// The template that some models keep for conversations with tools.
pub const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";

/// What a language model's tokenizer reads if it is there, apart from [`TOOL_TEMPLATE`].
pub const BESIDE_TOKENIZER: [&str; 3] = [TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE];
