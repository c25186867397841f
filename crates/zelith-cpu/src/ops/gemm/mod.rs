//! Matrix products: which loop takes one, and in what tiles.

#[cfg(target_arch = "x86_64")]
mod axpys;
mod bytes;
#[cfg(target_arch = "x86_64")]
mod dots;
mod packed;
#[cfg(target_arch = "x86_64")]
mod quantized;
#[cfg(test)]
mod tests;

use std::ops::Range;

use zelith_ops::{DType, Encoding, Gemm};

use super::Target;
use super::compressed::{EXPANDED_ROWS, Matrices, Piece};
use super::tiles::{Converted, WORTH_SHARING, even_size, tiled};
use crate::Result;
use crate::formula::{Formula, Operands};
use crate::lanes::Lane;
use crate::matrix::{Matrix, submatrix};
use crate::microkernel::Word;
use crate::pieces::{pieces, pieces_of_each};
use crate::real::Real;

/// The most terms of a sum that are converted at once, which bounds a thread's scratch space.
const MAX_DEPTH: usize = 4096;

/// The loops for a few rows copy them whole, and leave longer ones to those that work in pieces.
#[cfg(target_arch = "x86_64")]
const MAX_ROW_LEN: usize = 1 << 18;

/// The most rows and columns of a tile.
const MAX_HEIGHT: usize = 256;
const MAX_WIDTH: usize = 384;

/// `batches` products of `[m, k]` and `[k, n]`.
#[derive(Clone, Copy)]
struct Sizes {
    batches: usize,
    m: usize,
    k: usize,
    n: usize,
}

/// Part of one matrix of the output.
struct Block {
    batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

/// One call, ready to be cut into tiles.
struct Job<'a> {
    sizes: Sizes,
    epilogue: &'a Formula<'a>,
    target: Target<'a>,
}

impl Sizes {
    /// A tile's width that gives every thread work, as a multiple of a kernel's width `step`.
    fn tile_width(self, widest: usize, step: usize) -> usize {
        let Self { batches, m, k, n } = self;
        let (threads, panels) = (rayon::current_num_threads(), batches * m.div_ceil(MAX_HEIGHT));
        let shared = (m * n).saturating_mul(k) > WORTH_SHARING;
        let shares = if shared { threads.div_ceil(panels) } else { 1 };
        n.div_ceil(n.div_ceil(widest.max(step)).next_multiple_of(shares)).next_multiple_of(step)
    }
}

impl Job<'_> {
    fn run<T: Lane>(
        self,
        width: usize,
        sum: impl Fn(&Block, &mut Converted<T>, &mut [T]) -> Result + Sync,
    ) -> Result {
        let Sizes { batches, m, k, n } = self.sizes;
        let rows = &mut pieces_of_each(batches, m, even_size(m, MAX_HEIGHT));
        let columns: Vec<_> = pieces(n, width).collect();
        tiled(rows, &columns, self.epilogue, self.target, &|tile, converted, sums: &mut [T]| {
            if k == 0 {
                sums.fill(T::zero());
                return Ok(());
            }
            let (batch, first) = (tile.rows.start / m, tile.rows.start % m);
            let rows = first..first + tile.rows.len();
            sum(&Block { batch, rows, columns: tile.columns.clone() }, converted, sums)
        })
    }
}

pub(super) fn gemm(gemm: &Gemm, operands: &Operands, target: Target) -> Result {
    let (a, outer) = (&operands.layouts[0], target.shape.len() - 2);
    let (batches, n) = (target.shape[..outer].iter().product(), target.shape[outer + 1]);
    let sizes = Sizes { batches, m: a.shape[outer], k: a.shape[outer + 1], n };
    let summed = a.dtype.accumulated_as();
    let epilogue = &Formula::new(&gemm.epilogue, operands, target.shape, summed);
    let job = Job { sizes, epilogue, target };
    #[cfg(target_arch = "x86_64")]
    if let Some(dots) = dots::Dots::new(gemm, operands) {
        return job.run(dots.tile_width(), |block, converted, sums| {
            dots.sum(&block.columns, &mut converted.right, sums);
            Ok(())
        });
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(quantized) = quantized::Quantized::new(gemm, operands, sizes) {
        return quantized.multiply(job);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(axpys) = axpys::Axpys::new(gemm.right.encoding, operands) {
        // Tiles of whole cache lines.
        return job.run(sizes.tile_width(axpys.widest_tile(), 32), |block, _, sums| {
            axpys.sum(&block.columns, sums);
            Ok(())
        });
    }
    let right = Matrices::new(&gemm.right_inputs(), operands);
    let is_dense = gemm.right.encoding == Encoding::Dense;
    match summed {
        DType::I32 => bytes::multiply(bytes::Bytes::fastest(), &right, operands, job),
        DType::F32 if is_dense && packed::suits_floats(sizes, &operands.layouts[1]) => {
            packed::multiply_floats(f32::microkernel(), &right, operands, job)
        }
        DType::F32 => strided::<f32>(is_dense, &right, operands, job),
        _ => strided::<f64>(is_dense, &right, operands, job),
    }
}

/// Takes floats in any encoding and with any strides.
fn strided<T: Real>(is_dense: bool, right: &Matrices, operands: &Operands, job: Job) -> Result {
    // A multiple of the widths of the kernels.
    const COLUMN_STEP: usize = 48;
    let (Sizes { m, k, .. }, step) = (job.sizes, if is_dense { MAX_DEPTH } else { EXPANDED_ROWS });
    // With few rows, the right operand is used once: a converted piece should stay in cache.
    let widest = if m < 8 { (1 << 16) / k.max(1) } else { MAX_WIDTH };
    let width = job.sizes.tile_width(widest, COLUMN_STEP);
    job.run(width, |block, converted, sums: &mut [T]| {
        if block.rows.start >= right.rows_in_use(block.batch) {
            return Ok(());
        }
        for depth in pieces(k, step) {
            let matrix = right.matrix_of(block.batch);
            let piece = Piece { matrix, rows: &depth, columns: &block.columns };
            let b = right.read(&piece, &mut converted.right)?;
            let a = submatrix(&operands.layouts[0], block.batch, &block.rows, &depth);
            let a = Matrix::of(&a, operands.buffers[0], &mut converted.left)?;
            a.multiply(b, sums, depth.start > 0);
        }
        Ok(())
    })
}
