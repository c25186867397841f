//! Products with weights in a block format whose columns are contiguous, as a language model's are.
//!
//! A strip of 16 columns is transposed on its way to the first-level cache, which gives each column
//! a lane. Scales then apply to whole vectors, no sum crosses lanes, and the weights need no second
//! copy in another order. One row expands the codes in registers; several share them as bytes.
//!
//! This needs AVX2. Without it, or where a column's codes are not contiguous, weights are expanded
//! a tile at a time, which is far slower for few rows.

mod bytes;
mod codes;
mod factors;
mod floats;
mod kernel;
mod linger;
mod outliers;
mod panel;
mod simd;
#[cfg(test)]
mod tests;
mod tile;
mod weights;

use std::ops::Range;

use bytemuck::Pod;
use rayon::prelude::*;
use zelith_ops::{Blocks, DType, Encoding, Gemm, OperandInputs};

use self::codes::BLOCK;
use self::floats::Floats;
use self::kernel::{AT_ONCE, Block};
use self::outliers::Outliers;
use self::simd::{MAX_LANES, Simd};
use self::tile::{Loops, Rows};
use self::weights::{Part, parts_of};
use super::{Job, MAX_ROW_LEN, Sizes};
use crate::Result;
use crate::formula::Operands;
use crate::ops::Target;
use crate::ops::compressed::Matrices;
use crate::ops::tiles::{even_size, tiled};
use crate::pieces::pieces;
use crate::scratch::Scratch;

/// The most rows that share a strip of weights. Their activations stay in the second-level cache.
const MAX_HEIGHT: usize = 128;
/// The most sums of a tile.
const MAX_SUMS: usize = 1 << 16;
/// The least weights that are worth handing to another thread.
const LEAST_WEIGHTS: usize = 1 << 17;

/// One product that these loops suit, on a processor that has their instructions.
pub(super) struct Quantized<'a> {
    inputs: OperandInputs,
    quantizes_activations: bool,
    blocks: Blocks,
    /// The least instructions that the loops need.
    least: simd::Avx2<false>,
    operands: &'a Operands<'a>,
}

/// Rows of the output, counted over the whole batch, that take one matrix of weights.
struct Run {
    matrix: usize,
    rows: Range<usize>,
}

