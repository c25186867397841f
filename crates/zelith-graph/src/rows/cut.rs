//! Follows the rows of a batch from node to node, and shortens each node to a slab of them.

use zelith_ops::{BinaryOp, Layout, Op, Term, TermId, Terms};

use super::views::{RowAxis, Slab};
use crate::Result;
use crate::error::{invalid, require};
use crate::formula::Formula;
use crate::graph::State;
use crate::program::{Node, Origin};
use crate::view::View;

pub(super) struct Cut {
    slab: Slab,
    state: State,
    /// The run of each tensor that holds rows.
    runs: Vec<Option<usize>>,
}

impl Cut {
    /// `inputs` says which inputs have the rows as their first axis.
    pub fn new(slab: Slab, state: &State, inputs: &[bool]) -> Self {
        let mut state = state.clone();
        let runs = state.program.tensors.iter().map(|tensor| match tensor.origin {
            Origin::Input(input) if inputs[input] => Some(tensor.len / slab.count),
            _ => None,
        });
        let runs = runs.collect();
        for (port, _) in state.inputs.iter_mut().zip(inputs).filter(|(_, cut)| **cut) {
            port.shape[0] = slab.rows.len();
        }
        Self { slab, state, runs }
    }

    /// The slab's graph, and the run of each output.
    pub fn apply(mut self) -> Result<(State, Vec<Option<usize>>)> {
        let nodes = std::mem::take(&mut self.state.program.nodes);
        let mut varies: Vec<bool> = (self.state.program.tensors.iter())
            .map(|tensor| matches!(tensor.origin, Origin::Input(_)))
            .collect();
        let (mut divided, mut repeated) = (0, 0);
        for mut node in nodes {
            let (name, elements) = (node.name.clone(), node.outputs[0].layout.elements());
            let from_inputs = node.reads().any(|view| varies[view.tensor]);
            node.outputs.iter().for_each(|view| varies[view.tensor] = from_inputs);
            if node.reads().any(|view| self.runs[view.tensor].is_some()) {
                self.shorten(&mut node).ok_or_else(|| invalid!("node '{name}' may mix rows"))?;
                divided += elements;
            } else if from_inputs {
                repeated += elements;
            }
            self.state.program.push(node);
        }
        require!(repeated < divided.max(1), "most of its work belongs to no row");

        let mut output_runs = Vec::new();
        for (name, view) in &mut self.state.outputs {
            let mut run = self.runs[view.tensor];
            if let Some(run) = &mut run {
                let found = self.slab.view_of_rows(&view.layout, *run);
                let (at, cut) = found.ok_or_else(|| invalid!("output '{name}' may mix rows"))?;
                (*run, view.layout) = (at.run_in(&cut.shape), cut);
            }
            output_runs.push(run);
        }
        require!(output_runs.iter().any(Option::is_some), "no output depends on the rows");
        for (tensor, run) in self.state.program.tensors.iter_mut().zip(&self.runs) {
            tensor.len = run.map_or(tensor.len, |_| self.slab.shortened(tensor.len));
        }
        Ok((self.state, output_runs))
    }

    /// `None` unless each row of the node's results comes from that row of what it reads.
    fn shorten(&mut self, node: &mut Node) -> Option<()> {
        let mut shape = node.outputs[0].layout.shape.clone();
        let at = self.row_axis(node).filter(|at| keeps_apart(&node.op, at.axis, shape.len()))?;
        let len = shape[at.axis];
        for (place, view) in node.operands.iter_mut().enumerate() {
            if shares_axis(&node.op, place, at.axis, shape.len()) {
                *view = self.aligned(view, at)?;
            } else if self.runs[view.tensor].is_some() {
                return None;
            }
        }
        for formula in node.value.iter_mut().chain(&mut node.epilogue) {
            *formula = self.formula(formula, at, len)?;
        }
        shape[at.axis] = self.slab.shortened(len);
        if let Op::Reduce(reduce) = &mut node.op {
            reduce.space[at.axis] = shape[at.axis];
        }
        for output in &mut node.outputs {
            self.runs[output.tensor] = Some(at.run_in(&shape));
            output.layout = Layout::contiguous(output.layout.dtype, &shape);
        }
        Some(())
    }

    /// The axis of the node's results that one of the views with rows suggests.
    fn row_axis(&self, node: &Node) -> Option<RowAxis> {
        let in_view = |view: &View| Some(self.rows_in(view)?.0);
        let in_formula = |formula: &Formula| {
            formula.terms.iter().find_map(|term| match term {
                Term::Input(input) => in_view(&formula.views[*input]),
                Term::Lookup { input, indices } => {
                    let at = in_view(&formula.views[*input])?;
                    match formula.terms[indices[at.axis].index()] {
                        Term::Position(axis) => Some(RowAxis { axis, ..at }),
                        _ => None,
                    }
                }
                _ => None,
            })
        };
        let mut formulas = node.value.iter().chain(&node.epilogue);
        node.operands.iter().find_map(in_view).or_else(|| formulas.find_map(in_formula))
    }

