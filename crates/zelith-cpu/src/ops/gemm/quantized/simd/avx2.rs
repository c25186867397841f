//! AVX2, with or without the dot products of AVX-VNNI.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::Simd;
use super::shared::{every_fourth, methods, shuffle_of};

#[derive(Clone, Copy)]
pub(in super::super) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn new() -> Option<Self> {
        let found = crate::avx2::is_supported() && (!VNNI || is_x86_feature_detected!("avxvnni"));
        found.then_some(Self(()))
    }
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Vector = __m256i;
    const SATURATES: bool = !VNNI;

    #[inline(always)]
    fn run(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni(work: impl FnOnce()) {
            work();
        }
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `new` found these features.
        unsafe { if VNNI { with_vnni(work) } else { with_avx2(work) } }
    }

    methods! {
        fn splat(word: u32) { _mm256_set1_epi32(word as i32) }
        fn and(a: __m256i, b: __m256i) { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) { _mm256_or_si256(a, b) }
        fn shift_left(a: __m256i, bits: u32) { _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32)) }
        fn shift_right(a: __m256i, bits: u32) { _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32)) }
        fn shift_right_signed(a: __m256i, bits: u32) {
            _mm256_srav_epi32(a, _mm256_set1_epi32(bits as i32))
        }
        fn max_signed(a: __m256i, b: __m256i) { _mm256_max_epi32(a, b) }
        fn pick_bytes(a: __m256i, pattern: [u8; 4]) {
            _mm256_shuffle_epi8(a, _mm256_broadcastsi128_si256(shuffle_of(pattern)))
        }
        fn look_up(a: __m256i, table: [u8; 16]) {
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(table)), a)
        }
        fn set_where(a: __m256i, bit: u8, flags: __m256i, masks: [u8; 4]) {
            let masks = _mm256_set1_epi32(cast(masks));
            let is_set = _mm256_cmpeq_epi8(_mm256_and_si256(flags, masks), masks);
            _mm256_or_si256(a, _mm256_and_si256(is_set, _mm256_set1_epi8(bit as i8)))
        }
        fn dot(sum: __m256i, codes: __m256i, x: __m256i) {
            if VNNI {
                _mm256_dpbusd_avx_epi32(sum, codes, x)
            } else {
                let pairs = _mm256_maddubs_epi16(codes, x);
                _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            }
        }
        fn to_float(a: __m256i) { _mm256_castps_si256(_mm256_cvtepi32_ps(a)) }
        fn widen_f16(a: __m256i) {
            let halves = _mm_packus_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256::<1>(a));
            _mm256_castps_si256(_mm256_cvtph_ps(halves))
        }
        fn sub(a: __m256i, b: __m256i) { _mm256_castps_si256(_mm256_sub_ps(cast(a), cast(b))) }
        fn mul(a: __m256i, b: __m256i) { _mm256_castps_si256(_mm256_mul_ps(cast(a), cast(b))) }
        fn div(a: __m256i, b: __m256i) { _mm256_castps_si256(_mm256_div_ps(cast(a), cast(b))) }
        fn mul_add(a: __m256i, b: __m256i, sum: __m256i) {
            _mm256_castps_si256(_mm256_fmadd_ps(cast(a), cast(b), cast(sum)))
        }
    }

    #[inline(always)]
    unsafe fn transpose_4(self, first: *const u8, pitch: usize) -> [__m256i; 4] {
        // SAFETY: `new` found the instructions, and the caller vouches for the bytes.
        unsafe {
            let starts: [_; 2] = every_fourth(first, pitch);
            let at = |row: usize| starts[row / 4].add(row % 4 * pitch).cast();
            let (a, b) = (_mm256_loadu2_m128i(at(4), at(0)), _mm256_loadu2_m128i(at(5), at(1)));
            let (c, d) = (_mm256_loadu2_m128i(at(6), at(2)), _mm256_loadu2_m128i(at(7), at(3)));
            let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(ab_low, cd_low),
                _mm256_unpackhi_epi64(ab_low, cd_low),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    }

    /// Four products of 63 and 127 fit 16 bits, so the two share their widening.
    #[inline(always)]
    fn two_dots(self, sum: __m256i, codes: [__m256i; 2], x: [__m256i; 2]) -> __m256i {
        if VNNI {
            return self.dot(self.dot(sum, codes[0], x[0]), codes[1], x[1]);
        }
        // SAFETY: `new` found the instructions.
        unsafe {
            let first = _mm256_maddubs_epi16(codes[0], x[0]);
            let both = _mm256_add_epi16(first, _mm256_maddubs_epi16(codes[1], x[1]));
            _mm256_add_epi32(sum, _mm256_madd_epi16(both, _mm256_set1_epi16(1)))
        }
    }

    /// A centred code's sign moves to `x`, which leaves a magnitude of at most 128.
    #[inline(always)]
    fn centred_dot(self, sum: __m256i, codes: __m256i, x: __m256i) -> __m256i {
        // SAFETY: `new` found the instructions.
        unsafe {
            let centred = _mm256_xor_si256(codes, _mm256_set1_epi8(i8::MIN));
            self.dot(sum, _mm256_abs_epi8(centred), _mm256_sign_epi8(x, centred))
        }
    }
}
