//! The row of activations in local memory, a turn at a time, and its RMS norm.
//!
//! The norm's factor is the same for the whole row, so it multiplies the sums at the end. The row
//! is thus read once, and its squares are added up as it passes.

use zelith_ir::{Pointer, Value, Variable};

use super::{RowProduct, SHARE};
use crate::recorder::{Index, Recorder, View, div_rem};

type Float<'k> = Value<'k, f32>;

/// The floats of one access. As many follow each share, so that lanes read different banks.
const VECTOR: usize = 4;

pub(super) struct Activations<'k> {
    k: &'k Recorder,
    memory: Pointer<'k, f32>,
    left: View<'k>,
    row: Vec<Index<'k>>,
    depth: Index<'k>,
    /// The elements of one turn, and of one load.
    step: usize,
    width: usize,
    norm: Option<Norm<'k>>,
}

struct Norm<'k> {
    scales: View<'k>,
    epsilon: Float<'k>,
    /// Of what this work-item has copied, and of each sub-group's.
    squares: Variable<'k, f32>,
    all_squares: Pointer<'k, f32>,
}

/// One load of a work-item.
pub(super) struct Fetched<'k> {
    /// Within the turn.
    place: Index<'k>,
    is_inside: Value<'k, bool>,
    values: Vec<Value<'k>>,
    scales: Vec<Value<'k>>,
}

impl<'k> Activations<'k> {
    pub fn new(k: &'k Recorder, job: &RowProduct, row: &[Index<'k>], step: usize) -> Self {
        let most = (step / k.group_size()).min(16 / job.left.dtype().size());
        let norm = job.norm.as_ref().map(|(scales, epsilon)| Norm {
            scales: k.reading(scales),
            epsilon: k.factor(*epsilon),
            squares: k.variable(k.constant(0.0)),
            all_squares: k.local(k.group_size() / k.subgroup_size()),
        });
        Self {
            k,
            memory: k.local(step / SHARE * (SHARE + VECTOR)),
            left: k.reading(&job.left),
            row: row.to_vec(),
            depth: k.size(job.depth()),
            step,
            width: most.min(1 << job.depth().trailing_zeros().min(3)),
            norm,
        }
    }

    fn at(&self, place: Index<'k>) -> Pointer<'k, f32> {
        self.memory.at(place + div_rem(place, SHARE).0 * VECTOR)
    }

    /// Starts to read this work-item's part of the turn that begins at `start`.
    pub fn fetch(&self, start: Index<'k>) -> Vec<Fetched<'k>> {
        let (k, width) = (self.k, self.width);
        let load = |first: usize| {
            let place = k.local_id(0) * width + first;
            let at = (start + place).min(self.depth - width);
            Fetched {
                place,
                is_inside: (start + place).less(self.depth),
                values: self.left.load(&[self.row.as_slice(), &[at]].concat(), width),
                scales: self.norm.as_ref().map_or(Vec::new(), |it| it.scales.load(&[at], width)),
            }
        };
        (0..self.step).step_by(k.group_size() * width).map(load).collect()
    }

    pub fn store(&self, fetched: Vec<Fetched<'k>>) {
        for Fetched { place, is_inside, mut values, scales } in fetched {
            if let Some(Norm { squares, .. }) = &self.norm {
                let add = |sum, x: &Value<'k>| x.typed::<f32>().mul_add(x.typed::<f32>(), sum);
                squares.update(|old| is_inside.select(values.iter().fold(old, add), old));
                values = values.iter().zip(scales).map(|(&x, scale)| x * scale).collect();
            }
            for (i, vector) in values.chunks(VECTOR).enumerate() {
                self.at(place).at(i * VECTOR).store(self.k.vector(vector).typed::<f32>());
            }
        }
    }

    /// Gives a function that reads some of the `len` activations from `place` of the turn on, which
    /// lie in one share.
    pub fn reader(&self, place: Index<'k>) -> impl Fn(usize, usize) -> Vec<Float<'k>> + use<'k> {
        let start = self.at(place);
        move |first, len| {
            let load = |i| start.at(i).load_vector(len.min(VECTOR)).components();
            (first..first + len).step_by(VECTOR).flat_map(load).collect()
        }
    }

    /// A barrier must follow, before [`Activations::norm_factor`].
    pub fn publish_squares(&self) {
        if let Some(Norm { squares, all_squares, .. }) = &self.norm {
            let (k, total) = (self.k, self.k.subgroup_sum(squares.get()));
            k.when(k.lane().equal(0), || all_squares.at(k.subgroup_id()).store(total));
        }
    }

    pub fn norm_factor(&self) -> Option<Float<'k>> {
        let Norm { all_squares, epsilon, .. } = self.norm.as_ref()?;
        let others = 1..self.k.group_size() / self.k.subgroup_size();
        let total = others.fold(all_squares.load(), |sum, i| sum + all_squares.at(i).load());
        Some((total / self.depth.cast::<f32>() + *epsilon).rsqrt())
    }
}
