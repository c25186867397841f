//! The main loop for a short batch and a block format, on NVIDIA cards behind the bridge.
//!
//! The bridge says how it spreads a cooperative matrix over the lanes, so codes are expanded
//! straight into fragments, with no local memory and no barrier in the loop. The weights are the
//! left fragment and the activations the right one, of which eight rows can be left out.
//!
//! Four lanes share a line. A sum may take its terms in any order that both operands keep, so each
//! lane takes 32 neighbours, which is one load of codes.

use zelith_ir::{Accumulator, Error, Target, Value};

use super::assignment::Assignment;
use super::cell::{self, CELL, HALF, LANES, SHARERS};
use super::engine::{LEFT, RIGHT, format};
use super::product::Product;
use super::sink::scratch_pitch;
use super::source::{Corner, Cursor, DEPTH, Edge, Pending, chained};
use crate::generator::Generator;
use crate::recorder::{Index, Recorder, div_rem};

/// A lane's terms of a line, in one step and in one cooperative product.
const SHARE: usize = 32;
const TERMS: usize = CELL / SHARERS;
const STEP: usize = SHARERS * SHARE;
/// What a sub-group takes of the depth at a time.
pub(super) const TURN: usize = 2 * STEP;
const MAX_ROWS: usize = 32;
/// Of a tile. With fewer the activations are read too often, and with more some cores stay idle.
const COLUMNS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slicing {
    /// Of a tile: 8, 16 or 32.
    pub(super) rows: usize,
    /// The sub-groups of a work-group, which take turns along the depth.
    pub(super) slices: usize,
}

impl Slicing {
    pub(super) fn name(&self) -> String {
        format!("mma_{}x{COLUMNS}x{}_{}x{LANES}", self.rows, self.depth(), self.slices)
    }

    pub(super) fn tile(&self) -> [usize; 2] {
        [self.rows, COLUMNS]
    }

    /// What all slices cover in one turn.
    pub(super) fn depth(&self) -> usize {
        self.slices * TURN
    }

    /// With the least rows that hold `product`'s, if it suits this loop.
    pub(super) fn fitted(self, product: &Product, target: &Target) -> Option<Self> {
        let [left, right] = &product.sources;
        let suits = cell::is_known(target)
            && product.size[0] <= MAX_ROWS
            && product.depth.is_multiple_of(SHARE)
            && left.dtype().is_float()
            && left.dtype().size() == 2
            && right.is_blocks()
            && [left, right].iter().all(|it| it.grain().axis == DEPTH && it.grain().width >= 8)
            && self.slices * LANES <= target.max_work_group;
        suits.then_some(Self { rows: product.size[0].next_power_of_two().max(HALF), ..self })
    }
}

pub(super) fn multiply(
    g: &mut Generator,
    name: &str,
    product: &Product,
    slicing: &Slicing,
) -> Result<(), Error> {
    let k = Recorder::new(name, g.target, slicing.slices * LANES, LANES);
    let size = slicing.tile();
    product.in_tile(&k, size, |tile| {
        let sums = add_slice(&k, product, tile, slicing);
        write(&k, product, tile, slicing, &sums);
    });
    g.launch(&k, product.tiles(size))
}

