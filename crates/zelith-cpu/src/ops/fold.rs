//! Reductions. Sums and products are taken in 64 bits.

use std::cmp::Ordering;
use std::convert::identity as unchanged;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use multiversion::multiversion;
use rayon::prelude::*;
use zelith_ops::{Combine, DType, Reduce, Reduction, Term};

use super::wide::{Wide, with_wide};
use super::{TASK_ELEMENTS, Target, rows_per_task};
use crate::arithmetic::{is_nan, maximum, minimum, zip};
use crate::formula::{Formula, Operands, Space};
use crate::lanes::{BLOCK, Lane, fold};
use crate::pieces::pieces;

/// The most values that one thread folds into a total before it shares them.
const LONGEST_FOLD: usize = 16 * TASK_ELEMENTS;

/// Shows `visit` the values of `rows` rows of `len` from `start` on, in pieces, each with its
/// row and first column.
fn visit_rows<T: Lane>(
    value: &Formula,
    start: usize,
    (rows, len): (usize, usize),
    mut visit: impl FnMut(usize, usize, &[T]),
) {
    let (mut evaluator, mut block) = (value.evaluator(), [T::zero(); BLOCK]);
    let (mut row, mut column) = (0, 0);
    for range in pieces(rows * len, BLOCK) {
        let mut rest = evaluator.values(start + range.start, &mut block[..range.len()]);
        while let Some(piece) = rest.split_off(..rest.len().min(len - column))
            && !piece.is_empty()
        {
            visit(row, column, piece);
            column += piece.len();
            if column == len {
                (row, column) = (row + 1, 0);
            }
        }
    }
}

/// Whether the values of neighbouring outputs fill vectors better than one output's own do, as in
/// a pool or the sums of columns.
fn runs_across_outputs(reduce: &Reduce, operands: &Operands, kept: usize) -> bool {
    const SHORT: usize = 16;
    let (outputs, window) = reduce.space.split_at(kept);
    let innermost = |shape: &[usize]| shape.iter().rposition(|&len| len > 1);
    let (Some(across), Some(along)) = (innermost(outputs), innermost(window)) else {
        return false;
    };
    let prefers = |term: &Term| match *term {
        Term::Input(input) => {
            let strides = &operands.layouts[input].strides;
            let fills = outputs[across] >= 2 * SHORT || window[along] < BLOCK;
            fills && strides[across] == 1 && strides[kept + along] > 1
        }
        Term::Lookup { .. } => window[along] < SHORT,
        _ => false,
    };
    matches!(reduce.reduction, Reduction::Fold(_))
        && outputs[across] >= SHORT / 2
        && reduce.value.terms.iter().any(prefers)
}

pub(super) fn reduce(reduce: &Reduce, operands: &Operands, mut target: Target) {
    let (kept, outputs) = (target.shape.len(), target.shape.iter().product::<usize>());
    let len: usize = reduce.space[kept..].iter().product();
    let across = runs_across_outputs(reduce, operands, kept);
    let space = Space::rotated(&reduce.space, if across { kept } else { 0 });
    let value = Formula::value(&reduce.value, operands, &space);
    let is_arg = matches!(reduce.reduction, Reduction::Arg { .. });
    let computed = if is_arg { DType::I64 } else { value.dtype() };
    let epilogue = Formula::new(&reduce.epilogue, operands, target.shape, computed);
    let (dtype, task) = (target.dtype, if across { BLOCK } else { rows_per_task(len) });
    target.tasks(task).for_each_init(
        || epilogue.evaluator(),
        |epilogue, (first, out)| {
            let (start, shape) = (first * len, (out.len() / dtype.size(), len));
            macro_rules! fold_as {
                ($T:ty, $combine:expr) => {{
                    let totals = match across {
                        true => fold_across::<$T>(
                            $combine,
                            &value,
                            first..first + shape.0,
                            outputs,
                            0..len,
                        ),
                        false => fold_rows::<$T>($combine, &value, start, shape),
                    };
                    epilogue.write(first, &totals, dtype, out)
                }};
            }
            match reduce.reduction {
                Reduction::Fold(combine @ (Combine::Max | Combine::Min))
                    if computed == DType::F32 =>
                {
                    fold_as!(f32, combine)
                }
                Reduction::Fold(combine) => with_wide!(computed, T => fold_as!(T, combine)),
                Reduction::Arg { largest, last } => with_wide!(value.dtype(), T => {
                    let positions = arg_reduce::<T>(largest, last, &value, start, shape);
                    epilogue.write(first, &positions, dtype, out);
                }),
            }
        },
    );
}

