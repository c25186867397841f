//! Attention in blocks, with a running softmax, so that memory is linear in the sequence.

mod cache;
#[cfg(target_arch = "x86_64")]
mod direct;
mod sums;

use std::ops::Range;

use rayon::prelude::*;
use zelith_ops::{Attention, Layout};

use super::Target;
use super::compressed::Matrices;
use crate::formula::Operands;
use crate::matrix::{Matrix, submatrix};
use crate::real::Real;
use crate::storage::{Source, write};
use crate::{Result, try_zeros};
use cache::KeysAndValues;
use sums::Sums;

const QUERIES: usize = 128;
const KEYS: usize = 256;

pub(super) fn attention<T: Real>(
    attention: &Attention,
    operands: &Operands,
    target: Target,
) -> Result {
    let bounds = Bounds::new(attention, operands);
    if let Some(layouts) = heads_as_queries(attention, operands.layouts) {
        let shape = [&layouts[0].shape[..3], &target.shape[3..]].concat();
        let operands = Operands { layouts: &layouts, failure: Default::default(), ..*operands };
        let target = Target { shape: &shape, ..target };
        return attend_all::<T>(attention, &operands, &bounds, target);
    }
    attend_all::<T>(attention, operands, &bounds, target)
}

fn attend_all<T: Real>(
    attention: &Attention,
    operands: &Operands,
    bounds: &Bounds,
    mut target: Target,
) -> Result {
    let cache = KeysAndValues {
        keys: Matrices::of_tokens(&attention.key_inputs(), operands),
        values: Matrices::of_tokens(&attention.value_inputs(), operands),
        tokens: attention.key_inputs().tokens(operands.layouts),
        value_size: target.shape[3],
    };
    let (dtype, queries, width) = (target.dtype, target.shape[2], target.shape[3]);
    #[cfg(target_arch = "x86_64")]
    if bounds.queries == 1
        && let Some(direct) = direct::Direct::new(attention, operands, &cache)
    {
        let (layout, rows) = (&operands.layouts[0], 0..queries);
        return target.tasks(queries * width).enumerate().try_for_each(|(head, (_, out))| {
            let q = submatrix(layout, head, &rows, &(0..layout.shape[3]));
            let q = Source::new(&q, operands.buffers[0]).to_vec();
            let key_head = head / (layout.shape[1] / operands.layouts[1].shape[1]);
            let sums =
                direct.attend(&q, queries, key_head, bounds.visible(head / layout.shape[1], 0))?;
            write(&finish(attention, operands, head, &rows, sums), dtype, out);
            Ok(())
        });
    }
    target.tasks(queries * width).enumerate().try_for_each(|(head, (_, out))| {
        out.par_chunks_mut(QUERIES * width * dtype.size()).enumerate().try_for_each(
            |(block, out)| {
                let rows = block * QUERIES..queries.min((block + 1) * QUERIES);
                let sums = attend::<T>(attention, operands, &cache, bounds, head, &rows)?;
                write(&finish(attention, operands, head, &rows, sums), dtype, out);
                Ok(())
            },
        )
    })
}

/// Which keys each query sees, apart from the mask.
struct Bounds {
    band: [Option<isize>; 2],
    lengths: Option<Vec<i32>>,
    queries: usize,
    keys: usize,
}

impl Bounds {
    fn new(attention: &Attention, operands: &Operands) -> Self {
        let layouts = operands.layouts;
        let (queries, keys) = (layouts[0].shape[2], attention.key_inputs().tokens(layouts));
        let lengths = attention.lengths_input().map(|input| operands.source(input).to_vec());
        Self { band: attention.band(queries, keys), lengths, queries, keys }
    }

    /// Rows past the queries are further heads of a single query.
    fn visible(&self, sequence: usize, row: usize) -> Range<usize> {
        let length = (self.lengths.as_ref())
            .map(|lengths| (lengths[sequence].max(0) as usize).min(self.keys + self.queries));
        let limit = length.map_or(self.keys, |length| length.min(self.keys));
        let place = row % self.queries + length.unwrap_or(0);
        let [start, end] = self.band.map(|it| Some(place.saturating_add_signed(it?).min(limit)));
        start.unwrap_or(0)..end.unwrap_or(limit)
    }
}

/// With one query for each head, the heads that share keys become the queries of one head, so that
/// the keys are read once.
fn heads_as_queries(attention: &Attention, layouts: &[Layout]) -> Option<Vec<Layout>> {
    let (&[batch, heads, 1, _], key_heads) = (&layouts[0].shape[..], layouts[1].shape[1]) else {
        return None;
    };
    if heads == key_heads {
        return None;
    }
    let regrouped = |(place, layout): (usize, &Layout)| {
        if place == 0 || place == attention.mask_input() {
            layout.reshaped(&[batch, key_heads, heads / key_heads, layout.shape[3]])
        } else if Some(place) == attention.sinks_input() {
            layout.reshaped(&[batch, key_heads, heads / key_heads])
        } else {
            Some(layout.clone())
        }
    };
    layouts.iter().enumerate().map(regrouped).collect()
}

