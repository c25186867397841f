//! Chat templates in Python's corners, as editors save them, and at their limits.

use std::fs;

use serde::Deserialize;
use tempfile::TempDir;
use zelith_llm::{Message, Result, Tokenizer};
use zelith_rigs::assert_refused;

use crate::reference::read;
use crate::text::{tokenizer_json, with_template};

fn text_of(tokenizer: &Tokenizer, messages: &[Message]) -> Result<String> {
    tokenizer.decode(&tokenizer.encode_chat(messages)?)
}

#[test]
fn pythons_corners_render_as_in_transformers() {
    #[derive(Deserialize)]
    struct Reference {
        messages: Vec<(String, String)>,
        snippets: Vec<(String, String)>,
    }
    let Reference { messages, snippets } = read("template");
    let messages: Vec<_> = messages.iter().map(|(role, text)| Message::new(role, text)).collect();
    for (source, rendered) in snippets {
        let got = text_of(&with_template(&source), &messages).map_err(|error| error.to_string());
        assert_eq!(got, Ok(rendered), "{source}");
    }
}

#[test]
fn a_template_from_any_editor_gives_the_same_prompt_or_names_the_cause() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("tokenizer.json"), tokenizer_json().to_string()).unwrap();
    let render = |bytes: &[u8]| {
        fs::write(folder.path().join("chat_template.jinja"), bytes).unwrap();
        text_of(&Tokenizer::load(&folder)?, &[Message::user("a\r\nb")])
    };
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    };
    let clean = "{% if true %}\né:\n{% endif %}\n{{ messages[0].content }}\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for file in [
        clean.into(),
        clean.replace('\n', "\r").into(),
        windows.clone().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
    ] {
        // A message's own line breaks are no part of the template.
        assert_eq!(render(&file).unwrap(), "é:\na\r\nb");
    }
    for (file, line) in [
        (&b"a\ncaf\xe9"[..], "line 2"),
        (&utf16("no mark", u16::to_le_bytes), "line 1"),
        (b"a\r\nb\r\n\x1a", "line 3"),
    ] {
        assert_refused(render(file), &["chat_template.jinja", line, "save the file as UTF-8"]);
    }
    assert_refused(render("\n{{ 1 +\u{a0}1 }}".as_bytes()), &["line 2", "U+00A0"]);
    assert_refused(render("{{ “a” }}".as_bytes()), &["line 1", "U+201C"]);
}

/// On a stack as small as a server's worker may have.
fn render(source: &str) -> Result<String> {
    let tokenizer = with_template(source);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        thread.spawn_scoped(scope, || text_of(&tokenizer, &[])).unwrap().join().unwrap()
    })
}

#[test]
fn a_template_that_nests_too_deeply_is_refused() {
    let chains = ["+x", " or x", ".a", "[0]", "()", "|trim", " if x", " if x else x"];
    let chains = chains.map(|link| format!("{{{{ x{} }}}}", link.repeat(30_000)));
    let prefixes =
        ["-", "not ", "(", "["].map(|link| format!("{{{{ {}x }}}}", link.repeat(30_000)));
    let branches = format!("{{% if x %}}{}{{% endif %}}", "{% elif x %}".repeat(30_000));
    for source in chains.iter().chain(&prefixes).chain([&branches]) {
        assert_refused(render(source), &["nests too deeply at line 1"]);
    }
    assert_refused(render(&"{% if x %}".repeat(5000)), &["recursion"]);
    for value in ["[it.x]", "{'a': it.x}", "it", "it.x | batch(1) | batch(9)"] {
        let source = format!(
            "{{% set it = namespace(x=[1]) %}}{{% for _ in range(99999) %}}\
             {{% set it.x = {value} %}}{{% endfor %}}{{{{ it }}}}"
        );
        assert_refused(render(&source), &["more than 100 levels"]);
    }
    let opaque = "{% set it = namespace() %}{% set it.x = cycler([it]) %}";
    assert_refused(render(opaque), &["only data"]);
    // Nothing else is carried from one turn to the next.
    let turns = "{% set x = 1 %}{% for _ in range(3) %}{% set x = [x] %}{{ x }}{% endfor %}";
    assert_eq!(render(turns).unwrap(), "[1][1][1]");
}

#[test]
fn a_template_just_within_the_limits_has_stack_enough() {
    let negations = format!("{{% set x = 1 %}}{{{{ {}x }}}}", "-".repeat(4000));
    assert_eq!(render(&negations).unwrap(), "1");
    let branches =
        format!("{{% if x %}}{}{{% else %}}z{{% endif %}}", "{% elif x %}".repeat(16_000));
    assert_eq!(render(&branches).unwrap(), "z");
    // Each level of the loop wraps the value 5,000 times, and the last prints and drops it.
    let wrap = format!("{{% set x = {}x{} %}}", "[".repeat(50), "]".repeat(50)).repeat(100);
    let wrapping = format!(
        "{{% for x in [1] recursive %}}{wrap}{{{{ loop([x]) if loop.depth < 20 else x | string | length }}}}\
         {{% endfor %}}"
    );
    assert_eq!(render(&wrapping).unwrap(), "200001");
    assert_refused(render(&wrapping.replace("< 20", "< 400")), &["recursion"]);
}

#[test]
fn splitlines_takes_its_argument_by_name_too() {
    assert_eq!(render(r"{{ 'a\nb'.splitlines(keepends=True) }}").unwrap(), r"['a\n', 'b']");
}
