//! Questions about a JSON schema.

use std::collections::BTreeSet;

use serde_json::Value;
use zelith_files::one_or_many;

/// How many references and unions are followed, one within another. They may form a cycle.
const MAX_HOPS: usize = 16;

/// What `schema` refers to, or itself.
pub fn resolve<'a>(mut schema: &'a Value, root: &'a Value) -> &'a Value {
    for _ in 0..MAX_HOPS {
        match referent(schema, root) {
            Some(target) => schema = target,
            None => break,
        }
    }
    schema
}

pub fn referent<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

pub fn alternatives(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().or(schema["oneOf"].as_array())
}

/// The only values that `schema` admits, if it lists them.
pub fn constants(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(Vec::as_slice))
}

pub fn stated_types(schema: &Value) -> Vec<&str> {
    let stated = one_or_many(&schema["type"]).iter().filter_map(Value::as_str);
    stated.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The schemas, none of them a union, of which a value must meet one.
pub fn branches<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let (mut found, mut unions) = (vec![resolve(schema, root)], 0);
    while unions < MAX_HOPS
        && let Some(at) = found.iter().position(|it| alternatives(it).is_some())
    {
        let union = alternatives(found.remove(at)).into_iter().flatten();
        found.extend(union.map(|it| resolve(it, root)));
        unions += 1;
    }
    found
}

/// The types that `schema` admits; none if it does not say.
pub fn types<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a str> {
    let of_branch = |branch| match constants(branch) {
        Some(constants) => constants.iter().map(type_of).collect(),
        None => stated_types(branch),
    };
    branches(schema, root).into_iter().flat_map(of_branch).collect()
}

pub fn admits(types: &[&str], value: &Value) -> bool {
    types.contains(&type_of(value)) || (value.is_number() && types.contains(&"number"))
}

pub fn is_required(schema: &Value, key: &str) -> bool {
    required(schema).any(|it| it == key)
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The keys that are required, but are not among the properties.
fn undescribed(schema: &Value) -> impl Iterator<Item = &str> {
    required(schema).filter(|key| schema["properties"].get(key).is_none())
}

/// A key that is required but not described can have any value.
pub fn properties(schema: &Value) -> Vec<(&str, &Value)> {
    let described = schema["properties"].as_object().into_iter().flatten();
    let described = described.map(|(key, property)| (key.as_str(), property));
    described.chain(undescribed(schema).map(|key| (key, &Value::Bool(true)))).collect()
}

/// The schema of an object with no keys but those it names, so that a weak model invents none.
pub fn closed(parameters: &Value) -> Value {
    let mut closed = parameters.clone();
    let is_open = ["$ref", "allOf", "anyOf", "oneOf", "additionalProperties"];
    if is_open.iter().all(|key| parameters.get(key).is_none())
        && undescribed(parameters).next().is_none()
    {
        closed["additionalProperties"] = false.into();
    }
    closed["type"] = "object".into();
    closed
}

/// The parser of JSON has bounded this recursion.
pub fn depth(json: &Value) -> usize {
    1 + children(json).map(depth).max().unwrap_or(0)
}

/// The most levels that a walk can descend, if it follows each reference once.
pub fn levels_with_references(root: &Value) -> usize {
    let (mut references, mut pending) = (BTreeSet::new(), vec![root]);
    while let Some(part) = pending.pop() {
        references.extend(part["$ref"].as_str());
        pending.extend(children(part));
    }
    // llguidance reads a pointer more loosely than we do, so one that we cannot follow counts fully.
    let whole = depth(root);
    let levels = |reference: &str| match reference.strip_prefix('#').and_then(|it| root.pointer(it))
    {
        Some(target) if !reference.contains('~') && reference != "#/" => depth(target),
        _ => whole,
    };
    whole + references.into_iter().map(levels).sum::<usize>()
}

fn children(json: &Value) -> impl Iterator<Item = &Value> {
    let fields = json.as_object().into_iter().flat_map(|fields| fields.values());
    json.as_array().into_iter().flatten().chain(fields)
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
