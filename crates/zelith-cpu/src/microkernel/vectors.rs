//! The vector instructions that the microkernel is built from, and which of them this processor has.

use super::blocks::{self, Stack, Vectors};
use super::{Microkernel, Product};

/// Defines a function that gives the microkernel of these instructions, if the processor has them.
macro_rules! microkernel {
    (
        $name:ident($($feature:tt),*): $word:ty, $vector:ty, $height:literal by $width:expr,
        $splat:expr, $add:expr, |$sum:ident, $a:ident, $b:ident| $add_product:expr
    ) => {
        pub fn $name() -> Option<Microkernel<$word>> {
            struct Instructions;

            #[allow(unused_unsafe)]
            impl Vectors for Instructions {
                type Word = $word;
                type Vector = $vector;
                const HEIGHT: usize = $height;
                const WIDTH: usize = $width;

                #[inline(always)]
                unsafe fn splat(word: $word) -> $vector {
                    // SAFETY: the caller knows that the processor has the instruction.
                    unsafe { $splat(word) }
                }

                #[inline(always)]
                unsafe fn add(a: $vector, b: $vector) -> $vector {
                    // SAFETY: as above.
                    unsafe { $add(a, b) }
                }

                #[inline(always)]
                unsafe fn add_product($sum: $vector, $a: $vector, $b: $vector) -> $vector {
                    // SAFETY: as above.
                    unsafe { $add_product }
                }
            }

            $(#[target_feature(enable = $feature)])*
            unsafe fn sum_stack(product: &mut Product<$word>, stack: Stack<$word>) {
                // SAFETY: the caller's promises are the ones that it asks for.
                unsafe { blocks::sum_stack::<Instructions>(product, stack) }
            }

            let found: &[bool] = &[$(is_x86_feature_detected!($feature)),*];
            let lanes = size_of::<$vector>() / size_of::<$word>();
            found.iter().all(|&found| found).then_some(Microkernel { lanes, height: $height, width: $width, sum_stack })
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;

    microkernel!(f32_avx512("avx512f"): f32, __m512, 6 by 4,
        _mm512_set1_ps, _mm512_add_ps, |sum, a, b| _mm512_fmadd_ps(a, b, sum));
    microkernel!(f32_avx2("avx2", "fma"): f32, __m256, 6 by 2,
        _mm256_set1_ps, _mm256_add_ps, |sum, a, b| _mm256_fmadd_ps(a, b, sum));
    microkernel!(f64_avx2("avx2", "fma"): f64, __m256d, 6 by 2,
        _mm256_set1_pd, _mm256_add_pd, |sum, a, b| _mm256_fmadd_pd(a, b, sum));
    microkernel!(quads_avx512("avx512f", "avx512vnni"): i32, __m512i, 6 by 4,
        _mm512_set1_epi32, _mm512_add_epi32, |sum, a, b| _mm512_dpbusd_epi32(sum, a, b));
    microkernel!(quads_avx2("avx2", "avxvnni"): i32, __m256i, 6 by 2,
        _mm256_set1_epi32, _mm256_add_epi32, |sum, a, b| _mm256_dpbusd_avx_epi32(sum, a, b));
    microkernel!(narrow_quads_avx2("avx2"): i32, __m256i, 4 by 2,
        _mm256_set1_epi32, _mm256_add_epi32,
        |sum, a, b| _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1))));
    microkernel!(pairs_avx2("avx2"): i32, __m256i, 6 by 2,
        _mm256_set1_epi32, _mm256_add_epi32,
        |sum, a, b| _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)));
}

/// Arrays, which the compiler turns into the 128-bit vectors that every processor has.
mod portable {
    use std::array::from_fn;

    use num_traits::Float;

    use super::*;

    #[inline(always)]
    fn add<T: Float, const N: usize>(a: [T; N], b: [T; N]) -> [T; N] {
        from_fn(|lane| a[lane] + b[lane])
    }

