//! Computes a strip's scales and offsets from the side tables.

use std::ops::Range;

use zelith_ops::{Blocks, DType, Factor, TableType};

use super::codes::{BLOCK, MAX_DEPTH, SUPER_BLOCK};
use super::simd::Simd;
use super::weights::{Band, Part};

/// A vector for each group of a strip, and for the unspecified ones that may follow.
pub(super) type PerGroup<V> = [V; MAX_DEPTH / (BLOCK / 2)];

/// The scales and then the offsets of a strip.
pub(super) type Factors<V> = [PerGroup<V>; 2];

/// How many terms share a scale in the loops: a block, or half of one.
pub(super) fn group_of(blocks: Blocks) -> usize {
    if blocks.group.is_multiple_of(BLOCK) { BLOCK } else { BLOCK / 2 }
}

/// Whether a formula is one table, or an entry for each group times one for each super-block.
pub(super) fn is_supported(blocks: Blocks, formula: Factor) -> bool {
    let span = |table: usize| blocks.group * blocks.format.tables[table].groups;
    match *formula.tables {
        [_] => true,
        [fine, coarse] => span(fine) == group_of(blocks) && span(coarse) == SUPER_BLOCK,
        _ => false,
    }
}

#[derive(Clone, Copy)]
struct Table<'a> {
    band: Band<'a>,
    kind: TableType,
}

/// A [supported](is_supported) formula, for some terms that start with a super-block.
pub(super) struct Formula<'a> {
    constant: f32,
    fine: Table<'a>,
    coarse: Option<Table<'a>>,
    group: usize,
    /// The groups of these terms, counted from the start of a column.
    groups: Range<usize>,
}

impl<'a> Formula<'a> {
    pub fn new(blocks: Blocks, formula: Factor, parts: &[Part<'a>], terms: &Range<usize>) -> Self {
        let (format, group) = (blocks.format, group_of(blocks));
        let table = |&place: &usize| Table {
            band: parts[format.planes.len() + place].band(terms),
            kind: format.tables[place].entries,
        };
        let (fine, coarse) = (table(&formula.tables[0]), formula.tables.get(1).map(table));
        let groups = terms.start / group..terms.end / group;
        Self { constant: formula.constant, fine, coarse, group, groups }
    }

    /// `scratch` is for a table's words, for its entries, and for [`Band::transpose`].
    #[inline(always)]
    pub fn evaluate<S: Simd>(
        &self,
        simd: S,
        columns: &Range<usize>,
        out: &mut PerGroup<S::Vector>,
        [words, entries, spare]: &mut [PerGroup<S::Vector>; 3],
    ) {
        let constant = simd.splat_float(self.constant);
        let mut times = [constant; MAX_DEPTH / SUPER_BLOCK];
        if let Some(coarse) = &self.coarse {
            coarse.band.transpose::<S, 1>(simd, columns, words, spare);
            coarse.widen(simd, words, (&times, 0), entries);
            times.copy_from_slice(&entries[..MAX_DEPTH / SUPER_BLOCK]);
        }
        self.fine.band.transpose::<S, 1>(simd, columns, words, spare);
        let is_direct = self.fine.band.span == self.group;
        let shift = (SUPER_BLOCK / BLOCK).ilog2() + u32::from(self.group < BLOCK);
        self.fine.widen(simd, words, (&times, shift), if is_direct { out } else { entries });
        if !is_direct {
            let per_entry = self.fine.band.span / self.group;
            let (mut entry, mut used) = (0, self.groups.start % per_entry);
            for out in &mut out[..self.groups.len()] {
                *out = entries[entry];
                (entry, used) =
                    if used + 1 == per_entry { (entry + 1, 0) } else { (entry, used + 1) };
            }
        }
    }
}

impl Table<'_> {
    /// Converts the entries to floats, and multiplies entry `i` by `times[i >> shift]`. The entries
    /// of one word take the same multiplier.
    #[inline(always)]
    fn widen<S: Simd>(
        &self,
        simd: S,
        words: &PerGroup<S::Vector>,
        (times, shift): (&[S::Vector; MAX_DEPTH / SUPER_BLOCK], u32),
        out: &mut PerGroup<S::Vector>,
    ) {
        /// For words that hold so many entries, of which the expression gives one.
        macro_rules! each {
            ($per_word:literal, |$word:ident, $bit:pat_param| $entry:expr) => {{
                let words = &words[..self.band.entries.div_ceil($per_word)];
                let pairs = out.as_chunks_mut::<$per_word>().0.iter_mut().zip(words);
                for (nth, (out, &$word)) in pairs.enumerate() {
                    let times = times[(nth * $per_word >> shift) % times.len()];
                    for place in 0..$per_word {
                        let $bit = place as u32 * 32 / $per_word;
                        out[place] = simd.mul($entry, times);
                    }
                }
            }};
        }
        match (self.kind, self.band.dtype) {
            (TableType::U8, _) => each!(4, |word, bit| simd.to_float(simd.field(word, bit, 0xff))),
            (TableType::I8, _) => each!(4, |word, bit| {
                simd.to_float(simd.shift_right_signed(simd.shift_left(word, 24 - bit), 24))
            }),
            // As `TableType::power_of_two`.
            (TableType::Exponent, _) => each!(4, |word, bit| {
                simd.max_signed(
                    simd.shift_left(simd.field(word, bit, 0xff), 23),
                    simd.splat(1 << 22),
                )
            }),
            (_, DType::F16) => each!(2, |word, bit| simd.widen_f16(simd.field(word, bit, 0xffff))),
            (_, DType::BF16) => {
                each!(2, |word, bit| simd.shift_left(simd.shift_right(word, bit), 16))
            }
            _ => each!(1, |word, _| word),
        }
    }
}