/// Gives this sub-group's sums, for each 16 columns and each 16 rows.
fn add_slice<'k>(
    k: &'k Recorder,
    product: &Product,
    tile: &Assignment<'k>,
    &Slicing { rows, slices }: &Slicing,
) -> Vec<Vec<Accumulator<'k>>> {
    let (dtype, (line, sharer)) = (product.dtypes()[LEFT], div_rem(k.lane(), SHARERS));
    // Gives this lane's share of each eighth line, one after the other.
    let cursor = |side: usize, lines: usize| -> Cursor<'k> {
        let source = &product.sources[side];
        let (reader, deep) = (source.reader_as(k, &tile.batch, dtype), source.grain().width);
        let mut patches = Vec::new();
        for outer in (0..lines).step_by(HALF).map(|first| tile.origin[side] + line + first) {
            for first in (0..SHARE).step_by(deep) {
                patches.push(reader(Corner::new(outer, sharer * SHARE + first), [1, deep]));
            }
        }
        chained(patches)
    };
    let (activations, weights) = (cursor(LEFT, rows), cursor(RIGHT, COLUMNS));
    let zeros = || (0..rows.div_ceil(CELL)).map(|_| k.accumulator(format(dtype))).collect();
    let sums: Vec<Vec<Accumulator>> = (0..COLUMNS / CELL).map(|_| zeros()).collect();

    let top = product.depth as isize - product.depth.next_multiple_of(TURN) as isize;
    let edge = if top == 0 { Edge::Inside } else { Edge::Masked };
    let first = k.signed(top) + k.subgroup_id() * TURN;
    k.for_range(first, k.size(product.depth), slices * TURN, |at: Index<'k>| {
        let add = |weights: Pending<'k>, mut activations: Vec<Value<'k>>| {
            let zero = k.integer(activations[0].element(), 0);
            activations.resize(rows.max(CELL) / HALF * SHARE, zero);
            for (sums, weights) in sums.iter().zip(weights().chunks(2 * SHARE)) {
                add_step(k, product, sums, weights, &activations);
            }
        };
        // The second step's loads are in flight during the first step's work.
        let first_rows = activations(at, edge);
        let [first_weights, second_weights] = [at, at + STEP].map(|at| weights(at, edge));
        let second_rows = activations(at + STEP, edge);
        add(first_weights, first_rows());
        add(second_weights, second_rows());
    });
    sums
}

/// `weights` are a lane's shares of two columns, and `activations` of two rows for each of `sums`.
fn add_step<'k>(
    k: &'k Recorder,
    product: &Product,
    sums: &[Accumulator<'k>],
    weights: &[Value<'k>],
    activations: &[Value<'k>],
) {
    let format = format(product.dtypes()[LEFT]);
    for first in (0..SHARE).step_by(TERMS) {
        let terms =
            |lines: &[Value<'k>]| [0, SHARE].map(|it| lines[it + first..][..TERMS].to_vec());
        let [upper, lower] = terms(weights);
        let left = [&upper[..2], &lower[..2], &upper[2..], &lower[2..]].concat();
        let left = k.left_fragment(format, &left);
        for (sum, rows) in sums.iter().zip(activations.chunks(2 * SHARE)) {
            sum.add_product(left, k.right_fragment(format, &terms(rows).concat()));
        }
    }
}

/// Adds up the slices through local memory, which also turns the sums back into rows.
fn write<'k>(
    k: &'k Recorder,
    product: &Product,
    tile: &Assignment<'k>,
    &Slicing { rows, slices }: &Slicing,
    sums: &[Vec<Accumulator<'k>>],
) {
    let (pitch, (line, sharer)) = (scratch_pitch(COLUMNS), div_rem(k.lane(), SHARERS));
    let memory = k.local::<f32>(slices * rows * pitch);
    let mine = memory.at((k.subgroup_id() * rows + sharer * 2) * pitch + line);
    for (across, sums) in sums.iter().enumerate() {
        for (down, sum) in sums.iter().enumerate() {
            for element in 0..rows.min(CELL) / 2 {
                let [column, row] = cell::place_of(element);
                let [row, column] = [down * CELL + row, across * CELL + column];
                mine.at(row * pitch + column).store(sum.element(element).typed::<f32>());
            }
        }
    }
    k.barrier();
    let writer = product.writer(k, tile);
    k.for_range(k.local_id(0), rows * COLUMNS, k.group_size(), |place| {
        let (row, column) = div_rem(place, COLUMNS);
        let part = |slice: usize| memory.at((row + slice * rows) * pitch + column).load();
        let total = (1..slices).fold(part(0), |total, slice| total + part(slice));
        writer.write(&[([tile.origin[0] + row, tile.origin[1] + column], vec![total.dynamic()])]);
    });
}
