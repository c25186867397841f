//! A request's tools, its choice among them, and the format of its answer.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{ApiResult, Fields};
use crate::syntax::{Demand, Tool, depth};

const MAX_TOOLS: usize = 128;
const MAX_NAME_BYTES: usize = 128;
const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_SCHEMA_DEPTH: usize = 48;

pub struct Toolbox {
    /// Those that the prompt describes.
    pub described: Vec<Tool>,
    /// Those of them that the answer may call.
    pub callable: Arc<[Tool]>,
    must_call: bool,
    pub may_call_many: bool,
    schema: Option<Value>,
}

impl Toolbox {
    pub fn read(fields: &Fields<'_>) -> ApiResult<Self> {
        let listed = fields.objects("tools")?;
        if listed.len() > MAX_TOOLS {
            return Err(fields.error("tools", format_args!("may hold at most {MAX_TOOLS} tools")));
        }
        let mut described: Vec<Tool> = Vec::new();
        for fields in &listed {
            let tool = tool(fields)?;
            if described.iter().any(|earlier| earlier.name == tool.name) {
                return Err(fields.error("function.name", "is that of an earlier tool"));
            }
            described.push(tool);
        }
        let mut may_call_many = fields.flag("parallel_tool_calls")?.unwrap_or(true);
        let (callable, must_call) = match fields.value("tool_choice").map(Value::as_str) {
            None | Some(Some("auto")) => (described.clone(), false),
            Some(Some("required")) => (described.clone(), true),
            Some(Some("none")) => {
                // A model that saw them might still write a call, which would then be its answer.
                described.clear();
                (Vec::new(), false)
            }
            Some(Some(_)) => {
                return Err(
                    fields.error("tool_choice", "must be none, auto, required or a function")
                );
            }
            Some(None) => {
                let choice = fields.required_object("tool_choice")?;
                choice.refuse_unless("type", |it| it == "function", "name one function")?;
                let name = choice.required_object("function")?.required_text("name")?;
                may_call_many = false;
                (described.iter().filter(|tool| tool.name == name).cloned().collect(), true)
            }
        };
        if must_call && callable.is_empty() {
            return Err(fields.error("tool_choice", "asks for a function that is not in tools"));
        }
        let schema = response_schema(fields)?;
        Ok(Self { described, callable: callable.into(), must_call, may_call_many, schema })
    }

    pub fn demand(&self) -> Demand<'_> {
        let &Self { must_call, may_call_many, .. } = self;
        Demand { tools: &self.callable, must_call, may_call_many, schema: self.schema.as_ref() }
    }

    /// The field to blame if the demand cannot be enforced.
    pub fn param(&self) -> &'static str {
        if self.schema.is_some() && !self.must_call { "response_format" } else { "tools" }
    }
}

fn tool(fields: &Fields<'_>) -> ApiResult<Tool> {
    fields.refuse_unless("type", |it| it == "function", "a tool must be a function")?;
    let function = fields.required_object("function")?;
    let name = function.required_text("name")?;
    let is_plain = name.chars().all(Tool::is_name_character);
    if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        let problem =
            format!("must be 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores");
        return Err(function.error("name", problem));
    }
    function.text("description")?;
    Ok(Tool {
        name: name.to_owned(),
        parameters: schema(&function, "parameters")?.unwrap_or_else(|| json!({})),
        is_strict: function.flag("strict")?.unwrap_or(false),
        description: json!({"type": "function", "function": function.json}),
    })
}

fn response_schema(fields: &Fields<'_>) -> ApiResult<Option<Value>> {
    let Some(format) = fields.object("response_format")? else { return Ok(None) };
    let stated = match format.required_text("type")? {
        "text" => return Ok(None),
        // llama.cpp's clients put a schema here.
        "json_object" => schema(&format, "schema")?,
        "json_schema" => schema(&format.required_object("json_schema")?, "schema")?,
        _ => return Err(format.error("type", "must be text, json_object or json_schema")),
    };
    Ok(Some(stated.unwrap_or_else(|| json!({"type": "object"}))))
}

fn schema(fields: &Fields<'_>, name: &str) -> ApiResult<Option<Value>> {
    let Some(Fields { json, .. }) = fields.object(name)? else { return Ok(None) };
    if json.to_string().len() > MAX_SCHEMA_BYTES || depth(json) > MAX_SCHEMA_DEPTH {
        let problem = format!(
            "is too large: a schema may have {MAX_SCHEMA_BYTES} bytes, and nest {MAX_SCHEMA_DEPTH} levels deep"
        );
        return Err(fields.error(name, problem));
    }
    Ok(Some(json.clone()))
}
