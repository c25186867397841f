//! The filter `tojson`, which in transformers is Python's `json.dumps`.

use std::fmt::Write;

use minijinja::Value;
use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};

use super::limits::check_depth;
use super::{Jinja, refusal};

const MAX_BYTES: usize = 1 << 20;
/// In the order in which they can be given without their names.
const OPTIONS: [&str; 4] = ["ensure_ascii", "indent", "separators", "sort_keys"];

pub fn to_json(value: &Value, args: Rest<ValueOrKwargs>) -> Jinja<String> {
    let args = args.into_values();
    let (unnamed, named): (&[Value], Kwargs) = from_args(&args)?;
    let option = |name: &str| match OPTIONS.iter().zip(unnamed).find(|it| *it.0 == name) {
        Some((_, value)) => Ok(Some(value.clone()).filter(|value| !value.is_none())),
        None => named.get::<Option<Value>>(name),
    };
    let indent = option("indent")?.map(indent_text).transpose()?;
    let [comma, colon] = match option("separators")? {
        Some(pair) => {
            let texts: Vec<_> = pair.try_iter()?.take(3).map(|text| text.to_string()).collect();
            texts.try_into().map_err(|_| refusal("tojson takes two separators"))?
        }
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let mut writer = Writer {
        ensure_ascii: option("ensure_ascii")?.is_some_and(|it| it.is_true()),
        sort_keys: option("sort_keys")?.is_some_and(|it| it.is_true()),
        indent,
        comma,
        colon,
        text: String::new(),
    };
    named.assert_all_used()?;
    writer.value(value, 0)?;
    check_length(writer.text.len())?;
    Ok(writer.text)
}

/// An indent is a text, or a number of spaces.
fn indent_text(indent: Value) -> Jinja<String> {
    if let Some(text) = indent.as_str() {
        return Ok(text.to_owned());
    }
    let spaces = usize::try_from(i64::try_from(indent)?).unwrap_or(0);
    check_length(spaces).map(|()| " ".repeat(spaces))
}

/// A filter is charged only once it has ended, and each round of escaping can double a text.
fn check_length(bytes: usize) -> Jinja<()> {
    if bytes <= MAX_BYTES { Ok(()) } else { Err(refusal("tojson is limited to 1 MiB")) }
}

struct Writer {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
    text: String,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Jinja<()> {
        check_length(self.text.len())?;
        match value.kind() {
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.container(value, depth),
            ValueKind::String => self.string(&scalar(value)?),
            _ => scalar(value).map(|text| self.text += &text),
        }
    }

    fn container(&mut self, container: &Value, depth: usize) -> Jinja<()> {
        check_depth(depth)?;
        let is_map = container.kind() == ValueKind::Map;
        // Each item takes a byte at least, so this many are already too many.
        let mut items: Vec<Value> = container.try_iter()?.take(MAX_BYTES + 1).collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.text.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text += &self.comma;
            }
            self.break_line(depth + 1);
            if is_map {
                self.string(&scalar(item)?)?;
                self.text += &self.colon;
                self.value(&container.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.break_line(depth);
        }
        self.text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn break_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) -> Jinja<()> {
        check_length(text.len())?;
        for character in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && character > '~' {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(self.text, "\\u{unit:04x}")?;
                }
            } else {
                self.text.push(character);
            }
        }
        Ok(())
    }
}

/// Without quotes, as a mapping's key needs it too.
fn scalar(value: &Value) -> Jinja<String> {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined => Ok("null".to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if !value.is_integer() => Ok(float(f64::try_from(value.clone())?)),
        ValueKind::Number | ValueKind::String => Ok(value.to_string()),
        kind => Err(refusal(format!("tojson cannot write a {kind} there"))),
    }
}

/// Python turns to an exponent where Rust does, but gives it a sign and two digits.
pub fn float(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    match text.split_once('e') {
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
        None => text,
    }
}
