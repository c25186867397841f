//! Instructions that choose what runs next. Targets are indices of instructions.

use super::operand::register_offset;
use super::syntax::{Syntax, count, unreadable};
use crate::{Gpu, Step};

pub enum Branch {
    /// The lanes whose predicate equals `when` stop until the thread reaches `until`. If no lane is
    /// left, the thread goes to `skip_to`.
    Leave {
        when: bool,
        until: usize,
        skip_to: usize,
    },
    /// The lanes whose predicate holds go back. The others wait at the next instruction.
    Repeat {
        to: usize,
        skip_to: Option<usize>,
    },
    /// A place where lanes resume. If none has, the thread goes to `skip_to`.
    Join {
        skip_to: usize,
    },
    /// The whole thread goes.
    Jump(usize),
    /// The same, by the number of bytes in the register at this offset, counted from the jump itself.
    JumpBy(usize),
    /// The register at `link` gets the return address and the mask of the lanes that called.
    Call {
        link: usize,
        to: usize,
    },
    Return {
        link: usize,
    },
}

pub fn decode(syntax: &Syntax, gpu: &Gpu, offsets: &[u32]) -> Step<Branch> {
    let label = |index: usize| {
        let text = syntax.operand(index)?;
        let offset = count(text.trim_start_matches('L'))? as u32;
        // A label may stand after the last instruction.
        match offsets.binary_search(&offset) {
            Ok(index) => Ok(index),
            Err(end) if end == offsets.len() => Ok(end),
            Err(_) => Err(unreadable(text)),
        }
    };
    let register = || {
        let text = syntax.operand(0)?;
        register_offset(text.split(['<', ':']).next().unwrap_or(text), 4, gpu)
    };
    Ok(match (syntax.opcode, syntax.suffix) {
        ("goto", "b") => Branch::Repeat { to: label(1)?, skip_to: Some(label(0)?) },
        ("while", _) => Branch::Repeat { to: label(0)?, skip_to: None },
        ("goto" | "cont", _) => Branch::Leave { when: true, until: label(1)?, skip_to: label(0)? },
        // Its second label is the `while` that closes the loop.
        ("break", _) => Branch::Leave { when: true, until: label(1)? + 1, skip_to: label(0)? },
        ("if", "") => Branch::Leave { when: false, until: label(0)?, skip_to: label(0)? },
        ("else", "") => Branch::Leave { when: true, until: label(0)?, skip_to: label(0)? },
        ("join" | "endif", _) => Branch::Join { skip_to: label(0)? },
        ("jmpi", _) if syntax.operand(0)?.starts_with('L') => Branch::Jump(label(0)?),
        ("jmpi", _) => Branch::JumpBy(register()?),
        ("call", _) => Branch::Call { link: register()?, to: label(1)? },
        ("ret", _) => Branch::Return { link: register()? },
        (opcode, suffix) => return Err(unreadable(&format!("{opcode}.{suffix}"))),
    })
}
