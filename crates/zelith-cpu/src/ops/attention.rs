//! Attention in blocks, with a running softmax, so that memory is linear in the sequence.

use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;
use zelith_ops::Attention;

use super::Target;
use super::normalize::exponentiate;
use crate::formula::Operands;
use crate::lanes::{Real, largest};
use crate::matrix::{Matrix, pieces, submatrix};
use crate::storage::{Source, write};

const QUERIES: usize = 128;
const KEYS: usize = 256;

pub(super) fn attention<T: Real>(attention: &Attention, operands: &Operands, mut target: Target) {
    let (dtype, queries, width) = (target.dtype, target.shape[2], target.shape[3]);
    target.tasks(queries * width).enumerate().for_each(|(head, (_, out))| {
        out.par_chunks_mut(QUERIES * width * dtype.size()).enumerate().for_each(|(block, out)| {
            let rows = block * QUERIES..queries.min((block + 1) * QUERIES);
            write(&attend::<T>(attention, operands, head, &rows), dtype, out);
        });
    });
}

/// The results of some queries of one head, which is counted across the batch.
fn attend<T: Real>(
    attention: &Attention,
    operands: &Operands,
    head: usize,
    rows: &Range<usize>,
) -> Vec<T> {
    let Operands { layouts, buffers, .. } = operands;
    let (depth, width, keys) = (0..layouts[0].shape[3], layouts[2].shape[3], layouts[1].shape[2]);
    let key_head = head / (layouts[0].shape[1] / layouts[1].shape[1]);
    let visible = |query: usize| match attention.causal {
        Some(shift) => (query + 1).saturating_add_signed(shift).min(keys),
        None => keys,
    };
    let [mut converted_queries, mut converted, mut scores, mut mask] = [const { Vec::new() }; 4];
    let q = submatrix(&layouts[0], head, rows, &depth);
    let q = Matrix::of(&q, buffers[0], &mut converted_queries);
    let mut results = vec![T::zero(); rows.len() * width];
    let mut softmaxes = vec![Running { largest: T::neg_infinity(), sum: T::zero() }; rows.len()];
    for columns in pieces(visible(rows.end - 1), KEYS) {
        scores.resize(rows.len() * columns.len(), T::zero());
        mask.resize(scores.len(), T::zero());
        let k = submatrix(&layouts[1], key_head, &columns, &depth);
        q.multiply(Matrix::of(&k, buffers[1], &mut converted).transposed(), &mut scores, false);
        if let Some(layout) = layouts.get(3) {
            Source::new(&submatrix(layout, head, rows, &columns), buffers[3]).read(0, &mut mask);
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
        weights.multiply(Matrix::of(&v, buffers[2], &mut converted), &mut results, true);
    }
    for (result, softmax) in results.chunks_mut(width).zip(softmaxes) {
        if softmax.sum.is_zero() && (attention.zero_if_all_masked || keys == 0) {
            result.fill(T::zero());
        } else {
            result.iter_mut().for_each(|value| *value /= softmax.sum);
        }
    }
    results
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
