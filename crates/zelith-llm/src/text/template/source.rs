//! A template's text, measured and rewritten for the engine. Lines keep their numbers.

use std::ops::Range;

use minijinja::machinery::{Span, Token, tokenize};

use super::limits::{Limits, STORE};
use super::{Jinja, python, refusal};

/// A place in the text, and what to put there.
type Edit = (Range<usize>, String);

pub fn prepare(source: &str) -> Jinja<(String, Limits)> {
    // Jinja reads every kind of line break as `\n`.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let (mut tag, mut edits, mut limits) = (Vec::new(), Vec::new(), Limits::default());
    let mut end = 0;
    for lexed in tokenize(&source, false, python::syntax()?) {
        let Ok((token, span)) = lexed else {
            // The parser stops at the same fault and says where it is, but not what.
            refuse_typography(&source, end)?;
            break;
        };
        end = span.end_offset as usize;
        limits.count(&token, tag.len(), span.start_line)?;
        match token {
            Token::BlockEnd => edits.extend(edits_of_statement(&tag, span.start_offset as usize)),
            Token::BlockStart | Token::VariableStart | Token::TemplateData(_) => tag.clear(),
            token => tag.push((token, span)),
        }
    }

    let (mut edited, mut copied) = (String::new(), 0);
    for (place, text) in edits {
        edited.extend([&source[copied..place.start], &text]);
        copied = place.end;
    }
    Ok((edited + &source[copied..], limits))
}

/// Word processors and web pages put curly quotes and no-break spaces into tags.
fn refuse_typography(source: &str, from: usize) -> Jinja<()> {
    let rest = source[from..].trim_ascii_start();
    match rest.chars().next() {
        Some(character) if !character.is_ascii() => Err(refusal(format!(
            "a tag on line {} holds U+{:04X}: use plain spaces and quotes there",
            source[..source.len() - rest.len()].split('\n').count(),
            u32::from(character)
        ))),
        _ => Ok(()),
    }
}

/// `tokens` are those between `{%` and `%}`, which is at `end`.
fn edits_of_statement(tokens: &[(Token<'_>, Span)], end: usize) -> Vec<Edit> {
    let place = |span: &Span| span.start_offset as usize..span.end_offset as usize;
    match tokens {
        // transformers marks the assistant's words for training with a block of its own, which is
        // otherwise only a scope.
        [(Token::Ident("generation"), span)] => vec![(place(span), "with".to_owned())],
        [(Token::Ident("endgeneration"), span)] => vec![(place(span), "endwith".to_owned())],
        [(Token::Ident("set"), _), rest @ ..] => {
            // Only a namespace's attribute is named with a dot.
            let mut marks =
                rest.iter().filter(|it| matches!(it.0, Token::Dot | Token::Assign | Token::Pipe));
            if !matches!(marks.next(), Some((Token::Dot, _))) {
                return Vec::new();
            }
            match marks.find(|it| !matches!(it.0, Token::Dot)) {
                Some((Token::Assign, span)) => {
                    vec![(place(span), "= (".to_owned()), (end..end, format!(") | {STORE} "))]
                }
                _ => vec![(end..end, format!(" | {STORE} "))],
            }
        }
        _ => Vec::new(),
    }
}
