//! Branches and loops. A graph has no jumps, so branches are chosen and loops are unrolled.

use zelith_graph::{Array, DType, Graph, Value};

use super::operands::{pick, stack};
use super::row::Operator;
use crate::body::{Body, Callee};
use crate::error::{Result, require};
use crate::node::{Lowering, Node, missing};
use crate::traced::{Source, Traced};

pub const OPERATORS: &[Operator] = &[
    Operator { name: "If", since: 1, lowering: Lowering::Flow(branch) },
    Operator { name: "Loop", since: 1, lowering: Lowering::Flow(repeat) },
    Operator { name: "Scan", since: 9, lowering: Lowering::Flow(scan) },
];

fn body<'a>(n: &Node<'a, '_>, name: &str) -> Result<&'a Body> {
    n.subgraph(name).ok_or_else(|| missing(name))
}

fn operands(n: &Node, places: std::ops::Range<usize>) -> Result<Vec<Traced>> {
    places.map(|index| n.tensor_or_sequence(index).cloned()).collect()
}

fn holds(n: &Node, condition: &Traced) -> Result<bool> {
    require!(condition.value.elements() == 1, "its condition must be a single value");
    Ok(n.evaluate(condition)?.to_i64_vec() != [0])
}

fn branch(g: &Graph, n: &Node) -> Result<Vec<Traced>> {
    let (condition, branches) = (n.peek(0)?, [body(n, "then_branch")?, body(n, "else_branch")?]);
    if condition.source == Source::Computed
        && branches.into_iter().all(is_straight)
        && let Ok(results) = take_both(g, n, &condition.value, branches)
    {
        return Ok(results);
    }
    n.run(branches[usize::from(!holds(n, condition)?)], Vec::new())
}

/// Whether a branch holds no control flow, which could go on for ever where it is not taken.
fn is_straight(branch: &Body) -> bool {
    branch.nodes.iter().all(|node| match node.callee {
        Callee::Standard(operator) => !operator.runs_subgraphs,
        Callee::Function(_) => false,
    })
}

/// Computes both branches and selects on the device. Their results must be alike, and neither may
/// check an index, which could be the very thing that the condition guards.
fn take_both(g: &Graph, n: &Node, condition: &Value, bodies: [&Body; 2]) -> Result<Vec<Traced>> {
    let condition = g.reshape(condition, &[])?;
    let ([yes, no], checks_indices) =
        g.watch_index_checks(|| n.speculate(|| bodies.map(|body| n.run(body, Vec::new()))));
    require!(!checks_indices, "a branch checks an index");
    let select = |(yes, no): (Traced, Traced)| {
        let (yes, no) = (yes.require_tensor()?, no.require_tensor()?);
        require!(yes.value.shape() == no.value.shape(), "the branches differ in shape");
        Ok(Traced::new(g.select(&condition, &yes.value, &no.value)?, Source::Computed))
    };
    yes?.into_iter().zip(no?).map(select).collect()
}

/// The values that a loop carries, and those that it collects from each pass.
struct Unrolled {
    carried: Vec<Traced>,
    passes: Vec<Vec<Traced>>,
}

impl Unrolled {
    fn push(&mut self, mut results: Vec<Traced>) -> Result {
        require!(results.len() >= self.carried.len(), "its body gives too few results");
        let collected = results.split_off(self.carried.len());
        collected.iter().try_for_each(|result| result.require_tensor().map(drop))?;
        self.passes.push(collected);
        self.carried = results;
        Ok(())
    }

