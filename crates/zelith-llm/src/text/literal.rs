//! Tokenizes a conversation so that only its template can write special tokens.
//!
//! A tokenizer either recognises every special token's name or none. So where a message, a tool or
//! a variable holds one, the template's own are renamed to aliases, and a copy of the tokenizer
//! recognises only those.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use serde_json::Value;
use tokenizers::{AddedToken, Tokenizer};
use zelith_files::map_strings;

use super::template::Template;
use super::{failure, length};
use crate::Result;
use crate::error::invalid;

const PRIVATE_USE: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

/// `usual` keeps the copy for messages with no private-use character, as copying is slow.
pub(super) fn encode(
    tokenizer: &Tokenizer,
    usual: &OnceLock<Tokenizer>,
    template: &Template,
    variables: Value,
    context: Option<usize>,
) -> Result<Vec<u32>> {
    let added = tokenizer.get_added_tokens_decoder().into_iter();
    let mut specials: Vec<_> = added.filter(|(_, token)| token.special).collect();
    let mut quoted = String::new();
    gather(&variables, &mut quoted);
    if !specials.iter().any(|(_, token)| quoted.contains(&token.content)) {
        return ids(tokenizer, &template.render(&variables)?, context);
    }
    specials.sort_by_key(|(id, token)| (Reverse(token.content.len()), *id));

    // Each special token gets two characters that no message holds: its disguise, and its alias.
    let used: HashSet<char> = quoted.chars().filter(|it| PRIVATE_USE.contains(it)).collect();
    let unused = PRIVATE_USE.filter(|character| !used.contains(character)).map(String::from);
    let marks: Vec<String> = unused.take(2 * specials.len()).collect();
    let Some((disguises, aliases)) =
        marks.split_at_checked(specials.len()).filter(|it| it.1.len() == it.0.len())
    else {
        return Err(invalid!("the messages use too many private-use characters"));
    };
    let names: Vec<String> = specials.iter().map(|(_, token)| token.content.clone()).collect();
    let rendered =
        template.render(&map_strings(variables, &|text| replace(text, &names, disguises)))?;
    let rendered = replace(&replace(&rendered, &names, aliases), disguises, &names);

    let own = OnceLock::new();
    let kept = if used.is_empty() { usual } else { &own };
    let literal = match kept.get() {
        Some(literal) => literal,
        None => {
            let literal = with_aliases(tokenizer, &specials, aliases)?;
            kept.get_or_init(|| literal)
        }
    };
    let meant = aliases.iter().zip(&specials);
    let meant: HashMap<_, _> =
        meant.map(|(alias, (id, _))| (literal.token_to_id(alias), *id)).collect();
    let ids = ids(literal, &rendered, context)?.into_iter();
    Ok(ids.map(|id| meant.get(&Some(id)).copied().unwrap_or(id)).collect())
}

fn with_aliases(
    tokenizer: &Tokenizer,
    specials: &[(u32, AddedToken)],
    aliases: &[String],
) -> Result<Tokenizer> {
    let mut literal = tokenizer.clone();
    literal.set_encode_special_tokens(true);
    let renamed = specials.iter().zip(aliases).map(|((_, token), alias)| AddedToken {
        content: alias.clone(),
        special: false,
        ..token.clone()
    });
    literal.add_tokens(renamed).map_err(failure)?;
    Ok(literal)
}

/// Appends every string and key, a line each.
fn gather(value: &Value, all: &mut String) {
    match value {
        Value::String(text) => all.extend([text, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| gather(item, all)),
        Value::Object(fields) => {
            for (key, item) in fields {
                all.extend([key, "\n"]);
                gather(item, all);
            }
        }
        _ => {}
    }
}

/// The template writes the start token itself.
fn ids(tokenizer: &Tokenizer, text: &str, context: Option<usize>) -> Result<Vec<u32>> {
    length::encode(tokenizer, text, false, context)
}

fn replace(text: &str, old: &[String], new: &[String]) -> String {
    let mut text = text.to_owned();
    for (old, new) in old.iter().zip(new) {
        if text.contains(old) {
            text = text.replace(old, new);
        }
    }
    text
}
