//! Python's methods that minijinja's `pycompat` lacks, or has only in part.

use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{State, Value};
use minijinja_contrib::pycompat;

use super::{Jinja, refusal};

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Jinja<Value> {
    match (value.as_str(), method) {
        (Some(text), "find" | "rfind") => {
            Ok(find(text, method == "rfind", args)?.map_or(Value::from(-1), Value::from))
        }
        (Some(text), "index" | "rindex") => {
            let place = find(text, method == "rindex", args)?;
            place.map(Value::from).ok_or_else(|| refusal("substring not found"))
        }
        (Some(text), "split" | "rsplit") => split(text, method == "rsplit", args),
        (Some(text), "splitlines") => {
            let (keep_ends, named): (Option<bool>, Kwargs) = from_args(args)?;
            let keep_ends = keep_ends.or(named.get("keepends")?);
            named.assert_all_used()?;
            Ok(lines(text, keep_ends.unwrap_or(false)).into_iter().collect())
        }
        (Some(text), "partition") => {
            let (separator,): (&str,) = from_args(args)?;
            let parts = text.split_once(separator).map(|(left, right)| (left, separator, right));
            Ok(parts.unwrap_or((text, "", "")).into())
        }
        (Some(text), "rpartition") => {
            let (separator,): (&str,) = from_args(args)?;
            let parts = text.rsplit_once(separator).map(|(left, right)| (left, separator, right));
            Ok(parts.unwrap_or(("", "", text)).into())
        }
        (Some(text), "removeprefix") => {
            let (prefix,): (&str,) = from_args(args)?;
            Ok(text.strip_prefix(prefix).unwrap_or(text).into())
        }
        (Some(text), "removesuffix") => {
            let (suffix,): (&str,) = from_args(args)?;
            Ok(text.strip_suffix(suffix).unwrap_or(text).into())
        }
        (Some(text), "ljust" | "rjust" | "center" | "zfill") => pad(state, text, method, args),
        (None, "index") if is_list(value) => {
            let (wanted,): (&Value,) = from_args(args)?;
            for (place, item) in value.try_iter()?.enumerate() {
                state.consume_fuel(1)?;
                if item == *wanted {
                    return Ok(place.into());
                }
            }
            Err(refusal("the item is not in the list"))
        }
        // A template can change neither, so the value serves as its own copy.
        (None, "copy") if is_list(value) || value.kind() == ValueKind::Map => Ok(value.clone()),
        _ => pycompat::unknown_method_callback(state, value, method, args),
    }
}

fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

/// Places count characters, and negative ones count from the end.
fn find(text: &str, from_right: bool, args: &[Value]) -> Jinja<Option<usize>> {
    let (wanted, start, end): (&str, Option<isize>, Option<isize>) = from_args(args)?;
    let length = text.chars().count();
    let place = |at: isize| usize::try_from(at).unwrap_or(length.saturating_add_signed(at));
    let (start, end) = (start.map_or(0, place), end.map_or(length, place).min(length));
    if start > end {
        return Ok(None);
    }
    let byte = |place| text.char_indices().nth(place).map_or(text.len(), |(byte, _)| byte);
    let part = &text[byte(start)..byte(end)];
    let found = if from_right { part.rfind(wanted) } else { part.find(wanted) };
    Ok(found.map(|byte| start + part[..byte].chars().count()))
}

fn split(text: &str, from_right: bool, args: &[Value]) -> Jinja<Value> {
    let (separator, most, named): (Option<&str>, Option<i64>, Kwargs) = from_args(args)?;
    let (separator, most) = (separator.or(named.get("sep")?), most.or(named.get("maxsplit")?));
    named.assert_all_used()?;
    let count =
        most.and_then(|most| usize::try_from(most).ok()).map_or(usize::MAX, |most| most + 1);
    let mut parts: Vec<&str> = match separator {
        Some("") => return Err(refusal("empty separator")),
        Some(separator) if from_right => text.rsplitn(count, separator).collect(),
        Some(separator) => text.splitn(count, separator).collect(),
        None => words(text, count, from_right),
    };
    if from_right {
        parts.reverse();
    }
    Ok(parts.into_iter().collect())
}

/// At most `count` words, in the order that they are met. The last is all that remains.
fn words(text: &str, count: usize, from_right: bool) -> Vec<&str> {
    let trim = if from_right { str::trim_end } else { str::trim_start };
    let (mut words, mut rest) = (Vec::new(), trim(text));
    while words.len() + 1 < count {
        let halves = match from_right {
            true => rest.rsplit_once(char::is_whitespace).map(|(others, word)| (word, others)),
            false => rest.split_once(char::is_whitespace),
        };
        let Some((word, others)) = halves else { break };
        words.push(word);
        rest = trim(others);
    }
    words.extend((!rest.is_empty()).then_some(rest));
    words
}

fn lines(mut text: &str, keep_ends: bool) -> Vec<&str> {
    let is_break = |character| matches!(character, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    let mut lines = Vec::new();
    while let Some((start, mark)) = text.match_indices(is_break).next() {
        let end = start + if text[start..].starts_with("\r\n") { 2 } else { mark.len() };
        lines.push(&text[..if keep_ends { end } else { start }]);
        text = &text[end..];
    }
    lines.extend((!text.is_empty()).then_some(text));
    lines
}

fn pad(state: &State, text: &str, method: &str, args: &[Value]) -> Jinja<Value> {
    let (width, fill): (i64, Option<char>) = from_args(args)?;
    let width = usize::try_from(width).unwrap_or(0);
    let missing = width.saturating_sub(text.chars().count());
    state.consume_fuel(missing as u64)?;
    let padding = |count| fill.unwrap_or(' ').to_string().repeat(count);
    let left = match method {
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            return Ok([sign, &"0".repeat(missing), digits].concat().into());
        }
        "ljust" => 0,
        "rjust" => missing,
        // Python puts an odd character on the left only if the width is odd.
        _ => (missing + width % 2) / 2,
    };
    Ok([&padding(left), text, &padding(missing - left)].concat().into())
}
