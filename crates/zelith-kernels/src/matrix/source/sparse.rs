//! Weights of which two in every four are zero, which are expanded in registers.

use zelith_ir::Value;

use super::{Grain, OUTER, Reader, dense};
use crate::recorder::{Index, Recorder};
use crate::tensor::Tensor;

/// Patches are whole fours. They are at most one byte of places deep.
pub(super) fn grain(values: &Tensor) -> Grain {
    let Grain { axis, width, .. } = dense::grain(values);
    Grain {
        axis,
        width: if axis == OUTER { width.min(4) } else { 4 },
        least_depth: 4,
        least_outer: 1,
    }
}

pub(super) fn reader<'k>(
    k: &'k Recorder,
    values: &Tensor,
    places: &Tensor,
    batch: &[Index<'k>],
) -> Reader<'k> {
    let [values, places] = [values, places].map(|tensor| dense::reader(k, tensor, batch));
    Box::new(move |corner, [lines, _]| {
        let top = corner.at_top();
        let (values, places) = (values(top, [lines, 2]), places(top, [lines, 1]));
        Box::new(move |deeper, edge| {
            let depth = corner.depth + deeper;
            let (values, places) = (values(depth >> 1, edge), places(depth >> 3, edge));
            Box::new(move || {
                let expand = |(kept, places): (&[Value<'k>], Value<'k>)| {
                    let places = places.cast::<i32>() >> (depth & 4);
                    let (first, second) = (places & 3, places >> 2 & 3);
                    [0, 1, 2, 3]
                        .map(|i| first.equal(i).select(kept[0], second.equal(i).select(kept[1], 0)))
                };
                values().chunks(2).zip(places()).flat_map(expand).collect()
            })
        })
    })
}
