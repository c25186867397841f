//! The grammar of Gemma 4's arguments, from their schema.

use serde_json::{Value, json};

use super::arguments::check;
use super::gemma::QUOTE;
use super::rules::{Grammar, either, text};
use super::{Tool, schema};

/// Each field's rule refers to the next one's, and llguidance compiles those by recursion.
const MAX_VALUES: usize = 1024;

pub fn arguments(grammar: &mut Grammar<'_>, tool: &Tool) -> Result<String, String> {
    let root = schema::closed(&tool.parameters);
    let mut builder =
        Gemma { grammar, tool, referred: Vec::new(), pending: Vec::new(), any: None, values: 0 };
    let arguments = builder.value(&root)?;
    // References are followed here and not by recursion, as a chain of them may be long.
    while let Some((name, schema)) = builder.pending.pop() {
        let body = builder.value(schema)?;
        builder.grammar.define(&name, &body);
    }
    Ok(arguments)
}

struct Gemma<'a, 'g> {
    grammar: &'a mut Grammar<'g>,
    tool: &'a Tool,
    /// Each reference, with its rule.
    referred: Vec<(Value, String)>,
    pending: Vec<(String, &'a Value)>,
    any: Option<String>,
    values: usize,
}

impl Gemma<'_, '_> {
    fn value(&mut self, schema: &Value) -> Result<String, String> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(format!("{} describes more than {MAX_VALUES} values", self.tool.name));
        }
        if let Some(reference) = schema.get("$ref") {
            return self.reference(reference, schema);
        }
        if let Some(constants) = schema::constants(schema) {
            return Ok(either(constants.iter().map(|it| self.constant(it)).collect()));
        }
        let types = schema::stated_types(schema);
        if !matches!(types[..], ["integer" | "number"]) {
            check(schema, self.tool)?;
        }
        let alternatives: Result<_, _> = match schema::alternatives(schema) {
            Some(branches) => branches.iter().map(|it| self.value(it)).collect(),
            None if types.is_empty() => return self.any(),
            None => types.iter().map(|kind| self.of_type(kind, schema)).collect(),
        };
        self.grammar.rule(either(alternatives?))
    }

    fn reference(&mut self, reference: &Value, schema: &Value) -> Result<String, String> {
        if let Some((_, name)) = self.referred.iter().find(|it| it.0 == *reference) {
            return Ok(name.clone());
        }
        let target = schema::referent(schema, &self.tool.parameters);
        let target =
            target.ok_or_else(|| format!("the reference {reference} is not in the schema"))?;
        let name = self.grammar.declare();
        self.referred.push((reference.clone(), name.clone()));
        self.pending.push((name.clone(), target));
        Ok(name)
    }

    fn of_type(&mut self, kind: &str, schema: &Value) -> Result<String, String> {
        match kind {
            "string" => Ok(self.string()),
            "array" => self.array(schema),
            "object" => self.object(schema),
            _ => {
                let mut scalar = schema.clone();
                scalar["type"] = kind.into();
                self.grammar.json(&scalar, self.tool.is_strict)
            }
        }
    }

    fn string(&mut self) -> String {
        let quote = self.grammar.vocabulary.spell(QUOTE);
        format!("{} {}", self.grammar.marker(QUOTE), self.grammar.until(&quote))
    }

    fn array(&mut self, schema: &Value) -> Result<String, String> {
        let (fewest, most) =
            (schema["minItems"].as_u64().unwrap_or(0), schema["maxItems"].as_u64());
        if most == Some(0) {
            return Ok(r#""[" "]""#.to_owned());
        }
        let item = self.value(&schema["items"])?;
        let most = most.map_or(String::new(), |most| (most - 1).to_string());
        let more = if most == "0" {
            String::new()
        } else {
            format!(r#"("," {item}){{{},{most}}}"#, fewest.saturating_sub(1))
        };
        Ok(format!(r#""[" ({item} {more}){} "]""#, if fewest == 0 { "?" } else { "" }))
    }

    /// The keys come in the order of the alphabet, as the template writes them.
    fn object(&mut self, schema: &Value) -> Result<String, String> {
        let mut fields = schema::properties(schema);
        if fields.is_empty() && schema["additionalProperties"] != false {
            let value = self.value(&schema["additionalProperties"])?;
            return Ok(any_object(&value));
        }
        fields.sort_by_key(|(key, _)| key.to_lowercase());
        // From the last field back: the rest of the object if it has no field yet, and if it has.
        let (mut first, mut later) = (text("}"), text("}"));
        for (key, property) in fields.into_iter().rev() {
            let field = format!("{} {} {later}", text(&format!("{key}:")), self.value(property)?);
            let skip = |rest: &str| match schema::is_required(schema, key) {
                true => String::new(),
                false => format!("| {rest}"),
            };
            first = self.grammar.rule(format!("{field} {}", skip(&first)))?;
            later = self.grammar.rule(format!(r#""," {field} {}"#, skip(&later)))?;
        }
        Ok(format!(r#""{{" {first}"#))
    }

    fn any(&mut self) -> Result<String, String> {
        if let Some(name) = &self.any {
            return Ok(name.clone());
        }
        let name = self.grammar.declare();
        let scalar = self.grammar.json(&json!({"type": ["number", "boolean", "null"]}), true)?;
        let array = format!(r#""[" ({name} ("," {name})*)? "]""#);
        let body = either(vec![scalar, self.string(), array, any_object(&name)]);
        self.grammar.define(&name, &body);
        Ok(self.any.insert(name).clone())
    }

    fn constant(&self, value: &Value) -> String {
        let joined = |items: Vec<String>| items.join(r#" "," "#);
        match value {
            Value::String(string) => {
                let quote = self.grammar.marker(QUOTE);
                format!("{quote} {} {quote}", text(string))
            }
            Value::Array(items) => {
                format!(r#""[" {} "]""#, joined(items.iter().map(|it| self.constant(it)).collect()))
            }
            Value::Object(fields) => {
                let field =
                    |(key, it)| format!("{} {}", text(&format!("{key}:")), self.constant(it));
                format!(r#""{{" {} "}}""#, joined(fields.iter().map(field).collect()))
            }
            scalar => text(&scalar.to_string()),
        }
    }
}

fn any_object(value: &str) -> String {
    format!(r#""{{" (/[\w-]+:/ {value} ("," /[\w-]+:/ {value})*)? "}}""#)
}
