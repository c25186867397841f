//! Operations that pick values by their order, in which NaN is extreme.

use std::cmp::Ordering;

use rayon::prelude::*;

use super::fold::{visit_rows, with_wide};
use super::{Target, rows_per_task};
use crate::arithmetic::is_nan;
use crate::formula::{Formula, Operands};
use crate::lanes::Lane;
use crate::storage::write;
use crate::{Result, try_collect, try_zeros};

pub(super) fn arg_reduce<T: Lane>(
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

pub(super) fn top_k(
    largest: bool,
    operands: &Operands,
    mut values: Target,
    mut indices: Target,
) -> Result {
    let (dtype, index_type, axis) = (values.dtype, indices.dtype, values.shape.len() - 1);
    let (k, len) = (values.shape[axis], operands.layouts[0].shape[axis]);
    let (source, task) = (operands.source(0), rows_per_task(len) * k);
    values.tasks(task).zip(indices.tasks(task)).try_for_each(|((start, values), (_, indices))| {
        let rows =
            values.chunks_mut(k * dtype.size()).zip(indices.chunks_mut(k * index_type.size()));
        with_wide!(dtype, T => {
            let mut row: Vec<T> = try_zeros(len)?;
            for (number, (values, indices)) in (start / k..).zip(rows) {
                source.read(number * len, &mut row);
                let order = first_in_order(&row, k, largest)?;
                write(&try_collect(order.iter().map(|&index| row[index as usize]))?, dtype, values);
                write(&order, index_type, indices);
            }
        });
        Ok(())
    })
}

fn first_in_order<T: Lane>(row: &[T], k: usize, largest: bool) -> Result<Vec<i64>> {
    let compare = |i: &i64, j: &i64| {
        let (x, y) = (row[*i as usize], row[*j as usize]);
        let order = x.partial_cmp(&y).unwrap_or_else(|| is_nan(x).cmp(&is_nan(y)));
        (if largest { order.reverse() } else { order }).then(i.cmp(j))
    };
    let mut order = try_collect(0..row.len() as i64)?;
    order.select_nth_unstable_by(k - 1, compare);
    order.truncate(k);
    order.sort_unstable_by(compare);
    Ok(order)
}
