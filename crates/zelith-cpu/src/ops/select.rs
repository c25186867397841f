//! Top-k, which picks values by their order. NaN counts as the largest.

use rayon::prelude::*;

use super::wide::with_wide;
use super::{Target, rows_per_task};
use crate::arithmetic::is_nan;
use crate::formula::Operands;
use crate::lanes::Lane;
use crate::storage::write;
use crate::{Result, try_collect, try_zeros};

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
