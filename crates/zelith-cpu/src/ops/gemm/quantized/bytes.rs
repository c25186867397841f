//! Activations that are rounded to bytes, with a scale for each block as in GGUF's `Q8_0`.

use bytemuck::{Pod, Zeroable, cast_slice};

use super::codes::{BLOCK, QUADS, place_of};
use super::kernel::{AT_ONCE, Block, Kernel};
use super::simd::Simd;
use crate::math::ROUNDER;

/// A block of smaller values is scaled as if it held this one, so that its scale has an inverse.
const LEAST_MAGNITUDE: f32 = 1e-30;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bytes {
    quads: [u32; QUADS],
    scale: f32,
    /// Takes the codes' zero out of the dot product, at no cost to the loop.
    starts: [i32; 2],
    totals: [f32; 2],
}

// SAFETY: all fields are numbers of four bytes, so any bits will do and there is no padding.
unsafe impl Zeroable for Bytes {}
// SAFETY: as above.
unsafe impl Pod for Bytes {}

/// Fills at most a vector of blocks, each in a lane of its own.
#[inline(always)]
fn quantize<S: Simd>(kernel: &Kernel<S>, blocks: &mut [Bytes], values: &[[f32; BLOCK]]) {
    let (simd, zero) = (kernel.simd, kernel.simd.splat(0));
    assert!(values.len() == S::LANES && blocks.len() <= S::LANES);
    let mut terms = [[zero; BLOCK / 2]; 2];
    for (half, out) in terms.iter_mut().enumerate() {
        let first = values.as_flattened()[half * BLOCK / 2..].as_ptr().cast();
        // SAFETY: there is a block for each lane, and half of one is 16 words.
        unsafe { simd.transpose_16(first, size_of::<[f32; BLOCK]>(), out) };
    }
    let terms = terms.as_flattened();
    // As integers, magnitudes keep their order, and NaN is above all and so reaches the scale.
    let mut largest = simd.splat_float(LEAST_MAGNITUDE);
    for &term in terms {
        largest = simd.max_signed(largest, simd.and(term, simd.splat(u32::MAX >> 1)));
    }
    let inverse = simd.div(simd.splat_float(127.0), largest);
    let (mut quads, mut sums) = ([zero; QUADS], [zero; 2]);
    for (quad, out) in quads.iter_mut().enumerate() {
        let (first, step) = (place_of(kernel.bits, quad, 0), place_of(kernel.bits, 0, 1));
        for byte in 0..4 {
            let term = terms[(first + byte * step) % BLOCK];
            let code =
                simd.and(simd.mul_add(term, inverse, simd.splat_float(ROUNDER)), simd.splat(0xff));
            *out = simd.or(*out, simd.shift_left(code, 8 * byte as u32));
        }
        let sum = &mut sums[quad / (QUADS / 2)];
        *sum = simd.dot(*sum, simd.splat(0x0101_0101), *out);
    }
    let scales = [simd.mul(largest, simd.splat_float(1.0 / 127.0))];
    let (quads, scales, sums): (&[u32], &[f32], &[i32]) =
        (cast_slice(&quads), cast_slice(&scales), cast_slice(&sums));
    for (lane, block) in blocks.iter_mut().enumerate() {
        let (scale, low, high) = (scales[lane], sums[lane], sums[S::LANES + lane]);
        let sums = if kernel.in_halves { [low, high] } else { [low + high; 2] };
        *block = Bytes {
            quads: std::array::from_fn(|quad| quads[quad * S::LANES + lane]),
            scale,
            starts: sums.map(|sum| -kernel.zero * sum),
            totals: sums.map(|sum| sum as f32 * scale),
        };
    }
}

impl<S: Simd> Block<S> for Bytes {
    type Weights = [S::Vector; 2];
    const STEPS: usize = 1;
    const SATURATES: bool = S::SATURATES;

    fn fill(kernel: &Kernel<S>, blocks: &mut [Self], values: &[[f32; BLOCK]; AT_ONCE]) {
        kernel.simd.run(
            #[inline(always)]
            || {
                for (blocks, values) in
                    blocks.chunks_mut(S::LANES).zip(values.chunks_exact(S::LANES))
                {
                    quantize(kernel, blocks, values);
                }
            },
        );
    }

    #[inline(always)]
    fn start(&self, simd: S, half: usize) -> S::Vector {
        simd.splat(self.starts[half] as u32)
    }

    #[inline(always)]
    fn weights(_: S, pair: [S::Vector; 2], _: usize, _: S::Vector) -> Self::Weights {
        pair
    }

    #[inline(always)]
    fn add<const WIDE: bool>(
        &self,
        simd: S,
        sum: S::Vector,
        codes: Self::Weights,
        step: usize,
    ) -> S::Vector {
        let x = [simd.splat(self.quads[2 * step]), simd.splat(self.quads[2 * step + 1])];
        if WIDE {
            simd.centred_dot(simd.centred_dot(sum, codes[0], x[0]), codes[1], x[1])
        } else {
            simd.two_dots(sum, codes, x)
        }
    }

    #[inline(always)]
    fn finish(&self, simd: S, sum: S::Vector) -> S::Vector {
        simd.mul(simd.to_float(sum), simd.splat_float(self.scale))
    }

    #[inline(always)]
    fn total(&self, half: usize) -> f32 {
        self.totals[half]
    }
}
