//! Softmax and the norms. A row that fits a team's registers is read once.

use std::f64::consts::LOG2_E;

use zelith_ir::{Element, Error, Value};
use zelith_ops::{Combine, Normalization};

use super::team::Team;
use crate::axes::Axes;
use crate::formula::{BoundFormula, Formula};
use crate::generator::Generator;
use crate::recorder::{Grid, Index, Recorder};
use crate::storage;
use crate::tensor::{Tensor, vector_width};

/// The most values that one work-item keeps in registers.
const MAX_HELD: usize = 32;

pub(crate) fn normalize(
    g: &mut Generator,
    normalization: Normalization,
    row_axes: usize,
    [value, epilogue]: [&Formula; 2],
    output: &Tensor,
) -> Result<(), Error> {
    let shape = output.shape();
    let merging = |range| Axes::merging(shape, range, &[value, epilogue], &[output]);
    let outer = merging(0..shape.len() - row_axes);
    let inner = merging(shape.len() - row_axes..shape.len());
    let both = outer.then(&inner);
    let (value, epilogue, output) =
        (both.formula(value), both.formula(epilogue), both.tensor(output));
    let len: usize = inner.shape(shape).iter().product();
    let rows = output.layout.elements() / len;

    let width = vector_width(value.aligned().chain([&output]));
    let team = match len / width {
        ..=4 => 1,
        vectors if vectors * width <= g.lanes() * MAX_HELD && vectors <= g.lanes() * 8 => g.lanes(),
        _ => g.group_size(),
    };
    // Few distinct counts, so that nearby lengths share a kernel.
    let held = [1, 2, 3, 4, 6, 8]
        .into_iter()
        .find(|&vectors| vectors * width * team >= len && vectors * width <= MAX_HELD);

    let is_softmax = matches!(normalization, Normalization::Softmax | Normalization::LogSoftmax);
    let k = g.kernel(if is_softmax { "softmax" } else { "norm" });
    let team = Team::new(&k, team);
    team.among(rows, || {
        let mut row = Row {
            k: &k,
            team: &team,
            outer: k.grid(&outer.shape(shape)).coordinates(team.number),
            grid: k.grid(&inner.shape(shape)),
            len: k.size(len),
            width,
            element: storage::computed_as(value.dtype()),
            value: value.bind(&k),
            held: Vec::new(),
        };
        row.hold(held.unwrap_or(0));
        let (normalized, epilogue, output) =
            (row.normalizer(normalization), epilogue.bind(&k), k.writing(&output));
        row.each(|i, inside, values| {
            k.when(inside, || {
                let at = row.coordinates(i);
                let values: Vec<_> = values.iter().map(|&x| normalized(x)).collect();
                output.store(&at, &epilogue.finish(&at, &values));
            });
        });
    });
    g.launch(&k, team.groups(rows))
}

struct Row<'k, 't> {
    k: &'k Recorder,
    team: &'t Team<'k>,
    outer: Vec<Index<'k>>,
    grid: Grid<'k>,
    len: Index<'k>,
    width: usize,
    element: Element,
    value: BoundFormula<'k>,
    /// This work-item's vectors and their places; none if the row is read again on each pass.
    held: Vec<(Index<'k>, Vec<Value<'k>>)>,
}

impl<'k> Row<'k, '_> {
    fn coordinates(&self, i: Index<'k>) -> Vec<Index<'k>> {
        [self.outer.as_slice(), &self.grid.coordinates(i)].concat()
    }

    fn hold(&mut self, vectors: usize) {
        for step in 0..vectors {
            let i = (self.team.member + step * self.team.size) * self.width;
            let at = self.coordinates(i.min(self.len - self.width));
            self.held.push((i, self.value.evaluate(&at, self.width)));
        }
    }

    /// Visits this work-item's vectors, each with its place and whether that is in the row.
    fn each(&self, visit: impl Fn(Index<'k>, Value<'k, bool>, &[Value<'k>])) {
        for (i, values) in &self.held {
            visit(*i, i.less(self.len), values);
        }
        if self.held.is_empty() {
            let (k, width) = (self.k, self.width);
            k.for_range(self.team.member * width, self.len, self.team.size * width, |i| {
                visit(i, k.constant(true), &self.value.evaluate(&self.coordinates(i), width));
            });
        }
    }

    fn fold(&self, start: f64, add: impl Fn(Value<'k>, Value<'k>) -> Value<'k>) -> Value<'k> {
        let total = self.k.variable(self.k.float(self.element, start));
        self.each(|_, inside, values| {
            total.update(|old| inside.select(values.iter().fold(old, |sum, &x| add(sum, x)), old));
        });
        total.get()
    }

    fn sum(&self, term: impl Fn(Value<'k>) -> Value<'k>) -> Value<'k> {
        self.team.total(Combine::Sum, self.fold(0.0, |sum, x| sum + term(x)))
    }

    /// Takes the row's statistics, and gives the function that normalises one of its values.
    fn normalizer(&self, how: Normalization) -> Box<dyn Fn(Value<'k>) -> Value<'k> + 'k> {
        let (k, element) = (self.k, self.element);
        let mean =
            |term: &dyn Fn(Value<'k>) -> Value<'k>| self.sum(term) / self.len.cast_to(element);
        match how {
            Normalization::Softmax | Normalization::LogSoftmax => {
                let max = self.team.max_number(self.fold(f64::NEG_INFINITY, Value::max));
                let weight = move |x: Value<'k>| ((x - max) * LOG2_E).fast_exp2();
                let total = self.sum(weight);
                if how == Normalization::Softmax {
                    let scale = k.float(element, 1.0) / total;
                    Box::new(move |x| weight(x) * scale)
                } else {
                    let log_total = total.ln();
                    Box::new(move |x| x - max - log_total)
                }
            }
            Normalization::Layer { epsilon } => {
                let centre = mean(&|x| x);
                let variance = mean(&|x| (x - centre) * (x - centre));
                let scale = (variance + f64::from(epsilon)).rsqrt();
                Box::new(move |x| (x - centre) * scale)
            }
            Normalization::Rms { epsilon } => {
                let scale = (mean(&|x| x * x) + f64::from(epsilon)).rsqrt();
                Box::new(move |x| x * scale)
            }
        }
    }
}
