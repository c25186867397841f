//! Convolution without input dilation: each group's filters times shifted copies of its channels.
//!
//! A depthwise convolution is the case of one filter and one channel, which is copied once and
//! stays in the first-level cache for all of its taps.

use std::ops::Range;

use super::window::{Segments, Window};
use super::{Problem, Sizes};
use crate::formula::Formula;
use crate::microkernel::{Left, Prefetch, Product, Right, RowStarts, SLACK, Word};
use crate::ops::Target;
use crate::ops::tiles::{Tile, WORTH_SHARING, even_size, tiled};
use crate::pieces::{pieces, pieces_of_each};
use crate::scratch::Scratch;
use crate::{Result, try_collect};

/// The most filters that share a copy of the pixels.
const MAX_FILTERS: usize = 256;

/// About how many sums a tile has, and how many words its copy. Both stay in the second-level cache.
const TILE_SUMS: usize = 1 << 15;
const COPY_WORDS: usize = 1 << 16;

/// The least and the most pixels that a tile aims for.
const TILE_PIXELS: Range<usize> = 256..2048;

/// How many filters go over the whole copy together.
const FILTERS_PER_BAND: usize = 12;

/// About how many terms the microkernel sums at a time.
const TERMS: usize = 192;

/// The most filters, rows and columns of a tile. Its pixels are whole rows, or part of one.
#[derive(Clone, Copy)]
struct TileShape {
    filters: usize,
    height: usize,
    width: usize,
}

impl TileShape {
    fn new(sizes: &Sizes) -> Self {
        let [depth, down, across] = sizes.outputs();
        let with_pixels = |filters: usize, pixels: usize| Self {
            filters,
            height: even_size(down, pixels / across),
            width: across.min(even_size(across, pixels).next_multiple_of(pixels.min(4 * SLACK))),
        };
        let filters = even_size(sizes.output_channels, MAX_FILTERS);
        let mut pixels = (TILE_SUMS / filters).clamp(TILE_PIXELS.start, TILE_PIXELS.end);
        let mut shape = with_pixels(filters, pixels);
        // However long the filter is, a tile has pixels enough to fill its vectors.
        let most_words = COPY_WORDS.max(sizes.volume(|axis| axis.taps).saturating_mul(SLACK));
        while pixels > 1 && Window::new(sizes.axes, shape.height, shape.width).len > most_words {
            pixels /= 2;
            shape = with_pixels(filters, pixels);
        }

        // Threads share few pixels by filters, although each then makes its own copy of them.
        let pixel_tiles = depth * down.div_ceil(shape.height) * across.div_ceil(shape.width);
        let others = sizes.batch * sizes.groups * pixel_tiles;
        let terms = sizes.channels * sizes.volume(|axis| axis.taps);
        if (sizes.output_channels * down * across).saturating_mul(terms) > WORTH_SHARING {
            let shares = rayon::current_num_threads().div_ceil(others);
            shape.filters = filters.min(sizes.output_channels.div_ceil(shares));
        }
        shape
    }
}

/// How a convolution is cut up, whatever its type.
struct Tiling {
    window: Window,
    /// How many channels are copied at a time.
    channels: usize,
    /// For each of those channels and each tap.
    starts: RowStarts,
    /// The tiles' output pixels.
    columns: Vec<Range<usize>>,
    /// The tiles' output channels, as so many stretches of a length, in pieces of a size.
    rows: [usize; 3],
}

impl Tiling {
    fn new(sizes: &Sizes) -> Result<Self> {
        let (shape, taps) = (TileShape::new(sizes), sizes.volume(|axis| axis.taps));
        let window = Window::new(sizes.axes, shape.height, shape.width);
        let channels = even_size(sizes.channels, (TERMS / taps).min(COPY_WORDS / window.len));
        let mut starts = try_collect((0..taps).map(|tap| window.offset(tap)))?;
        for term in taps..channels * taps {
            starts.push(starts[term - taps] + window.len);
        }

        let [depth, down, across] = sizes.outputs();
        let columns = try_collect(match shape.width == across {
            true => pieces_of_each(depth, down * across, shape.height * across),
            false => pieces_of_each(depth * down, across, shape.width),
        })?;
        // A tile takes several small groups, but leaves some to the other threads.
        let (groups, filters) = (sizes.batch * sizes.groups, sizes.output_channels);
        let share = (groups * columns.len()).div_ceil(rayon::current_num_threads());
        let rows = match (TILE_SUMS / 4 / (filters * shape.height * shape.width)).min(share) {
            0 | 1 => [groups, filters, shape.filters],
            joined => [1, groups * filters, joined * filters],
        };
        Ok(Self { window, channels, starts: RowStarts::new(starts), columns, rows })
    }
}

