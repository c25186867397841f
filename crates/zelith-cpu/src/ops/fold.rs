//! Reductions, scans and scatters: whatever combines values, which it does in 64 bits.

use std::convert::identity as unchanged;

use bytemuck::{cast_slice, cast_slice_mut};
use multiversion::multiversion;
use rayon::prelude::*;
use zelith_ops::{Combine, DType, Expr, Layout, Reduce, Reduction, Term};

use super::select::arg_reduce;
use super::{TASK_ELEMENTS, Target, map, rows_per_task};
use crate::arithmetic::{maximum, minimum, zip};
use crate::formula::{Formula, Operands, Space};
use crate::lanes::{BLOCK, Lane, fold, lane_of};
use crate::matrix::pieces;
use crate::storage::{Source, write};

/// A lane that holds every value of its kind.
pub(super) trait Wide: Lane {
    /// The least and the greatest value of `dtype`.
    fn limits(dtype: DType) -> (Self, Self);
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    fn identity(combine: Combine, dtype: DType) -> Self {
        match combine {
            Combine::Sum => Self::zero(),
            Combine::Product => Self::one(),
            Combine::Max => Self::limits(dtype).0,
            Combine::Min => Self::limits(dtype).1,
            _ => unreachable!("{combine:?} has no CPU code"),
        }
    }

    #[inline]
    fn combined(self, combine: Combine, other: Self) -> Self {
        match combine {
            Combine::Sum => self.plus(other),
            Combine::Product => self.times(other),
            Combine::Max => maximum(self, other),
            Combine::Min => minimum(self, other),
            _ => unreachable!("{combine:?} has no CPU code"),
        }
    }
}

macro_rules! wide {
    ($type:ty, $plus:path, $times:path, $limits:expr) => {
        impl Wide for $type {
            fn limits(dtype: DType) -> (Self, Self) {
                $limits(dtype)
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    };
}

// Only for the largest and the least, which lose nothing in it.
wide!(f32, std::ops::Add::add, std::ops::Mul::mul, |_| (f32::NEG_INFINITY, f32::INFINITY));
wide!(f64, std::ops::Add::add, std::ops::Mul::mul, |_| (f64::NEG_INFINITY, f64::INFINITY));
wide!(u64, u64::wrapping_add, u64::wrapping_mul, |_| (0, u64::MAX));
wide!(i64, i64::wrapping_add, i64::wrapping_mul, |dtype: DType| {
    let greatest = i64::MAX >> (64 - 8 * dtype.size());
    match dtype {
        DType::Bool => (0, 1),
        _ if dtype.is_signed_integer() => (!greatest, greatest),
        _ => (0, 2 * greatest + 1),
    }
});

/// Evaluates `$body` with `$T` naming the [`Wide`] lane of `$dtype`.
macro_rules! with_wide {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::lanes::with_types!(
            if $dtype.is_float() { zelith_ops::DType::F64 } else { $dtype }, $T => $body;
            F64: f64, U64: u64; i64
        )
    };
}

pub(super) use with_wide;

/// Shows `visit` the values of `rows` rows of `len` from `start` on, in pieces, each with its
/// row and first column.
pub(super) fn visit_rows<T: Lane>(
    value: &Formula,
    start: usize,
    (rows, len): (usize, usize),
    mut visit: impl FnMut(usize, usize, &[T]),
) {
    let (mut evaluator, mut block) = (value.evaluator(), [T::zero(); BLOCK]);
    let (mut row, mut column) = (0, 0);
    for range in pieces(rows * len, BLOCK) {
        let mut rest = if lane_of(value.dtype()) == T::DTYPE {
            cast_slice(evaluator.lanes(start + range.start, range.len()))
        } else {
            evaluator.read(start + range.start, &mut block[..range.len()]);
            &block[..range.len()]
        };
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
            strides[across] == 1 && strides[kept + along] > 1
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
                        true => fold_across::<$T>($combine, &value, (first, outputs), shape),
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

/// The totals of `count` outputs from `first` on, where the space has all `outputs` innermost.
fn fold_across<T: Wide>(
    combine: Combine,
    value: &Formula,
    (first, outputs): (usize, usize),
    (count, len): (usize, usize),
) -> Vec<T> {
    let mut totals = vec![T::identity(combine, value.dtype()); count];
    let (mut evaluator, mut converted, mut next) =
        (value.evaluator(), totals.clone(), totals.clone());
    for start in (0..len).map(|tap| tap * outputs + first) {
        let values = if lane_of(value.dtype()) == T::DTYPE {
            cast_slice(evaluator.lanes(start, count))
        } else {
            evaluator.read(start, &mut converted);
            &converted[..]
        };
        combine_each(combine, &totals, values, &mut next);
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
    if rows == 1 && len > 16 * TASK_ELEMENTS {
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

pub(super) fn scan(combine: Combine, exclusive: bool, operands: &Operands, mut target: Target) {
    let (dtype, len) = (target.dtype, target.shape[target.shape.len() - 1]);
    let source = operands.source(0);
    target.tasks(rows_per_task(len) * len).for_each(|(start, out)| {
        with_wide!(dtype, T => {
            let (identity, mut block) = (T::identity(combine, dtype), [T::default(); BLOCK]);
            let (mut total, mut column) = (identity, 0);
            for (start, out) in (start..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * dtype.size())) {
                let values = &mut block[..out.len() / dtype.size()];
                source.read(start, values);
                for value in values.iter_mut() {
                    let next = total.combined(combine, *value);
                    *value = if exclusive { total } else { next };
                    (total, column) = if column + 1 == len { (identity, 0) } else { (next, column + 1) };
                }
                write(values, dtype, out);
            }
        })
    });
}

pub(super) fn scatter(combine: Option<Combine>, operands: &Operands, target: Target) {
    let Target { dtype, shape, bytes } = target;
    let first = operands.layouts.len() - 2;
    if first == 1 {
        map(&Expr::input(0), operands, Target { dtype, shape, bytes });
    }
    let count = operands.layouts[first].elements();
    let (position_source, update_source) = (operands.source(first), operands.source(first + 1));
    let (one, size) = (Layout::contiguous(dtype, &[]), dtype.size());
    with_wide!(dtype, T => {
        let (mut positions, mut updates) = ([0i32; BLOCK], [T::default(); BLOCK]);
        let mut stored = [0u8; BLOCK * size_of::<T>()];
        for range in pieces(count, BLOCK) {
            let (positions, updates) = (&mut positions[..range.len()], &mut updates[..range.len()]);
            position_source.read(range.start, positions);
            update_source.read(range.start, updates);
            write(updates, dtype, &mut stored[..range.len() * size]);
            for ((&position, update), stored) in positions.iter().zip(&*updates).zip(stored.chunks(size)) {
                let start = usize::try_from(position).map(|position| position * size);
                let Some(element) = start.ok().and_then(|start| bytes.get_mut(start..start + size)) else {
                    continue;
                };
                let Some(combine) = combine else {
                    element.copy_from_slice(stored);
                    continue;
                };
                let mut present = [T::default()];
                Source::new(&one, element).read(0, &mut present);
                write(&[update.combined(combine, present[0])], dtype, element);
            }
        }
    });
}
