//! Expands the planes of codes to bytes.
//!
//! A *quad* is a vector with four codes of one column in each lane, as a dot product takes them.
//! The first plane's fields are masked out where they lie, so a quad's codes are not neighbours.
//! The activations are put in the same [order](place_of).

use super::simd::Simd;

/// The terms of a sum that one block of activations holds, and the quads that they meet.
pub(super) const BLOCK: usize = 32;
pub(super) const QUADS: usize = BLOCK / 4;

/// The most terms of a strip.
pub(super) const MAX_DEPTH: usize = 1024;

/// A strip starts at a multiple of this, which is the length of a K-quant's super-block.
pub(super) const SUPER_BLOCK: usize = 256;

/// The place in its block of the code in a `byte` of a `quad`, where the first plane has `bits`.
pub(super) const fn place_of(bits: usize, quad: usize, byte: usize) -> usize {
    // A byte holds `1 << shift` codes, and each of its fields goes to a quad of its own.
    let shift = 3 - bits.trailing_zeros();
    let (word, field) = (quad >> shift, quad & ((1 << shift) - 1));
    ((4 * word + byte) << shift) + field
}

/// One arrangement of planes.
pub(super) trait Planes {
    /// The bits of a code in the first plane, and in the second if there is one.
    const LOW: usize;
    const HIGH: usize;
    /// Whether a code stands for an entry of a table.
    const LOOKS_UP: bool;
    /// Whether a quad's bytes may exceed 128.
    const IS_WIDE: bool = Self::LOW == 8 || Self::LOOKS_UP;
}

pub(super) struct Bits<const LOW: usize, const HIGH: usize, const LOOKS_UP: bool>;

impl<const LOW: usize, const HIGH: usize, const LOOKS_UP: bool> Planes
    for Bits<LOW, HIGH, LOOKS_UP>
{
    const LOW: usize = LOW;
    const HIGH: usize = HIGH;
    const LOOKS_UP: bool = LOOKS_UP;
}

/// The quads of one block, from its words of each plane: as many as the plane has bits.
#[inline(always)]
pub(super) fn quads<S: Simd, P: Planes>(
    simd: S,
    [low, high]: [&[S::Vector]; 2],
    table: [u8; 16],
) -> [S::Vector; QUADS] {
    // Written out, so that each pattern and shift is a constant.
    [
        quad::<S, P>(simd, low, high, table, 0),
        quad::<S, P>(simd, low, high, table, 1),
        quad::<S, P>(simd, low, high, table, 2),
        quad::<S, P>(simd, low, high, table, 3),
        quad::<S, P>(simd, low, high, table, 4),
        quad::<S, P>(simd, low, high, table, 5),
        quad::<S, P>(simd, low, high, table, 6),
        quad::<S, P>(simd, low, high, table, 7),
    ]
}

#[inline(always)]
fn quad<S: Simd, P: Planes>(
    simd: S,
    low: &[S::Vector],
    high: &[S::Vector],
    table: [u8; 16],
    quad: usize,
) -> S::Vector {
    let (word, field) = (quad / (8 / P::LOW), quad % (8 / P::LOW));
    let mask = 0x0101_0101 * ((1 << P::LOW) - 1);
    let codes = simd.field(low[word], (field * P::LOW) as u32, mask);
    match P::HIGH {
        0 if P::LOOKS_UP => simd.look_up(codes, table),
        0 => codes,
        1 => {
            let places = [0, 1, 2, 3].map(|byte| place_of(P::LOW, quad, byte) as u8);
            let flags = simd.pick_bytes(high[0], places.map(|place| place / 8));
            simd.set_where(codes, 1 << P::LOW, flags, places.map(|place| 1 << (place % 8)))
        }
        _ => {
            // A byte of the second plane serves two of the first: its low half the even one.
            let first = 2 * (word % 2) as u8;
            let twice = simd.pick_bytes(high[word / 2], [first, first, first + 1, first + 1]);
            let even = simd.and(simd.shift_left(twice, 4), simd.splat(0x00ff_00ff));
            let above = simd.or(even, simd.and(twice, simd.splat(0xff00_ff00)));
            simd.or(codes, simd.field(above, 2 * field as u32, 0x3030_3030))
        }
    }
}
