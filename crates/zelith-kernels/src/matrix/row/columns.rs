//! A work-item's share of a few columns of one operand, and their sums.

use zelith_ir::{Value, Variable};

use super::activations::{Activations, Reader};
use super::parts::Part;
use super::{SHARE, Team};
use crate::matrix::source::{BlockSource, Factors, Plane, Source};
use crate::recorder::{Index, Recorder};
use crate::storage;

type Float<'k> = Value<'k, f32>;

/// The activations of a row that are in registers at once.
const HELD: usize = 8;

pub(super) struct Columns<'k, 'a> {
    k: &'k Recorder,
    team: &'a Team<'k>,
    stored: &'a Source,
    parts: Vec<Part<'k>>,
    /// The depth of a patch. A share is made of patches that lie a team apart, so that neighbouring
    /// lanes read neighbouring memory.
    deep: usize,
    /// For each column, one for each row.
    sums: Vec<Vec<Variable<'k, f32>>>,
}

/// A patch on its way from memory.
pub(super) struct Patch<'k> {
    /// Within the turn.
    place: Index<'k>,
    is_inside: Value<'k, bool>,
    /// For each column, the elements of each part.
    columns: Vec<Vec<Vec<Value<'k>>>>,
}

impl<'k, 'a> Columns<'k, 'a> {
    /// The `columns` of `source` must exist.
    pub fn new(
        k: &'k Recorder,
        team: &'a Team<'k>,
        source: &'a Source,
        columns: &[Index<'k>],
    ) -> Self {
        let (stored, matrix) = (source.without_experts(), source.matrix_at(k, &team.batch));
        let longest = if stored.is_blocks() { SHARE } else { 16 / stored.dtype().size() };
        let parts = stored.parts().into_iter().map(|part| Part::new(k, part, &matrix, columns));
        let zeros = |_| (0..team.rows).map(|_| k.variable(k.constant(0.0))).collect();
        Self {
            k,
            team,
            stored,
            parts: parts.collect(),
            deep: 1 << (team.depth | longest).trailing_zeros(),
            sums: columns.iter().map(zeros).collect(),
        }
    }

    /// Starts to read this work-item's share of the turn that begins at `start`.
    pub fn fetch(&self, start: Index<'k>) -> Vec<Patch<'k>> {
        let (team, deep) = (self.team, self.deep);
        let patch = |number: usize| {
            let place = (team.member + number * team.size) * deep;
            let depth = (start + place).min(team.end - deep);
            let mut columns = vec![Vec::new(); self.sums.len()];
            for part in &self.parts {
                columns.iter_mut().zip(part.load(depth, deep)).for_each(|(all, it)| all.push(it));
            }
            Patch { place, is_inside: (start + place).less(team.end), columns }
        };
        (0..SHARE / deep).map(patch).collect()
    }

    pub fn add(&self, patches: Vec<Patch<'k>>, activations: &Activations<'k, '_>) {
        for Patch { place, is_inside, columns } in patches {
            let get = |sums: &Vec<Variable<'k, f32>>| sums.iter().map(|sum| sum.get()).collect();
            let mut totals: Vec<Vec<Float>> = self.sums.iter().map(get).collect();
            let reader = activations.reader(place);
            if let Source::Blocks(source) = self.stored {
                self.add_blocks(source, &columns, &reader, &mut totals);
            } else {
                let rows = reader.read(0, self.deep);
                for (totals, parts) in totals.iter_mut().zip(&columns) {
                    let widen = |&x: &Value<'k>| storage::widen(self.stored.dtype(), x);
                    add_products(totals, &rows, &Vec::from_iter(parts[0].iter().map(widen)));
                }
            }
            for (sum, total) in self.sums.iter().flatten().zip(totals.concat()) {
                sum.update(|old| is_inside.select(total, old));
            }
        }
    }

    /// Within a group, `Σ x · (w · scale + offset) = scale · Σ x · w + offset · Σ x`. That spares a
    /// multiplication for each weight, and the columns share the last sum.
    fn add_blocks(
        &self,
        source: &BlockSource,
        columns: &[Vec<Vec<Value<'k>>>],
        reader: &Reader<'k>,
        totals: &mut [Vec<Float<'k>>],
    ) {
        let (format, zero) = (source.blocks.format, self.k.constant(0.0f32));
        let planes = |parts: &Vec<Vec<Value<'k>>>| -> Vec<Plane> {
            parts.iter().zip(format.planes).map(|(it, &bits)| Plane::of_bytes(it, bits)).collect()
        };
        let codes: Vec<Vec<Plane>> = columns.iter().map(planes).collect();
        let run = 1 << (source.blocks.group | self.deep).trailing_zeros();
        for first in (0..self.deep).step_by(run) {
            let mut row_sums = vec![zero; self.team.rows];
            let mut sums = vec![row_sums.clone(); columns.len()];
            for at in (first..first + run).step_by(HELD) {
                let rows = reader.read(at, HELD);
                for (sum, row) in row_sums.iter_mut().zip(&rows).filter(|_| format.offset.is_some())
                {
                    *sum = row.iter().fold(*sum, |sum, &x| sum + x);
                }
                for (sums, planes) in sums.iter_mut().zip(&codes) {
                    add_products(sums, &rows, &source.expansion().values(planes, at..at + HELD));
                }
            }
            for ((totals, sums), parts) in totals.iter_mut().zip(sums).zip(columns) {
                let tables = parts[format.planes.len()..].iter();
                let entries = Vec::from_iter(tables.map(|it| it[first * it.len() / self.deep]));
                let Factors { scale, offset } = source.factors_of(self.k, &entries);
                for ((total, sum), &row_sum) in totals.iter_mut().zip(sums).zip(&row_sums) {
                    *total = sum.mul_add(scale.typed::<f32>(), *total);
                    if let Some(offset) = offset {
                        *total = row_sum.mul_add(offset.typed::<f32>(), *total);
                    }
                }
            }
        }
    }

    /// Each column's sum with each row, over the sub-group.
    pub fn subgroup_totals(&self) -> Vec<Float<'k>> {
        self.sums.iter().flatten().map(|sum| self.k.subgroup_sum(sum.get())).collect()
    }
}

fn add_products<'k>(sums: &mut [Float<'k>], rows: &[Vec<Float<'k>>], weights: &[Value<'k>]) {
    for (sum, row) in sums.iter_mut().zip(rows) {
        *sum = row.iter().zip(weights).fold(*sum, |sum, (x, w)| x.mul_add(w.typed::<f32>(), sum));
    }
}
