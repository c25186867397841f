//! The layout of each type's block, as the structs of
//! [`ggml-common.h`](https://github.com/ggml-org/ggml/blob/master/src/ggml-common.h) have it.
//!
//! Parts are numbered as the format's row lists them: the planes, and then the tables.

use std::array::from_fn;

use super::parts::{Parts, unstripe};

/// The scale and the codes. `block_iq4_nl` is the same.
pub(super) fn q4_0(block: &[u8], parts: &mut Parts) {
    parts.plane::<4, 16, 16>(0, &block[2..]);
    parts.copy(1, &block[..2]);
}

/// The scale, the minimum and the codes.
pub(super) fn q4_1(block: &[u8], parts: &mut Parts) {
    parts.plane::<4, 16, 16>(0, &block[4..]);
    parts.copy(1, &block[..2]);
    parts.copy(2, &block[2..4]);
}

/// The scale, the fifth bits in order, and the low bits.
pub(super) fn q5_0(block: &[u8], parts: &mut Parts) {
    parts.plane::<4, 16, 16>(0, &block[6..]);
    parts.copy(1, &block[2..6]);
    parts.copy(2, &block[..2]);
}

/// The scale, the minimum, the fifth bits in order, and the low bits.
pub(super) fn q5_1(block: &[u8], parts: &mut Parts) {
    parts.plane::<4, 16, 16>(0, &block[8..]);
    parts.copy(1, &block[4..8]);
    parts.copy(2, &block[..2]);
    parts.copy(3, &block[2..4]);
}

/// The scale, and signed bytes.
pub(super) fn q8_0(block: &[u8], parts: &mut Parts) {
    let signed = &block[2..34];
    parts.copy(0, &from_fn::<_, 32, _>(|i| signed[i].wrapping_add(128)));
    parts.copy(1, &block[..2]);
}

/// A byte for each group with its scale below its minimum, the codes, `d` and `dmin`.
pub(super) fn q2_k(block: &[u8], parts: &mut Parts) {
    parts.plane::<2, 32, 64>(0, &block[16..]);
    parts.copy(1, &from_fn::<_, 16, _>(|group| block[group] & 15));
    parts.copy(2, &from_fn::<_, 16, _>(|group| block[group] >> 4));
    parts.copy(3, &block[80..82]);
    parts.copy(4, &block[82..84]);
}

/// The third bits, the low bits, the scales' low four bits and their high two, and `d`.
pub(super) fn q3_k(block: &[u8], parts: &mut Parts) {
    let (low, high) = (&block[96..104], &block[104..108]);
    let scale = |group| unstripe(low, 4, group) | unstripe(high, 2, group) << 4;
    parts.plane::<2, 32, 64>(0, &block[32..]);
    parts.plane::<1, 32, 32>(1, block);
    parts.copy(2, &from_fn::<_, 16, _>(|group| scale(group).wrapping_sub(32)));
    parts.copy(3, &block[108..110]);
}

/// The [tables](k_tables) and the codes.
pub(super) fn q4_k(block: &[u8], parts: &mut Parts) {
    parts.plane::<4, 32, 128>(0, &block[16..]);
    k_tables(block, parts, 1);
}

/// The [tables](k_tables), the fifth bits and the low bits.
pub(super) fn q5_k(block: &[u8], parts: &mut Parts) {
    parts.plane::<4, 32, 128>(0, &block[48..]);
    parts.plane::<1, 32, 32>(1, &block[16..]);
    k_tables(block, parts, 2);
}

/// `d`, `dmin`, and eight scales and eight minima of six bits in three words.
///
/// The first word holds four scales, and the second four minima. The other four of each have their
/// top two bits above those, and their low four in one half of the third word's bytes.
fn k_tables(block: &[u8], parts: &mut Parts, first: usize) {
    let (words, _) = block[4..16].as_chunks();
    let [scales, minima, rest] = from_fn(|word| u32::from_le_bytes(words[word]));
    for (part, word, rest) in [(first, scales, rest), (first + 1, minima, rest >> 4)] {
        let halves = [word & 0x3f3f_3f3f, rest & 0x0f0f_0f0f | word >> 2 & 0x3030_3030];
        parts.copy(part, halves.map(u32::to_le_bytes).as_flattened());
    }
    parts.copy(first + 2, &block[..2]);
    parts.copy(first + 3, &block[2..4]);
}

/// The low bits, the high bits, a signed scale for each group, and `d`.
pub(super) fn q6_k(block: &[u8], parts: &mut Parts) {
    parts.plane::<4, 64, 128>(0, block);
    parts.plane::<2, 32, 64>(1, &block[128..]);
    parts.copy(2, &block[192..208]);
    parts.copy(3, &block[208..210]);
}

/// `d`, the scales' high two bits and then their low four, both in order, and the codes.
pub(super) fn iq4_xs(block: &[u8], parts: &mut Parts) {
    let high = |group: usize| block[2 + group / 4] >> (group % 4 * 2) & 3;
    let low = |group: usize| block[4 + group / 2] >> (group % 2 * 4) & 15;
    parts.plane::<4, 16, 128>(0, &block[8..]);
    parts.copy(1, &from_fn::<_, 8, _>(|group| (low(group) | high(group) << 4).wrapping_sub(32)));
    parts.copy(2, &block[..2]);
}

/// The exponent and the codes.
pub(super) fn mxfp4(block: &[u8], parts: &mut Parts) {
    parts.plane::<4, 16, 16>(0, &block[1..]);
    parts.copy(1, &block[..1]);
}