/// From the first of the keys that the mask lets some query see to the last, so that a cache costs
/// only as much as is in use.
fn unmasked<T: Real>(mask: &Layout, bytes: &[u8]) -> Result<Range<usize>> {
    let rows = if mask.strides[0] == 0 { 1 } else { mask.shape[0] };
    let (source, mut row) = (Source::new(mask, bytes), try_zeros::<T>(mask.shape[1])?);
    let (mut start, mut end) = (row.len(), 0);
    let is_seen = |bias: &T| *bias != T::neg_infinity();
    // A causal mask reaches furthest in its last row.
    for index in (0..rows).rev() {
        if (start, end) == (0, row.len()) {
            break;
        }
        source.read(index * row.len(), &mut row);
        start = row[..start].iter().position(is_seen).unwrap_or(start);
        end += row[end..].iter().rposition(is_seen).map_or(0, |last| last + 1);
    }
    Ok(start.min(end)..end)
}

/// The sums of some queries of one head, which is counted across the batch.
fn attend<T: Real>(
    attention: &Attention,
    operands: &Operands,
    cache: &KeysAndValues,
    bounds: &Bounds,
    head: usize,
    rows: &Range<usize>,
) -> Result<Sums<T>> {
    let Operands { layouts, buffers, .. } = operands;
    let (depth, width) = (0..layouts[0].shape[3], cache.value_size);
    let mask_input = attention.mask_input();
    let key_head = head / (layouts[0].shape[1] / layouts[1].shape[1]);
    let visible = |row: usize| bounds.visible(head / layouts[0].shape[1], row);
    let [mut converted_queries, mut converted, mut scores, mut mask] = [const { Vec::new() }; 4];
    let q = submatrix(&layouts[0], head, rows, &depth);
    let q = Matrix::of(&q, buffers[0], &mut converted_queries)?;
    let mut sums = Sums::new(rows.len(), width)?;
    let mut in_use = visible(rows.start).start..visible(rows.end - 1).end;
    if let Some(mask) = layouts.get(mask_input) {
        let within = unmasked::<T>(&submatrix(mask, head, rows, &in_use), buffers[mask_input])?;
        in_use = in_use.start + within.start..in_use.start + within.end;
    }
    let mut next = in_use.start;
    while next < in_use.end {
        let [key, value] = cache.locate(key_head, next);
        let count = KEYS.min(in_use.end - next).min(key.run).min(value.run);
        let columns = next..next + count;
        next += count;
        scores.resize(rows.len() * columns.len(), T::zero());
        mask.resize(scores.len(), T::zero());
        q.multiply(
            key.read(&cache.keys, [depth.len(), count], &mut converted)?,
            &mut scores,
            false,
        );
        if let Some(layout) = layouts.get(mask_input) {
            Source::new(&submatrix(layout, head, rows, &columns), buffers[mask_input])
                .read(0, &mut mask);
        }
        if attention.mask_replaces {
            clear_replaced(&mut scores, &mask);
        }
        for (row, scores) in scores.chunks_mut(columns.len()).enumerate() {
            let seen = visible(rows.start + row);
            let [start, end] =
                [seen.start, seen.end].map(|key| key.saturating_sub(columns.start).min(count));
            scores[..start].fill(T::zero());
            scores[end..].fill(T::zero());
            let (scores, mask) = (&mut scores[start..end], &mask[row * count + start..]);
            sums.absorb(row, T::of(attention.scale.into()), scores, mask);
        }
        let v = value.read(&cache.values, [width, count], &mut converted)?;
        let weights = Matrix::row_major(&scores, rows.len(), columns.len());
        weights.multiply(v.transposed(), &mut sums.values, true);
    }
    Ok(sums)
}

/// Adds the sinks, and divides the rows by the sums of their weights.
fn finish<T: Real>(
    attention: &Attention,
    operands: &Operands,
    head: usize,
    rows: &Range<usize>,
    mut sums: Sums<T>,
) -> Vec<T> {
    if let Some(input) = attention.sinks_input() {
        // Each head has one, and so has each row if the rows are heads.
        let per_head = operands.layouts[input].shape.get(2).copied().unwrap_or(1);
        let (sinks, mut sink) = (operands.source(input), [T::zero()]);
        for row in rows.clone() {
            sinks.read(head * per_head + row % per_head, &mut sink);
            sums.absorb(row - rows.start, T::one(), &mut sink, &[T::zero()]);
        }
    }
    let (keys, mut results) = (attention.key_inputs().tokens(operands.layouts), sums.values);
    let width = results.len() / rows.len();
    for (result, softmax) in results.chunks_mut(width).zip(sums.softmaxes) {
        let sees_nothing = softmax.sum.is_zero() && (attention.zero_if_all_masked || keys == 0);
        if sees_nothing || softmax.sum.is_nan() && attention.zero_if_nan {
            result.fill(T::zero());
        } else {
            result.iter_mut().for_each(|value| *value /= softmax.sum);
        }
    }
    results
}

/// Zeroes the scores that the mask replaces, so that adding it leaves its own value.
fn clear_replaced<T: Real>(scores: &mut [T], mask: &[T]) {
    let threshold = T::of(Attention::REPLACING_MASK.into());
    for (score, &mask) in scores.iter_mut().zip(mask) {
        *score = if mask <= threshold { T::zero() } else { *score };
    }
}
