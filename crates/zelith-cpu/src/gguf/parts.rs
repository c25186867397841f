//! Moves fields of a few bits between GGUF's order and that of a plane.

/// The planes and tables of a format, as they grow.
pub(super) struct Parts(pub Vec<Vec<u8>>);

impl Parts {
    /// Appends bytes that need no change.
    #[inline(always)]
    pub fn copy(&mut self, part: usize, bytes: &[u8]) {
        self.0[part].extend_from_slice(bytes);
    }

    /// Appends `LEN` bytes of fields that GGUF has [striped](unstripe) to a plane, in which
    /// neighbours share a byte.
    #[inline(always)]
    pub fn plane<const BITS: usize, const STRIPE: usize, const LEN: usize>(
        &mut self,
        part: usize,
        striped: &[u8],
    ) {
        let mut plane = [0; LEN];
        let (striped, _) = striped[..LEN].as_chunks::<STRIPE>();
        for (stripe, out) in striped.iter().zip(plane.as_chunks_mut::<STRIPE>().0) {
            for (field, out) in out.chunks_exact_mut(STRIPE * BITS / 8).enumerate() {
                gather::<BITS>(stripe, field * BITS, out);
            }
        }
        self.copy(part, &plane);
    }
}

/// Packs the field at `shift` of each byte, with the earliest in the lowest bits. It works on words,
/// so that the loops become vector instructions.
#[inline(always)]
fn gather<const BITS: usize>(bytes: &[u8], shift: usize, out: &mut [u8]) {
    match BITS {
        // The compiler leaves short stripes scalar, at a third of the speed.
        #[cfg(target_arch = "x86_64")]
        4 => {
            use std::arch::x86_64::*;
            for (out, &bytes) in
                out.as_chunks_mut::<8>().0.iter_mut().zip(bytes.as_chunks::<16>().0)
            {
                // SAFETY: every x86-64 processor has SSE2.
                *out = unsafe {
                    let shifted =
                        _mm_srl_epi16(bytemuck::cast(bytes), _mm_cvtsi32_si128(shift as i32));
                    let fields = _mm_and_si128(shifted, _mm_set1_epi8(15));
                    let pairs = _mm_or_si128(fields, _mm_srli_epi16::<4>(fields));
                    let pairs = _mm_and_si128(pairs, _mm_set1_epi16(255));
                    _mm_cvtsi128_si64(_mm_packus_epi16(pairs, pairs)).to_le_bytes()
                };
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        4 => {
            for (out, &pair) in out.iter_mut().zip(bytes.as_chunks().0) {
                let fields = u16::from_le_bytes(pair) >> shift & 0x0f0f;
                *out = (fields | fields >> 4) as u8;
            }
        }
        2 => {
            for (out, &four) in out.iter_mut().zip(bytes.as_chunks().0) {
                let fields = u32::from_le_bytes(four) >> shift & 0x0303_0303;
                let pairs = fields | fields >> 6;
                *out = (pairs | pairs >> 12) as u8;
            }
        }
        _ => {
            for (out, &eight) in out.iter_mut().zip(bytes.as_chunks().0) {
                let fields = u64::from_le_bytes(eight) >> shift & 0x0101_0101_0101_0101;
                // The product moves the bit of byte `i` to bit `56 + i`, and nothing carries.
                *out = (fields.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            }
        }
    }
}

/// Field `i` of bytes in stripes: the lowest `bits` of a stripe's bytes are its first fields, the
/// next bits its next fields, and so on.
#[inline(always)]
pub(super) fn unstripe(stripe: &[u8], bits: usize, i: usize) -> u8 {
    stripe[i % stripe.len()] >> (i / stripe.len() * bits) & ((1 << bits) - 1)
}
