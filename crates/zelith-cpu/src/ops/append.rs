//! Normalises and rotates the heads of new tokens, and appends keys and values to a KV cache.

use half::f16;
use rayon::prelude::*;
use zelith_ops::{Append, HeadInputs, Normalization};

use super::normalize::normalize_row;
use super::{Target, rows_per_task};
use crate::formula::Operands;
use crate::storage::{Source, write};
use crate::{Result, try_zeros};

/// The queries, the keys or the values.
struct Heads<'a> {
    values: Source<'a>,
    count: usize,
    size: usize,
    /// With a norm.
    epsilon: Option<f32>,
    scales: Option<Vec<f32>>,
    /// Each token's cosines and then its sines, and how many it has of each.
    rotation: Option<(&'a [f32], usize)>,
}

pub(super) fn append(
    op: &Append,
    operands: &Operands,
    mut queries: Target,
    mut cache: Vec<Target>,
) -> Result {
    let (inputs, size) = (op.inputs(), queries.shape[2]);
    let cos_sin = (inputs.cos_sin)
        .map(|input| (operands.source(input).to_vec(), operands.layouts[input].shape[2]));
    let heads = |it: &HeadInputs| Heads {
        values: operands.source(it.input),
        count: operands.layouts[it.input].shape[1],
        size,
        epsilon: it.is_normalized.then_some(op.epsilon),
        scales: it.scales.map(|input| operands.source(input).to_vec()),
        rotation: cos_sin.as_ref().filter(|_| it.is_rotated).map(|(all, pairs)| (&all[..], *pairs)),
    };
    let heads: Vec<_> = inputs.heads.iter().map(heads).collect();

    let (dtype, len) = (queries.dtype, heads[0].count * size);
    queries.tasks(rows_per_task(len) * len).try_for_each(|(start, out)| -> Result {
        let mut values = try_zeros(len)?;
        for (token, out) in (start / len..).zip(out.chunks_mut(len * dtype.size())) {
            heads[0].read(token, &mut values);
            write(&values, dtype, out);
        }
        Ok(())
    })?;

    let Some(slots) = inputs.slots else { return Ok(()) };
    let [pages, stored_heads, page_len] = [0, 1, 2].map(|axis| cache[0].shape[axis]);
    let mut values = try_zeros(stored_heads * size)?;
    for (token, slot) in operands.source(slots).to_vec::<i32>().into_iter().enumerate() {
        let Some(slot) = usize::try_from(slot).ok().filter(|&it| it < pages * page_len) else {
            continue;
        };
        for (heads, half) in heads[1..].iter().zip(values.chunks_mut(stored_heads / 2 * size)) {
            heads.read(token, half);
        }
        for (head, values) in values.chunks_mut(size).enumerate() {
            let row = (slot / page_len * stored_heads + head) * page_len + slot % page_len;
            store(&mut cache, row, values);
        }
    }
    Ok(())
}

impl Heads<'_> {
    /// All the heads of one token, normalised and rotated.
    fn read(&self, token: usize, values: &mut [f32]) {
        self.values.read(token * self.count * self.size, values);
        for head in values.chunks_mut(self.size) {
            if let Some(epsilon) = self.epsilon {
                normalize_row(Normalization::Rms { epsilon }, head);
            }
            if let Some(scales) = &self.scales {
                head.iter_mut().zip(scales).for_each(|(x, scale)| *x *= scale);
            }
            if let Some((cos_sin, pairs)) = self.rotation {
                let (cos, sin) = cos_sin[token * 2 * pairs..].split_at(pairs);
                let (low, high) = head.split_at_mut(pairs);
                for ((x, y), (cos, sin)) in low.iter_mut().zip(high).zip(cos.iter().zip(sin)) {
                    (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                }
            }
        }
    }
}

/// Writes one head of one token, to a row that is counted over the whole cache.
fn store(cache: &mut [Target], row: usize, values: &mut [f32]) {
    let put = |part: &mut Target, first: usize, values: &[f32]| {
        let (start, size) = (row * part.shape[3] + first, part.dtype.size());
        write(values, part.dtype, &mut part.bytes[start * size..][..values.len() * size]);
    };
    if let [_, scales] = cache {
        for (group, values) in values.chunks_mut(Append::GROUP).enumerate() {
            put(scales, group, &[quantize(values)]);
        }
    }
    put(&mut cache[0], 0, values);
}

/// Replaces a group by its codes, and gives its scale.
fn quantize(values: &mut [f32]) -> f32 {
    // As integers, magnitudes keep their order and NaN is the largest, so it reaches the scale.
    let largest = f32::from_bits(values.iter().map(|x| x.abs().to_bits()).fold(0, u32::max));
    let scale = f16::from_f32(largest / Append::LARGEST_CODE).to_f32();
    let factor = if scale > 0.0 { scale.recip() } else { 0.0 };
    for x in values {
        let code = (*x * factor).clamp(-Append::LARGEST_CODE, Append::LARGEST_CODE);
        *x = code.round_ties_even() + 128.0;
    }
    scale
}
