//! Proves that a graph treats the rows of a batch apart, and cuts it into graphs for some of them.
//!
//! A slab is the same nodes over a shorter axis, not the model built again for a smaller batch. So
//! what depends on the batch's size, or on a row's place in it, keeps its value.

mod cut;
mod views;

use std::ops::Range;

use crate::error::{invalid, require};
use crate::graph::State;
use crate::{Graph, Port, Result, passes};
use cut::Cut;
pub use cut::shares_axis;
use views::Slab;

/// The most lengths of a first axis that are tried as the batch.
const MAX_CANDIDATES: usize = 4;

/// A graph in which no row of the batch depends on another. [`Graph::rows`] makes one.
///
/// ```
/// use zelith_graph::{DType, Graph};
///
/// let softmax = |axis| {
///     let g = Graph::new();
///     g.output("y", &g.softmax(&g.input("x", DType::F32, &[5, 8])?, axis)?)?;
///     g.rows()
/// };
/// assert_eq!(softmax(1)?.slab(3..5)?.inputs()[0].shape, [2, 8]);
/// assert!(softmax(0).is_err());
/// # Ok::<(), zelith_graph::Error>(())
/// ```
#[derive(Debug)]
pub struct Rows {
    state: State,
    count: usize,
    inputs: Vec<bool>,
    outputs: Vec<(Port, Option<usize>)>,
}

impl Graph {
    /// The graph as a batch of independent rows, or an error that names the node that mixes them.
    ///
    /// The batch is the first axis of the inputs. One whose first axis has another length is seen
    /// whole by every row.
    #[doc(hidden)]
    pub fn rows(&self) -> Result<Rows> {
        let mut state = self.state().clone();
        require!(state.updates.is_empty(), "it updates state");
        let results = state.output_views();
        passes::remove_dead_nodes(&mut state.program, &results);
        let mut refusal = None;
        for (count, inputs) in candidates(&state) {
            match Cut::new(Slab { count, rows: 1..2 }, &state, &inputs).apply() {
                Ok((_, runs)) => {
                    let outputs = state.output_ports().zip(runs).collect();
                    return Ok(Rows { state, count, inputs, outputs });
                }
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
        Err(refusal.unwrap_or_else(|| invalid!("no input has a batch of more than one row")))
    }
}

/// Lengths that the batch may have, each with the inputs that would hold its rows.
fn candidates(state: &State) -> Vec<(usize, Vec<bool>)> {
    let lengths: Vec<Option<usize>> = (state.inputs.iter())
        .map(|port| port.shape.first().copied().filter(|&len| len > 1 && port.bytes() > 0))
        .collect();
    let (mut seen, mut candidates) = (Vec::new(), Vec::new());
    for (first, &length) in lengths.iter().enumerate() {
        let Some(count) = length.filter(|len| !seen.contains(len)) else { continue };
        seen.push(count);
        candidates.push((count, lengths.iter().map(|&other| other == length).collect()));
        // Weights that are given as an input may have as many rows by chance.
        candidates.push((count, (0..lengths.len()).map(|input| input == first).collect()));
        if seen.len() == MAX_CANDIDATES {
            break;
        }
    }
    candidates.dedup();
    candidates
}

impl Rows {
    /// How many rows the batch has: at least two.
    pub fn count(&self) -> usize {
        self.count
    }

    /// For each input, whether a slab takes only its own part of the first axis, or all of it.
    pub fn cut_inputs(&self) -> &[bool] {
        &self.inputs
    }

    /// Each output of the whole, with its `run`: the output is `[outer, count, run]`, of which a
    /// slab gives its own rows. Without a run it depends on no row, and every slab gives it whole.
    pub fn outputs(&self) -> &[(Port, Option<usize>)] {
        &self.outputs
    }

    /// The graph that computes these rows alone. It shares the weights.
    pub fn slab(&self, rows: Range<usize>) -> Result<Graph> {
        let count = self.count;
        require!(!rows.is_empty() && rows.end <= count, "{rows:?} is no slab of {count} rows");
        let (state, _) = Cut::new(Slab { count, rows }, &self.state, &self.inputs).apply()?;
        Ok(Graph::with_state(state))
    }
}
