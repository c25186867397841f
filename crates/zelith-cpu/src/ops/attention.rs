//! Attention in blocks, with a running softmax, so that memory is linear in the sequence.

use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;
use zelith_ops::{Attention, Layout};

use super::Target;
use super::compressed::{Matrices, Piece};
use super::normalize::exponentiate;
use crate::formula::Operands;
use crate::lanes::{Real, largest};
use crate::matrix::{Matrix, submatrix};
use crate::storage::{Source, write};
use crate::{Result, try_zeros};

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
    target.tasks(queries * width).enumerate().try_for_each(|(head, (_, out))| {
        out.par_chunks_mut(QUERIES * width * dtype.size()).enumerate().try_for_each(
            |(block, out)| {
                let rows = block * QUERIES..queries.min((block + 1) * QUERIES);
                write(&attend::<T>(attention, operands, &cache, bounds, head, &rows)?, dtype, out);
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

struct KeysAndValues<'a> {
    keys: Matrices<'a>,
    values: Matrices<'a>,
    /// Of each sequence.
    tokens: usize,
    value_size: usize,
}

/// Where a token is stored.
struct Location {
    matrix: usize,
    column: usize,
    /// How many tokens follow in the same matrix, with this one.
    run: usize,
}

impl KeysAndValues<'_> {
    /// Finds a token of one head of `operand`. Heads are counted across the batch.
    fn locate(&self, operand: &Matrices, head: usize, token: usize) -> Location {
        let Some(table) = &operand.index else {
            return Location { matrix: head, column: token, run: self.tokens - token };
        };
        let (heads, page_len) = (operand.stored_shape()[1], operand.stored_shape()[3]);
        let page = table[(head / heads * self.tokens + token) / page_len];
        let column = token % page_len;
        Location { matrix: page * heads + head % heads, column, run: page_len - column }
    }
}

impl Location {
    /// `count` tokens from here on, each a column of `size` elements.
    fn read<'s, T: Real>(
        &self,
        operand: &'s Matrices,
        [size, count]: [usize; 2],
        scratch: &'s mut Vec<T>,
    ) -> Result<Matrix<'s, T>> {
        let columns = &(self.column..self.column + count);
        operand.read(&Piece { matrix: self.matrix, rows: &(0..size), columns }, scratch)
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

/// The results of some queries of one head, which is counted across the batch.
fn attend<T: Real>(
    attention: &Attention,
    operands: &Operands,
    cache: &KeysAndValues,
    bounds: &Bounds,
    head: usize,
    rows: &Range<usize>,
) -> Result<Vec<T>> {
    let Operands { layouts, buffers, .. } = operands;
    let (depth, width, keys) = (0..layouts[0].shape[3], cache.value_size, cache.tokens);
    let mask_input = attention.mask_input();
    let key_head = head / (layouts[0].shape[1] / layouts[1].shape[1]);
    let visible = |row: usize| bounds.visible(head / layouts[0].shape[1], row);
    let [mut converted_queries, mut converted, mut scores, mut mask] = [const { Vec::new() }; 4];
    let q = submatrix(&layouts[0], head, rows, &depth);
    let q = Matrix::of(&q, buffers[0], &mut converted_queries)?;
    let mut results = try_zeros::<T>(rows.len() * width)?;
    let mut softmaxes = vec![Running { largest: T::neg_infinity(), sum: T::zero() }; rows.len()];
    let mut in_use = visible(rows.start).start..visible(rows.end - 1).end;
    if let Some(mask) = layouts.get(mask_input) {
        let within = unmasked::<T>(&submatrix(mask, head, rows, &in_use), buffers[mask_input])?;
        in_use = in_use.start + within.start..in_use.start + within.end;
    }
    let mut next = in_use.start;
    while next < in_use.end {
        let [key, value] = [&cache.keys, &cache.values].map(|it| cache.locate(it, key_head, next));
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
            let result = &mut results[row * width..][..width];
            absorb(&mut softmaxes[row], T::of(attention.scale.into()), scores, mask, result);
        }
        let v = value.read(&cache.values, [width, count], &mut converted)?;
        let weights = Matrix::row_major(&scores, rows.len(), columns.len());
        weights.multiply(v.transposed(), &mut results, true);
    }
    if let Some(input) = attention.sinks_input() {
        // Each head has one, and so has each row if the rows are heads.
        let per_head = layouts[input].shape.get(2).copied().unwrap_or(1);
        let (sinks, mut sink) = (operands.source(input), [T::zero()]);
        for (row, result) in results.chunks_mut(width).enumerate() {
            sinks.read(head * per_head + (rows.start + row) % per_head, &mut sink);
            absorb(&mut softmaxes[row], T::of(1.0), &mut sink, &[T::zero()], result);
        }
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
