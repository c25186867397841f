//! A compiled graph: calls in order, and where each operand lies.

mod arena;
mod lower;

use std::fmt;
use std::str::FromStr;

use zelith_cpu::Array;
use zelith_ops::{Call, DType, Term};

use crate::error::{invalid, require};
use crate::{Constant, Error, Result};

/// Every arena slot starts on a multiple of this many bytes.
pub const ARENA_ALIGNMENT: usize = 256;

/// The type of weights and matrix operands. Sums, masks and statistics stay `f32`, and a graph's
/// inputs and outputs keep their types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision, even where the graph says `f16` or `bf16`.
    F32,
    /// IEEE half precision.
    F16,
    /// The range of `f32`, with 8 bits of mantissa.
    BF16,
}

impl Precision {
    /// The element type of this name.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(f)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            [Self::F32, Self::F16, Self::BF16].into_iter().find(|p| p.dtype().name() == name);
        found.ok_or_else(|| invalid!("'{name}' is not a precision: use f32, f16 or bf16"))
    }
}

/// How [`Graph::plan`](crate::Graph::plan) compiles. The default suits the CPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The type of weights and matrix operands; `None` keeps the graph's own types.
    pub precision: Option<Precision>,
    /// Whether products of `f32` matrices may cut their operands to 10 bits of mantissa.
    pub tf32: bool,
    /// Whether patterns are recognised and operations fused.
    pub fuse: bool,
    /// Whether products of one left operand with constant weights become one product.
    pub merge_products: bool,
    /// Whether constant right operands of products are stored as row-major `[k, n]`.
    pub row_major_weights: bool,
    /// The most bytes in one arena.
    pub max_allocation: usize,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            precision: None,
            tf32: false,
            fuse: true,
            merge_products: false,
            row_major_weights: false,
            max_allocation: usize::MAX,
        }
    }
}

impl PlanOptions {
    /// What suits a GPU whose allocations are limited to `max_allocation` bytes.
    pub fn for_gpu(max_allocation: usize) -> Self {
        Self { merge_products: true, row_major_weights: true, max_allocation, ..Self::default() }
    }
}

/// An input or output: row-major, in a buffer of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Whether this is an input that a run overwrites, such as a key-value cache.
    pub updated: bool,
}

impl Port {
    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// Refuses an array of another type or shape.
    #[doc(hidden)]
    pub fn check(&self, array: &Array) -> Result<()> {
        let Self { name, dtype, shape, .. } = self;
        require!(
            (array.dtype(), array.shape()) == (*dtype, shape),
            "input '{name}' must be {dtype} {shape:?}, not {} {:?}",
            array.dtype(),
            array.shape()
        );
        Ok(())
    }
}

/// The memory that an operand's layout refers to. An empty tensor's has no bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// One of [`Plan::inputs`]. Steps write to it only if it is [`updated`](Port::updated).
    Input(usize),
    /// One of [`Plan::outputs`]. One step writes all of it; later steps may read it.
    Output(usize),
    /// One of [`Plan::constants`].
    Constant(usize),
    /// Part of one of [`Plan::arenas`].
    Arena {
        /// Which arena.
        arena: usize,
        /// Its first byte, a multiple of [`ARENA_ALIGNMENT`].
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