impl<'a> Quantized<'a> {
    pub fn new(gemm: &Gemm, operands: &'a Operands, Sizes { k, .. }: Sizes) -> Option<Self> {
        let Encoding::Blocks(blocks) = gemm.right.encoding else { return None };
        let (inputs, least) = (gemm.right_inputs(), simd::Avx2::new()?);
        let parts = &operands.layouts[inputs.parts.clone()];
        let (outer, planes) = (parts[0].rank() - 2, &parts[..blocks.format.planes.len()]);
        let is_known =
            |dtype| matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::U8 | DType::I8);
        let formulas = [Some(blocks.format.scale), blocks.format.offset];
        let suits = (BLOCK..=MAX_ROW_LEN).contains(&k)
            && k.is_multiple_of(BLOCK)
            && Loops::<_, Floats>::new(least, blocks).is_some()
            && formulas.into_iter().flatten().all(|it| factors::is_supported(blocks, it))
            && operands.layouts[0].dtype.accumulated_as() == DType::F32
            && planes.iter().all(|plane| plane.strides[outer] == 1)
            && parts
                .iter()
                .all(|it| is_known(it.dtype) && it.strides[outer..].iter().all(|&step| step >= 0));
        suits.then_some(Self {
            inputs,
            quantizes_activations: gemm.quantized_activations,
            blocks,
            least,
            operands,
        })
    }

    /// With the fastest instructions that the processor has.
    pub fn multiply(&self, job: Job) -> Result {
        match (simd::Avx512::new(), simd::Avx2::<true>::new()) {
            (Some(simd), _) => self.multiply_with(simd, job),
            (_, Some(simd)) => self.multiply_with(simd, job),
            _ => self.multiply_with(self.least, job),
        }
    }

    fn multiply_with<S: Simd>(&self, simd: S, job: Job) -> Result {
        match self.quantizes_activations {
            true => self.multiply_as::<S, bytes::Bytes>(simd, job),
            false => self.multiply_as::<S, Floats>(simd, job),
        }
    }

    fn multiply_as<S: Simd, B: Block<S>>(&self, simd: S, job: Job) -> Result {
        let loops = &Loops::<S, B>::new(simd, self.blocks).expect("`new` found the loops");
        let fill: &Fill<B> = &|blocks, values| B::fill(&loops.kernel, blocks, values);
        self.each_run(job, S::LANES, fill, &|parts, rows, columns, sums| {
            loops.sum(parts, rows, columns, sums)
        })
    }

    /// Prepares the activations of each run, and has `sum` fill its tiles.
    fn each_run<B: Pod + Sync>(
        &self,
        job: Job,
        lanes: usize,
        fill: &Fill<B>,
        sum: &SumTile<B>,
    ) -> Result {
        let Job { sizes, epilogue, target: Target { dtype, shape, mut bytes } } = job;
        let (runs, row_bytes) = (self.runs(sizes), sizes.n * dtype.size());
        if runs.len() * sizes.n * sizes.k >= 2 * LEAST_WEIGHTS {
            linger::keep_threads_awake();
        }
        let shares = (2 * rayon::current_num_threads() - 1).div_ceil(runs.len().max(1));
        let (mut tasks, mut done) = (Vec::with_capacity(runs.len()), 0);
        for run in runs {
            let _unused = bytes.split_off_mut(..(run.rows.start - done) * row_bytes);
            done = run.rows.end;
            tasks
                .push((bytes.split_off_mut(..run.rows.len() * row_bytes).unwrap_or_default(), run));
        }
        let (Operands { layouts, buffers, .. }, parts) = (self.operands, &self.inputs.parts);
        tasks.into_par_iter().try_for_each(|(bytes, Run { matrix, rows })| {
            let weights = parts_of(
                self.blocks,
                &layouts[parts.clone()],
                &buffers[parts.clone()],
                matrix,
                lanes,
            );
            let activations = self.activations::<B>(&rows, sizes.k, fill)?;
            let columns: Vec<_> = pieces(sizes.n, tile_width(sizes, rows.len(), shares)).collect();
            let (rows, target) = (&mut [rows].into_iter(), Target { dtype, shape, bytes });
            tiled(rows, &columns, epilogue, target, &|tile, _, sums: &mut [f32]| {
                sum(&weights, &activations, &tile.columns, sums);
                Ok(())
            })
        })
    }

    /// The rows in use, in order. Neighbouring matrices of the batch with one expert are joined.
    fn runs(&self, Sizes { batches, m, k, .. }: Sizes) -> Vec<Run> {
        let right = Matrices::new(&self.inputs, self.operands);
        let mut joined: Vec<Run> = Vec::new();
        for batch in 0..batches {
            let matrix = right.matrix_of(batch);
            let rows = batch * m..batch * m + m.min(right.rows_in_use(batch));
            match joined.last_mut() {
                Some(last) if last.matrix == matrix && last.rows.end == rows.start => {
                    last.rows.end = rows.end
                }
                _ => joined.push(Run { matrix, rows }),
            }
        }
        let (tallest, mut runs) = (MAX_HEIGHT.min(4 * MAX_ROW_LEN / k), Vec::new());
        for Run { matrix, rows } in joined {
            // An expert's share of a prompt is near a power of two, and often a little above it.
            let height = even_size(rows.len(), tallest + tallest / 2).next_multiple_of(4);
            let starts = rows.clone().step_by(height);
            runs.extend(
                starts.map(|start| Run { matrix, rows: start..rows.end.min(start + height) }),
            );
        }
        runs
    }

    fn activations<B: Pod>(
        &self,
        rows: &Range<usize>,
        k: usize,
        fill: &Fill<B>,
    ) -> Result<Rows<B>> {
        let (source, pitch) = (self.operands.source(0), k / BLOCK);
        let (mut blocks, mut outliers) = (Scratch::new(rows.len() * pitch)?, Outliers::default());
        let mut values = Scratch::<[[f32; BLOCK]; AT_ONCE]>::small(pitch.div_ceil(AT_ONCE));
        for (nth, blocks) in blocks.chunks_mut(pitch).enumerate() {
            let row = &mut values.as_flattened_mut()[..pitch];
            source.read((rows.start + nth) * k, row.as_flattened_mut());
            if self.quantizes_activations {
                outliers.take_from(nth, row);
            }
            for (blocks, values) in blocks.chunks_mut(AT_ONCE).zip(values.iter()) {
                fill(blocks, values);
            }
        }
        outliers.sort();
        Ok(Rows { blocks, outliers })
    }
}

/// See [`Block::fill`].
type Fill<'a, B> = dyn Fn(&mut [B], &[[f32; BLOCK]; AT_ONCE]) + Sync + 'a;

/// Writes the row-major sums of some rows with some columns of the weights.
type SumTile<'a, B> = dyn Fn(&[Part], &Rows<B>, &Range<usize>, &mut [f32]) + Sync + 'a;

/// The width that cuts `rows` into at least so many `shares`, if each is then worth handing over.
fn tile_width(Sizes { k, n, .. }: Sizes, rows: usize, shares: usize) -> usize {
    let shares = if shares > 1 { shares.next_multiple_of(2) } else { 1 };
    let tiles =
        shares.min(n * k * rows.div_ceil(4) / LEAST_WEIGHTS).max((n * rows).div_ceil(MAX_SUMS));
    n.div_ceil(tiles).next_multiple_of(kernel::WIDTH * MAX_LANES)
}
