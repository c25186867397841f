//! Matrix products and convolutions, in tiles that get their epilogue while still in cache.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;
use zelith_ops::{Conv, DType, Encoding, Expr, Gemm, Layout};

use super::Target;
use super::compressed::{EXPANDED_ROWS, Matrices, Piece};
use crate::formula::{Formula, Operands};
use crate::lanes::Real;
use crate::matrix::{Matrix, pieces, submatrix};
use crate::{Result, try_collect, try_reserve, try_zeros};

/// The most terms of a sum that are converted at once, which bounds a thread's scratch space.
const MAX_DEPTH: usize = 4096;

/// The most tiles that are listed at once. A batch of tiny matrices has one for each.
const TILES_PER_WAVE: usize = 2048;

/// Part of one matrix of the output.
struct Tile {
    batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

/// What a thread keeps from tile to tile.
struct Scratch<T> {
    left: Vec<T>,
    right: Vec<T>,
}

/// Writes the sums of one tile.
type Compute<'a, T> = dyn Fn(&Tile, &mut Scratch<T>, &mut [T]) -> Result + Sync + 'a;

/// The most rows and columns of a tile of `[batches, m, n]` whose sums have `k` terms.
fn tile_shape([batches, m, n]: [usize; 3], k: usize) -> (usize, usize) {
    // A multiple of the widths of the `gemm` crate's kernels.
    const COLUMN_STEP: usize = 48;
    let rows = m.div_ceil(m.div_ceil(256));
    // With few rows, the right operand is used once: a converted piece should stay in cache.
    let widest = if m < 8 { (1 << 16) / k.max(1) } else { 384 };
    let threads = rayon::current_num_threads();
    let worth_sharing = (m * n).saturating_mul(k) > 1 << 17;
    let shares = if worth_sharing { threads.div_ceil(batches * m.div_ceil(rows)) } else { 1 };
    let across = n.div_ceil(widest.max(COLUMN_STEP)).next_multiple_of(shares);
    (rows, n.div_ceil(across).next_multiple_of(COLUMN_STEP))
}

/// Fills `target`, seen as `[batches, m, n]`, with the epilogue of what `compute` sums for tiles of
/// at most `height` by `width`.
fn tiled<T: Real>(
    ([_, m, n], (height, width)): ([usize; 3], (usize, usize)),
    epilogue: &Expr,
    operands: &Operands,
    target: Target,
    compute: &Compute<T>,
) -> Result {
    let (dtype, size) = (target.dtype, target.dtype.size());
    let summed = operands.layouts[0].dtype.accumulated_as();
    let epilogue = Formula::new(epilogue, operands, target.shape, summed);
    let panels = target.bytes.chunks_mut(m * n * size).enumerate().flat_map(|(batch, matrix)| {
        let panels = pieces(m, height).zip(matrix.chunks_mut(height * n * size));
        panels.map(move |(rows, panel)| (batch, rows, panel))
    });
    // Each tile, with its part of each of its rows.
    let mut tiles = panels.flat_map(|(batch, rows, panel)| {
        let mut lines: Vec<_> =
            panel.chunks_mut(n * size).map(|row| row.chunks_mut(width * size)).collect();
        pieces(n, width).map(move |columns| {
            let parts: Vec<&mut [u8]> =
                lines.iter_mut().map(|line| line.next().unwrap_or_default()).collect();
            (Tile { batch, rows: rows.clone(), columns }, parts)
        })
    });
    loop {
        let wave: Vec<_> = tiles.by_ref().take(TILES_PER_WAVE).collect();
        if wave.is_empty() {
            return Ok(());
        }
        wave.into_par_iter().try_for_each_init(
            || (epilogue.evaluator(), Scratch { left: Vec::new(), right: Vec::new() }, Vec::new()),
            |(epilogue, scratch, sums), (tile, parts)| -> Result {
                sums.resize(tile.rows.len() * tile.columns.len(), T::zero());
                compute(&tile, scratch, sums)?;
                let rows = tile.rows.clone().zip(sums.chunks(tile.columns.len()));
                for ((row, sums), out) in rows.zip(parts) {
                    let start = (tile.batch * m + row) * n + tile.columns.start;
                    if summed == DType::I32 {
                        // By way of i64, so that a sum that overflows wraps.
                        let sums: Vec<i64> = sums.iter().map(|sum| sum.as_() as i64).collect();
                        epilogue.write(start, &sums, dtype, out);
                    } else {
                        epilogue.write(start, sums, dtype, out);
                    }
                }
                Ok(())
            },
        )?;
    }
}

pub(super) fn gemm<T: Real>(gemm: &Gemm, operands: &Operands, target: Target) -> Result {
    let (a, b, outer) = (&operands.layouts[0], &operands.layouts[1], target.shape.len() - 2);
    let shape = [target.shape[..outer].iter().product(), a.shape[outer], b.shape[outer + 1]];
    let k = a.shape[outer + 1];
    #[cfg(target_arch = "x86_64")]
    if let Some(dots) = super::dots::Dots::new(gemm.right.encoding, operands) {
        return tiled(
            (shape, (shape[1], dots.tile_width())),
            &gemm.epilogue,
            operands,
            target,
            &|tile, scratch, sums| {
                dots.sum(&tile.columns, &mut scratch.right, sums);
                Ok(())
            },
        );
    }
    let right = Matrices::new(&gemm.right_inputs(), operands);
    let step = if gemm.right.encoding == Encoding::Dense { MAX_DEPTH } else { EXPANDED_ROWS };
    tiled(
        (shape, tile_shape(shape, k)),
        &gemm.epilogue,
        operands,
        target,
        &|tile, scratch, sums: &mut [T]| {
            if k == 0 {
                sums.fill(T::zero());
            }
            let matrix = right.index.as_ref().map_or(tile.batch, |experts| experts[tile.batch]);
            for depth in pieces(k, step) {
                let piece = Piece { matrix, rows: &depth, columns: &tile.columns };
                let b = right.read(&piece, &mut scratch.right)?;
                let a = submatrix(a, tile.batch, &tile.rows, &depth);
                Matrix::of(&a, operands.buffers[0], &mut scratch.left)?.multiply(
                    b,
                    sums,
                    depth.start > 0,
                );
            }
            Ok(())
        },
    )
}

/// The elements of an operand in row-major order, borrowed if they already lie so.
fn dense<'a, T: Real>(operands: &'a Operands, input: usize) -> Result<Cow<'a, [T]>> {
    let layout: &Layout = &operands.layouts[input];
    let bytes =
        layout.offset * size_of::<T>()..(layout.offset + layout.elements()) * size_of::<T>();
    let as_is = layout.dtype == T::DTYPE && layout.is_contiguous();
    let bytes = operands.buffers[input].get(bytes).filter(|_| as_is);
    if let Some(Ok(values)) = bytes.map(bytemuck::try_cast_slice) {
        return Ok(Cow::Borrowed(values));
    }
    let mut values = try_zeros(layout.elements())?;
    operands.source(input).read(0, &mut values);
    Ok(Cow::Owned(values))
}

