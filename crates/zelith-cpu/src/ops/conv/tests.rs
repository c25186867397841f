//! Convolutions against their definition in exact integers, with each set of instructions that this
//! processor has.

use fastrand::Rng;
use zelith_ops::{Conv, ConvAxis, DType, Expr};
use zelith_rigs::for_each_index;

use super::{floats, integers};
use crate::microkernel::{for_f32, for_f64, for_i16_pairs};
use crate::ops::samples::{Sample, sums, values_of};

#[derive(Debug)]
struct Case {
    batch: usize,
    groups: usize,
    /// Of each group, as are `filters`.
    channels: usize,
    filters: usize,
    /// Each with its pixels, taps and outputs.
    axes: Vec<(ConvAxis, [usize; 3])>,
}

/// An axis of `stride`, `dilation`, `input_dilation`, `padding`, and as many outputs as fit.
fn axis(pixels: usize, taps: usize, steps: [usize; 3], padding: isize) -> (ConvAxis, [usize; 3]) {
    let [stride, dilation, input_dilation] = steps;
    let padded = (pixels.saturating_sub(1) * input_dilation + 1).saturating_add_signed(2 * padding);
    let outputs = padded.saturating_sub(taps.saturating_sub(1) * dilation + 1) / stride + 1;
    (ConvAxis { stride, dilation, input_dilation, padding }, [pixels, taps, outputs])
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let (rank, is_transposed) = (rng.usize(2..=3), rng.usize(..3) == 0);
        let axes = (0..rank).map(|place| {
            if rng.usize(..5) == 0 {
                return axis(rng.usize(1..6), 1, [1; 3], 0);
            }
            let mut steps = [0; 3].map(|_| if rng.bool() { 1 } else { rng.usize(1..5) });
            steps[2] = if is_transposed { steps[2] } else { 1 };
            let pixels = rng.usize(1..if place == rank - 1 { 30 } else { 14 - 3 * rank });
            let (steps, mut lengths) = axis(pixels, rng.usize(1..5), steps, rng.isize(-2..4));
            // The caller may ask for outputs that meet nothing.
            lengths[2] += rng.usize(..2);
            (steps, lengths)
        });
        let axes = axes.collect();
        let [channels, filters] =
            [5, 10].map(|most| if rng.bool() { 1 } else { rng.usize(1..most) });
        Self { batch: rng.usize(1..3), groups: rng.usize(1..4), channels, filters, axes }
    }

    /// One of the three lengths along each axis, after two others.
    fn shape(&self, first: [usize; 2], length: usize) -> Vec<usize> {
        first.into_iter().chain(self.axes.iter().map(|(_, lengths)| lengths[length])).collect()
    }

    fn definition(&self, images: &Sample, filters: &Sample, output: &[usize]) -> i64 {
        let (mut sum, mut pixel) = (0, output.to_vec());
        for_each_index(&[&[1], &filters.layout.shape[1..]].concat(), |tap| {
            for (place, (steps, [pixels, ..])) in (2..).zip(&self.axes) {
                let spaced = (output[place] * steps.stride + tap[place] * steps.dilation) as isize;
                let Ok(spaced) = usize::try_from(spaced - steps.padding) else { return };
                pixel[place] = spaced / steps.input_dilation;
                if spaced % steps.input_dilation != 0 || pixel[place] >= *pixels {
                    return;
                }
            }
            pixel[1] = output[1] / self.filters * self.channels + tap[1];
            let mut weight = [0; 5];
            weight[..tap.len()].copy_from_slice(tap);
            weight[0] = output[1];
            sum += images.at(&pixel) * filters.at(&weight);
        });
        sum
    }

    fn check(&self, rng: &mut Rng, types: [DType; 2]) {
        let Self { batch, groups, channels, filters, .. } = *self;
        let shapes = [
            self.shape([batch, groups * channels], 0),
            self.shape([groups * filters, channels], 1),
        ];
        let [images, weights] = [0, 1].map(|input| {
            let shuffled = rng.usize(..4) == 0;
            Sample::new(rng, types[input], &shapes[input], values_of(types[input]), shuffled)
        });
        let (shape, mut want) = (self.shape([batch, groups * filters], 2), Vec::new());
        for_each_index(&shape, |at| want.push(self.definition(&images, &weights, at) as f64));

        let axes = self.axes.iter().map(|&(steps, _)| steps).collect();
        let conv = &Conv { axes, groups, epilogue: Expr::computed() };
        macro_rules! check {
            ($kernels:expr, $convolve:ident) => {
                for kernel in $kernels {
                    let got = sums([&images, &weights], &shape, |operands, target| {
                        $convolve(kernel, conv, operands, target)
                    });
                    assert!(got == want, "{self:?} of {types:?} with {} lanes", kernel.lanes);
                }
            };
        }
        match types[0].accumulated_as() {
            DType::F32 => check!(for_f32(), floats),
            DType::F64 => check!(for_f64(), floats),
            _ => check!(for_i16_pairs(), integers),
        }
    }
}

#[test]
fn any_attributes_types_and_strides() {
    use DType::{F16, F32, F64, I8, U8};
    let rng = &mut Rng::with_seed(1);
    for types in [[F32; 2], [F32; 2], [F16; 2], [F64; 2], [U8, I8], [I8, U8]].repeat(70) {
        Case::random(rng).check(rng, types);
    }
}

#[test]
fn sizes_that_take_several_tiles_copies_or_phases() {
    let (none, plain) =
        (axis(1, 1, [1; 3], 0), |pixels, taps, padding| axis(pixels, taps, [1; 3], padding));
    let case = |groups, channels, filters, axes: &[_]| Case {
        batch: 1,
        groups,
        channels,
        filters,
        axes: axes.to_vec(),
    };
    let cases = [
        // Depthwise, with several tiles to an image, and with several images to a tile.
        case(2, 1, 1, &[plain(70, 3, 1), plain(90, 5, 2)]),
        case(150, 1, 1, &[plain(9, 3, 1), axis(20, 3, [2, 1, 1], 1)]),
        // Many channels, and many filters.
        case(1, 70, 3, &[plain(7, 3, 1), plain(7, 3, 1)]),
        case(1, 2, 270, &[plain(19, 3, 1), plain(18, 2, 1)]),
        // Long rows, long filters, and taps that lie far apart.
        case(1, 2, 2, &[plain(2, 2, 1), plain(5000, 3, 1)]),
        case(1, 1, 2, &[none, plain(2300, 2000, 0)]),
        case(1, 1, 2, &[none, axis(3000, 400, [160, 1, 1], 200)]),
        case(1, 2, 1, &[axis(90, 3, [1, 40, 1], 40), axis(300, 3, [1, 120, 1], 120)]),
        // Upsampling, and an inverse STFT that is longer than a task.
        case(1, 3, 2, &[axis(9, 2, [1, 1, 2], 1), axis(40, 4, [1, 1, 2], 2)]),
        case(1, 2, 1, &[none, axis(600, 64, [1, 1, 16], 63)]),
        // Nothing to sum.
        case(2, 0, 2, &[plain(3, 2, 0), plain(3, 2, 0)]),
        case(1, 2, 2, &[plain(0, 2, 2), plain(3, 2, 0)]),
    ];
    let rng = &mut Rng::with_seed(2);
    // Tiles are cut to suit the number of threads.
    for (threads, types) in
        [(1, [DType::F32; 2]), (16, [DType::F32; 2]), (2, [DType::U8, DType::I8])]
    {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| cases.iter().for_each(|case| case.check(rng, types)));
    }
}
