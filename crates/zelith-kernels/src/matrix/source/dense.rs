//! Patches of a plain strided matrix.

use zelith_ir::{Element, Value};

use super::{DEPTH, Edge, Grain, OUTER, Reader};
use crate::program::Tensor;
use crate::recorder::{Index, Recorder};

pub(super) fn grain(tensor: &Tensor) -> Grain {
    let first = tensor.shape().len() - 2;
    let step = |axis: usize| match tensor.layout.strides[first + axis].unsigned_abs() {
        stride if stride == 0 || tensor.shape()[first + axis] == 1 => usize::MAX,
        stride => stride,
    };
    let axis = if step(OUTER) < step(DEPTH) { OUTER } else { DEPTH };
    let width = tensor.widest_vector(first + axis, 16 / tensor.dtype().size());
    Grain { axis, width, least_depth: 1 }
}

pub(super) fn reader<'k>(k: &'k Recorder, tensor: &Tensor, batch: &[Index<'k>]) -> Reader<'k> {
    let (view, Grain { axis, width, .. }) = (k.reading(tensor), grain(tensor));
    let (base, start) = (view.base, view.position(batch));
    let strides = [OUTER, DEPTH].map(|axis| view.strides[batch.len() + axis]);
    let len = k.size(tensor.shape()[batch.len()]);
    Box::new(move |outer, patch| {
        let mut run = [1, 1];
        run[axis] = width.min(patch[axis]);
        let line = |i: usize| start + (outer + i).min(len - run[OUTER]).max(0) * strides[OUTER];
        let lines: Vec<_> = (0..patch[OUTER]).step_by(run[OUTER]).map(line).collect();
        Box::new(move |depth, edge| {
            let mut loads = Vec::new();
            for step in (0..patch[DEPTH]).step_by(run[DEPTH]) {
                let depth = depth + step;
                let inside = (edge == Edge::Masked).then(|| depth.at_least(0));
                let offset = if inside.is_some() { depth.max(0) } else { depth } * strides[DEPTH];
                let load = |&line| (inside, base.at(offset + line).load_vector(run[axis]));
                loads.extend(lines.iter().map(load));
            }
            let lines = lines.len();
            Box::new(move || {
                let loads: Vec<_> =
                    loads.iter().map(|&(inside, x)| masked(inside, x).components()).collect();
                let element = |outer: usize, depth: usize| {
                    let load = &loads[depth / run[DEPTH] * lines + outer / run[OUTER]];
                    load[[outer, depth][axis] % run[axis]]
                };
                (0..patch[OUTER] * patch[DEPTH])
                    .map(|i| element(i / patch[DEPTH], i % patch[DEPTH]))
                    .collect()
            })
        })
    })
}

fn masked<'k>(inside: Option<Value<'k, bool>>, x: Value<'k>) -> Value<'k> {
    let Some(inside) = inside else { return x };
    let whole_words = x.element().size() < 4 && x.element().size() * x.width() >= 4;
    let words = if whole_words { x.bitcast_to(Element::U32) } else { x };
    inside.select(words, 0).bitcast_to(x.element())
}
