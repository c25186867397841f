//! The vector instructions that products with block formats are built from.

mod avx2;
mod avx512;
mod shared;

use bytemuck::Pod;
pub(super) use {avx2::Avx2, avx512::Avx512, shared::fetch};

/// The most lanes of a vector.
pub(super) const MAX_LANES: usize = 16;

/// In a pattern of [`Simd::pick_bytes`], a byte of zero.
pub(super) const NO_BYTE: u8 = 0x80;

/// A set of instructions. A value exists only on a processor that has them.
///
/// A lane is a word of 32 bits, which each method reads as an integer, a float or four bytes. The
/// methods are fast only inside [`Simd::run`], and where all that calls them is inlined there.
pub(super) trait Simd: Copy + Sync {
    type Vector: Pod;
    const LANES: usize = size_of::<Self::Vector>() / 4;
    /// Whether [`Simd::dot`] overflows for codes above 128.
    const SATURATES: bool;

    /// Calls `work`, compiled for these instructions.
    fn run(self, work: impl FnOnce());

    fn splat(self, word: u32) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_left(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn shift_right(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn shift_right_signed(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn max_signed(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Byte `i` of each lane becomes its byte `pattern[i]`.
    fn pick_bytes(self, a: Self::Vector, pattern: [u8; 4]) -> Self::Vector;
    /// Each byte, which is below 16, becomes that entry of `table`.
    fn look_up(self, a: Self::Vector, table: [u8; 16]) -> Self::Vector;
    /// Sets `bit`, which is clear, in those bytes of `a` where `flags` has the one bit of `masks`.
    fn set_where(
        self,
        a: Self::Vector,
        bit: u8,
        flags: Self::Vector,
        masks: [u8; 4],
    ) -> Self::Vector;

    /// Adds the four products of unsigned bytes `codes` and signed bytes `x`, which are not -128.
    fn dot(self, sum: Self::Vector, codes: Self::Vector, x: Self::Vector) -> Self::Vector;
    /// Two of [`Simd::dot`]. In a set that saturates, the codes must be below 64.
    #[inline(always)]
    fn two_dots(
        self,
        sum: Self::Vector,
        codes: [Self::Vector; 2],
        x: [Self::Vector; 2],
    ) -> Self::Vector {
        self.dot(self.dot(sum, codes[0], x[0]), codes[1], x[1])
    }
    /// As [`Simd::dot`] with 128 taken from each code. Only a set that saturates has it.
    fn centred_dot(
        self,
        _sum: Self::Vector,
        _codes: Self::Vector,
        _x: Self::Vector,
    ) -> Self::Vector {
        unreachable!("these instructions take any code as it is")
    }

    /// Converts signed integers to floats.
    fn to_float(self, a: Self::Vector) -> Self::Vector;
    /// Converts the `f16` in each lane's low half, whose high half is zero.
    fn widen_f16(self, a: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a · b + sum`.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;

    /// Reads four words from each of [`Simd::LANES`] rows that lie `pitch` bytes apart. Vector `i`
    /// has word `i` of each row.
    ///
    /// # Safety
    ///
    /// Those bytes can be read.
    unsafe fn transpose_4(self, first: *const u8, pitch: usize) -> [Self::Vector; 4];

    /// As [`Simd::transpose_4`] for a cache line of each row.
    ///
    /// # Safety
    ///
    /// Those bytes can be read.
    #[inline(always)]
    unsafe fn transpose_16(self, first: *const u8, pitch: usize, out: &mut [Self::Vector; 16]) {
        for (quarter, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
            // SAFETY: these bytes are among those that the caller vouches for.
            *out = unsafe { self.transpose_4(first.add(16 * quarter), pitch) };
        }
    }

    #[inline(always)]
    fn splat_float(self, value: f32) -> Self::Vector {
        self.splat(value.to_bits())
    }

    /// `a >> shift & mask`.
    #[inline(always)]
    fn field(self, a: Self::Vector, shift: u32, mask: u32) -> Self::Vector {
        self.and(self.shift_right(a, shift), self.splat(mask))
    }
}
