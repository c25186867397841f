//! Patches of a plain strided matrix.

use zelith_ir::{Element, Pointer, Value};

use super::{DEPTH, Edge, Grain, OUTER, Reader};
use crate::recorder::{Index, Recorder};
use crate::tensor::Tensor;

pub(super) fn grain(tensor: &Tensor) -> Grain {
    let first = tensor.shape().len() - 2;
    let step = |axis: usize| match tensor.layout.strides[first + axis].unsigned_abs() {
        stride if stride == 0 || tensor.shape()[first + axis] == 1 => usize::MAX,
        stride => stride,
    };
    let axis = if step(OUTER) < step(DEPTH) { OUTER } else { DEPTH };
    let width = tensor.widest_vector(first + axis, 16 / tensor.dtype().size());
    Grain { axis, width, least_depth: 1, least_outer: 1 }
}

/// Whether one message brings 32 bytes to each lane.
pub(super) fn has_long_loads(k: &Recorder) -> bool {
    k.subgroup_size() == 8
}

/// The longest vector of up to 32 bytes along `axis`.
pub(super) fn longest_run(tensor: &Tensor, axis: usize) -> usize {
    tensor.widest_vector(tensor.shape().len() - 2 + axis, 32 / tensor.dtype().size())
}

pub(super) fn reader<'k>(k: &'k Recorder, tensor: &Tensor, batch: &[Index<'k>]) -> Reader<'k> {
    let (view, Grain { axis, width, .. }) = (k.reading(tensor), grain(tensor));
    let width = if has_long_loads(k) { longest_run(tensor, axis) } else { width };
    let (base, start) = (view.base, view.position(batch));
    let strides = [OUTER, DEPTH].map(|axis| view.strides[batch.len() + axis]);
    let page_stride = view.strides[0];
    let len = k.size(tensor.shape()[batch.len()]);
    Box::new(move |corner, patch| {
        let start = corner.page.map_or(start, |page| start + page * page_stride);
        let mut run = [1, 1];
        run[axis] = width.min(patch[axis]);
        let lines = patch[OUTER] / run[OUTER];
        // Whatever does not change with the depth is worked out here, outside the main loop.
        let load = |i: usize| {
            let outer = (corner.outer + i % lines * run[OUTER]).min(len - run[OUTER]).max(0);
            let depth = corner.depth + i / lines * run[DEPTH];
            let position = start + outer * strides[OUTER] + depth * strides[DEPTH];
            // Short vectors are many, and an address takes twice the registers of a position.
            let is_long = run[axis] * base.element().size() >= 8;
            if is_long { (base.at(position), k.fixed(0), depth) } else { (base, position, depth) }
        };
        let loads: Vec<_> = (0..lines * patch[DEPTH] / run[DEPTH]).map(load).collect();
        Box::new(move |deeper, edge| {
            let offset = deeper * strides[DEPTH];
            let load = |&(address, position, depth): &(Pointer<'k>, Index<'k>, Index<'k>)| {
                let (inside, offset) = match edge {
                    Edge::Inside => (None, offset),
                    Edge::Masked => {
                        (Some(deeper.greater_or_equal(-depth)), deeper.max(-depth) * strides[DEPTH])
                    }
                };
                (inside, address.at(position + offset).load_vector(run[axis]))
            };
            let loads: Vec<_> = loads.iter().map(load).collect();
            Box::new(move || {
                let loads: Vec<_> = loads
                    .iter()
                    .map(|&(inside, x)| {
                        let x = masked(inside, x);
                        if axis == OUTER && patch[DEPTH] > 1 { unpacked(x) } else { x.components() }
                    })
                    .collect();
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

/// `x`, or zeros where it is not `inside`.
pub(in crate::matrix) fn masked<'k>(inside: Option<Value<'k, bool>>, x: Value<'k>) -> Value<'k> {
    let Some(inside) = inside else { return x };
    let whole_words = x.element().size() < 4 && x.element().size() * x.width() >= 4;
    let words = if whole_words { x.bitcast_to(Element::U32) } else { x };
    inside.select(words, 0).bitcast_to(x.element())
}

/// The components by way of shifts. Intel's compiler takes a vector apart as soon as it is loaded,
/// and so would wait for it there.
fn unpacked<'k>(x: Value<'k>) -> Vec<Value<'k>> {
    let (element, bits) = (x.element(), 8 * x.element().size());
    if bits >= 32 || bits * x.width() < 32 {
        return x.components();
    }
    let part = move |word: Value<'k>, shift: usize| {
        (word >> shift as i32).cast_to(element.unsigned()).bitcast_to(element)
    };
    let words = x.bitcast_to(Element::U32).components().into_iter();
    words.flat_map(|word| (0..32).step_by(bits).map(move |shift| part(word, shift))).collect()
}