struct Direct<'a, T> {
    problem: &'a Problem<'a, T>,
    tiling: &'a Tiling,
}

pub(super) fn convolve<T: Word>(
    problem: &Problem<T>,
    epilogue: &Formula,
    target: Target,
) -> Result {
    let tiling = &Tiling::new(&problem.sizes)?;
    let ([count, len, size], direct) = (tiling.rows, Direct { problem, tiling });
    let rows = &mut pieces_of_each(count, len, size);
    tiled(rows, &tiling.columns, epilogue, target, &|tile, _, sums| direct.sum(tile, sums))
}

impl<T: Word> Direct<'_, T> {
    fn sum(&self, tile: &Tile, mut sums: &mut [T]) -> Result {
        let (Problem { sizes, microkernel, .. }, window) = (self.problem, &self.tiling.window);
        let [_, down, across] = sizes.outputs();
        let (line, x) = (tile.columns.start / across, tile.columns.start % across);
        let (z, y, width) = (line / down, line % down, tile.columns.len().min(across));
        let height = tile.columns.len() / width;
        let segments = window.segments(&[z..z + 1, y..y + height, x..x + width]);
        let mut copy = Scratch::new(self.tiling.channels * window.len + SLACK)?;
        let (copies, slack) = copy.split_at_mut(self.tiling.channels * window.len);
        copies.chunks_mut(window.len).for_each(|copy| segments.pad(copy));
        slack.fill(T::zero());

        // The sums have the copy's pitch, and are closed up afterwards.
        let columns = ((height - 1) * window.pitch + width).next_multiple_of(microkernel.lanes);
        let is_closed = columns == tile.columns.len();
        let count = tile.rows.len().min(sizes.output_channels);
        let mut spaced = Scratch::new(if is_closed { 0 } else { count * columns })?;
        for first in tile.rows.clone().step_by(count) {
            let sums = sums.split_off_mut(..count * tile.columns.len()).unwrap_or_default();
            if is_closed {
                self.sum_group(first..first + count, &segments, &mut copy, sums);
                continue;
            }
            self.sum_group(first..first + count, &segments, &mut copy, &mut spaced);
            for (sums, spaced) in sums.chunks_mut(height * width).zip(spaced.chunks(columns)) {
                for (row, sums) in sums.chunks_mut(width).enumerate() {
                    sums.copy_from_slice(&spaced[row * window.pitch..][..width]);
                }
            }
        }
        Ok(())
    }

    /// Sums some output channels of one group. They are counted across the batch.
    fn sum_group(
        &self,
        outputs: Range<usize>,
        segments: &Segments,
        copy: &mut [T],
        sums: &mut [T],
    ) {
        let (problem @ Problem { sizes, .. }, columns) = (self.problem, sums.len() / outputs.len());
        let (taps, plane) = (sizes.volume(|axis| axis.taps), sizes.volume(|axis| axis.pixels));
        let (channel_bytes, group) = (taps * size_of::<T>(), outputs.start / sizes.output_channels);
        let stride = sizes.channels * channel_bytes;
        let image = &problem.images[group * sizes.channels * plane..];
        let first_filter = outputs.start % (sizes.groups * sizes.output_channels);
        let filters = &problem.filters[first_filter * stride..][..outputs.len() * stride];
        // Taps share their pixels, so a few filters can stay in the first-level cache while the copy
        // passes by. With one tap, it is a strip of the copy that stays.
        let band = if taps > 1 { FILTERS_PER_BAND } else { outputs.len() };
        for channels in pieces(sizes.channels, self.tiling.channels) {
            for (channel, copy) in channels.clone().zip(copy.chunks_mut(self.tiling.window.len)) {
                segments.copy(&image[channel * plane..][..plane], copy);
            }
            let (depth, start) = (channels.len() * taps, channels.start * channel_bytes);
            for (rows, sums) in pieces(outputs.len(), band).zip(sums.chunks_mut(band * columns)) {
                let next = match rows.end < outputs.len() {
                    true => rows.end * stride + start,
                    false => channels.end * channel_bytes,
                };
                problem.microkernel.multiply(Product {
                    left: Left {
                        bytes: &filters[rows.start * stride + start..],
                        rows: rows.len(),
                        stride,
                    },
                    right: Right { words: copy, starts: &self.tiling.starts, depth, columns },
                    sums,
                    accumulate: channels.start > 0,
                    prefetch: Prefetch::new(
                        filters,
                        next..next + depth * size_of::<T>(),
                        stride,
                        band,
                    ),
                });
            }
        }
    }
}
