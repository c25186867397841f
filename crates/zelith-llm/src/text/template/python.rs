//! The engine, set up as transformers sets up Jinja.

use std::fmt::Write;
use std::sync::Arc;

use minijinja::machinery::{self, CompiledTemplate, Instruction, Instructions, TemplateConfig};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, ValueKind};
use minijinja::{AutoEscape, Environment, State, Value, context};

use super::{Jinja, json, methods, refusal};

const PERCENT: &str = "zelith_percent";

pub fn syntax() -> Jinja<SyntaxConfig> {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()
}

pub fn environment<'a>() -> Environment<'a> {
    let mut jinja = Environment::new();
    minijinja_contrib::add_to_environment(&mut jinja);
    jinja.set_unknown_method_callback(methods::call);
    jinja.set_formatter(|out, state, value| match f64::try_from(value.clone()) {
        Ok(number) if value.is_number() && !value.is_integer() && number.is_finite() => {
            Ok(out.write_str(&json::float(number))?)
        }
        _ => minijinja::escape_formatter(out, state, value),
    });
    // In Python `none` cannot be iterated over, strings, mappings and slices are sequences, and
    // `true` is a number.
    jinja.add_test("iterable", |it: &Value| !it.is_none() && it.try_iter().is_ok());
    jinja
        .add_test("sequence", |it: &Value| minijinja::tests::is_sequence(it) || it.len().is_some());
    jinja.add_test("number", |it: &Value| it.is_number() || it.kind() == ValueKind::Bool);
    jinja.add_filter("tojson", json::to_json);
    jinja.add_filter(PERCENT, percent);
    jinja.add_function("raise_exception", |message: String| Err::<(), _>(refusal(message)));
    jinja.add_function("strftime_now", |format: &str| {
        let mut date = String::new();
        let written = write!(date, "{}", chrono::Local::now().format(format));
        written.map(|()| date).map_err(|_| refusal(format!("{format:?} is no date format")))
    });
    jinja
}

pub fn render<'a>(jinja: &'a Environment<'a>, source: &'a str, variables: Value) -> Jinja<String> {
    let config = TemplateConfig {
        syntax_config: syntax()?,
        default_auto_escape: Arc::new(|_| AutoEscape::None),
    };
    let CompiledTemplate { mut instructions, mut blocks, .. } =
        CompiledTemplate::new("chat_template", source, &config)?;
    blocks.values_mut().chain([&mut instructions]).for_each(overload_percent);
    let mut text = String::new();
    let mut out = machinery::make_string_output(&mut text);
    machinery::eval(jinja, &instructions, variables, &blocks, &mut out, AutoEscape::None)?;
    Ok(text)
}

/// The engine's `%` takes only numbers, and it has no setting for operators.
fn overload_percent(instructions: &mut Instructions<'_>) {
    const NOT_CACHED: u8 = u8::MAX;
    let mut index = 0;
    while let Some(instruction) = instructions.get_mut(index) {
        if matches!(instruction, Instruction::Rem) {
            *instruction = Instruction::ApplyFilter(PERCENT, Some(2), NOT_CACHED);
        }
        index += 1;
    }
}

/// Formats a string, or takes the remainder of numbers.
fn percent(state: &mut State, left: Value, right: Value) -> Jinja<Value> {
    if left.kind() != ValueKind::String {
        return state.env().compile_expression("left % right")?.eval(context!(left, right));
    }
    let arguments = if right.is_tuple() { right.try_iter()?.collect() } else { vec![right] };
    minijinja::filters::format(state, &left, Rest(arguments.into_iter().map(Into::into).collect()))
}
