//! The parts of a line of assembly.
//!
//! ```text
//! /* [0350] */ (W&~f0.1) sel.suffix (16|M0) (lt)f0.0 r7.0<1>:d r8.0<1;1,0>:d 4:w {options} // comment
//! ```

use super::{Lanes, Predicate, Vote};
use crate::Step;

const FLAG_BITS: u32 = 128;

pub struct Syntax<'a> {
    pub lanes: Lanes,
    pub opcode: &'a str,
    /// What follows the opcode's first dot.
    pub suffix: &'a str,
    /// The flag modifier's name, and the flag's first bit.
    pub condition: Option<(&'a str, u32)>,
    operands: Vec<&'a str>,
    options: &'a str,
}

/// `None` for a line that holds no instruction. The text loses its comment.
pub fn offset_and_text(line: &str) -> Option<(u32, &str)> {
    let (offset, rest) = line.trim_start().strip_prefix("/* [")?.split_once(']')?;
    let text = rest.split_once("*/")?.1.split("//").next()?;
    Some((u32::from_str_radix(offset, 16).ok()?, text.trim()))
}

pub fn unreadable(text: &str) -> String {
    format!("`{text}` is not modelled")
}

/// A decimal or hexadecimal number, with an optional sign.
pub fn integer(text: &str) -> Step<i64> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.trim_start_matches('+')),
    };
    let magnitude = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16),
        None => digits.parse(),
    };
    Ok((magnitude.map_err(|_| unreadable(text))? as i64).wrapping_mul(sign))
}

pub fn count(text: &str) -> Step<usize> {
    text.parse().map_err(|_| unreadable(text))
}

pub fn split<'a>(text: &'a str, separator: &str) -> Step<(&'a str, &'a str)> {
    text.split_once(separator).ok_or_else(|| unreadable(text))
}

impl<'a> Syntax<'a> {
    pub fn parse(text: &'a str) -> Step<Self> {
        let (code, options) = text.split_once('{').unwrap_or((text, ""));
        let mut words = code.split_whitespace().peekable();
        let guard = words.next_if(|word| word.starts_with('(')).unwrap_or_default();
        let name = words.next().unwrap_or_default();
        let (opcode, suffix) = name.split_once('.').unwrap_or((name, ""));

        let mut lanes = Lanes { count: 1, ..Lanes::default() };
        if let Some(word) = words.next_if(|word| word.contains("|M")) {
            let (size, first) = split(word.trim_matches(['(', ')']), "|M")?;
            (lanes.count, lanes.first) = (count(size)?, count(first)? as u32);
        }
        for part in guard.trim_matches(['(', ')']).split_terminator('&') {
            match part {
                "W" => lanes.no_mask = true,
                _ => lanes.predicate = Some(predicate(part, lanes.count)?),
            }
        }

        let mut condition = None;
        if let Some(word) = words.next_if(|word| word.contains(")f") && !word.contains(':')) {
            let (name, register) = split(word.trim_start_matches('('), ")")?;
            condition = Some((name, flag(register)?));
        }
        let flags = [lanes.predicate.map(|it| it.flag), condition.map(|(_, flag)| flag)];
        if flags.iter().flatten().any(|flag| flag + lanes.first + lanes.count as u32 > FLAG_BITS) {
            return Err("its flags lie past the last one".into());
        }
        Ok(Self { lanes, opcode, suffix, condition, operands: words.collect(), options })
    }

    pub fn operands(&self) -> &[&'a str] {
        &self.operands
    }

    pub fn operand(&self, index: usize) -> Step<&'a str> {
        self.operands.get(index).copied().ok_or_else(|| "an operand is missing".to_owned())
    }

    /// The number of the general register at which each operand starts.
    pub fn general_registers(&self) -> impl Iterator<Item = usize> {
        let words = self.operands.iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric()));
        words.filter_map(|word| word.strip_prefix('r')?.parse().ok())
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.options.split([',', '}']).any(|option| option == name)
    }
}

/// The first bit of a flag such as `f1.0`.
fn flag(text: &str) -> Step<u32> {
    let (register, half) = split(text.trim_start_matches('f'), ".")?;
    Ok((count(register)? * 32 + count(half)? * 16) as u32)
}

fn predicate(text: &str, lanes: usize) -> Step<Predicate> {
    let plain = text.trim_start_matches('~');
    let (register, vote) = plain.split_once(".a").unwrap_or((plain, ""));
    let width = |digits: &str| match digits.trim_end_matches('h') {
        "" => Ok(lanes as u32),
        digits => count(digits).map(|width| width as u32),
    };
    let vote = match vote.split_at(vote.len().min(2)) {
        ("", _) => Vote::Own,
        ("ny", "v") => Vote::AnyVertical,
        ("ll", "v") => Vote::AllVertical,
        ("ny", digits) => Vote::Any(width(digits)?),
        ("ll", digits) => Vote::All(width(digits)?),
        _ => return Err(unreadable(text)),
    };
    Ok(Predicate { flag: flag(register)?, is_inverted: text.starts_with('~'), vote })
}
