//! A work-item's share of a few columns of one operand, for one turn along the depth.

use zelith_ir::{Value, Variable};

use super::Team;
use super::activations::{Activations, Reader};
use super::parts::Part;

use crate::matrix::source::{BlockSource, Plane, Source};
use crate::recorder::{Float, Index, Recorder};
use crate::storage;

/// For each column, one for each row.
type Sums<'k> = Vec<Vec<Float<'k>>>;
/// The elements of each part.
type Column<'k> = Vec<Vec<Value<'k>>>;

/// The activations of a row that are in registers at once.
const HELD: usize = 8;

pub(super) struct Columns<'k, 'a> {
    k: &'k Recorder,
    team: &'a Team<'k>,
    stored: &'a Source,
    parts: Vec<Part<'k>>,
    /// A share is made of patches this deep that lie a team apart, so that neighbouring lanes read
    /// neighbouring memory.
    deep: usize,
    patches: Vec<Patch<'k>>,
}

struct Patch<'k> {
    /// Its place within the turn, and the depth that it reads: another's, if it is not inside.
    place: Index<'k>,
    depth: Index<'k>,
    is_inside: Value<'k, bool>,
    /// For each part, what was last loaded.
    loaded: Vec<Vec<Variable<'k>>>,
    /// For each run of codes that share an offset, the sum of each row's activations.
    row_sums: Vec<Vec<Float<'k>>>,
}

impl<'k, 'a> Columns<'k, 'a> {
    /// Starts to read `columns`, which must exist, in the turn that begins at `start`.
    pub fn fetch_first(
        k: &'k Recorder,
        team: &'a Team<'k>,
        source: &'a Source,
        start: Index<'k>,
        columns: &[Index<'k>],
    ) -> Self {
        let (stored, matrix) = (source.without_experts(), source.matrix_at(k, &team.batch));
        let parts = Vec::from_iter(stored.parts().into_iter().map(|it| Part::new(k, it, &matrix)));
        let longest = if stored.is_blocks() { team.share } else { 16 / stored.dtype().size() };
        let deep = 1 << (team.depth | longest).trailing_zeros();
        let patch = |number: usize| {
            let place = (team.member + number * team.size) * deep;
            let (depth, is_inside) =
                ((start + place).min(team.end - deep), (start + place).less(team.end));
            let hold = |part: &Part<'k>| {
                part.load(columns, depth, deep).into_iter().map(|it| k.variable(it)).collect()
            };
            let loaded = parts.iter().map(hold).collect();
            Patch { place, depth, is_inside, loaded, row_sums: Vec::new() }
        };
        let patches = (0..team.share / deep).map(patch).collect();
        Self { k, team, stored, parts, deep, patches }
    }

