//! The lines of channels-last images, as surfaces.
//!
//! A line is a matrix with a row for each pixel and a column for each channel. Eight neighbouring
//! pixels of the output meet a tap in eight rows of one line, and the hardware's zeros around it
//! are the padding. With a stride of `s`, those rows are in one of the line's `s` phases.

use zelith_ir::Surface;
use zelith_ops::{ConvAxis, Layout};

use super::CELL_ROWS;
use super::matrix::Matrix;
use crate::matrix::source::Patches;
use crate::recorder::{Divisor, Grid, Index, Recorder, constant_coordinates, is_within};
use crate::tensor::Tensor;

/// The images as `[image, .., group, phase, pixel, channel]`. Later phases may be a pixel shorter.
pub(super) fn tensor(patches: &Patches) -> Tensor {
    let Layout { shape, strides, .. } = &patches.images.layout;
    let (last, channels) = (shape.len() - 1, patches.filter[0]);
    let stride = patches.axes[last - 2].stride;
    let outer = [0].into_iter().chain(2..last).map(|axis| (shape[axis], strides[axis]));
    let inner = [
        (shape[1] / channels, channels as isize * strides[1]),
        (stride, strides[last]),
        (shape[last].div_ceil(stride), stride as isize * strides[last]),
        (channels, strides[1]),
    ];
    let mut lines = patches.images.clone();
    (lines.layout.shape, lines.layout.strides) = outer.chain(inner).unzip();
    lines
}

/// The pixels of a line of the output.
pub(super) fn output_len(patches: &Patches) -> usize {
    patches.pixels[patches.pixels.len() - 1]
}

/// Where the window of eight neighbouring pixels of the output starts.
pub(super) struct Cell<'k> {
    image: Index<'k>,
    /// Along each spatial axis but the last, in pixels of the image.
    places: Vec<Index<'k>>,
    /// Along the last, in pixels of the output.
    first_pixel: Index<'k>,
}

/// A spatial axis that runs across the lines.
struct OuterAxis<'k> {
    dilation: usize,
    stride: Index<'k>,
    padding: Index<'k>,
    len: Index<'k>,
}

pub(super) struct Lines<'k, 'a> {
    k: &'k Recorder,
    matrix: &'a Matrix<'a>,
    window: &'a [usize],
    group: Index<'k>,
    /// Of the output: the first line of this matrix of the batch, the last of all, and their shape.
    first: Index<'k>,
    last: Index<'k>,
    grid: Grid<'k>,
    outer: Vec<OuterAxis<'k>>,
    /// The axis along a line, and the line's pixels.
    along: ConvAxis,
    stride: Divisor<'k>,
    len: usize,
}

impl<'k, 'a> Lines<'k, 'a> {
    /// `matrix` is of [`tensor`], and `batch` ends with the group.
    pub fn new(
        k: &'k Recorder,
        patches: &'a Patches,
        matrix: &'a Matrix<'a>,
        batch: &[Index<'k>],
    ) -> Self {
        let (shape, last_axis) = (patches.images.shape(), patches.axes.len() - 1);
        let outer = |axis: usize| OuterAxis {
            dilation: patches.axes[axis].dilation,
            stride: k.size(patches.axes[axis].stride),
            padding: k.signed(patches.axes[axis].padding),
            len: k.size(shape[2 + axis]),
        };
        let lines = &patches.pixels[..=last_axis];
        Self {
            k,
            matrix,
            window: &patches.filter[1..],
            group: batch[batch.len() - 1],
            first: k.divisor(output_len(patches)).div_rem(patches.first_pixel(k, batch)).0,
            last: k.size(lines.iter().product::<usize>() - 1),
            grid: k.grid(lines),
            outer: (0..last_axis).map(outer).collect(),
            along: patches.axes[last_axis],
            stride: k.divisor(patches.axes[last_axis].stride),
            len: shape[2 + last_axis],
        }
    }

    pub fn cell(&self, line: Index<'k>, first_pixel: Index<'k>) -> Cell<'k> {
        let at = self.grid.coordinates((self.first + line).min(self.last));
        let place = |(axis, &at): (&OuterAxis<'k>, _)| axis.stride * at - axis.padding;
        Cell {
            image: at[0],
            places: self.outer.iter().zip(&at[1..]).map(place).collect(),
            first_pixel,
        }
    }

    /// For each of `cells`, the surface in which it meets a tap, and the first of its rows there.
    pub fn at_tap(&self, tap: Index<'k>, cells: &[Cell<'k>]) -> Vec<(Surface<'k>, Index<'k>)> {
        let (k, taps) = (self.k, constant_coordinates(tap, self.window));
        let ConvAxis { stride, dilation, padding, .. } = self.along;
        // Whole strides are taken out of the padding, so that what is divided is never negative.
        let whole = -(-padding).div_euclid(stride as isize);
        let rest = k.signed(whole * stride as isize - padding);
        let (shift, phase) = self.stride.div_rem(taps[self.outer.len()] * dilation + rest);
        let shift = shift - k.signed(whole);
        let height = self.stride.div_rem(k.size(self.len + stride - 1) - phase).0;

        let meet = |cell: &Cell<'k>| {
            let (mut line, mut first_row) = (vec![cell.image], cell.first_pixel + shift);
            for ((axis, &place), &tap) in self.outer.iter().zip(&cell.places).zip(&taps) {
                let place = place + tap * axis.dilation;
                let inside = is_within(place, axis.len);
                line.push(inside.select(place, 0));
                first_row = inside.select(first_row, -(CELL_ROWS as i32));
            }
            line.extend([self.group, phase]);
            let surface = self.matrix.reading(k, &line, self.matrix.tensor.dtype());
            (surface.with_rows(height), first_row)
        };
        cells.iter().map(meet).collect()
    }
}