    /// Where it is no instruction, a fused multiply-add is a slow call.
    #[inline(always)]
    fn add_product<T: Float>(sum: T, a: T, b: T) -> T {
        if cfg!(target_arch = "aarch64") { a.mul_add(b, sum) } else { a * b + sum }
    }

    #[inline(always)]
    fn add_pair(sum: i32, a: i32, b: i32) -> i32 {
        let low = |word: i32| i32::from(word as i16);
        sum.wrapping_add(low(a) * low(b)).wrapping_add((a >> 16) * (b >> 16))
    }

    const WIDTH: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

    microkernel!(f32s(): f32, [f32; 4], 6 by WIDTH,
        |word| [word; 4], add, |sum, a, b| from_fn(|i| add_product(sum[i], a[i], b[i])));
    microkernel!(f64s(): f64, [f64; 2], 6 by WIDTH,
        |word| [word; 2], add, |sum, a, b| from_fn(|i| add_product(sum[i], a[i], b[i])));
    microkernel!(pairs(): i32, [i32; 4], 6 by WIDTH,
        |word| [word; 4], |a: [i32; 4], b: [i32; 4]| from_fn(|i| a[i].wrapping_add(b[i])),
        |sum, a, b| from_fn(|i| add_pair(sum[i], a[i], b[i])));

    /// What `vpdpbusd` does, so that its packing is tested on any processor.
    #[cfg(test)]
    fn add_quad(sum: i32, a: i32, b: i32) -> i32 {
        let factors = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
        factors.fold(sum, |sum, (a, b)| sum.wrapping_add(i32::from(a) * i32::from(b as i8)))
    }

    // These two have the shape of AVX-512's blocks.
    #[cfg(test)]
    microkernel!(wide_quads(): i32, [i32; 16], 6 by 4,
        |word| [word; 16], |a: [i32; 16], b: [i32; 16]| from_fn(|i| a[i].wrapping_add(b[i])),
        |sum, a, b| from_fn(|i| add_quad(sum[i], a[i], b[i])));
    #[cfg(test)]
    microkernel!(wide_f32s(): f32, [f32; 16], 6 by 4,
        |word| [word; 16], add, |sum, a, b| from_fn(|i| add_product(sum[i], a[i], b[i])));
}

/// Those of these microkernels that the processor can run, in order.
macro_rules! available {
    ($($on_x86:ident),*; $($(#[$only:meta])? $anywhere:ident),*) => {{
        let makers: &[fn() -> Option<Microkernel<_>>] =
            &[$(#[cfg(target_arch = "x86_64")] x86::$on_x86,)* $($(#[$only])? portable::$anywhere),*];
        makers.iter().filter_map(|make| make()).collect()
    }};
}

/// The microkernels for `f32`, fastest first. There is always one.
pub(crate) fn for_f32() -> Vec<Microkernel<f32>> {
    available!(f32_avx512, f32_avx2; f32s, #[cfg(test)] wide_f32s)
}

/// As [`for_f32`].
pub(crate) fn for_f64() -> Vec<Microkernel<f64>> {
    available!(f64_avx2; f64s)
}

/// Those whose words hold four `u8` on the left and four `i8` on the right. There may be none.
pub(crate) fn for_byte_quads() -> Vec<Microkernel<i32>> {
    available!(quads_avx512, quads_avx2; #[cfg(test)] wide_quads)
}

/// As [`for_byte_quads`], where each `i8` lies within ±64. Their sums of two products saturate at
/// 16 bits, which 2 · 255 · 64 just avoids.
pub(crate) fn for_narrow_quads() -> Vec<Microkernel<i32>> {
    available!(narrow_quads_avx2;)
}

/// Those whose words hold two `i16`. There is always one.
pub(crate) fn for_i16_pairs() -> Vec<Microkernel<i32>> {
    available!(pairs_avx2; pairs)
}
