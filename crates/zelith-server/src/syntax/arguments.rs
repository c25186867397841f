//! Grammars for arguments that are not written as JSON. Numbers and the like still go to
//! llguidance's compiler of schemas; strings are built here, as are
//! Gemma's lists and objects in `gemma_grammar`.

use serde_json::{Map, Value};

use super::rules::{Grammar, either, text};
use super::{Tool, schema};

/// What our own rules do not enforce.
const UNENFORCED: [&str; 14] = [
    "pattern",
    "format",
    "minLength",
    "maxLength",
    "prefixItems",
    "uniqueItems",
    "contains",
    "patternProperties",
    "minProperties",
    "maxProperties",
    "oneOf",
    "allOf",
    "not",
    "if",
];

pub fn xml(grammar: &mut Grammar<'_>, tool: &Tool) -> Result<String, String> {
    const END: &str = "\n</parameter>\n";
    let (root, mut items) = (&tool.parameters, Vec::new());
    let object = schema::resolve(root, root);
    check(object, tool)?;
    for (key, property) in schema::properties(object) {
        let mut values = Vec::new();
        for branch in schema::branches(property, root) {
            if let Some(constants) = schema::constants(branch) {
                let bare = |it: &Value| it.as_str().map_or_else(|| it.to_string(), str::to_owned);
                values.push(
                    grammar.rule(either(
                        constants.iter().map(|it| text(&(bare(it) + END))).collect(),
                    ))?,
                );
            } else if schema::stated_types(branch).contains(&"string") {
                check(branch, tool)?;
                let free = grammar.until(END);
                values.push(grammar.rule(free)?);
            } else {
                let json = grammar.json(&with_definitions(branch, root), tool.is_strict)?;
                values.push(format!("{json} {}", text(END)));
            }
        }
        let optional = if schema::is_required(object, key) { "" } else { "?" };
        items.push(format!(
            "({} {}){optional}",
            text(&format!("<parameter={key}>\n")),
            either(values)
        ));
    }
    Ok(items.join(" "))
}

/// A part of a schema, with what its references may name.
fn with_definitions(part: &Value, root: &Value) -> Value {
    let mut whole: Map<_, _> = part.as_object().cloned().unwrap_or_default();
    let refers = part.to_string().contains("\"$ref\"");
    for key in ["$defs", "definitions"].into_iter().filter(|_| refers) {
        whole.extend(root.get(key).map(|definitions| (key.to_owned(), definitions.clone())));
    }
    whole.into()
}

pub fn check(schema: &Value, tool: &Tool) -> Result<(), String> {
    match UNENFORCED.iter().find(|keyword| tool.is_strict && schema.get(keyword).is_some()) {
        Some(keyword) => Err(format!(
            "{keyword} cannot be enforced in this model's syntax: leave it out of {}, or drop strict",
            tool.name
        )),
        None => Ok(()),
    }
}
