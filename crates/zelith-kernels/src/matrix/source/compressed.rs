//! Weights that are stored small and expanded in registers.

use zelith_ir::Value;

use super::{DEPTH, Edge, Grain, OUTER, Reader, dense};
use crate::program::Tensor;
use crate::recorder::{Index, Recorder};
use crate::storage;

/// Patches are whole fours. They are at most one byte of places deep.
pub(super) fn sparse_grain(values: &Tensor) -> Grain {
    let Grain { axis, width, .. } = dense::grain(values);
    Grain { axis, width: if axis == OUTER { width.min(4) } else { 4 }, least_depth: 4 }
}

pub(super) fn sparse<'k>(
    k: &'k Recorder,
    values: &Tensor,
    places: &Tensor,
    batch: &[Index<'k>],
) -> Reader<'k> {
    let [values, places] = [values, places].map(|tensor| dense::reader(k, tensor, batch));
    Box::new(move |corner, [lines, _]| {
        let top = [corner[OUTER], k.fixed(0)];
        let (values, places) = (values(top, [lines, 2]), places(top, [lines, 1]));
        Box::new(move |deeper, edge| {
            let depth = corner[DEPTH] + deeper;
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

/// Patches lie within one group, so each outer position has one scale.
pub(super) fn quantized_grain(codes: &Tensor, bits: usize) -> Grain {
    let (Grain { axis, width, .. }, per_byte) = (dense::grain(codes), 8 / bits);
    Grain {
        axis,
        width: if axis == DEPTH { width * per_byte } else { width },
        least_depth: per_byte,
    }
}

/// The products of [`codes`] and [`scales`].
pub(super) fn quantized<'k>(codes: Reader<'k>, scales: Reader<'k>) -> Reader<'k> {
    Box::new(move |corner, patch| {
        let (codes, scales) = (codes(corner, patch), scales(corner, patch));
        Box::new(move |deeper, edge| {
            let (codes, scales) = (codes(deeper, edge), scales(deeper, edge));
            Box::new(move || {
                let scales = scales();
                codes().into_iter().enumerate().map(|(i, x)| x * scales[i / patch[DEPTH]]).collect()
            })
        })
    })
}

/// Gives each code less its midpoint, as `f32`.
pub(super) fn codes<'k>(
    k: &'k Recorder,
    codes: &Tensor,
    bits: usize,
    batch: &[Index<'k>],
) -> Reader<'k> {
    let (per_byte, codes) = (8 / bits, dense::reader(k, codes, batch));
    Box::new(move |corner, [lines, deep]| {
        let codes = codes([corner[OUTER], k.fixed(0)], [lines, deep / per_byte]);
        Box::new(move |deeper, edge| {
            let codes = codes((corner[DEPTH] + deeper) >> (per_byte - 1), edge);
            Box::new(move || {
                let expand = |bytes| centred_codes(k, bytes, bits);
                codes().chunks(deep / per_byte).flat_map(expand).map(Value::dynamic).collect()
            })
        })
    })
}

/// Gives one `f32` for each outer position of a patch.
pub(super) fn scales<'k>(
    k: &'k Recorder,
    scales: &Tensor,
    group: usize,
    batch: &[Index<'k>],
) -> Reader<'k> {
    let (dtype, group, scales) =
        (scales.dtype(), k.divisor(group), dense::reader(k, scales, batch));
    Box::new(move |corner, [lines, _]| {
        let scales = scales([corner[OUTER], k.fixed(0)], [lines, 1]);
        Box::new(move |deeper, edge| {
            let depth = corner[DEPTH] + deeper;
            let row = match edge {
                Edge::Inside => group.div_rem(depth).0,
                Edge::Masked => depth.greater_or_equal(0).select(group.div_rem(depth.max(0)).0, -1),
            };
            let scales = scales(row, edge);
            Box::new(move || scales().into_iter().map(|x| storage::widen(dtype, x)).collect())
        })
    })
}

/// Each code less its midpoint. Converting integers is slow on GPUs, so each code is instead made
/// the low bits of a float's mantissa, where it counts in ones.
fn centred_codes<'k>(k: &'k Recorder, bytes: &[Value<'k>], bits: usize) -> Vec<Value<'k, f32>> {
    let (word, per_word) = match bytes.len() {
        4.. => (k.vector(bytes).bitcast::<u32>().components(), 32 / bits),
        _ => (bytes.iter().map(|byte| byte.cast::<u32>()).collect(), 8 / bits),
    };
    let code = |word: Value<'k, u32>, place: usize| {
        // Within the low half a code need not move: the exponent is chosen to suit it.
        let (half, shift) = (if place >= 16 { word >> 16 } else { word }, place as u32 % 16);
        let base = (1u32 << (23 - shift)) as f32;
        let float = (half & ((1 << bits) - 1) << shift | base.to_bits()).bitcast::<f32>();
        float - (base + (1 << (bits - 1)) as f32)
    };
    word.iter().flat_map(|&word| (0..per_word).map(move |i| code(word, i * bits))).collect()
}
