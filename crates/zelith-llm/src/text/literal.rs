//! Tokenizes a conversation so that only its template can write special tokens.
//!
//! A tokenizer either recognises every special token's name or none. So where a message holds one,
//! the template's own are renamed to aliases, and a copy of the tokenizer recognises only those.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tokenizers::{AddedToken, Tokenizer};

use super::template::Template;
use super::{Message, failure, length};
use crate::{Error, Result};

const PRIVATE_USE: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

pub(super) fn encode(
    tokenizer: &Tokenizer,
    template: &Template,
    messages: &[Message],
    context: Option<usize>,
) -> Result<Vec<u32>> {
    let added = tokenizer.get_added_tokens_decoder().into_iter();
    let mut specials: Vec<_> = added.filter(|(_, token)| token.special).collect();
    let is_quoted = |name: &str| messages.iter().any(|message| message.content.contains(name));
    if !specials.iter().any(|(_, token)| is_quoted(&token.content)) {
        return ids(tokenizer, &template.render(messages)?, context);
    }
    specials.sort_by_key(|(id, token)| (Reverse(token.content.len()), *id));

    // Each special token gets two characters that no message holds: its disguise, and its alias.
    let used: HashSet<char> = messages.iter().flat_map(|message| message.content.chars()).collect();
    let unused = PRIVATE_USE.filter(|character| !used.contains(character)).map(String::from);
    let marks: Vec<String> = unused.take(2 * specials.len()).collect();
    let Some((disguises, aliases)) =
        marks.split_at_checked(specials.len()).filter(|it| it.1.len() == it.0.len())
    else {
        return Err(Error::Invalid("the messages use too many private-use characters".to_owned()));
    };
    let names: Vec<String> = specials.iter().map(|(_, token)| token.content.clone()).collect();
    let disguise = |it: &Message| Message::new(&it.role, replace(&it.content, &names, disguises));
    let rendered = template.render(&messages.iter().map(disguise).collect::<Vec<_>>())?;
    let rendered = replace(&replace(&rendered, &names, aliases), disguises, &names);

    let mut literal = tokenizer.clone();
    literal.set_encode_special_tokens(true);
    let renamed = specials.iter().zip(aliases).map(|((_, token), alias)| AddedToken {
        content: alias.clone(),
        special: false,
        ..token.clone()
    });
    literal.add_tokens(renamed).map_err(failure)?;
    let meant = aliases.iter().zip(&specials);
    let meant: HashMap<_, _> =
        meant.map(|(alias, (id, _))| (literal.token_to_id(alias), *id)).collect();
    let ids = ids(&literal, &rendered, context)?.into_iter();
    Ok(ids.map(|id| meant.get(&Some(id)).copied().unwrap_or(id)).collect())
}

/// The template writes the start token itself.
fn ids(tokenizer: &Tokenizer, text: &str, context: Option<usize>) -> Result<Vec<u32>> {
    length::check(tokenizer, text, context)?;
    Ok(tokenizer.encode_fast(text, false).map_err(failure)?.get_ids().to_vec())
}

fn replace(text: &str, old: &[String], new: &[String]) -> String {
    old.iter().zip(new).fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
}
