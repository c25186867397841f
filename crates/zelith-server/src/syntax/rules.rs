//! Writes a grammar in llguidance's dialect of Lark.

use serde_json::{Value, json};

use super::{Vocabulary, schema};

/// A part of a schema is copied for each use of it, so a small request can make a large grammar.
const MAX_BYTES: usize = 4 << 20;
/// llguidance follows references by recursion, with no bound of its own.
const MAX_LEVELS: usize = 1024;

/// Rules under construction. Each method returns an expression that may use them.
pub(super) struct Grammar<'a> {
    pub vocabulary: &'a Vocabulary,
    rules: Vec<String>,
    bytes: usize,
}

impl<'a> Grammar<'a> {
    pub fn new(vocabulary: &'a Vocabulary) -> Self {
        Self { vocabulary, rules: Vec::new(), bytes: 0 }
    }

    /// `TEXT` is any text, and `SPACE` the white space after reasoning.
    pub fn finish(self, start: &str) -> String {
        let rules = self.rules.join("\n");
        format!("start: {start}\nTEXT: /(?s:.+)/\nSPACE: /[ \\n]{{1,2}}/\n{rules}")
    }

    /// White space is limited to a space after a comma or a colon, or a weak model may never stop
    /// writing it. Unless `is_strict`, keywords that llguidance lacks are passed over.
    pub fn json(&mut self, schema: &Value, is_strict: bool) -> Result<String, String> {
        if schema::levels_with_references(schema) > MAX_LEVELS {
            return Err(format!(
                "the parts that it refers to have more than {MAX_LEVELS} levels in all"
            ));
        }
        let mut schema =
            if schema.is_object() { schema.clone() } else { json!({"allOf": [schema]}) };
        schema["x-guidance"] = json!({
            "whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?",
            "lenient": !is_strict, "coerce_one_of": !is_strict,
        });
        self.rule(format!("%json {schema}"))
    }

    pub fn rule(&mut self, body: String) -> Result<String, String> {
        self.bytes += body.len();
        if self.bytes > MAX_BYTES {
            return Err(format!("its grammar would have more than {MAX_BYTES} bytes"));
        }
        let name = self.declare();
        self.define(&name, &body);
        Ok(name)
    }

    /// The name of a rule that is defined later, since it refers to itself.
    pub fn declare(&mut self) -> String {
        self.rules.push(String::new());
        format!("rule{}", self.rules.len())
    }

    pub fn define(&mut self, name: &str, body: &str) {
        self.rules.push(format!("{name}: {body}"));
    }

    /// Text of ours, in which markers are special tokens if the model has them.
    pub fn marker(&self, text: &str) -> String {
        self.spelled(&self.vocabulary.spell(text))
    }

    /// Any text, and then `end`, which is spelled.
    pub fn until(&mut self, end: &str) -> String {
        if end.chars().any(|sign| self.vocabulary.token_of(sign).is_some()) {
            return format!("TEXT? {}", self.spelled(end));
        }
        let name = self.declare();
        self.define(&format!("{name}[lazy]"), &format!("/(?s:.*)/ {}", text(end)));
        name
    }

    pub fn spelled(&self, spelled: &str) -> String {
        let mut items = Vec::new();
        for piece in spelled.split_inclusive(|it| self.vocabulary.token_of(it).is_some()) {
            let mut letters = piece.chars();
            let token = letters.next_back().and_then(|last| self.vocabulary.token_of(last));
            let letters = if token.is_some() { letters.as_str() } else { piece };
            items.extend((!letters.is_empty()).then(|| text(letters)));
            items.extend(token.map(|token| format!("<[{token}]>")));
        }
        format!("({})", items.join(" "))
    }
}

/// Lark's strings are JSON's.
pub(super) fn text(text: &str) -> String {
    Value::from(text).to_string()
}

pub(super) fn either(alternatives: Vec<String>) -> String {
    format!("({})", alternatives.join(" | "))
}
