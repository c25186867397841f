//! Each family's real template writes an answer. The grammar must admit it, and the parser must
//! give back what it was written from.

mod family;

use serde_json::{Value, json};
use zelith_llm::{Message, ToolCall};

use super::{Call, Demand, Opening, Style, Tool, Transcript};
use family::{FAMILIES, Family};

fn tools() -> Vec<Tool> {
    let tool = |name: &str, parameters: Value| Tool {
        name: name.to_owned(),
        description: json!({"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}),
        parameters,
        is_strict: true,
    };
    let place = json!({"type": "object", "properties": {"x": {"type": "integer", "minimum": 0, "maximum": 99}},
        "required": ["x"], "additionalProperties": false});
    let properties = json!({
        "city": {"type": "string"},
        "days": {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 7}, "maxItems": 3},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "place": {"$ref": "#/$defs/place"},
        "unit": {"type": "string", "enum": ["c", "celsius"]},
    });
    let weather = json!({"type": "object", "properties": properties, "required": ["city", "unit"], "$defs": {"place": place}});
    vec![tool("weather", weather), tool("weather_now", json!({"type": "object", "properties": {}}))]
}

fn call(arguments: &Value) -> Call {
    Call { name: "weather".to_owned(), arguments: arguments.as_object().unwrap().clone() }
}

fn demand(tools: &[Tool], must_call: bool) -> Demand<'_> {
    Demand { tools, must_call, may_call_many: true, schema: None }
}

#[test]
fn a_call_as_each_template_writes_it_is_admitted_and_read_back() {
    let arguments = json!({"city": "São \"P\" </tool_call>, {a}\nb", "days": [1, 2], "note": "7", "place": {"x": 3}, "unit": "celsius"});
    for (name, style, specials) in FAMILIES {
        let (family, tools) = (Family::new(name, specials), tools());
        assert_eq!(family.syntax.style, style, "{name}");
        let (question, mut answer) = (Message::user("Is it warm?"), Message::assistant(""));
        let made = ToolCall::new("call_1", "weather", arguments.clone());
        (answer.reasoning, answer.tool_calls) =
            (Some("Look it up.".to_owned()), vec![made.clone()]);
        let prompt = family.render(std::slice::from_ref(&question), true);
        assert!(prompt.contains("weather_now"), "{name} shows no tools");
        let whole = family.render(&[question.clone(), answer.clone()], false);
        let written = whole.strip_prefix(&prompt).unwrap_or_else(|| panic!("{name}: {whole}"));
        let written = written.split(family.end).next().unwrap();

        let opening = family.syntax.opening(&family.tokenizer.encode(&prompt).unwrap());
        let reasoning = if written.contains("Look it up.") { "Look it up." } else { "" };
        let want = (reasoning.to_owned(), String::new(), vec![call(&arguments)]);
        assert_eq!(family.parse(opening, written), want, "{name}: {written}");
        // This template adds an id, which the model leaves to the server.
        let written = match written.split_once(", \"id\"") {
            Some((call, _)) => format!("{call}}}]"),
            None => written.to_owned(),
        };
        // A grammar admits no special token in a string.
        let written = written.replace("</tool_call>,", ",");
        for must_call in [true, false] {
            let admits = |text: &str| family.admits(opening, &demand(&tools, must_call), text);
            assert!(admits(&written), "{name}: {written}");
            assert!(!admits(&written.replace("celsius", "kelvin")), "{name}");
            assert!(!admits(&written.replace("weather", "whether")), "{name}");
        }

        // Two calls and their results make a conversation that the template takes.
        let other = ToolCall::new("call_2", "weather_now", json!({}));
        answer.tool_calls.push(other.clone());
        let results =
            [Message::tool_result(&made, "RESULT1"), Message::tool_result(&other, "RESULT2")];
        let next = family
            .render(&[&[Message::system("RULES"), question, answer], &results[..]].concat(), true);
        assert!(next.contains("RESULT1") && next.contains("RESULT2"), "{name}: {next}");
    }
}

#[test]
fn any_path_through_the_grammar_is_a_valid_call() {
    let (mut random, tools) = (fastrand::Rng::with_seed(1), tools());
    for (name, _, specials) in FAMILIES {
        let family = Family::new(name, specials);
        // Text that only a spelled marker ends would run on, so the walk has this to fall back on.
        let way_out = family.tokenizer.encode("\n</parameter>\n").unwrap();
        for _ in 0..6 {
            let mut matcher = family.matcher(
                Opening::Answering,
                &Demand { may_call_many: false, ..demand(&tools, true) },
            );
            let mut tokens = Vec::new();
            while !matcher.is_accepting().unwrap() {
                let mut allowed = Vec::new();
                matcher
                    .compute_mask()
                    .unwrap()
                    .iter_set_entries(|token| allowed.push(token as u32));
                let next = match family.syntax.style {
                    Style::Xml if allowed.len() > 100 && random.u8(..8) == 0 => way_out.clone(),
                    _ => vec![random.choice(allowed).unwrap()],
                };
                matcher.consume_tokens(&next).unwrap();
                tokens.extend(next);
            }
            let (_, content, calls) = family.parse_tokens(Opening::Answering, &tokens);
            assert!(content.is_empty() && calls.len() == 1, "{name}: {content}");
            let arguments = Value::from(calls[0].arguments.clone());
            let is_valid = match &*calls[0].name {
                "weather" => {
                    arguments["city"].is_string()
                        && ["c", "celsius"].contains(&arguments["unit"].as_str().unwrap())
                        && arguments.get("days").is_none_or(|it| it.as_array().unwrap().len() <= 3)
                        && arguments.get("place").is_none_or(|it| it["x"].as_u64().unwrap() < 100)
                }
                other => other == "weather_now" && arguments == json!({}),
            };
            assert!(is_valid, "{name}: {calls:?}");
        }
    }
}

