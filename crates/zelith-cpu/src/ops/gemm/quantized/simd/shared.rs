//! What the sets of instructions share.

use std::arch::x86_64::{__m128i, _MM_HINT_T0, _mm_prefetch};

use bytemuck::cast;

/// Defines methods whose bodies need the instructions that `self` stands for.
macro_rules! methods {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> Self::Vector {
            // SAFETY: `self` is made only where its instructions were found.
            unsafe { $body }.into()
        }
    )*};
}

pub(super) use methods;

/// For each lane of 128 bits, the shuffle that applies `pattern` to each of its words.
#[inline(always)]
pub(super) fn shuffle_of(pattern: [u8; 4]) -> __m128i {
    let word = u32::from_le_bytes(pattern);
    cast([word, word + 0x0404_0404, word + 0x0808_0808, word + 0x0c0c_0c0c])
}

/// The start of every fourth row, from which one instruction addresses the next three.
///
/// Each is hidden from the compiler, which would otherwise keep a pointer to every row on the stack.
#[inline(always)]
pub(super) fn every_fourth<const N: usize>(first: *const u8, pitch: usize) -> [*const u8; N] {
    let mut starts = [first; N];
    for nth in 0..N {
        let mut start = if nth == 0 { first } else { starts[nth - 1].wrapping_add(4 * pitch) };
        // SAFETY: it is only a comment.
        unsafe {
            std::arch::asm!("/* {} */", inout(reg) start, options(pure, readonly, nostack, preserves_flags))
        };
        starts[nth] = start;
    }
    starts
}

/// Asks for a cache line that will be read soon.
#[inline(always)]
pub(in super::super) fn fetch(address: *const u8) {
    // SAFETY: a prefetch is a hint, which takes any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}
