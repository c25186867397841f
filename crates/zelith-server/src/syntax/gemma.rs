//! Reads Gemma 4's arguments: JSON with bare keys, and strings that have no escapes.

use serde_json::{Map, Value};

pub const QUOTE: &str = "<|\"|>";
const MAX_DEPTH: usize = 64;

/// The value that `text` starts with, and what follows it. `quote` is [`QUOTE`] as it is spelled.
pub fn parse<'a>(text: &'a str, quote: &str) -> Option<(Value, &'a str)> {
    let mut reader = Reader { text, quote };
    Some((reader.value(0)?, reader.text))
}

struct Reader<'a, 'q> {
    text: &'a str,
    quote: &'q str,
}

impl<'a> Reader<'a, '_> {
    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.take(self.quote) {
            return self.until(self.quote).map(Value::from);
        }
        if self.take("[") {
            let mut items = Vec::new();
            while !self.take("]") {
                items.push(self.value(depth + 1)?);
                self.take(",");
            }
            return Some(items.into());
        }
        if self.take("{") {
            let mut fields = Map::new();
            while !self.take("}") {
                fields.insert(self.key()?.to_owned(), self.value(depth + 1)?);
                self.take(",");
            }
            return Some(fields.into());
        }
        let (scalar, rest) = self.text.split_at(self.text.find([',', '}', ']'])?);
        self.text = rest;
        serde_json::from_str(scalar).ok()
    }

    fn key(&mut self) -> Option<&'a str> {
        if !self.take(self.quote) {
            return self.until(":").map(str::trim);
        }
        let key = self.until(self.quote)?;
        self.take(":").then_some(key)
    }

    fn take(&mut self, marker: &str) -> bool {
        self.text.trim_start().strip_prefix(marker).map(|rest| self.text = rest).is_some()
    }

    fn until(&mut self, marker: &str) -> Option<&'a str> {
        let before;
        (before, self.text) = self.text.split_once(marker)?;
        Some(before)
    }
}
