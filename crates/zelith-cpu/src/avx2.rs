//! What the loops that widen weights or keys in AVX2's registers share.

use std::arch::x86_64::*;

use bytemuck::cast;
use zelith_ops::DType;

/// The floats of a register.
pub(crate) const LANES: usize = 8;

/// Whether these loops take elements of `dtype`.
pub(crate) fn widens(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// Evaluates `$body` with `$widen` turning the bytes of [`LANES`] elements into a register, for a
/// type that these loops [take](widens). Each type gets a loop of its own, with its closure inlined.
macro_rules! with_widening {
    ($dtype:expr, $widen:ident => $body:expr) => {
        match $dtype {
            zelith_ops::DType::F32 => {
                let $widen = |bytes: [u8; 32]| bytemuck::cast(bytes);
                $body
            }
            zelith_ops::DType::F16 => {
                let $widen =
                    |bytes: [u8; 16]| std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(bytes));
                $body
            }
            _ => {
                let $widen = |bytes: [u8; 16]| $crate::avx2::widen_bf16(bytemuck::cast(bytes));
                $body
            }
        }
    };
}

pub(crate) use with_widening;

/// Whether this processor has AVX2, FMA and F16C.
#[inline]
pub(crate) fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub(crate) fn widen_bf16(halves: __m128i) -> __m256 {
    cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves)))
}

/// The sum of all lanes.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub(crate) fn total(lanes: __m256) -> f32 {
    let four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}

/// The last values of a slice, followed by zeros.
#[inline]
pub(crate) fn padded<T: Copy + Default, const N: usize>(values: &[T]) -> [T; N] {
    let mut all = [T::default(); N];
    all[..values.len()].copy_from_slice(values);
    all
}
