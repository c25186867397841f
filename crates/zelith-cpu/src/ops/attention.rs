//! Attention in blocks, with a running softmax, so that memory is linear in the sequence.

use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;
use zelith_ops::{Attention, Layout};

use super::Target;
use super::normalize::exponentiate;
use crate::formula::Operands;
use crate::lanes::{Real, largest};
use crate::matrix::{Matrix, pieces, submatrix};
use crate::storage::{Source, write};
use crate::{Result, try_zeros};

const QUERIES: usize = 128;
const KEYS: usize = 256;

pub(super) fn attention<T: Real>(
    attention: &Attention,
    operands: &Operands,
    mut target: Target,
) -> Result {
    if let Some(layouts) = heads_as_queries(attention, operands.layouts) {
        let shape = [&layouts[0].shape[..3], &target.shape[3..]].concat();
        let operands = Operands { layouts: &layouts, failure: Default::default(), ..*operands };
        return self::attention::<T>(attention, &operands, Target { shape: &shape, ..target });
    }
    let (dtype, queries, width) = (target.dtype, target.shape[2], target.shape[3]);
    target.tasks(queries * width).enumerate().try_for_each(|(head, (_, out))| {
        out.par_chunks_mut(QUERIES * width * dtype.size()).enumerate().try_for_each(
            |(block, out)| {
                let rows = block * QUERIES..queries.min((block + 1) * QUERIES);
                write(&attend::<T>(attention, operands, head, &rows)?, dtype, out);
                Ok(())
            },
        )
    })
}

/// With one query for each head, the heads that share keys become the queries of one head, so that
/// the keys are read once.
fn heads_as_queries(attention: &Attention, layouts: &[Layout]) -> Option<Vec<Layout>> {
    let (&[batch, heads, 1, _], key_heads) = (&layouts[0].shape[..], layouts[1].shape[1]) else {
        return None;
    };
    if heads == key_heads || attention.causal.is_some() {
        return None;
    }
    let regrouped = |(place, layout): (usize, &Layout)| match place {
        1 | 2 => Some(layout.clone()),
        _ => layout.reshaped(&[batch, key_heads, heads / key_heads, layout.shape[3]]),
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

/// The results of some queries of one head, which is counted across the batch.
fn attend<T: Real>(
    attention: &Attention,
    operands: &Operands,
    head: usize,
    rows: &Range<usize>,
) -> Result<Vec<T>> {
    let Operands { layouts, buffers, .. } = operands;
    let (depth, width, keys) = (0..layouts[0].shape[3], layouts[2].shape[3], layouts[1].shape[2]);
    let key_head = head / (layouts[0].shape[1] / layouts[1].shape[1]);
    let visible = |query: usize| match attention.causal {
        Some(shift) => (query + 1).saturating_add_signed(shift).min(keys),
        None => keys,
    };
    let [mut converted_queries, mut converted, mut scores, mut mask] = [const { Vec::new() }; 4];
    let q = submatrix(&layouts[0], head, rows, &depth);
    let q = Matrix::of(&q, buffers[0], &mut converted_queries)?;
    let mut results = try_zeros::<T>(rows.len() * width)?;
    let mut softmaxes = vec![Running { largest: T::neg_infinity(), sum: T::zero() }; rows.len()];
    let all = 0..visible(rows.end - 1);
    let in_use =
        layouts.get(3).map(|mask| unmasked::<T>(&submatrix(mask, head, rows, &all), buffers[3]));
    let in_use = in_use.unwrap_or(Ok(all))?;
    for columns in pieces(in_use.len(), KEYS) {
        let columns = in_use.start + columns.start..in_use.start + columns.end;
        scores.resize(rows.len() * columns.len(), T::zero());
        mask.resize(scores.len(), T::zero());
        let k = submatrix(&layouts[1], key_head, &columns, &depth);
        q.multiply(Matrix::of(&k, buffers[1], &mut converted)?.transposed(), &mut scores, false);
        if let Some(layout) = layouts.get(3) {
            Source::new(&submatrix(layout, head, rows, &columns), buffers[3]).read(0, &mut mask);
        }
        if attention.mask_replaces {
            clear_replaced(&mut scores, &mask);
        }
        for (row, scores) in scores.chunks_mut(columns.len()).enumerate() {
            let seen = visible(rows.start + row).saturating_sub(columns.start).min(columns.len());
            let (scores, hidden) = scores.split_at_mut(seen);
            hidden.fill(T::zero());
            let (mask, result) =
                (&mask[row * columns.len()..], &mut results[row * width..][..width]);
            absorb(&mut softmaxes[row], T::of(attention.scale.into()), scores, mask, result);
        }
        let v = submatrix(&layouts[2], key_head, &columns, &(0..width));
        let weights = Matrix::row_major(&scores, rows.len(), columns.len());
        weights.multiply(Matrix::of(&v, buffers[2], &mut converted)?, &mut results, true);
    }
    for (result, softmax) in results.chunks_mut(width).zip(softmaxes) {
        let sees_nothing = softmax.sum.is_zero() && (attention.zero_if_all_masked || keys == 0);
        if sees_nothing || softmax.sum.is_nan() && attention.zero_if_nan {
            result.fill(T::zero());
        } else {
            result.iter_mut().for_each(|value| *value /= softmax.sum);
        }
    }
    Ok(results)
}

/// Zeroes the scores that the mask replaces, so that adding it leaves its own value.
fn clear_replaced<T: Real>(scores: &mut [T], mask: &[T]) {
    let threshold = T::of(Attention::REPLACING_MASK.into());
    for (score, &mask) in scores.iter_mut().zip(mask) {
        *score = if mask <= threshold { T::zero() } else { *score };
    }
}

/// The softmax of the scores so far.
#[derive(Clone, Copy)]
struct Running<T> {
    largest: T,
    sum: T,
}

/// Turns further scores into weights, and rescales the result so far to match them.
#[multiversion(targets("x86_64+avx2"))]
fn absorb<T: Real>(
    softmax: &mut Running<T>,
    scale: T,
    scores: &mut [T],
    mask: &[T],
    result: &mut [T],
) {
    for (score, &mask) in scores.iter_mut().zip(mask) {
        *score = *score * scale + mask;
    }
    let largest = largest(scores).max(softmax.largest);
    let shift = if largest == T::neg_infinity() { T::zero() } else { largest };
    let decay = (softmax.largest - shift).exponential();
    *softmax = Running { largest, sum: softmax.sum * decay + exponentiate(scores, shift) };
    for value in result {
        *value *= decay;
    }
}
