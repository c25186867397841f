//! Running totals along the last axis.

use rayon::prelude::*;
use zelith_ops::Combine;

use super::wide::{Wide, with_wide};
use super::{Target, rows_per_task};
use crate::formula::Operands;
use crate::lanes::BLOCK;
use crate::storage::write;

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