    /// Starts to read other `columns` in their place.
    pub fn fetch(&self, columns: &[Index<'k>]) {
        for patch in &self.patches {
            for (part, held) in self.parts.iter().zip(&patch.loaded) {
                let loaded = part.load(columns, patch.depth, self.deep);
                held.iter().zip(loaded).for_each(|(held, bits)| held.set(bits));
            }
        }
    }

    /// The codes of a patch that share their factors.
    fn run(&self, source: &BlockSource) -> usize {
        1 << (source.blocks.group | self.deep).trailing_zeros()
    }

    /// Adds up the activations that meet each offset, for all the columns to come.
    pub fn prepare(&mut self, activations: &Activations<'k, '_>) {
        let Source::Blocks(source) = self.stored else { return };
        let (run, deep, zero) = (self.run(source), self.deep, self.k.constant(0.0f32));
        for patch in self.patches.iter_mut().filter(|_| source.blocks.format.offset.is_some()) {
            let reader = activations.reader(patch.place);
            let total = |row: &Vec<Float<'k>>| row.iter().fold(zero, |sum, &x| sum + x);
            let totals = |first| reader.read(first, run).iter().map(total).collect();
            patch.row_sums = (0..deep).step_by(run).map(totals).collect();
        }
    }

    /// The sums of the columns that were last fetched: for each, one for each row.
    ///
    /// `nothing` is a zero that seems to change with the round. Without it, Intel's compiler would
    /// keep all activations in registers from round to round, and spill them.
    pub fn multiply(
        &self,
        activations: &Activations<'k, '_>,
        nothing: Index<'k>,
    ) -> Vec<Float<'k>> {
        let zeros = vec![self.k.constant(0.0f32); self.team.rows];
        let mut sums: Sums = vec![zeros; self.team.columns];
        for patch in &self.patches {
            let (reader, mut totals) = (activations.reader(patch.place + nothing), sums.clone());
            let columns = Vec::from_iter((0..sums.len()).map(|i| self.column(patch, i)));
            if let Source::Blocks(source) = self.stored {
                self.add_blocks(source, &columns, (&reader, &patch.row_sums), &mut totals);
            } else {
                let rows = reader.read(0, self.deep);
                for (totals, parts) in totals.iter_mut().zip(&columns) {
                    let widen = |&x: &Value<'k>| storage::widen(self.stored.dtype(), x);
                    add_products(totals, &rows, &Vec::from_iter(parts[0].iter().map(widen)));
                }
            }
            for (sum, total) in sums.iter_mut().flatten().zip(totals.concat()) {
                *sum = patch.is_inside.select(total, *sum);
            }
        }
        sums.concat()
    }

    fn column(&self, patch: &Patch<'k>, number: usize) -> Column<'k> {
        let elements = |(part, held): (&Part<'k>, &Vec<Variable<'k>>)| {
            let loads = held.len() / self.team.columns;
            part.elements(held[number * loads..][..loads].iter().map(|it| it.get()))
        };
        self.parts.iter().zip(&patch.loaded).map(elements).collect()
    }

    /// A group's factors are applied once, to its sums.
    fn add_blocks(
        &self,
        source: &BlockSource,
        columns: &[Column<'k>],
        (reader, row_sums): (&Reader<'k>, &[Vec<Float<'k>>]),
        totals: &mut Sums<'k>,
    ) {
        let (format, run) = (source.blocks.format, self.run(source));
        let planes = |parts: &Column<'k>| -> Vec<Plane> {
            parts.iter().zip(format.planes).map(|(it, &bits)| Plane::of_bytes(it, bits)).collect()
        };
        let codes: Vec<Vec<Plane>> = columns.iter().map(planes).collect();
        for first in (0..self.deep).step_by(run) {
            let mut sums = vec![vec![self.k.constant(0.0f32); self.team.rows]; columns.len()];
            for at in (first..first + run).step_by(HELD) {
                let rows = reader.read(at, HELD);
                for (sums, planes) in sums.iter_mut().zip(&codes) {
                    add_products(sums, &rows, &source.expansion().values(planes, at..at + HELD));
                }
            }
            for ((totals, sums), parts) in totals.iter_mut().zip(sums).zip(columns) {
                let tables = parts[format.planes.len()..].iter();
                let entries = Vec::from_iter(tables.map(|it| it[first * it.len() / self.deep]));
                let factors = source.factors_of(self.k, &entries);
                for (row, (total, sum)) in totals.iter_mut().zip(sums).enumerate() {
                    let row_sum = row_sums.get(first / run).map(|rows| rows[row].dynamic());
                    *total = factors.add_to(total.dynamic(), sum.dynamic(), row_sum).typed();
                }
            }
        }
    }
}

fn add_products<'k>(sums: &mut [Float<'k>], rows: &[Vec<Float<'k>>], weights: &[Value<'k>]) {
    for (sum, row) in sums.iter_mut().zip(rows) {
        *sum = row.iter().zip(weights).fold(*sum, |sum, (x, w)| x.mul_add(w.typed::<f32>(), sum));
    }
}
