//! Attention for a few rows, which widens keys and values in registers and so copies none of them.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::ops::Range;

use bytemuck::{cast, pod_read_unaligned};
use rayon::prelude::*;
use zelith_ops::{Append, Attention, DType, Encoding, Layout, OperandInputs};

use super::cache::{KeysAndValues, Location};
use super::sums::Sums;
use crate::Result;
use crate::avx2::{self, total, with_widening};
use crate::formula::Operands;
use crate::matrix::matrix_offset;
use crate::pieces::pieces;

/// The elements of a token that are widened at once: four vectors, or one group of codes.
const RUN: usize = Append::GROUP;
/// The keys whose scores are computed at once, and those of one task.
const TILE: usize = 64;
const TASK_KEYS: usize = 512;
/// The rows whose sums stay in registers.
const HELD_ROWS: usize = 3;

type Run = [__m256; 4];

pub(super) struct Direct<'a> {
    cache: &'a KeysAndValues<'a>,
    /// The parts of the keys, and of the values.
    parts: [Vec<(&'a Layout, &'a [u8])>; 2],
    scale: f32,
}

/// Neighbouring tokens of one part, from the first on.
#[derive(Clone, Copy)]
struct Tokens<'a> {
    dtype: DType,
    bytes: &'a [u8],
    /// In bytes.
    stride: usize,
}

impl<'a> Direct<'a> {
    /// `None` for a call, or a processor, that it cannot serve.
    pub fn new(op: &Attention, operands: &'a Operands, cache: &'a KeysAndValues) -> Option<Self> {
        let parts = |operand: OperandInputs| {
            let layouts = &operands.layouts[operand.parts.clone()];
            let is_known = match operand.operand.encoding {
                Encoding::Dense => avx2::widens(layouts[0].dtype),
                encoding => encoding == Append::QUANTIZED && layouts[1].dtype == DType::F16,
            };
            let has_rows =
                |it: &Layout| it.strides[2] >= 0 && (it.strides[3] == 1 || it.shape[3] == 1);
            let size = layouts[0].shape[3];
            (is_known && layouts.iter().all(has_rows) && size > 0 && size.is_multiple_of(RUN)).then(
                || layouts.iter().zip(operands.buffers[operand.parts].iter().copied()).collect(),
            )
        };
        let suits = operands.layouts.len() == op.mask_input()
            && operands.layouts[0].dtype != DType::F64
            && avx2::is_supported();
        let parts = [parts(op.key_inputs())?, parts(op.value_inputs())?];
        suits.then_some(Self { cache, parts, scale: op.scale })
    }

    /// For `rows` of `queries` that all see these `keys` of one key head.
    pub fn attend(
        &self,
        queries: &[f32],
        rows: usize,
        head: usize,
        keys: Range<usize>,
    ) -> Result<Sums<f32>> {
        let task = |piece: Range<usize>| {
            self.attend_piece(queries, rows, head, keys.start + piece.start..keys.start + piece.end)
        };
        // The pieces do not depend on the threads, and so neither does the result.
        let pieces: Vec<_> = pieces(keys.len(), TASK_KEYS).collect();
        let parts = pieces.into_par_iter().map(task).collect::<Result<Vec<_>>>()?;
        parts.into_iter().reduce(Sums::joined).map_or_else(|| task(0..0), Ok)
    }

    fn attend_piece(
        &self,
        queries: &[f32],
        rows: usize,
        head: usize,
        mut keys: Range<usize>,
    ) -> Result<Sums<f32>> {
        let mut sums = Sums::new(rows, self.cache.value_size)?;
        let mut scores = crate::try_zeros(rows * TILE)?;
        while !keys.is_empty() {
            let [key, value] = self.cache.locate(head, keys.start);
            let count = TILE.min(keys.len()).min(key.run).min(value.run);
            let scores = &mut scores[..rows * count];
            // SAFETY: `new` found the processor's features.
            unsafe { multiply::<false>(self.tokens(0, &key), rows, queries, scores) };
            for (row, scores) in scores.chunks_mut(count).enumerate() {
                sums.absorb(row, self.scale, scores, &[0.0; TILE]);
            }
            // SAFETY: as above.
            unsafe { multiply::<true>(self.tokens(1, &value), rows, scores, &mut sums.values) };
            keys.start += count;
        }
        Ok(sums)
    }

