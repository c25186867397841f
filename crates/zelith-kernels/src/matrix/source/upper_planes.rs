//! The planes of a block format after its first, for a work-item that follows one line along the
//! depth. They are too narrow for 2D block loads.

use zelith_ir::Pointer;

use super::{BlockSource, Plane};
use crate::recorder::{Index, Recorder, div_rem};

pub(in crate::matrix) struct UpperPlanes<'k>(Vec<Line<'k>>);

struct Line<'k> {
    start: Pointer<'k>,
    bits: usize,
    /// The bytes of one load, and the last place at which such a load can start.
    width: usize,
    last: Index<'k>,
}

impl<'k> UpperPlanes<'k> {
    /// Whether each line of each of them can be read in whole words.
    pub fn suit(source: &BlockSource) -> bool {
        source.planes[1..].iter().all(|plane| plane.vectorises(plane.shape().len() - 1, 4))
    }

    /// One for each of `lines`, which are clamped.
    pub fn of_lines(
        k: &'k Recorder,
        source: &BlockSource,
        batch: &[Index<'k>],
        lines: &[Index<'k>],
    ) -> Vec<Self> {
        let mut all: Vec<Self> = lines.iter().map(|_| Self(Vec::new())).collect();
        for (tensor, &bits) in source.planes.iter().zip(source.blocks.format.planes).skip(1) {
            let (view, depth_axis) = (k.reading(tensor), batch.len() + 1);
            let width = tensor.widest_vector(depth_axis, 16);
            let last = k.size(tensor.shape()[depth_axis] - width);
            let last_line = k.size(tensor.shape()[batch.len()] - 1);
            for (planes, line) in all.iter_mut().zip(lines) {
                let start = view.address(&[batch, &[line.min(last_line)]].concat());
                planes.0.push(Line { start, bits, width, last });
            }
        }
        all
    }

    /// The `step` codes from `depth` on: a multiple of 128. Those past the end get earlier bits.
    pub fn read(&self, depth: Index<'k>, step: usize) -> Vec<Plane<'k>> {
        let plane = |&Line { start, bits, width, last }: &Line<'k>| {
            let first = div_rem(depth, 8 / bits).0;
            let load = |at: usize| start.at((first + at).min(last)).load_vector(width);
            let loads = (0..step * bits / 8).step_by(width).map(load);
            Plane::of_words(loads.flat_map(|it| it.bitcast::<u32>().components()).collect(), bits)
        };
        self.0.iter().map(plane).collect()
    }
}