    fn rows_in(&self, view: &View) -> Option<(RowAxis, Layout)> {
        self.slab.view_of_rows(&view.layout, self.runs[view.tensor]?)
    }

    /// The slab's part of a view that is read position by position along `at`.
    fn aligned(&self, view: &View, at: RowAxis) -> Option<View> {
        Some(view.with(match self.runs[view.tensor] {
            Some(_) => self.rows_in(view).filter(|(found, _)| *found == at)?.1,
            None => self.slab.view_beside_rows(&view.layout, at)?,
        }))
    }

    /// The formula over the slab, where the axis `at` had `len` positions.
    fn formula(&self, whole: &Formula, at: RowAxis, len: usize) -> Option<Formula> {
        let position = Term::Position(at.axis);
        let mut cut = Formula { terms: whole.terms.clone(), views: Vec::new() };
        // The views with rows that are looked up, each with the index that selects the row.
        let mut looked_up = Vec::new();
        for term in &mut cut.terms {
            let (input, view) = match term {
                Term::Input(input) => {
                    let view = self.aligned(&whole.views[*input], at)?;
                    (input, view)
                }
                Term::Lookup { input, indices } => {
                    let mut view = whole.views[*input].clone();
                    if self.runs[view.tensor].is_some() {
                        let (found, layout) = self.rows_in(&view)?;
                        let is_own_row = whole.terms[indices[found.axis].index()] == position
                            && (found.run, view.layout.shape[found.axis]) == (at.run, len);
                        view.layout = is_own_row.then_some(layout)?;
                        looked_up.push((view.clone(), found.axis));
                    }
                    (input, view)
                }
                _ => continue,
            };
            *input = cut.views.len();
            cut.views.push(view);
        }

        // A position counts through the whole batch, except where it selects the slab's own row.
        let mut moved = Formula::default();
        let in_slab = moved.push(position.clone());
        let value = moved.include(&cut, |moved, place| {
            (cut.terms[place] == position).then(|| self.in_batch(moved, in_slab, at, len))
        });
        for term in &mut moved.terms {
            if let Term::Lookup { input, indices } = term
                && let Some((_, axis)) = looked_up.iter().find(|it| it.0 == moved.views[*input])
            {
                indices[*axis] = in_slab;
            }
        }
        Some(moved.finished(value))
    }

    /// The position along `at` in the whole batch.
    fn in_batch(&self, formula: &mut Formula, in_slab: TermId, at: RowAxis, len: usize) -> TermId {
        let Slab { count, rows } = &self.slab;
        let mut position = in_slab;
        if len > count * at.run {
            let outer = formula.with_integer(BinaryOp::Div, in_slab, rows.len() * at.run);
            let skipped = formula.with_integer(BinaryOp::Mul, outer, (count - rows.len()) * at.run);
            position = formula.push(Term::Binary(BinaryOp::Add, position, skipped));
        }
        match rows.start {
            0 => position,
            start => formula.with_integer(BinaryOp::Add, position, start * at.run),
        }
    }
}

/// Whether the primitive itself treats the positions along `axis` of its results apart.
fn keeps_apart(op: &Op, axis: usize, rank: usize) -> bool {
    match op {
        Op::Gemm(gemm) if gemm.is_fused() => axis + 1 < rank,
        Op::Map(_) | Op::Reduce(_) | Op::Gemm(_) => axis < rank,
        Op::Normalize(normalize) => axis + normalize.axes < rank,
        Op::Scan { .. } | Op::TopK { .. } => axis + 1 < rank,
        Op::Conv(_) | Op::Attention(_) => axis == 0,
        Op::Scatter(_) | Op::Append(_) => false,
    }
}

/// Whether operand `place` has `axis` of the results, which have `rank` axes, as that same axis of
/// its own.
pub fn shares_axis(op: &Op, place: usize, axis: usize, rank: usize) -> bool {
    match (op, place) {
        _ if op.role(place).is_pool() && axis == 0 => false,
        _ if matches!(
            op.role(place),
            zelith_ops::Role::Index { .. } | zelith_ops::Role::Counts
        ) =>
        {
            axis == 0
        }
        (Op::Gemm(_), 0) => axis != rank - 1,
        (Op::Gemm(_), _) => axis != rank - 2,
        (Op::Conv(_), _) => place == 0,
        _ => true,
    }
}
