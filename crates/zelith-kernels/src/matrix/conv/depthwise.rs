//! Depthwise convolution of channels-last images.
//!
//! A work-item computes a vector of channels for a few neighbouring pixels of one line. It reads
//! each input pixel once for a row of the filter, and multiplies it into every sum that needs it.

use std::collections::BTreeSet;

use zelith_ir::{Error, Target, Value, Variable};
use zelith_ops::ConvAxis;

use super::{CHANNELS, Convolution, FIRST_SPATIAL, channels_last};
use crate::generator::{Generator, has_narrow_registers};
use crate::matrix::source::masked;
use crate::recorder::{Index, Recorder, View, constant_coordinates, is_within};
use crate::storage;

/// The longest row of a filter that is held in registers. Longer ones go a tap at a time.
const MAX_HELD_TAPS: usize = 9;

/// Steps along a line are part of the kernel.
const MAX_STEP: usize = 1 << 16;

pub(super) fn takes(axis: &ConvAxis) -> bool {
    axis.input_dilation == 1 && axis.stride.max(axis.dilation) <= MAX_STEP
}

/// What a work-item holds.
#[derive(Clone, Copy)]
struct Strip {
    channels: usize,
    pixels: usize,
    taps: usize,
}

impl Strip {
    fn of(job: &Convolution, target: &Target) -> Self {
        let along = job.axes[job.axes.len() - 1];
        let taps = job.filters.shape()[job.rank() - 1];
        let words = if has_narrow_registers(target) { 2 } else { 4 };
        let widest = words * 4 / job.images.dtype().accumulated_as().size();
        Self {
            channels: match job.group_filters() {
                1 => job.images.widest_vector(CHANNELS, widest),
                _ => 1,
            },
            pixels: if along.stride == 1 && along.dilation == 1 { 8 } else { 4 },
            taps: if (1..=MAX_HELD_TAPS).contains(&taps) { taps } else { 1 },
        }
    }
}

pub(super) fn convolve(g: &mut Generator, name: &str, job: &Convolution) -> Result<(), Error> {
    let (strip, order) = (Strip::of(job, g.target), channels_last(job.rank()));
    let output = order.tensor(&job.output);
    let (across, channels) = (job.rank() - 2, job.rank() - 1);
    let width = output.shape()[across];
    // Neighbouring work-items take the channels, and then the lines, whose windows overlap most.
    let mut items = output.shape().to_vec();
    items[across] = width.div_ceil(strip.pixels);
    items[channels] /= strip.channels;
    items.swap(across - 1, across);
    let count: usize = items.iter().product();

    let k = g.kernel(name);
    let (epilogue, output) = (order.formula(&job.epilogue).bind(&k), k.writing(&output));
    let [images, filters] = [&job.images, &job.filters].map(|it| k.reading(&order.tensor(it)));
    let (item, width) = (k.global_id(0), k.size(width));
    k.when(item.less(k.size(count)), || {
        let mut at = k.grid(&items).coordinates(item);
        at.swap(across - 1, across);
        (at[across], at[channels]) = (at[across] * strip.pixels, at[channels] * strip.channels);
        let sums = sum_windows(&k, job, strip, [&images, &filters], &at);
        for (pixel, sums) in sums.iter().enumerate() {
            let mut at = at.clone();
            at[across] = at[across] + pixel;
            k.when(at[across].less(width), || {
                let sums: Vec<_> = sums.iter().map(|sum| sum.get()).collect();
                output.store(&at, &epilogue.finish(&at, &sums));
            });
        }
    });
    g.launch(&k, count.div_ceil(k.group_size()))
}

/// The sums of each pixel and channel of the strip that starts `at`.
fn sum_windows<'k>(
    k: &'k Recorder,
    job: &Convolution,
    strip: Strip,
    [images, filters]: [&View<'k>; 2],
    at: &[Index<'k>],
) -> Vec<Vec<Variable<'k>>> {
    let (last, filter) = (job.axes.len() - 1, at[at.len() - 1]);
    let sum = storage::computed_as(images.dtype().accumulated_as());
    let zeros = |_| (0..strip.channels).map(|_| k.variable(k.integer(sum, 0))).collect();
    let sums: Vec<Vec<Variable>> = (0..strip.pixels).map(zeros).collect();
    let channel = match job.group_filters() {
        1 => filter,
        multiplier => k.divisor(multiplier).div_rem(filter).0,
    };
    let corner = |(axis, &position): (&ConvAxis, &Index<'k>)| {
        position * k.size(axis.stride) - k.signed(axis.padding)
    };
    let corner: Vec<_> = job.axes.iter().zip(&at[1..]).map(corner).collect();
    let lengths = job.images.shape()[FIRST_SPATIAL..].iter();
    let lengths: Vec<_> = lengths.map(|&len| k.size(len)).collect();
    let within = |axis: usize, place: Index<'k>| is_within(place, lengths[axis]);

    let ConvAxis { stride, dilation, .. } = job.axes[last];
    let pairs = || (0..strip.pixels).flat_map(|pixel| (0..strip.taps).map(move |tap| (pixel, tap)));
    let distance = |(pixel, tap): (usize, usize)| pixel * stride + tap * dilation;
    let distances: BTreeSet<usize> = pairs().map(distance).collect();
    let window = &job.filters.shape()[FIRST_SPATIAL..];
    k.for_range(0, k.size(window.iter().product()), strip.taps, |first_tap| {
        let mut taps = constant_coordinates(first_tap, window);
        if strip.taps == window[last] {
            taps[last] = k.fixed(0);
        }
        let place = |axis: usize| corner[axis] + taps[axis] * job.axes[axis].dilation;
        let place: Vec<_> = (0..=last).map(place).collect();
        let has_line = (1..last).fold(within(0, place[0]), |all, i| all & within(i, place[i]));
        k.when(has_line, || {
            let weights = |tap: usize| {
                let at = [&[filter], &taps[..last], &[taps[last] + tap]].concat();
                let address = filters.address(&at);
                let run = filters.tensor.widest_vector(0, strip.channels);
                let loads = (0..strip.channels).step_by(run);
                let loads = loads.map(|i| address.at(filters.strides[0] * i).load_vector(run));
                loads.flat_map(|stored| widened(filters, stored)).collect::<Vec<_>>()
            };
            let weights: Vec<_> = (0..strip.taps).map(weights).collect();
            let line = images.position(&[&at[..1], &place, &[channel]].concat());
            for &ahead in &distances {
                let inside = within(last, place[last] + ahead);
                let position = line + images.strides[1 + last] * ahead;
                let address = images.base.at(inside.select(position, images.position(&[])));
                let x = widened(images, masked(Some(inside), address.load_vector(strip.channels)));
                for (pixel, tap) in pairs().filter(|&pair| distance(pair) == ahead) {
                    for ((sum, &x), &weight) in sums[pixel].iter().zip(&x).zip(&weights[tap]) {
                        sum.update(|sum| x.mul_add(weight, sum));
                    }
                }
            }
        });
    });
    sums
}

/// The components of a vector from `view`, in the type of the sums.
fn widened<'k>(view: &View<'k>, stored: Value<'k>) -> Vec<Value<'k>> {
    let sum = storage::computed_as(view.dtype().accumulated_as());
    let widen = |x| storage::widen(view.dtype(), x).cast_to(sum);
    stored.components().into_iter().map(widen).collect()
}
