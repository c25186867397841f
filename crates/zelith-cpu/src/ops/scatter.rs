//! Writes updates at their positions, in order.

use zelith_ops::{Combine, Expr, Layout};

use super::wide::{Wide, with_wide};
use super::{Target, map};
use crate::formula::Operands;
use crate::lanes::BLOCK;
use crate::pieces::pieces;
use crate::storage::{Source, write};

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
