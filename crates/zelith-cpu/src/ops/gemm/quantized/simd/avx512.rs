//! AVX-512 with VNNI.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable, cast};

use super::Simd;
use super::shared::{every_fourth, methods, shuffle_of};

#[derive(Clone, Copy)]
pub(in super::super) struct Avx512(());

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in super::super) struct Zmm(__m512i);

// SAFETY: any 64 bytes are a vector.
unsafe impl Zeroable for Zmm {}
// SAFETY: as above, and it has no padding.
unsafe impl Pod for Zmm {}

impl From<__m512i> for Zmm {
    #[inline(always)]
    fn from(vector: __m512i) -> Self {
        Self(vector)
    }
}

impl Avx512 {
    pub fn new() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self(()))
    }
}

/// Transposes the words of four vectors within each lane of 128 bits.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose_in_lanes([a, b, c, d]: [__m512i; 4]) -> [Zmm; 4] {
    let (ab_low, ab_high) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    let (cd_low, cd_high) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
    [
        Zmm(_mm512_unpacklo_epi64(ab_low, cd_low)),
        Zmm(_mm512_unpackhi_epi64(ab_low, cd_low)),
        Zmm(_mm512_unpacklo_epi64(ab_high, cd_high)),
        Zmm(_mm512_unpackhi_epi64(ab_high, cd_high)),
    ]
}

impl Simd for Avx512 {
    type Vector = Zmm;
    const SATURATES: bool = false;

    #[inline(always)]
    fn run(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx512bw,avx512vnni")]
        fn with_avx512(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `new` found these features.
        unsafe { with_avx512(work) }
    }

    methods! {
        fn splat(word: u32) { _mm512_set1_epi32(word as i32) }
        fn and(a: Zmm, b: Zmm) { _mm512_and_si512(a.0, b.0) }
        fn or(a: Zmm, b: Zmm) { _mm512_or_si512(a.0, b.0) }
        fn shift_left(a: Zmm, bits: u32) { _mm512_sllv_epi32(a.0, _mm512_set1_epi32(bits as i32)) }
        fn shift_right(a: Zmm, bits: u32) { _mm512_srlv_epi32(a.0, _mm512_set1_epi32(bits as i32)) }
        fn shift_right_signed(a: Zmm, bits: u32) {
            _mm512_srav_epi32(a.0, _mm512_set1_epi32(bits as i32))
        }
        fn max_signed(a: Zmm, b: Zmm) { _mm512_max_epi32(a.0, b.0) }
        fn pick_bytes(a: Zmm, pattern: [u8; 4]) {
            _mm512_shuffle_epi8(a.0, _mm512_broadcast_i32x4(shuffle_of(pattern)))
        }
        fn look_up(a: Zmm, table: [u8; 16]) {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(table)), a.0)
        }
        fn set_where(a: Zmm, bit: u8, flags: Zmm, masks: [u8; 4]) {
            let is_set = _mm512_test_epi8_mask(flags.0, _mm512_set1_epi32(cast(masks)));
            _mm512_mask_add_epi8(a.0, is_set, a.0, _mm512_set1_epi8(bit as i8))
        }
        fn dot(sum: Zmm, codes: Zmm, x: Zmm) { _mm512_dpbusd_epi32(sum.0, codes.0, x.0) }
        fn to_float(a: Zmm) { _mm512_castps_si512(_mm512_cvtepi32_ps(a.0)) }
        fn widen_f16(a: Zmm) { _mm512_castps_si512(_mm512_cvtph_ps(_mm512_cvtepi32_epi16(a.0))) }
        fn sub(a: Zmm, b: Zmm) {
            _mm512_castps_si512(_mm512_sub_ps(_mm512_castsi512_ps(a.0), _mm512_castsi512_ps(b.0)))
        }
        fn mul(a: Zmm, b: Zmm) {
            _mm512_castps_si512(_mm512_mul_ps(_mm512_castsi512_ps(a.0), _mm512_castsi512_ps(b.0)))
        }
        fn div(a: Zmm, b: Zmm) {
            _mm512_castps_si512(_mm512_div_ps(_mm512_castsi512_ps(a.0), _mm512_castsi512_ps(b.0)))
        }
        fn mul_add(a: Zmm, b: Zmm, sum: Zmm) {
            let (a, b) = (_mm512_castsi512_ps(a.0), _mm512_castsi512_ps(b.0));
            _mm512_castps_si512(_mm512_fmadd_ps(a, b, _mm512_castsi512_ps(sum.0)))
        }
    }

    #[inline(always)]
    unsafe fn transpose_4(self, first: *const u8, pitch: usize) -> [Zmm; 4] {
        // SAFETY: `new` found the instructions, and the caller vouches for the bytes.
        unsafe {
            let starts: [_; 4] = every_fourth(first, pitch);
            let mut rows = [_mm512_setzero_si512(); 4];
            for (row, out) in rows.iter_mut().enumerate() {
                let at = |lane: usize| starts[lane].add(row * pitch).cast();
                let low = _mm512_castsi256_si512(_mm256_loadu2_m128i(at(1), at(0)));
                *out = _mm512_inserti64x4::<1>(low, _mm256_loadu2_m128i(at(3), at(2)));
            }
            transpose_in_lanes(rows)
        }
    }

    /// With half a line in each load, rows that share a set of the cache are fetched less often.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "a row goes to both quarters")]
    unsafe fn transpose_16(self, first: *const u8, pitch: usize, out: &mut [Zmm; 16]) {
        // SAFETY: as above.
        unsafe {
            let starts: [_; 4] = every_fourth(first, pitch);
            for (half, out) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                let mut quarters = [[_mm512_setzero_si512(); 4]; 2];
                for row in 0..4 {
                    let at = |lane: usize| starts[lane].add(row * pitch + 32 * half).cast();
                    let low = _mm512_castsi256_si512(_mm256_loadu_si256(at(0)));
                    let low = _mm512_inserti64x4::<1>(low, _mm256_loadu_si256(at(1)));
                    let high = _mm512_castsi256_si512(_mm256_loadu_si256(at(2)));
                    let high = _mm512_inserti64x4::<1>(high, _mm256_loadu_si256(at(3)));
                    quarters[0][row] = _mm512_shuffle_i32x4::<0b10_00_10_00>(low, high);
                    quarters[1][row] = _mm512_shuffle_i32x4::<0b11_01_11_01>(low, high);
                }
                out[..4].copy_from_slice(&transpose_in_lanes(quarters[0]));
                out[4..].copy_from_slice(&transpose_in_lanes(quarters[1]));
            }
        }
    }
}