#[test]
fn reasoning_is_kept_apart_and_a_schema_binds_only_what_follows() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}});
    let demand =
        Demand { tools: &[], must_call: false, may_call_many: false, schema: Some(&schema) };
    let harmony =
        "<|channel|>analysis<|message|>1 < 2<|end|><|start|>assistant<|channel|>final<|message|>";
    for (name, opening, before) in [
        ("Qwen3-0.6B", Opening::MayReason, "<think>\n1 < 2\n</think>\n\n"),
        ("Qwen3.5", Opening::Reasoning, "1 < 2\n</think>\n\n"),
        ("Ministral", Opening::MayReason, "[THINK]1 < 2[/THINK]"),
        ("gemma-4", Opening::MayReason, "<|channel>thought\n1 < 2\n<channel|>"),
        ("gpt-oss", Opening::MayReason, harmony),
    ] {
        let (family, text) = (Family::named(name), format!(r#"{before}{{"a": 1}}"#));
        assert_eq!(
            family.parse(opening, &text),
            ("1 < 2".into(), r#"{"a": 1}"#.into(), vec![]),
            "{name}"
        );
        assert!(family.admits(opening, &demand, &text), "{name}");
        assert!(!family.admits(opening, &demand, &text.replace(": 1}", ": true}")), "{name}");

        let prompt = family.render(&[Message::user("Hi")], true);
        let prompt = family.tokenizer.encode(&prompt).unwrap();
        let (mut transcript, mut shown) =
            (Transcript::in_syntax(family.syntax.clone(), &prompt), String::new());
        for token in family.tokenizer.encode(&text).unwrap() {
            let piece = str::from_utf8(family.syntax.vocabulary.text_of(token)).unwrap();
            shown += &transcript.push(Some(token), piece);
        }
        let (rest, content) = transcript.finish();
        assert_eq!(shown + &rest, "<think>\n1 < 2\n</think>\n\n{\"a\": 1}", "{name}");
        assert_eq!(content, r#"{"a": 1}"#, "{name}");
    }
    let granite = "<think>Hm.</think><response>Yes.</response>";
    assert_eq!(
        Family::named("granite-3.3").parse(Opening::MayReason, granite),
        ("Hm.".into(), "Yes.".into(), vec![])
    );
}

#[test]
fn no_message_is_lost_in_any_order_and_no_indent_in_an_answer() {
    let roles = ["system", "system", "user", "user", "assistant", "system", "user"];
    let messages = Vec::from_iter(
        roles.iter().enumerate().map(|(at, &role)| Message::new(role, format!("TEXT{at}"))),
    );
    for (name, style, specials) in FAMILIES {
        let family = Family::new(name, specials);
        let prompt = family.render(&messages, true);
        assert!(messages.iter().all(|it| prompt.contains(&it.content)), "{name}: {prompt}");
        let header = if style == Style::Harmony { "<|channel|>final<|message|>" } else { "" };
        let answer = family.parse(Opening::MayReason, &format!("{header}    return x"));
        assert_eq!(answer.1, "    return x", "{name}");
    }
}

#[test]
fn granites_other_openers_do_not_escape_a_strict_tool() {
    let (family, tools) = (Family::named("granite-3.3"), tools());
    let call = r#"<tool_call>[{"name": "weather", "arguments": {"city": "A", "unit": "c"}}]"#;
    let admits = |text: &str| family.admits(Opening::Answering, &demand(&tools, false), text);
    assert!(admits(call) && !admits(&call.replace(r#""c""#, r#""k""#)));
}

#[test]
fn what_only_looks_like_a_call_stays_content() {
    for (name, text) in [
        ("Qwen2.5", "Write <tool_call> and then\n JSON, or <tool "),
        ("Qwen2.5", "So:\n<tool_call>\n{\"name\": \"weather\", \"argu"),
        ("Llama-3.2", r#"{"name": "Ada", "parameters": {}}"#),
    ] {
        assert_eq!(
            Family::named(name).parse(Opening::Answering, text),
            (String::new(), text.into(), vec![])
        );
    }
    // The letters of a special token are not that token.
    let text = r#"[TOOL_CALLS][{"name": "weather", "arguments": {}}]"#;
    let letters: Vec<u32> = text.bytes().map(u32::from).collect();
    assert_eq!(Family::named("Nemo").parse_tokens(Opening::Answering, &letters).1, text);

    let (family, tools) = (Family::named("Qwen2.5"), tools());
    let one = "\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"A\", \"unit\": \"c\"}}\n</tool_call>";
    let (text, made) = (format!("Let me see.{one}{one}"), call(&json!({"city": "A", "unit": "c"})));
    assert_eq!(
        family.parse(Opening::Answering, &text),
        (String::new(), "Let me see.".into(), vec![made; 2])
    );
    for free in [&*text, "No call."] {
        assert!(family.admits(Opening::Answering, &demand(&tools, false), free));
        assert!(!family.admits(Opening::Answering, &demand(&tools, true), free));
    }
}
