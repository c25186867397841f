//! The main loop for a few rows, where all that counts is reading the other operand fast.
//!
//! The depth is split among the work-items of a work-group, whose sums meet at the end.

use zelith_ir::{Error, Target, Value, Variable};

use super::assignment::Assignment;
use super::engine::{LEFT, RIGHT};
use super::product::Product;
use super::source::{Corner, DEPTH, Edge, Factors, Grain, OUTER, Source};
use crate::generator::{Generator, group_size, has_narrow_registers};
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;

/// Patches that a work-item reads at once, to keep the memory busy.
const IN_FLIGHT: usize = 4;
/// The most elements that a work-item holds at once.
const MAX_HELD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sweep {
    /// The work-items, a power of two, that stand side by side along the contiguous axis.
    pub(super) abreast: usize,
    /// The columns of each work-item, where that axis is the depth.
    pub(super) columns: usize,
}

/// How a work-group covers the right operand.
pub(super) struct Coverage {
    axis: usize,
    patch: [usize; 2],
    items: [usize; 2],
}

impl Coverage {
    pub fn columns(&self) -> usize {
        self.patch[OUTER] * self.items[OUTER]
    }

    pub fn step(&self) -> usize {
        self.patch[DEPTH] * self.items[DEPTH]
    }
}

impl Sweep {
    pub(super) fn name(&self) -> String {
        format!("gemv_{}x{}", self.abreast, self.columns)
    }

    pub(super) fn coverage(&self, product: &Product, target: &Target) -> Coverage {
        let group_size = group_size(target);
        let Grain { axis, width, least_depth, .. } = product.sources[RIGHT].grain();
        let least_depth = least_depth.max(product.sources[LEFT].grain().least_depth);
        // A sparse operand comes in fours exactly.
        let is_sparse = |source: &Source| matches!(source.stored(), Source::Sparse { .. });
        let room = most_held(product, target) / product.size[0].next_power_of_two();
        let deepest = if product.sources.iter().any(is_sparse) {
            4
        } else {
            width.min(room).max(least_depth)
        };
        let (abreast, rest) = (self.abreast.min(group_size), (group_size / self.abreast).max(1));
        match axis {
            OUTER => Coverage { axis, patch: [width.min(8), least_depth], items: [abreast, rest] },
            _ => Coverage { axis, patch: [self.columns, deepest], items: [rest, abreast] },
        }
    }
}

/// Registers are half as wide before Xe2, and there is no room for as many codes with their scales.
fn most_held(product: &Product, target: &Target) -> usize {
    let is_narrow = has_narrow_registers(target);
    if is_narrow && product.sources[RIGHT].is_blocks() { MAX_HELD / 2 } else { MAX_HELD }
}

pub(super) fn multiply(
    g: &mut Generator,
    name: &str,
    product: &Product,
    sweep: &Sweep,
    parts: usize,
) -> Result<(), Error> {
    let coverage = sweep.coverage(product, g.target);
    let stretch = product.depth.div_ceil(parts).next_multiple_of(coverage.step());
    let (parts, tile) = (product.depth.div_ceil(stretch), [product.size[0], coverage.columns()]);
    product.in_parts(g, parts, |g, product| {
        let k = g.kernel(name);
        product.in_tile(&k, tile, |tile| record(&k, product, tile, &coverage, stretch));
        g.launch(&k, parts * product.tiles(tile))
    })
}

