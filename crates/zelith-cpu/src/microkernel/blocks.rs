//! The loops over blocks of sums, one for each shape and each set of instructions.

// Iterator adapters would be compiled again for every shape, which doubles a debug build's time.
#![allow(clippy::needless_range_loop)]

use std::hint::black_box;

use bytemuck::Zeroable;
use zelith_ops::DType;

use super::Product;
use crate::lanes::Lane;

/// How many terms are summed between two steps of the prefetch, and in one turn of the loop.
pub(super) const TERMS_PER_STEP: usize = 32;
const TERMS_PER_TURN: usize = 4;

/// One way to multiply and add vectors of words.
///
/// Its functions may be called only on a processor that has their instructions.
pub(super) trait Vectors {
    /// A float; or 32 bits that hold several factors, or one sum of their products.
    type Word: Lane;
    /// Nothing but words.
    type Vector: Copy;
    /// How many rows of sums stay in registers, 4 or 6, and how many vectors of each, 2 or 4.
    const HEIGHT: usize;
    const WIDTH: usize;
    unsafe fn splat(word: Self::Word) -> Self::Vector;
    unsafe fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn add_product(sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
}

/// Blocks of one shape that lie below each other, and where their sums go.
#[derive(Clone, Copy)]
pub(super) struct Stack<T> {
    pub row: usize,
    pub column: usize,
    pub count: usize,
    /// The rows of each block, and the vectors in each row.
    pub height: usize,
    pub width: usize,
    pub out: *mut T,
    /// The distance between rows of `out`.
    pub pitch: usize,
}

/// # Safety
///
/// The processor has `V`'s instructions, and `product` has passed the checks of
/// [`Microkernel::multiply`](super::Microkernel::multiply). Every vector of the blocks starts inside
/// the sums, and `out` has room for all of them.
#[inline(always)]
pub(super) unsafe fn sum_stack<V: Vectors>(product: &mut Product<V::Word>, stack: Stack<V::Word>) {
    macro_rules! shapes {
        ($($height:literal by $($width:literal)*;)*) => {$($(
            if const { $height == 1 || $height <= V::HEIGHT && $width <= V::WIDTH }
                && stack.height == $height
                && stack.width == $width
            {
                // SAFETY: the caller's promises.
                return unsafe { sum_blocks::<V, $height, $width>(product, stack) };
            }
        )*)*};
    }
    shapes!(1 by 8 4 2 1; 6 by 4 2 1; 4 by 4 2 1; 2 by 4 2 1;);
    unreachable!("no block is {} by {}", stack.height, stack.width);
}

/// # Safety
///
/// As for [`sum_stack`].
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn sum_blocks<V: Vectors, const HEIGHT: usize, const WIDTH: usize>(
    product: &mut Product<V::Word>,
    stack: Stack<V::Word>,
) {
    let (left, right) = (product.left, product.right);
    // SAFETY: the checks cover `depth` words of each left row and of the starts, and whole vectors
    // of each right row.
    unsafe {
        let (strip, starts) =
            (right.words.as_ptr().add(stack.column), right.starts.starts.as_ptr());
        for block in 0..stack.count {
            let mut sums = [[V::splat(Zeroable::zeroed()); WIDTH]; HEIGHT];
            let mut rows = [left.bytes.as_ptr().cast::<V::Word>(); HEIGHT];
            for row in 0..HEIGHT {
                rows[row] = rows[row].byte_add((stack.row + block * HEIGHT + row) * left.stride);
            }
            // A compiler that sees how the rows are related derives each from the last, in every term.
            let rows = if const { HEIGHT > 1 } { black_box(rows) } else { rows };
            let mut term = 0;
            while term < right.depth {
                if const { HEIGHT > 1 } {
                    product.prefetch.step();
                }
                let end = right.depth.min(term + TERMS_PER_STEP);
                // Integer sums would be regrouped across the terms of a turn, which spills registers.
                if const { matches!(V::Word::DTYPE, DType::F32) && HEIGHT * WIDTH >= 8 } {
                    while term + TERMS_PER_TURN <= end {
                        for nth in 0..TERMS_PER_TURN {
                            let vectors = strip.add(*starts.add(term).add(nth));
                            add_term::<V, HEIGHT, WIDTH>(&mut sums, &rows, term + nth, vectors);
                        }
                        term += TERMS_PER_TURN;
                    }
                }
                while term < end {
                    add_term::<V, HEIGHT, WIDTH>(
                        &mut sums,
                        &rows,
                        term,
                        strip.add(*starts.add(term)),
                    );
                    term += 1;
                }
            }

            let accumulate = product.accumulate;
            for row in 0..HEIGHT {
                let out = stack.out.add((block * HEIGHT + row) * stack.pitch).cast::<V::Vector>();
                for place in 0..WIDTH {
                    let (out, sum) = (out.add(place), sums[row][place]);
                    out.write_unaligned(if accumulate {
                        V::add(out.read_unaligned(), sum)
                    } else {
                        sum
                    });
                }
            }
        }
    }
}

/// # Safety
///
/// The processor has `V`'s instructions, each of `rows` has the word `term`, and `WIDTH` vectors
/// start at `right`.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn add_term<V: Vectors, const HEIGHT: usize, const WIDTH: usize>(
    sums: &mut [[V::Vector; WIDTH]; HEIGHT],
    rows: &[*const V::Word; HEIGHT],
    term: usize,
    right: *const V::Word,
) {
    // SAFETY: the caller's promises.
    unsafe {
        for row in 0..HEIGHT {
            let factor = V::splat(rows[row].add(term).read_unaligned());
            for place in 0..WIDTH {
                let vector = right.cast::<V::Vector>().add(place).read_unaligned();
                sums[row][place] = V::add_product(sums[row][place], factor, vector);
            }
        }
    }
}
