//! A real template with a small tokenizer, and its grammar and parser.

use std::fs;
use std::sync::Arc;

use llguidance::Matcher;
use serde_json::{Value, json};
use zelith_llm::{ChatOptions, Message, Tokenizer};

use super::tools;
use crate::syntax::{Call, Demand, Matchers, Opening, Parser, Part, Style, Syntax};

/// A template, its style, and the special tokens of its answers, of which the first ends one.
pub const FAMILIES: [(&str, Style, &str); 14] = [
    ("Qwen-Qwen2.5-7B-Instruct", Style::Hermes, "<|im_end|>"),
    ("Qwen-Qwen3-0.6B", Style::Hermes, "<|im_end|>"),
    ("Qwen3.5-4B", Style::Xml, "<|im_end|>"),
    ("ibm-granite-granite-4.0", Style::Hermes, "<|end_of_text|> <tool_call> </tool_call>"),
    ("ibm-granite-granite-3.3-2B-Instruct", Style::Granite, "<|end_of_text|> <|tool_call|>"),
    ("meta-llama-Llama-3.1-8B-Instruct", Style::Llama, "<|eot_id|> <|python_tag|>"),
    ("meta-llama-Llama-3.2-3B-Instruct", Style::Llama, "<|eot_id|> <|python_tag|>"),
    ("mistralai-Mistral-Nemo-Instruct-2407", Style::MistralList, "</s> [TOOL_CALLS]"),
    (
        "Mistral-Small-3.2-24B-Instruct-2506",
        Style::MistralNamed,
        "</s> [TOOL_CALLS] [ARGS] [CALL_ID]",
    ),
    (
        "mistralai-Ministral-3-14B-Reasoning-2512",
        Style::MistralNamed,
        "</s> [TOOL_CALLS] [ARGS] [THINK] [/THINK]",
    ),
    (
        "google-gemma-4-31B-it",
        Style::Gemma,
        "<|tool_response> <|tool_call> <tool_call|> <|\"|> <|channel> <channel|>",
    ),
    (
        "openai-gpt-oss-120b",
        Style::Harmony,
        "<|call|> <|start|> <|channel|> <|message|> <|end|> <|constrain|>",
    ),
    ("google-gemma-2-2b-it", Style::Taught, "<end_of_turn>"),
    ("microsoft-Phi-3.5-mini-instruct", Style::Taught, "<|end|>"),
];

pub struct Family {
    name: &'static str,
    pub end: &'static str,
    pub tokenizer: Tokenizer,
    pub syntax: Arc<Syntax>,
    matchers: Matchers,
}

impl Family {
    /// Its tokens are the bytes, and then the special ones.
    pub fn new(name: &'static str, specials: &'static str) -> Self {
        let (folder, end) = (tempfile::tempdir().unwrap(), specials.split(' ').next().unwrap());
        let added: Vec<_> = (256..).zip(specials.split(' ')).collect();
        let write =
            |file, json: Value| fs::write(folder.path().join(file), json.to_string()).unwrap();
        write("tokenizer.json", zelith_rigs::byte_fallback_tokenizer(&[], added.iter().copied()));
        write("tokenizer_config.json", json!({"bos_token": "<s>", "eos_token": end}));
        let template =
            zelith_rigs::llama_cpp_source().join(format!("models/templates/{name}.jinja"));
        fs::copy(template, folder.path().join("chat_template.jinja")).unwrap();
        let tokenizer = Tokenizer::load(&folder).unwrap();
        let syntax = Arc::new(Syntax::detect(&tokenizer, 256 + added.len(), &[]));
        Self { name, end, tokenizer, syntax, matchers: Matchers::default() }
    }

    pub fn named(name: &str) -> Self {
        let &(name, _, specials) = FAMILIES.iter().find(|it| it.0.contains(name)).unwrap();
        Self::new(name, specials)
    }

    pub fn render(&self, messages: &[Message], is_open: bool) -> String {
        let options = ChatOptions::default().variable("enable_thinking", true);
        let options = options.variable("add_generation_prompt", is_open);
        let (messages, options) = self.syntax.adapt(messages.to_vec(), &tools(), options);
        self.tokenizer
            .render_chat(&messages, &options)
            .unwrap_or_else(|error| panic!("{}: {error}", self.name))
    }

    pub fn matcher(&self, opening: Opening, demand: &Demand<'_>) -> Matcher {
        self.matchers
            .matcher(&self.syntax, opening, demand)
            .unwrap_or_else(|error| panic!("{}: {error}", self.name))
    }

    pub fn admits(&self, opening: Opening, demand: &Demand<'_>, text: &str) -> bool {
        let mut matcher = self.matcher(opening, demand);
        let mut take = |token| {
            matcher.compute_mask().is_ok_and(|mask| mask.is_allowed(token))
                && matcher.consume_token(token).is_ok()
        };
        self.tokenizer.encode(text).unwrap().into_iter().all(&mut take)
            && matcher.is_accepting().unwrap()
    }

    pub fn parse(&self, opening: Opening, text: &str) -> (String, String, Vec<Call>) {
        self.parse_tokens(opening, &self.tokenizer.encode(text).unwrap())
    }

    /// The reasoning, the content and the calls, from one character at a time.
    pub fn parse_tokens(&self, opening: Opening, tokens: &[u32]) -> (String, String, Vec<Call>) {
        let (mut bytes, mut parts) = (Vec::new(), Vec::new());
        tokens.iter().for_each(|&token| self.syntax.vocabulary.append_spelled(token, &mut bytes));
        let mut parser = Parser::new(self.syntax.clone(), tools().into(), opening);
        for character in String::from_utf8(bytes).unwrap().chars() {
            parser.push(&character.to_string(), &mut parts);
        }
        parser.finish(&mut parts);
        let mut all = (String::new(), String::new(), Vec::new());
        for part in parts {
            match part {
                Part::Reasoning(text) => all.0 += &text,
                Part::Content(text) => all.1 += &text,
                Part::Call(call) => all.2.push(call),
            }
        }
        all
    }
}