pub(super) fn conv<T: Real>(conv: &Conv, operands: &Operands, target: Target) -> Result {
    let (images, filters) = (dense::<T>(operands, 0)?, dense::<T>(operands, 1)?);
    let [image, filter, output] =
        [&operands.layouts[0].shape[..], &operands.layouts[1].shape, target.shape];
    let [plane, taps, pixels] = [image, filter, output].map(|it| it[2..].iter().product::<usize>());
    let (channels, last) = (filter[1], conv.axes.len() - 1);
    let (m, k) = (filter[0] / conv.groups, channels * taps);
    let [line, tap_line, output_line] = [image, filter, output].map(|shape| shape[2 + last]);
    // Where the image line starts that a line of the output and a line of the filter meet.
    let line_start = |mut position: usize, mut tap: usize| {
        let (mut start, mut stride) = (0, line);
        for (axis, geometry) in (2..2 + last).zip(&conv.axes).rev() {
            start += stride
                * geometry.meeting(position % output[axis], tap % filter[axis], image[axis])?;
            (position, tap) = (position / output[axis], tap / filter[axis]);
            stride *= image[axis];
        }
        Some(start)
    };
    let columns = (0..tap_line * output_line)
        .map(|i| conv.axes[last].meeting(i % output_line, i / output_line, line));
    let columns: Vec<Option<usize>> = try_collect(columns)?;
    let shape = [output[0] * conv.groups, m, pixels];
    tiled(
        (shape, tile_shape(shape, k)),
        &conv.epilogue,
        operands,
        target,
        &|tile, scratch, sums: &mut [T]| {
            let (patches, width) = (&mut scratch.right, tile.columns.len());
            patches.clear();
            try_reserve(patches, k * width)?;
            for channel in tile.batch * channels..(tile.batch + 1) * channels {
                let pixels = &images[channel * plane..][..plane];
                for tap in 0..taps {
                    let (mut y, mut x) =
                        (tile.columns.start / output_line, tile.columns.start % output_line);
                    let end = patches.len() + width;
                    while patches.len() < end {
                        let count = (output_line - x).min(end - patches.len());
                        let row = line_start(y, tap / tap_line).map(|start| &pixels[start..]);
                        let columns = columns[tap % tap_line * output_line + x..][..count].iter();
                        patches.extend(columns.map(|&column| {
                            row.zip(column).map_or(T::zero(), |(row, column)| row[column])
                        }));
                        (y, x) = (y + 1, 0);
                    }
                }
            }
            let first = tile.batch % conv.groups * m + tile.rows.start;
            let filters = Matrix::row_major(&filters[first * k..], tile.rows.len(), k);
            filters.multiply(Matrix::row_major(patches, k, width), sums, false);
            Ok(())
        },
    )
}
