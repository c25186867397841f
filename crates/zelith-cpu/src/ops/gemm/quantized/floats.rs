//! Activations that stay floats, in blocks of 32 and in the order of the codes that they meet.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};

use super::codes::{BLOCK, place_of};
use super::kernel::{AT_ONCE, Block, Kernel};
use super::simd::{NO_BYTE, Simd};

/// Activations as they are.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Floats {
    values: [f32; BLOCK],
    totals: [f32; 2],
}

// SAFETY: all fields are numbers of four bytes, so any bits will do and there is no padding.
unsafe impl Zeroable for Floats {}
// SAFETY: as above.
unsafe impl Pod for Floats {}

/// A block in the order of its quads.
#[inline(always)]
fn arranged(block: &[f32; BLOCK], bits: usize) -> [f32; BLOCK] {
    match bits {
        2 => from_fn(|at| block[place_of(2, at / 4, at % 4)]),
        4 => from_fn(|at| block[place_of(4, at / 4, at % 4)]),
        _ => *block,
    }
}

impl<S: Simd> Block<S> for Floats {
    type Weights = S::Vector;
    const STEPS: usize = 8;
    const SATURATES: bool = false;

    fn fill(kernel: &Kernel<S>, blocks: &mut [Self], values: &[[f32; BLOCK]; AT_ONCE]) {
        for (block, values) in blocks.iter_mut().zip(values) {
            let [low, high] =
                [0, BLOCK / 2].map(|at| values[at..][..BLOCK / 2].iter().sum::<f32>());
            let totals = if kernel.in_halves { [low, high] } else { [low + high; 2] };
            *block = Self { values: arranged(values, kernel.bits), totals };
        }
    }

    #[inline(always)]
    fn start(&self, simd: S, _: usize) -> S::Vector {
        simd.splat(0)
    }

    #[inline(always)]
    fn weights(simd: S, pair: [S::Vector; 2], step: usize, zero: S::Vector) -> S::Vector {
        let code = simd.pick_bytes(pair[step / 4], [step as u8 % 4, NO_BYTE, NO_BYTE, NO_BYTE]);
        simd.sub(simd.to_float(code), zero)
    }

    #[inline(always)]
    fn add<const WIDE: bool>(
        &self,
        simd: S,
        sum: S::Vector,
        values: S::Vector,
        step: usize,
    ) -> S::Vector {
        simd.mul_add(values, simd.splat_float(self.values[step]), sum)
    }

    #[inline(always)]
    fn finish(&self, _: S, sum: S::Vector) -> S::Vector {
        sum
    }

    #[inline(always)]
    fn total(&self, half: usize) -> f32 {
        self.totals[half]
    }
}
