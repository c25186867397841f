//! Bounds on a template, so that a faulty one ends with an error and never overflows the stack.
//!
//! The engine parses, prints, compares and drops by recursion, and bounds only some of it. A template
//! can nest in three ways:
//!
//! - In its text, as in `a + a + a` or a chain of `elif`. The count of its tokens bounds that.
//! - In a macro or a loop that calls itself, where each bracket, filter and operator can wrap a value
//!   once more at each level. So the more of those a template has, the fewer levels it gets.
//! - In a namespace, the only thing that outlives a turn of a loop, and the only way to make a value
//!   hold itself. What is stored there is a copy of limited depth.

use minijinja::machinery::Token;
use minijinja::value::{Tuple, ValueKind};
use minijinja::{Environment, State, Value};

use super::{Jinja, refusal};

/// The most instructions that a template may take.
const FUEL: u64 = 10_000_000;
/// Names, literals and punctuation. Real templates have a few thousand in all.
const MAX_TOKENS: usize = 1 << 16;
const MAX_TOKENS_IN_TAG: usize = 1 << 12;
/// The most lists and mappings, one within another, that are stored or written as JSON.
const MAX_DEPTH: usize = 100;
const MAX_RECURSION: usize = 500;
/// How often a value can be wrapped, over all levels of recursion.
const MAX_WRAPS: usize = 1 << 17;
/// The filter through which a value enters a namespace.
pub const STORE: &str = "zelith_store";

/// What a template's tokens tell of how deeply it can nest.
#[derive(Default)]
pub struct Limits {
    tokens: usize,
    wrappers: usize,
    can_recurse: bool,
}

impl Limits {
    /// Counts the next token, which `before` others precede in its tag.
    pub fn count(&mut self, token: &Token<'_>, before: usize, line: u16) -> Jinja<()> {
        use Token::{BraceOpen, BracketOpen, Comma, Ident, Mul, ParenOpen, Pipe, Plus};
        self.tokens += 1;
        match token {
            BraceOpen | BracketOpen | ParenOpen | Comma | Pipe | Plus | Mul => self.wrappers += 1,
            Ident("macro" | "call" | "block" | "recursive") => self.can_recurse = true,
            _ => {}
        }
        if self.tokens > MAX_TOKENS || before > MAX_TOKENS_IN_TAG {
            return Err(refusal(format!(
                "it is too long or nests too deeply at line {line}: a template may have \
                 {MAX_TOKENS} names, literals and operators, and one tag {MAX_TOKENS_IN_TAG}"
            )));
        }
        Ok(())
    }

    /// Enough for the large frames of an unoptimised build. Only what is used takes memory.
    pub fn stack_bytes(&self) -> usize {
        let levels = if self.can_recurse { self.recursion() } else { 1 };
        (32 << 20) + self.tokens * 4096 + self.wrappers * levels * 3072
    }

    pub fn apply(&self, jinja: &mut Environment<'_>) {
        jinja.set_fuel(Some(FUEL));
        jinja.set_recursion_limit(self.recursion());
        jinja.add_filter(STORE, |state: &State, value: &Value| copy(state, value, 0));
        // Its indents take time with the square of the depth.
        jinja.add_filter("pprint", |state: &State, value: &Value| -> Jinja<String> {
            Ok(format!("{:#?}", copy(state, value, 0)?))
        });
    }

    fn recursion(&self) -> usize {
        let wrappers = if self.can_recurse { self.wrappers.max(1) } else { 1 };
        (MAX_WRAPS / wrappers).min(MAX_RECURSION)
    }
}

pub fn check_depth(depth: usize) -> Jinja<()> {
    if depth < MAX_DEPTH {
        Ok(())
    } else {
        Err(refusal(format!("a value nests more than {MAX_DEPTH} levels deep")))
    }
}

/// A copy also evaluates slices and the like, which would each keep their operand alive.
fn copy(state: &State, value: &Value, depth: usize) -> Jinja<Value> {
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {}
        // There is no seeing what such an object holds.
        ValueKind::Plain => return Err(refusal("a namespace takes only data, and no function")),
        _ => return Ok(value.clone()),
    }
    check_depth(depth)?;
    let copy_item = |item: &Value| {
        state.consume_fuel(1)?;
        copy(state, item, depth + 1)
    };
    let items = value.try_iter()?;
    if value.kind() == ValueKind::Map {
        let pairs = items.map(|key| Ok((copy_item(&key)?, copy_item(&value.get_item(&key)?)?)));
        return Ok(Value::from_pairs(pairs.collect::<Jinja<Vec<_>>>()?));
    }
    let items = items.map(|item| copy_item(&item)).collect::<Jinja<Vec<_>>>()?;
    Ok(if value.is_tuple() { Tuple::from(items).into() } else { items.into() })
}