/// The totals of the `wanted` outputs over some `taps`, where the space has all `outputs` innermost.
fn fold_across<T: Wide>(
    combine: Combine,
    value: &Formula,
    wanted: Range<usize>,
    outputs: usize,
    taps: Range<usize>,
) -> Vec<T> {
    let count = wanted.len();
    let mut totals = vec![T::identity(combine, value.dtype()); count];
    if count * taps.len() > LONGEST_FOLD {
        let middle = taps.start + taps.len() / 2;
        let part = |taps| fold_across::<T>(combine, value, wanted.clone(), outputs, taps);
        let (left, right) = rayon::join(|| part(taps.start..middle), || part(middle..taps.end));
        combine_each(combine, &left, &right, &mut totals);
        return totals;
    }
    let (mut evaluator, mut converted, mut next) =
        (value.evaluator(), totals.clone(), totals.clone());
    for start in taps.map(|tap| tap * outputs + wanted.start) {
        combine_each(combine, &totals, evaluator.values(start, &mut converted), &mut next);
        std::mem::swap(&mut totals, &mut next);
    }
    totals
}

/// In place, the extremes would become masked stores, which are slow on AMD's processors.
#[multiversion(targets("x86_64+avx2"))]
fn combine_each<T: Wide>(combine: Combine, totals: &[T], values: &[T], out: &mut [T]) {
    let (totals, values) = (cast_slice(totals), cast_slice(values));
    match combine {
        Combine::Sum => zip(totals, values, cast_slice_mut(out), T::plus),
        Combine::Product => zip(totals, values, cast_slice_mut(out), T::times),
        Combine::Max => zip(totals, values, cast_slice_mut(out), maximum::<T>),
        Combine::Min => zip(totals, values, cast_slice_mut(out), minimum::<T>),
        _ => unreachable!("{combine:?} has no CPU code"),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn fold_into<T: Wide>(total: T, combine: Combine, values: &[T], identity: T) -> T {
    match combine {
        Combine::Sum => total.plus(fold::<_, 16>(values, identity, unchanged, T::plus)),
        Combine::Product => total.times(fold::<_, 16>(values, identity, unchanged, T::times)),
        // Looking for NaN makes each of these steps wait longer.
        Combine::Max => fold::<_, 32>(values, total, unchanged, maximum),
        Combine::Min => fold::<_, 32>(values, total, unchanged, minimum),
        _ => unreachable!("{combine:?} has no CPU code"),
    }
}

fn fold_rows<T: Wide>(
    combine: Combine,
    value: &Formula,
    start: usize,
    (rows, len): (usize, usize),
) -> Vec<T> {
    let identity = T::identity(combine, value.dtype());
    let mut totals = vec![identity; rows];
    if rows == 1 && len > LONGEST_FOLD {
        let half = len / 2;
        let part = |start, len| fold_rows::<T>(combine, value, start, (1, len));
        let (left, right) = rayon::join(|| part(start, half), || part(start + half, len - half));
        totals[0] = left[0].combined(combine, right[0]);
    } else {
        visit_rows(value, start, (rows, len), |row, _, values| {
            totals[row] = fold_into(totals[row], combine, values, identity);
        });
    }
    totals
}

/// The position of the extreme value in each row. NaN is more extreme than any number.
fn arg_reduce<T: Lane>(
    largest: bool,
    last: bool,
    value: &Formula,
    start: usize,
    shape: (usize, usize),
) -> Vec<i64> {
    let (mut positions, mut best) = (vec![0; shape.0], T::zero());
    let better = if largest { Ordering::Greater } else { Ordering::Less };
    visit_rows(value, start, shape, |row, first, values: &[T]| {
        for (column, &value) in (first..).zip(values) {
            let wins = match value.partial_cmp(&best) {
                Some(Ordering::Equal) => last,
                Some(order) => order == better,
                None => is_nan(value) && (last || !is_nan(best)),
            };
            if wins || column == 0 {
                (positions[row], best) = (column as i64, value);
            }
        }
    });
    positions
}
