//! Fills the output of a product or a convolution in tiles, which get their epilogue while they are
//! still in cache.

use std::ops::Range;

use rayon::prelude::*;

use super::Target;
use crate::Result;
use crate::formula::Formula;
use crate::lanes::Lane;
use crate::scratch::Scratch;

/// The most tiles that are listed at once. A batch of tiny matrices has one for each.
const TILES_PER_WAVE: usize = 2048;

/// The least multiplications that are worth sharing among threads.
pub(super) const WORTH_SHARING: usize = 1 << 17;

/// Part of the output, seen as one matrix.
pub(super) struct Tile {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// Room for converted operands, which a thread keeps from tile to tile.
pub(super) struct Converted<T> {
    pub left: Vec<T>,
    pub right: Vec<T>,
}

/// Writes the row-major sums of one tile.
pub(super) type Sum<'a, T> = dyn Fn(&Tile, &mut Converted<T>, &mut [T]) -> Result + Sync + 'a;

/// The size of the fewest even pieces of `len` that hold at most `most`.
pub(super) fn even_size(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(1)).max(1)).max(1)
}

/// Fills `target` with the epilogue of each tile's sums. `rows` and `columns` cover it in order.
pub(super) fn tiled<T: Lane>(
    rows: &mut dyn Iterator<Item = Range<usize>>,
    columns: &[Range<usize>],
    epilogue: &Formula,
    target: Target,
    sum: &Sum<T>,
) -> Result {
    let (dtype, size, mut rest) = (target.dtype, target.dtype.size(), target.bytes);
    let width = columns.last().map_or(0, |last| last.end);
    // Each tile, with its stretches of the output: one for each row, unless they are whole.
    let mut tiles = rows.flat_map(|rows| {
        let panel = rest.split_off_mut(..rows.len() * width * size).unwrap_or_default();
        let lines_joined = if columns.len() == 1 { rows.len() } else { 1 };
        let mut lines: Vec<&mut [u8]> = panel.chunks_mut(lines_joined * width * size).collect();
        columns.iter().map(move |columns| {
            let bytes = lines_joined * columns.len() * size;
            let parts =
                lines.iter_mut().map(|line| line.split_off_mut(..bytes).unwrap_or_default());
            (Tile { rows: rows.clone(), columns: columns.clone() }, parts.collect::<Vec<_>>())
        })
    });
    loop {
        let wave: Vec<_> = tiles.by_ref().take(TILES_PER_WAVE).collect();
        if wave.is_empty() {
            return Ok(());
        }
        wave.into_par_iter().try_for_each_init(
            || (epilogue.evaluator(), Converted { left: Vec::new(), right: Vec::new() }),
            |(epilogue, converted), (tile, parts)| -> Result {
                let mut sums = Scratch::new(tile.rows.len() * tile.columns.len())?;
                sum(&tile, converted, &mut sums)?;
                let stretches = sums.chunks(sums.len() / parts.len()).zip(parts);
                for (row, (sums, out)) in tile.rows.zip(stretches) {
                    epilogue.write(row * width + tile.columns.start, sums, dtype, out);
                }
                Ok(())
            },
        )?;
    }
}
