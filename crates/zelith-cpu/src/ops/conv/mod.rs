//! Convolutions, whose memory beyond a few tiles is in proportion to their operands.

mod direct;
mod phases;
#[cfg(test)]
mod tests;
mod window;

use std::borrow::Cow;

use bytemuck::cast_slice;
use zelith_ops::{Conv, ConvAxis, DType, Layout};

use super::Target;
use crate::formula::{Formula, Operands};
use crate::microkernel::{Microkernel, Word, pair};
use crate::{Result, try_zeros};

/// One spatial axis, with its lengths.
#[derive(Clone, Copy)]
struct Axis {
    steps: ConvAxis,
    pixels: usize,
    taps: usize,
    outputs: usize,
}

impl Axis {
    const ABSENT: Self = Self { steps: ConvAxis::PLAIN, pixels: 1, taps: 1, outputs: 1 };

    /// Whether each output meets just the pixel at its own position.
    fn is_pointwise(&self) -> bool {
        self.steps == ConvAxis::PLAIN && self.taps == 1 && self.outputs == self.pixels
    }
}

/// A convolution of row-major words.
#[derive(Clone, Copy)]
struct Problem<'a, T> {
    microkernel: Microkernel<T>,
    images: &'a [T],
    /// Of any alignment, so that a mapped file's are read where they lie.
    filters: &'a [u8],
    sizes: Sizes,
}

#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    groups: usize,
    /// Of each group.
    channels: usize,
    /// Of each group.
    output_channels: usize,
    /// Depth, height and width.
    axes: [Axis; 3],
}

impl Sizes {
    /// `channels` counts words.
    fn new(conv: &Conv, operands: &Operands, channels: usize, output: &[usize]) -> Self {
        let (image, filter) = (&operands.layouts[0].shape, &operands.layouts[1].shape);
        let mut axes = [Axis::ABSENT; 3];
        for ((axis, &steps), at) in axes[3 - conv.axes.len()..].iter_mut().zip(&conv.axes).zip(2..)
        {
            *axis = Axis { steps, pixels: image[at], taps: filter[at], outputs: output[at] };
        }
        // Longer rows fill more vectors.
        for _ in 0..2 {
            if let [depth, height, width] = axes
                && height.is_pointwise()
                && width.is_pointwise()
            {
                let pixels = height.pixels * width.pixels;
                axes = [Axis::ABSENT, depth, Axis { pixels, outputs: pixels, ..width }];
            }
        }
        let (groups, output_channels) = (conv.groups, filter[0] / conv.groups);
        Self { batch: image[0], groups, channels, output_channels, axes }
    }

    fn outputs(&self) -> [usize; 3] {
        self.axes.map(|axis| axis.outputs)
    }

    /// The product of one length over the spatial axes.
    fn volume(&self, length: fn(&Axis) -> usize) -> usize {
        self.axes.iter().map(length).product()
    }
}

pub(super) fn conv(conv: &Conv, operands: &Operands, target: Target) -> Result {
    match operands.layouts[0].dtype.accumulated_as() {
        DType::F32 => floats(f32::microkernel(), conv, operands, target),
        DType::F64 => floats(f64::microkernel(), conv, operands, target),
        _ => integers(i32::microkernel(), conv, operands, target),
    }
}

fn integers(
    microkernel: Microkernel<i32>,
    conv: &Conv,
    operands: &Operands,
    target: Target,
) -> Result {
    let channels = operands.layouts[1].shape[1];
    let [images, filters] = [0, 1].map(|input| channel_pairs(operands, input, channels));
    run(
        microkernel,
        conv,
        operands,
        (&images?, cast_slice(&filters?)),
        channels.div_ceil(2),
        target,
    )
}

fn floats<T: Word>(
    microkernel: Microkernel<T>,
    conv: &Conv,
    operands: &Operands,
    target: Target,
) -> Result {
    let images = match in_place::<T>(operands, 0).map(bytemuck::try_cast_slice) {
        Some(Ok(images)) => Cow::Borrowed(images),
        _ => Cow::Owned(converted::<T>(operands, 0)?),
    };
    let copy;
    let filters = match in_place::<T>(operands, 1) {
        Some(filters) => filters,
        None => {
            copy = converted::<T>(operands, 1)?;
            cast_slice(&copy)
        }
    };
    run(microkernel, conv, operands, (&images, filters), operands.layouts[1].shape[1], target)
}

/// The bytes of an operand, if they are row-major values of `T`.
fn in_place<'a, T: Word>(operands: &'a Operands, input: usize) -> Option<&'a [u8]> {
    let layout: &Layout = &operands.layouts[input];
    let bytes =
        layout.offset * size_of::<T>()..(layout.offset + layout.elements()) * size_of::<T>();
    operands.buffers[input]
        .get(bytes)
        .filter(|_| layout.dtype == T::DTYPE && layout.is_contiguous())
}

fn converted<T: Word>(operands: &Operands, input: usize) -> Result<Vec<T>> {
    let mut values = try_zeros(operands.layouts[input].elements())?;
    operands.source(input).read(0, &mut values);
    Ok(values)
}

/// Bytes as pairs of `i16`, from neighbours among each run of `channels`. An odd one pairs with zero.
fn channel_pairs(operands: &Operands, input: usize, channels: usize) -> Result<Vec<i32>> {
    let (layout, source) = (&operands.layouts[input], operands.source(input));
    if layout.elements() == 0 {
        return Ok(Vec::new());
    }
    let (plane, pairs) = (layout.shape[2..].iter().product::<usize>(), channels.div_ceil(2));
    let (mut words, mut high) =
        (try_zeros(layout.elements() / channels * pairs)?, try_zeros(plane)?);
    for (index, words) in words.chunks_mut(plane).enumerate() {
        let channel = index / pairs * channels + index % pairs * 2;
        source.read::<i32>(channel * plane, words);
        if index % pairs * 2 + 1 < channels {
            source.read::<i32>((channel + 1) * plane, &mut high);
        } else {
            high.fill(0);
        }
        words.iter_mut().zip(&high).for_each(|(word, &high)| *word = pair(*word, high));
    }
    Ok(words)
}

fn run<T: Word>(
    microkernel: Microkernel<T>,
    conv: &Conv,
    operands: &Operands,
    (images, filters): (&[T], &[u8]),
    channels: usize,
    target: Target,
) -> Result {
    let sizes = Sizes::new(conv, operands, channels, target.shape);
    let problem = Problem { microkernel, images, filters, sizes };
    let epilogue = Formula::new(&conv.epilogue, operands, target.shape, T::DTYPE);
    let has_gaps = sizes.axes.iter().any(|axis| axis.steps.input_dilation > 1);
    // Where there is nothing to multiply, no phase has any taps.
    if has_gaps || images.is_empty() || filters.is_empty() {
        phases::convolve(&problem, operands, &epilogue, target)
    } else {
        direct::convolve(&problem, &epilogue, target)
    }
}
