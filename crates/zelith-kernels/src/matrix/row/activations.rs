//! The rows of activations in local memory, a turn at a time, and their RMS norms.
//!
//! A norm's factor is the same for the whole row, so it multiplies the sums at the end. The row is
//! thus read once, and its squares are added up as it passes.

use zelith_ir::{Pointer, Value, Variable};

use super::{RowProduct, Team};
use crate::recorder::{Float, Index, Recorder, View, div_rem};

/// The floats of one access. As many follow each line, so that lanes read different banks.
const VECTOR: usize = 4;
const LINE: usize = 32;

pub(super) struct Activations<'k, 'a> {
    k: &'k Recorder,
    team: &'a Team<'k>,
    memory: Pointer<'k, f32>,
    /// The floats from one row to the next there.
    pitch: usize,
    left: View<'k>,
    rows: Vec<Index<'k>>,
    /// The elements of one load.
    width: usize,
    norm: Option<Norm<'k>>,
}

struct Norm<'k> {
    scales: View<'k>,
    epsilon: Float<'k>,
    /// For each row: of what this work-item has copied, and of what each sub-group has.
    squares: Vec<Variable<'k, f32>>,
    all_squares: Pointer<'k, f32>,
}

/// What a work-item loads at one place.
pub(super) struct Fetched<'k> {
    /// Within the turn.
    place: Index<'k>,
    is_inside: Value<'k, bool>,
    rows: Vec<Vec<Value<'k>>>,
    scales: Vec<Value<'k>>,
}

/// The activations from some place of a turn on, as far as the end of its share.
pub(super) struct Reader<'k>(Vec<Pointer<'k, f32>>);

impl<'k> Reader<'k> {
    /// For each row, `len` of them from number `first` on.
    pub fn read(&self, first: usize, len: usize) -> Vec<Vec<Float<'k>>> {
        let row = |start: &Pointer<'k, f32>| {
            let load = |i| start.at(i).load_vector(len.min(VECTOR)).components();
            (first..first + len).step_by(VECTOR).flat_map(load).collect()
        };
        self.0.iter().map(row).collect()
    }
}

impl<'k, 'a> Activations<'k, 'a> {
    /// The `rows` must exist.
    pub fn new(
        k: &'k Recorder,
        job: &RowProduct,
        team: &'a Team<'k>,
        rows: Vec<Index<'k>>,
    ) -> Self {
        let most = (team.size * team.share / k.group_size()).min(16 / job.left.dtype().size());
        let norm = job.norm.as_ref().map(|(scales, epsilon)| Norm {
            scales: k.reading_early(scales),
            epsilon: k.factor(*epsilon),
            squares: rows.iter().map(|_| k.variable(k.constant(0.0))).collect(),
            all_squares: k.local(rows.len() * k.group_size() / k.subgroup_size()),
        });
        let (pitch, width) =
            (Self::floats(team.size * team.share), 1 << (team.depth | most).trailing_zeros());
        let (memory, left) = (k.local(rows.len() * pitch), k.reading_early(&job.left));
        Self { k, team, memory, pitch, left, rows, width, norm }
    }

    /// The floats of local memory that `len` activations of a row take.
    pub const fn floats(len: usize) -> usize {
        len / LINE * (LINE + VECTOR)
    }

    pub fn reader(&self, place: Index<'k>) -> Reader<'k> {
        let start = self.memory.at(place + div_rem(place, LINE).0 * VECTOR);
        Reader((0..self.rows.len()).map(|row| start.at(row * self.pitch)).collect())
    }

    /// Starts to read this work-item's part of the turn that begins at `start`.
    pub fn fetch(&self, start: Index<'k>) -> Vec<Fetched<'k>> {
        let (k, team, width) = (self.k, self.team, self.width);
        let load = |first: usize| {
            let place = k.local_id(0) * width + first;
            let at = (start + place).min(team.end - width);
            let row = |&row| self.left.load(&[team.batch.as_slice(), &[row, at]].concat(), width);
            Fetched {
                place,
                is_inside: (start + place).less(team.end),
                rows: self.rows.iter().map(row).collect(),
                scales: self.norm.as_ref().map_or(Vec::new(), |it| it.scales.load(&[at], width)),
            }
        };
        (0..team.size * team.share).step_by(k.group_size() * width).map(load).collect()
    }

    pub fn store(&self, fetched: Vec<Fetched<'k>>) {
        for Fetched { place, is_inside, rows, scales } in fetched {
            for (row, (values, to)) in rows.iter().zip(self.reader(place).0).enumerate() {
                let mut values: Vec<Float> = values.iter().map(|x| x.typed()).collect();
                if let Some(Norm { squares, .. }) = &self.norm {
                    let add = |sum, &x: &Float<'k>| x.mul_add(x, sum);
                    squares[row].update(|old| is_inside.select(values.iter().fold(old, add), old));
                    values.iter_mut().zip(&scales).for_each(|(x, by)| *x = *x * by.typed::<f32>());
                }
                for (i, vector) in values.chunks(VECTOR).enumerate() {
                    to.at(i * VECTOR).store(self.k.vector(vector));
                }
            }
        }
    }

    /// A barrier must follow, before [`Activations::norm_factor`].
    pub fn publish_squares(&self) {
        let (k, Some(Norm { squares, all_squares, .. })) = (self.k, &self.norm) else { return };
        let totals: Vec<Float> = squares.iter().map(|sum| k.subgroup_sum(sum.get())).collect();
        k.when(k.lane().equal(0), || {
            let mine = all_squares.at(k.subgroup_id() * totals.len());
            totals.iter().enumerate().for_each(|(row, &total)| mine.at(row).store(total));
        });
    }

    pub fn norm_factor(&self, row: Index<'k>) -> Option<Float<'k>> {
        let Norm { all_squares, epsilon, .. } = self.norm.as_ref()?;
        let (first, others) =
            (all_squares.at(row), 1..self.k.group_size() / self.k.subgroup_size());
        let total = others.fold(first.load(), |sum, i| sum + first.at(i * self.rows.len()).load());
        Some((total / self.team.end.cast::<f32>() + *epsilon).rsqrt())
    }
}
