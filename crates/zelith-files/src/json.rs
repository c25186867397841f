//! What `serde_json` lacks for working with a value.

use serde_json::Value;

/// A whole number, however it is written: `512`, `512.0` or `1e30`. It saturates.
pub fn whole_number(value: &Value) -> Option<i64> {
    let float = value.as_f64().filter(|number| number.fract() == 0.0);
    value.as_i64().or(float.map(|number| number as i64))
}

/// The items of a list. Any other value stands for a list of itself.
pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Changes every string and key.
pub fn map_strings(value: Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| map_strings(item, change)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, it)| (change(&key), map_strings(it, change))).collect()
        }
        other => other,
    }
}
