//! The stages of a model that is cut where its data decides a shape or a branch.
//!
//! A run keeps its tensors in numbered slots. The model's inputs fill the first ones. Then each
//! stage appends the outputs of its stretch, and after those the results of its host operator.

use std::sync::Arc;

use zelith_cpu::Array;
use zelith_graph::Graph;

use crate::Error;
use crate::error::Result;

/// A stretch of work for the device, and what the host does with its results.
pub struct Stage {
    /// `None` if the slots already hold all that the host reads.
    pub stretch: Option<Stretch>,
    /// What the host reads.
    pub operands: Vec<Operand>,
    /// The slots that nothing needs after this stage.
    pub released: Vec<usize>,
    /// What the host does.
    pub host: HostStep,
}

/// The nodes between two cuts.
pub struct Stretch {
    /// Its outputs fill the next slots.
    pub graph: Arc<Graph>,
    /// The slot of each of its inputs.
    pub inputs: Vec<usize>,
    /// Whether it takes a tensor from another stretch, or leaves one for another.
    pub shares_tensors: bool,
}

/// Where the host finds a value.
pub enum Operand {
    /// It follows from the model alone.
    Constant(Array),
    /// In this slot.
    Slot(usize),
    /// In this slot, under another shape.
    Reshaped(usize, Vec<usize>),
}

impl Operand {
    /// Its value, given what reads a slot.
    pub fn array<E: From<zelith_cpu::Error>>(
        &self,
        read: impl FnOnce(usize) -> Result<Array, E>,
    ) -> Result<Array, E> {
        match self {
            Self::Constant(array) => Ok(array.clone()),
            Self::Slot(slot) => read(*slot),
            Self::Reshaped(slot, shape) => Ok(read(*slot)?.reshape(shape)?),
        }
    }
}

/// The host's part in a stage.
pub enum HostStep {
    /// Reads one value that decides a shape, an attribute or a branch. The later stages are right
    /// only for that value.
    Decide {
        /// The node that it is for, unless the value is just a small input of the model.
        node: Option<NodeName>,
    },
    /// Computes a node, whose results fill the next slots.
    Compute {
        /// Which node.
        node: NodeName,
        /// Its operator.
        function: HostFunction,
        /// Whether the later stages are right only for results of these shapes. They are not if
        /// the results are outputs of the model that no node reads.
        shapes_matter: bool,
    },
    /// The operands are the model's outputs.
    Finish,
}

/// A node, for reports and errors.
#[derive(Clone)]
pub struct NodeName {
    /// Its name.
    pub name: String,
    /// Its operator.
    pub operator: &'static str,
}

/// An operator that runs on the host, with its node's attributes bound.
#[derive(Clone)]
pub struct HostFunction(pub(crate) Arc<OnArrays>);

pub(crate) type OnArrays = dyn Fn(&[Array]) -> Result<Vec<Array>> + Send + Sync;

impl HostStep {
    /// The node that the host works for.
    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Decide { node } => node.as_ref(),
            Self::Compute { node, .. } => Some(node),
            Self::Finish => None,
        }
    }

    /// The results of the node that it computes, or else the operands themselves.
    pub fn run(&self, operands: Vec<Array>) -> Result<Vec<Array>, Error> {
        let Self::Compute { node, function, .. } = self else { return Ok(operands) };
        function.0(&operands).map_err(|cause| Error::in_node(node.operator, &node.name, cause))
    }
}
