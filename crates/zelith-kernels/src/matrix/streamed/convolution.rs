//! Convolution of channels-last images, by 2D block loads of their [lines](super::lines).
//!
//! A cell of sums is eight neighbouring pixels, so each line of the output is rounded up to whole
//! cells. Neighbouring taps and sub-groups find most of their operands in the cache, and nothing is
//! prefetched. Slices take turns at the channels.
//!
//! Each group's channels must fill whole cache lines, and its filters be a multiple of 32.

use zelith_ir::{Error, Target};

use super::finish::{Finisher, Rows, takes};
use super::lines::{self, Lines};
use super::matrix::LINE_BYTES;
use super::operands::Operands;
use super::{CELL_ROWS, LANES, PIECE, STRIP, Streaming, Strip, multiply_strips};
use crate::generator::{Generator, unsupported};
use crate::matrix::assignment::subgroup_place;
use crate::matrix::engine::{ColumnSums, LEFT, RIGHT};
use crate::matrix::product::Product;
use crate::matrix::source::{Patches, Source};
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;

/// The longest stride along a line. A probe's lines are too short for much more.
const MAX_STRIDE: usize = 8;

/// The rows of `product`, with each line of its images' output rounded up to whole cells.
pub(in crate::matrix) fn padded_rows(product: &Product) -> usize {
    let Source::Patches(patches) = &product.sources[LEFT] else { return product.size[0] };
    let len = lines::output_len(patches);
    product.size[0].div_ceil(len) * len.next_multiple_of(CELL_ROWS)
}

/// The images, and `product` with their lines as its left operand, if this loop can walk them.
pub(super) fn with_lines(product: &Product) -> Option<(&Patches, Product)> {
    let Source::Patches(patches) = &product.sources[LEFT] else { return None };
    let (images, stride) = (&patches.images, patches.axes[patches.axes.len() - 1].stride);
    // Whole cache lines of channels and of filters keep every size of image aligned.
    let suits = (patches.filter[0] * images.dtype().size()).is_multiple_of(LINE_BYTES)
        && product.size[1].is_multiple_of(STRIP)
        && product.depth > 0
        && (patches.taps_outside || product.depth == patches.filter[0])
        && patches.axes.iter().all(|axis| axis.input_dilation == 1)
        && stride <= MAX_STRIDE.min(images.shape()[images.shape().len() - 1])
        && takes(&product.sink);
    suits.then(|| {
        let lines = Source::Dense(lines::tensor(patches));
        (patches, Product { sources: [lines, product.sources[RIGHT].clone()], ..product.clone() })
    })
}

pub(super) fn convolve(
    g: &mut Generator,
    name: &str,
    product: &Product,
    tiling: &Streaming,
) -> Result<(), Error> {
    let k = Recorder::new(name, g.target, tiling.subgroups() * LANES, LANES);
    k.prefer_large_registers();
    let padded = Product { size: [padded_rows(product), product.size[1]], ..product.clone() };
    record(&k, g.target, [product, &padded], tiling)
        .ok_or_else(|| unsupported(name, "2D block loads of such images", g.target))?;
    g.launch(&k, padded.tiles(tiling.tile()))
}

fn record<'k>(
    k: &'k Recorder,
    target: &Target,
    [product, padded]: [&Product; 2],
    tiling: &Streaming,
) -> Option<()> {
    let (patches, of_lines) = with_lines(product)?;
    let operands = Operands::of(&of_lines, target)?;
    let [images, filters] = &operands.matrices;
    let tile = padded.assign(k, tiling.tile());
    let [row, column, slice] = subgroup_place(k, tiling.grid[1], tiling.slices);
    let first_cell = div_rem(tile.origin[0] + row * tiling.sums[0], CELL_ROWS).0;
    let first_column = tile.origin[1] + column * tiling.sums[1];

    let line_len = lines::output_len(patches);
    let cells_per_line = k.divisor(line_len.div_ceil(CELL_ROWS));
    // The line of a row of cells, and its first pixel there.
    let place = |row: Index<'k>| {
        let (line, cell) = cells_per_line.div_rem(first_cell + row);
        (line, cell * CELL_ROWS)
    };
    let lines = Lines::new(k, patches, images, &tile.batch);
    let places = (0..tiling.sums[0] / CELL_ROWS).map(|row| place(k.fixed(row)));
    let cells: Vec<_> = places.map(|(line, pixel)| lines.cell(line, pixel)).collect();
    let strips: Vec<_> = (0..tiling.sums[1])
        .step_by(STRIP)
        .map(|at| (filters.reading(k, &tile.batch, filters.right_unit()), first_column + at))
        .collect();

    let sums =
        ColumnSums::new(k, storage::computed_as(product.sum()), tiling.sums, PIECE, CELL_ROWS);
    let (step, channels) = (operands.step(), k.size(patches.filter[0]));
    let per_unit = filters.right_unit().size() / filters.size();
    let tap = k.variable(k.fixed(0));
    k.repeat_while(|| {
        let blocks = lines.at_tap(tap.get(), &cells);
        let (channel, top) = (k.variable(slice * step), tap.get() * channels);
        // A slice that starts past the channels multiplies zeros.
        k.repeat_while(|| {
            let mut halves = [Vec::new(), Vec::new()];
            for &(surface, row) in &blocks {
                let [first, second] =
                    images.left_fragments(surface, [row, channel.get()], CELL_ROWS);
                halves[0].extend(first);
                halves[1].extend(second);
            }
            let depth = div_rem(top + channel.get(), per_unit).0;
            let strip = |&(surface, column): &_| Strip {
                surface,
                at: [column, depth],
                cells: STRIP / LANES,
            };
            multiply_strips(&operands, &sums, &halves, &Vec::from_iter(strips.iter().map(strip)));
            channel.update(|channel| channel + tiling.slices * step);
            channel.get().less(channels)
        });
        tap.update(|tap| tap + 1);
        tap.get().less(k.size(product.depth / patches.filter[0]))
    });

    let (line_len, all_rows) = (k.size(line_len), k.size(product.size[0]));
    let rows = |row: Index<'k>| {
        let (line, pixel) = place(row);
        Rows { first: line * line_len + pixel, end: Some(((line + 1) * line_len).min(all_rows)) }
    };
    Finisher::new(k, product, &tile)?.finish(&sums, tiling, &rows, first_column);
    Some(())
}