    /// The carried values, then the collected ones, each stacked as `order` says: along an axis,
    /// and perhaps backwards. With no passes, `rehearse` runs one to learn the shapes.
    fn finish(
        self,
        g: &Graph,
        wanted: usize,
        rehearse: impl FnOnce(&[Traced]) -> Result<Vec<Traced>>,
        order: impl Fn(usize) -> (isize, bool),
    ) -> Result<Vec<Traced>> {
        let Self { mut carried, passes } = self;
        let samples = match passes.first() {
            Some(first) => first.clone(),
            None if wanted <= carried.len() => Vec::new(),
            None => rehearse(&carried)?.into_iter().skip(carried.len()).collect(),
        };
        for (output, sample) in samples.iter().enumerate() {
            let (axis, backwards) = order(output);
            let mut parts: Vec<_> = passes.iter().map(|pass| pass[output].value.clone()).collect();
            if backwards {
                parts.reverse();
            }
            let source = passes.iter().map(|pass| pass[output].source).max();
            let stacked = stack(g, &parts, &sample.value, axis)?;
            carried.push(Traced::new(stacked, source.unwrap_or(Source::Constant)));
        }
        Ok(carried)
    }
}

fn repeat(g: &Graph, n: &Node) -> Result<Vec<Traced>> {
    let (body, limit) =
        (body(n, "body")?, n.optional_scalar(0)?.map(|trips| trips.to_i64_vec()[0]));
    let conditional = n.peek(1).ok();
    require!(limit.is_some() || conditional.is_some(), "it has no trip count and no condition");
    let always = Traced::new(g.full(DType::Bool, &[], 1.0)?, Source::Constant);
    let carried = [vec![conditional.unwrap_or(&always).clone()], operands(n, 2..n.input_count())?];
    let mut unrolled = Unrolled { carried: carried.concat(), passes: Vec::new() };
    let pass = |trip: i64, carried: &[Traced]| {
        let trip = Traced::new(g.constant(Array::from_slice(&[], &[trip])?)?, Source::Constant);
        n.run(body, [&[trip], carried].concat())
    };
    for trip in 0..limit.unwrap_or(i64::MAX) {
        if conditional.is_some() && !holds(n, &unrolled.carried[0])? {
            break;
        }
        unrolled.push(pass(trip, &unrolled.carried)?)?;
    }
    let results = unrolled.finish(g, 1 + n.output_count(), |c| pass(0, c), |_| (0, false));
    Ok(results?.split_off(1))
}

fn scan(g: &Graph, n: &Node) -> Result<Vec<Traced>> {
    let (body, count) = (body(n, "body")?, n.size("num_scan_inputs", None)?);
    require!(count <= n.input_count(), "it has fewer than {count} operands to scan");
    let first = n.input_count() - count;
    let order = |axes, directions, place: usize| {
        let nth = |name| n.ints(name).and_then(|list| list.get(place)).copied().unwrap_or(0);
        (nth(axes) as isize, nth(directions) != 0)
    };
    let mut sequences = Vec::new();
    for place in 0..count {
        let Traced { value, source, .. } = n.peek(first + place)?;
        let (axis, backwards) = order("scan_input_axes", "scan_input_directions", place);
        let value = if backwards { g.flip(value, axis)? } else { value.clone() };
        sequences.push((value.axis(axis)?, value, *source));
    }
    let steps = sequences[0].1.shape()[sequences[0].0];
    let agree = sequences.iter().all(|(axis, sequence, _)| sequence.shape()[*axis] == steps);
    require!(agree, "the scanned axes differ in length");
    n.count_steps(steps)?;
    let pass = |step: usize, carried: &[Traced]| {
        let items = sequences.iter().map(|(axis, sequence, source)| {
            let item = match steps {
                0 => g.squeeze(&g.sum(sequence, &[*axis as isize])?, &[*axis as isize])?,
                _ => pick(g, sequence, *axis as isize, step)?,
            };
            Ok(Traced::new(item, *source))
        });
        n.run(body, carried.iter().cloned().map(Ok).chain(items).collect::<Result<_>>()?)
    };
    let mut unrolled = Unrolled { carried: operands(n, 0..first)?, passes: Vec::new() };
    for step in 0..steps {
        unrolled.push(pass(step, &unrolled.carried)?)?;
    }
    let output_order = |place| order("scan_output_axes", "scan_output_directions", place);
    unrolled.finish(g, n.output_count(), |carried| pass(0, carried), output_order)
}
