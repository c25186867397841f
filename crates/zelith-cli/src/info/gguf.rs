//! A GGUF model's metadata and types, from its header alone.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value as Json, json};
use zelith_gguf::{TensorInfo, Value};
use zelith_llm::{Config, Tokenizer};
use zelith_runtime::Bytes;

use super::{Summary, or_nothing, shortened};
use crate::language_model::GgufSource;

/// Longer arrays, such as the vocabulary, are only counted. One value for each layer fits.
const SHOWN_ITEMS: usize = 256;

pub fn summary(model: &Path) -> Result<Summary> {
    let GgufSource { header, name, .. } = GgufSource::open(model)?;
    let refusals =
        [Config::of_gguf(&header, &name).err(), Tokenizer::of_gguf(&header, &name).err()];
    let unsupported: Vec<String> = refusals.iter().flatten().map(ToString::to_string).collect();

    let tensors = header.tensors();
    let mut by_type: BTreeMap<&str, Vec<&TensorInfo>> = BTreeMap::new();
    for tensor in tensors {
        by_type.entry(tensor.kind.name()).or_default().push(tensor);
    }
    let bytes = total(tensors.iter().map(TensorInfo::byte_len));
    let parameters = total(tensors.iter().map(|tensor| tensor.shape.iter().product()));
    let metadata: Map<_, _> =
        header.metadata().map(|(key, it)| (key.to_owned(), to_json(it))).collect();

    let text = |key| header.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
    let types = by_type.iter().map(|(name, tensors)| {
        let bytes = Bytes(total(tensors.iter().map(|tensor| tensor.byte_len())));
        format!("{name}: {} tensors, {bytes}", tensors.len())
    });
    let lines = metadata.iter().map(|(key, value)| match value {
        Json::String(text) => format!("{key}: {text}"),
        Json::Object(array) => format!("{key}: {} items", array["length"]),
        other => format!("{key}: {other}"),
    });
    let size = format!("{}, {parameters} parameters, {} tensors", Bytes(bytes), tensors.len());
    let sections = vec![
        ("name", vec![shortened(text("general.name"))]),
        ("architecture", vec![shortened(text("general.architecture"))]),
        ("size", vec![size]),
        ("types", types.collect()),
        ("metadata", lines.map(shortened).collect()),
        ("unsupported", or_nothing(&unsupported)),
    ];
    let tensor =
        |it: &TensorInfo| json!({ "name": it.name, "type": it.kind.name(), "shape": it.shape });
    let json = json!({
        "metadata": metadata,
        "bytes": bytes,
        "parameters": parameters,
        "tensors": Vec::from_iter(tensors.iter().map(tensor)),
        "unsupported": unsupported,
    });
    Ok(Summary { sections, json })
}

/// A server may claim a file of any size.
fn total(counts: impl Iterator<Item = usize>) -> u64 {
    counts.fold(0, |sum, count| sum.saturating_add(count as u64))
}

fn to_json(value: &Value) -> Json {
    match value.as_array_len() {
        Some(length) if length > SHOWN_ITEMS => json!({ "length": length }),
        Some(_) => match value.strings() {
            Some(strings) => strings.collect(),
            None => value.numbers().into_iter().flatten().map(number).collect(),
        },
        None => (value.as_str().map(Json::from))
            .or(value.as_bool().map(Json::from))
            .or(value.as_u64().map(Json::from))
            .or(value.as_f64().map(number))
            .unwrap_or_default(),
    }
}

/// A whole number as one, and an `f32` with its own digits rather than an `f64`'s.
fn number(number: f64) -> Json {
    if number as i64 as f64 == number {
        return json!(number as i64);
    }
    let short =
        (number as f32).to_string().parse().ok().filter(|_| f64::from(number as f32) == number);
    json!(short.unwrap_or(number))
}
