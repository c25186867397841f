//! Sequences. One exists only while the model is imported, as a list of tensors, so these
//! operators launch nothing. A position decides the graph, as the shape of a `Reshape` does.

use std::rc::Rc;

use zelith_graph::{Array, Graph};

use super::operands::{pick, stack};
use super::row::{Operator, passing};
use crate::error::{Result, invalid, require};
use crate::node::{Lowering, Node, missing};
use crate::traced::{Source, Traced};

pub const OPERATORS: &[Operator] = &[
    passing("ConcatFromSequence", 11, concatenate),
    passing("Identity", 1, |_, n| n.tensor_or_sequence(0).cloned()),
    passing("OptionalGetElement", 18, |_, n| n.tensor_or_sequence(0).cloned()),
    passing("OptionalHasElement", 18, |g, n| {
        constant(g, Array::from_vec(&[], vec![n.tensor_or_sequence(0).is_ok()])?)
    }),
    passing("SequenceAt", 11, at),
    passing("SequenceConstruct", 11, construct),
    passing("SequenceEmpty", 11, |g, _| Traced::sequence(g, Vec::new())),
    passing("SequenceErase", 11, erase),
    passing("SequenceInsert", 11, insert),
    passing("SequenceLength", 11, |g, n| {
        constant(g, Array::from_vec(&[], vec![n.sequence(0)?.len() as i64])?)
    }),
    Operator { name: "SequenceMap", since: 17, lowering: Lowering::Flow(map) },
    passing("SplitToSequence", 11, split),
];

/// The most tensors in a sequence. Each insertion copies the list.
const MAX_ITEMS: usize = 1 << 16;

fn constant(g: &Graph, array: Array) -> Result<Traced> {
    Ok(Traced::new(g.constant(array)?, Source::Constant))
}

fn require_room(count: usize) -> Result {
    require!(count <= MAX_ITEMS, "a sequence of {count} tensors passes the limit of {MAX_ITEMS}");
    Ok(())
}

fn sequence(g: &Graph, items: Vec<Rc<Traced>>) -> Result<Traced> {
    require_room(items.len())?;
    for pair in items.windows(2) {
        let (one, next) = (pair[0].value.dtype(), pair[1].value.dtype());
        require!(one == next, "a sequence cannot hold both {one} and {next}");
    }
    Traced::sequence(g, items)
}

/// A position in a sequence of `len` as an index below `end`. A negative one counts from the back.
fn index(position: i64, len: usize, end: usize) -> Result<usize> {
    let from_start = if position < 0 { position + len as i64 } else { position };
    let index = usize::try_from(from_start).ok().filter(|&index| index < end);
    index.ok_or_else(|| invalid!("position {position} is out of range for a sequence of {len}"))
}

fn position_or(n: &Node, operand: usize, default: i64) -> Result<i64> {
    if n.peek(operand).is_ok() { n.integer(operand) } else { Ok(default) }
}

fn at(_: &Graph, n: &Node) -> Result<Traced> {
    let items = n.sequence(0)?;
    Ok(Traced::clone(&items[index(n.integer(1)?, items.len(), items.len())?]))
}

fn construct(g: &Graph, n: &Node) -> Result<Traced> {
    let items = (0..n.input_count()).map(|operand| n.peek(operand).cloned().map(Rc::new));
    sequence(g, items.collect::<Result<_>>()?)
}

fn erase(g: &Graph, n: &Node) -> Result<Traced> {
    let mut items = n.sequence(0)?.to_vec();
    items.remove(index(position_or(n, 1, -1)?, items.len(), items.len())?);
    sequence(g, items)
}

fn insert(g: &Graph, n: &Node) -> Result<Traced> {
    let mut items = n.sequence(0)?.to_vec();
    let len = items.len();
    let place = index(position_or(n, 2, len as i64)?, len, len + 1)?;
    items.insert(place, Rc::new(n.peek(1)?.clone()));
    sequence(g, items)
}

fn concatenate(g: &Graph, n: &Node) -> Result<Traced> {
    let (items, axis) = (n.sequence(0)?, n.int("axis").ok_or_else(|| missing("axis"))? as isize);
    let source = items.iter().map(|item| item.source).max();
    let source = source.ok_or_else(|| invalid!("its sequence is empty"))?;
    let parts: Vec<_> = items.iter().map(|item| item.value.clone()).collect();
    let joined = match n.flag("new_axis", false) {
        true => stack(g, &parts, &parts[0], axis)?,
        false => g.concat(&parts.iter().collect::<Vec<_>>(), axis)?,
    };
    Ok(Traced::new(joined, source))
}

fn split(g: &Graph, n: &Node) -> Result<Traced> {
    let (whole, axis) = (n.peek(0)?, n.axis(0));
    let len = whole.value.shape()[whole.value.axis(axis)?];
    let given = n.setting(1)?;
    let asked = given.as_ref().map_or(vec![1], Array::to_i64_vec);
    let is_list = given.is_some_and(|given| !given.shape().is_empty());
    let lengths: Vec<usize> = if is_list {
        require!(asked.iter().all(|&len| len >= 0), "it cannot make parts of {asked:?}");
        asked.iter().map(|&len| len as usize).collect()
    } else {
        require!(asked[0] > 0, "it cannot make parts of {}", asked[0]);
        let each = asked[0] as usize;
        require_room(len.div_ceil(each))?;
        (0..len).step_by(each).map(|start| each.min(len - start)).collect()
    };
    n.count_steps(lengths.len())?;
    // The specification heeds `keepdims` only with no lengths; onnxruntime also with a length of 1.
    let drops_axis = !n.flag("keepdims", true) && !is_list && asked == [1];
    let mut items = Vec::new();
    for part in g.split(&whole.value, axis, &lengths)? {
        let value = if drops_axis { pick(g, &part, axis, 0)? } else { part };
        // A part is a view, so it keeps the whole alive across a cut.
        items.push(Rc::new(Traced { value, form: None, ..whole.clone() }));
    }
    sequence(g, items)
}

fn map(g: &Graph, n: &Node) -> Result<Vec<Traced>> {
    let (body, len) = (n.subgraph("body").ok_or_else(|| missing("body"))?, n.sequence(0)?.len());
    let operands = (0..n.input_count()).map(|operand| n.tensor_or_sequence(operand));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let mut sequences = operands.iter().filter_map(|operand| operand.items.as_ref());
    require!(sequences.all(|items| items.len() == len), "its sequences differ in length");
    let mut outputs = vec![Vec::new(); body.outputs.len()];
    for place in 0..len {
        let inputs = operands.iter().map(|&operand| match &operand.items {
            Some(items) => Traced::clone(&items[place]),
            None => operand.clone(),
        });
        for (items, result) in outputs.iter_mut().zip(n.run(body, inputs.collect())?) {
            items.push(Rc::new(result.require_tensor()?.clone()));
        }
    }
    outputs.into_iter().map(|items| sequence(g, items)).collect()
}
