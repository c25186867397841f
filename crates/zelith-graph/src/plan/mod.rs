//! A compiled graph: calls in order, and where each operand lies.

mod arena;
mod lower;

use std::fmt;

use zelith_ops::{Call, Term};

use crate::{Constant, Error, Narrowing, Port};

/// The memory that an operand's layout refers to. An empty tensor's has no bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// One of [`Plan::inputs`]. Steps write to it only if it is [`updated`](Port::updated).
    Input(usize),
    /// One of [`Plan::outputs`]. One node writes all of it; later steps may read it.
    Output(usize),
    /// One of [`Plan::constants`].
    Constant(usize),
    /// Part of one of [`Plan::arenas`].
    Arena {
        /// Which arena.
        arena: usize,
        /// Its first byte, a multiple of [`ARENA_ALIGNMENT`](crate::ARENA_ALIGNMENT).
        offset: usize,
        /// Its size.
        bytes: usize,
    },
}

/// One call, whose outputs are never empty. It must finish before the next starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The main node that it computes, for errors and profiles.
    pub name: String,
    /// What to run.
    pub call: Call,
    /// The buffer of each of the call's inputs.
    pub inputs: Vec<Buffer>,
    /// The buffer of each of the call's outputs.
    pub outputs: Vec<Buffer>,
}

/// A compiled graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The inputs, in the order of their declaration, unused ones included.
    pub inputs: Vec<Port>,
    /// The outputs, in the order of their declaration.
    pub outputs: Vec<Port>,
    /// The constants that steps read, each once.
    pub constants: Vec<Constant>,
    /// The size in bytes of each block of memory for intermediate results.
    pub arenas: Vec<usize>,
    /// The most bytes of arena slots in use at one step: a lower bound for the arenas' sum.
    pub live_peak: usize,
    /// What to run, in order.
    pub steps: Vec<Step>,
    /// `None` unless some operand has less range than the graph gave it.
    pub narrowing: Option<Narrowing>,
}

impl Plan {
    /// The error for a step in which a [`Term::CheckedIndex`] failed.
    pub fn index_failure(&self, step: usize) -> Error {
        self.describe_index_failure(step, None)
    }

    /// `known` is the index and the length of its axis.
    pub(crate) fn describe_index_failure(
        &self,
        step: usize,
        known: Option<(i128, usize)>,
    ) -> Error {
        let step = &self.steps[step];
        let mut suspects = Vec::new();
        for formula in step.call.op.formulas() {
            // For each term, an input of the graph that it is computed from.
            let mut origins: Vec<Option<usize>> = Vec::new();
            for term in &formula.terms {
                let origin = match *term {
                    Term::Input(input) | Term::Lookup { input, .. } => match step.inputs[input] {
                        Buffer::Input(input) => Some(input),
                        _ => None,
                    },
                    _ => term.operands().find_map(|id| origins[id.index()]),
                };
                origins.push(origin);
                if let Term::CheckedIndex { len, .. } = *term
                    && known.is_none_or(|(_, known)| known == len)
                {
                    let place = match origin {
                        Some(input) => format!("input '{}'", self.inputs[input].name),
                        None => format!("node '{}'", step.name),
                    };
                    suspects.push(format!("{place} selects from {len} entries"));
                }
            }
        }
        let index = known.map_or("an index".into(), |(index, _)| format!("index {index}"));
        Error::IndexOutOfRange(format!("{index} is out of range: {}", suspects.join("; ")))
    }
}

/// One line for each step.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().enumerate().try_for_each(|(number, Step { name, call, .. })| {
            let (output, inputs) = (&call.outputs[0], call.inputs.len());
            writeln!(
                f,
                "{number}: {} of {inputs} to {} {:?} ({name})",
                call.op.name(),
                output.dtype,
                output.shape
            )
        })
    }
}