fn record<'k>(
    k: &'k Recorder,
    product: &Product,
    tile: &Assignment<'k>,
    coverage: &Coverage,
    stretch: usize,
) {
    let (&Coverage { axis, patch, items }, rows) = (coverage, product.size[0]);
    let (slow, fast) = div_rem(k.subgroup_id() * k.subgroup_size() + k.lane(), items[axis]);
    let place = if axis == OUTER { [fast, slow] } else { [slow, fast] };

    let left = product.sources[LEFT].reader(k, &tile.batch);
    let (right, factors) = product.sources[RIGHT].unscaled(k, &tile.batch);
    let left = left(Corner::new(k.fixed(0), k.fixed(0)), [rows.next_power_of_two(), patch[DEPTH]]);
    let corner = Corner::new(tile.origin[1] + place[OUTER] * patch[OUTER], k.fixed(0));
    let (right, factors) = (right(corner, patch), factors.map(|factors| factors(corner, patch)));
    let sum = storage::computed_as(product.sum());
    let sums: Vec<Variable> =
        (0..rows * patch[OUTER]).map(|_| k.variable(k.integer(sum, 0))).collect();
    let add = |depths: &[Index<'k>]| {
        let fetch = |&at: &Index<'k>| {
            let [right, left] = [&right, &left].map(|cursor| cursor(at, Edge::Inside));
            (left, right, factors.as_ref().map(|cursor| cursor(at, Edge::Inside)))
        };
        for (left, right, factors) in depths.iter().map(fetch).collect::<Vec<_>>() {
            let factors = factors.map_or(Vec::new(), |factors| factors());
            let [left, right] =
                [(LEFT, left()), (RIGHT, right())].map(|(side, values)| -> Vec<Value> {
                    let widen = |x| storage::widen(product.sources[side].dtype(), x).cast_to(sum);
                    values.into_iter().map(widen).collect()
                });
            for (activations, sums) in left.chunks(patch[DEPTH]).zip(sums.chunks(patch[OUTER])) {
                add_products(activations, &right, &factors, sums);
            }
        }
    };

    let step = coverage.step();
    let held = most_held(product, k.target());
    let at_once = (held / ((patch[OUTER] + rows - 1) * patch[DEPTH])).clamp(1, IN_FLIGHT);
    let at_once = 1 << at_once.ilog2();
    let start = tile.part * k.size(stretch);
    let len = (k.size(product.depth) - start).min(k.size(stretch));
    let (mine, whole) = (start + place[DEPTH] * patch[DEPTH], len & -((at_once * step) as i32));
    k.for_range(0, whole, at_once * step, |at| {
        add(&(0..at_once).map(|i| mine + at + i * step).collect::<Vec<_>>())
    });
    k.for_range(mine + whole, start + len, step, |at| add(&[at]));

    let totals = combine(k, coverage, place, sums.iter().map(|sum| sum.get()).collect());
    let writer = product.writer(k, tile);
    k.for_range(k.local_id(0), rows * coverage.columns(), k.group_size(), |i| {
        let (row, column) = div_rem(i, coverage.columns());
        writer.write(&[([row, tile.origin[1] + column], vec![totals(i)])]);
    });
}

/// Adds the products of one row's activations with each column of a patch to that column's sum.
///
/// `factors` are those of [`Source::unscaled`], if it has any. Within a column of a patch they are
/// constant, so they are applied once, to its sum.
fn add_products<'k>(
    activations: &[Value<'k>],
    weights: &[Value<'k>],
    factors: &[Value<'k>],
    sums: &[Variable<'k>],
) {
    let (k, element) = (activations[0].kernel(), activations[0].element());
    let (scales, offsets) = factors.split_at(sums.len().min(factors.len()));
    let activations_sum = match offsets {
        [] => None,
        _ => activations.iter().copied().reduce(|sum, x| sum + x),
    };
    for (column, (weights, sum)) in weights.chunks(activations.len()).zip(sums).enumerate() {
        let products_onto = |start| {
            activations.iter().zip(weights).fold(start, |total, (&x, &w)| x.mul_add(w, total))
        };
        let total = sum.get();
        sum.set(match scales.get(column) {
            Some(&scale) => {
                let factors = Factors { scale, offset: offsets.get(column).copied() };
                factors.add_to(total, products_onto(k.integer(element, 0)), activations_sum)
            }
            None => products_onto(total),
        });
    }
}

/// Adds up the sums along the depth: within sub-groups by shuffles, then through local memory.
/// Gives a function that reads the total at a row-major position of the tile.
fn combine<'k>(
    k: &'k Recorder,
    coverage: &Coverage,
    place: [Index<'k>; 2],
    mut sums: Vec<Value<'k>>,
) -> impl Fn(Index<'k>) -> Value<'k> + use<'k> {
    let (Coverage { axis, patch, items }, lanes) = (coverage, k.subgroup_size());
    let nearest = if *axis == DEPTH { 1 } else { items[OUTER] };
    let in_subgroup = (lanes / nearest).clamp(1, items[DEPTH]);
    for bit in 0..in_subgroup.ilog2() {
        sums.iter_mut().for_each(|sum| *sum = *sum + k.shuffle_xor(*sum, nearest << bit));
    }
    let (layers, len) = (items[DEPTH] / in_subgroup, sums.len() * items[OUTER]);
    let (memory, (layer, member)) =
        (k.local_of(sums[0].element(), layers * len), div_rem(place[DEPTH], in_subgroup));
    k.when(member.equal(0), || {
        let mine = memory.at(layer * len + place[OUTER] * patch[OUTER]);
        for (i, &sum) in sums.iter().enumerate() {
            mine.at(i / patch[OUTER] * coverage.columns() + i % patch[OUTER]).store(sum);
        }
    });
    k.barrier();
    move |i| {
        (1..layers)
            .fold(memory.at(i).load(), |total, layer| total + memory.at(i + layer * len).load())
    }
}