    /// The first and the last part of the keys (0) or the values (1).
    fn tokens(&self, operand: usize, at: &Location) -> [Tokens<'a>; 2] {
        [0, self.parts[operand].len() - 1].map(|part| {
            let (layout, bytes) = self.parts[operand][part];
            let (dtype, step) = (layout.dtype, layout.strides[2] as usize);
            let first = matrix_offset(layout, at.matrix) + at.column * step;
            Tokens { dtype, bytes: &bytes[first * dtype.size()..], stride: step * dtype.size() }
        })
    }
}

impl<'a> Tokens<'a> {
    /// A token's `index`th `T`.
    #[inline(always)]
    fn read<T: bytemuck::Pod>(self, token: usize, index: usize) -> T {
        let start = token * self.stride + index * size_of::<T>();
        pod_read_unaligned(&self.bytes[start..][..size_of::<T>()])
    }

    /// As [`Tokens::read`], for arrays of bytes. A copy of those is put together a byte at a time.
    #[inline(always)]
    fn borrow<T: bytemuck::Pod>(self, token: usize, index: usize) -> &'a T {
        let start = token * self.stride + index * size_of::<T>();
        bytemuck::from_bytes(&self.bytes[start..][..size_of::<T>()])
    }
}

/// Writes the scores of `rows` queries, or if it `WEIGHS`, adds the weighted values to their sums.
#[target_feature(enable = "avx2,fma,f16c")]
fn multiply<const WEIGHS: bool>(
    [stored, scales]: [Tokens; 2],
    rows: usize,
    left: &[f32],
    out: &mut [f32],
) {
    if avx2::widens(stored.dtype) {
        return with_widening!(stored.dtype, widen => by_rows::<WEIGHS>(rows, left, out, |token, run| {
            let vectors: &[_; 4] = stored.borrow(token, run);
            from_fn(|i| widen(vectors[i]))
        }));
    }
    by_rows::<WEIGHS>(rows, left, out, |token, run| {
        let scale = _mm256_cvtph_ps(_mm_set1_epi16(scales.read(token, run)));
        let offset = _mm256_mul_ps(scale, _mm256_set1_ps(-128.0));
        let codes = stored.read::<[i64; 4]>(token, run);
        from_fn(|i| {
            let codes = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(codes[i])));
            _mm256_fmadd_ps(codes, scale, offset)
        })
    });
}

/// `read` gives a run of a token.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn by_rows<const WEIGHS: bool>(
    rows: usize,
    left: &[f32],
    out: &mut [f32],
    read: impl Fn(usize, usize) -> Run,
) {
    let lens = [left.len() / rows, out.len() / rows];
    for (left, out) in left.chunks(HELD_ROWS * lens[0]).zip(out.chunks_mut(HELD_ROWS * lens[1])) {
        match (WEIGHS, left.len() / lens[0]) {
            (false, 1) => score::<1>(left, out, &read),
            (false, 2) => score::<2>(left, out, &read),
            (false, _) => score::<HELD_ROWS>(left, out, &read),
            (true, 1) => weigh::<1>(left, out, &read),
            (true, 2) => weigh::<2>(left, out, &read),
            (true, _) => weigh::<HELD_ROWS>(left, out, &read),
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn score<const ROWS: usize>(
    queries: &[f32],
    scores: &mut [f32],
    key: &impl Fn(usize, usize) -> Run,
) {
    let (queries, count) = (queries.as_chunks::<RUN>().0, scores.len() / ROWS);
    let runs = queries.len() / ROWS;
    for token in 0..count {
        let mut dots = [_mm256_setzero_ps(); ROWS];
        for run in 0..runs {
            let key = key(token, run);
            for (row, dot) in dots.iter_mut().enumerate() {
                let query: Run = cast(queries[row * runs + run]);
                *dot = (0..4).fold(*dot, |dot, i| _mm256_fmadd_ps(query[i], key[i], dot));
            }
        }
        for (row, &dot) in dots.iter().enumerate() {
            scores[row * count + token] = total(dot);
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn weigh<const ROWS: usize>(
    weights: &[f32],
    sums: &mut [f32],
    value: &impl Fn(usize, usize) -> Run,
) {
    let (sums, count) = (sums.as_chunks_mut::<RUN>().0, weights.len() / ROWS);
    let runs = sums.len() / ROWS;
    for run in 0..runs {
        let mut held: [Run; ROWS] = from_fn(|row| cast(sums[row * runs + run]));
        for token in 0..count {
            let value = value(token, run);
            for (row, held) in held.iter_mut().enumerate() {
                let weight = _mm256_set1_ps(weights[row * count + token]);
                *held = from_fn(|i| _mm256_fmadd_ps(weight, value[i], held[i]));
            }
        }
        for (row, held) in held.into_iter().enumerate() {
            sums[row * runs + run] = cast(held);
        }
    }
}
