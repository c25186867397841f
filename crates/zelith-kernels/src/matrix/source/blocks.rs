//! Operands in a block format, which are expanded in registers.

use zelith_ir::Value;
use zelith_ops::{Blocks, CodeValues, DType, Factor, Format, TableType};

use super::{Corner, Cursor, DEPTH, Edge, Grain, OUTER, Reader, dense};
use crate::program::Tensor;
use crate::recorder::{Index, Recorder};
use crate::storage;

/// The most codes along one axis of a patch, or across it too where they share bytes. Each takes a
/// register once it is expanded.
const MAX_CODES: usize = 32;
/// An `f32` has this many bits of mantissa, so the lowest counts in ones from 2²³ up.
const MANTISSA_BITS: u32 = 23;

type Float<'k> = Value<'k, f32>;
type Word<'k> = Value<'k, u32>;

#[derive(Clone)]
pub(in crate::matrix) struct BlockSource {
    blocks: Blocks,
    planes: Vec<Tensor>,
    tables: Vec<Tensor>,
}

impl BlockSource {
    pub(super) fn new(blocks: Blocks, mut parts: Vec<Tensor>) -> Self {
        let tables = parts.split_off(blocks.format.planes.len());
        Self { blocks, planes: parts, tables }
    }

    /// The format, and the types of the tables that may have any of several.
    pub(super) fn describe(&self) -> String {
        let mut name = self.blocks.format.name.to_owned();
        for (table, tensor) in self.blocks.format.tables.iter().zip(&self.tables) {
            if table.entries == TableType::Float {
                name += &format!("-{}", tensor.dtype());
            }
        }
        name
    }

    /// A patch takes whole bytes of every plane. It lies within one group, so each of its outer
    /// positions has one scale and one offset.
    pub(super) fn grain(&self) -> Grain {
        let (Blocks { format, group }, first) = (self.blocks, dense::grain(&self.planes[0]));
        let least_depth = format.planes.iter().map(|bits| 8 / bits).max().unwrap_or(1);
        let width = if first.axis == DEPTH {
            (first.width * 8 / format.planes[0]).min(MAX_CODES).min(1 << group.trailing_zeros())
        } else {
            first.width.min(MAX_CODES / least_depth)
        };
        Grain { width, least_depth, ..first }
    }

    /// Gives what each code stands for, as `f32`.
    pub(super) fn codes<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        let format = self.blocks.format;
        let readers: Vec<_> = self.planes.iter().map(|it| dense::reader(k, it, batch)).collect();
        Box::new(move |corner, [lines, deep]| {
            let mut planes: Vec<(Cursor, usize)> = Vec::new();
            for (reader, &bits) in readers.iter().zip(format.planes) {
                planes.push((reader(corner.at_top(), [lines, deep * bits / 8]), bits));
            }
            Box::new(move |deeper, edge| {
                let depth = corner.depth + deeper;
                let mut loads = Vec::new();
                for (cursor, bits) in &planes {
                    loads.push(cursor(depth >> (8 / bits).ilog2() as usize, edge));
                }
                Box::new(move || {
                    let bytes: Vec<_> = loads.into_iter().map(|pending| pending()).collect();
                    (0..lines).flat_map(|line| line_values(k, format, &bytes, line, deep)).collect()
                })
            })
        })
    }

    /// Gives an `f32` scale for each outer position of a patch, and then as many offsets if the
    /// format has them.
    pub(super) fn factors<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        let Blocks { format, group } = self.blocks;
        let mut readers = Vec::new();
        for (table, tensor) in format.tables.iter().zip(&self.tables) {
            readers.push(side_table(k, tensor, table.entries, group * table.groups, batch));
        }
        Box::new(move |corner, patch| {
            let cursors: Vec<_> = readers.iter().map(|reader| reader(corner, patch)).collect();
            Box::new(move |deeper, edge| {
                let loads: Vec<_> = cursors.iter().map(|cursor| cursor(deeper, edge)).collect();
                Box::new(move || {
                    let entries: Vec<_> = loads.into_iter().map(|pending| pending()).collect();
                    let mut factors = Vec::new();
                    for formula in [Some(format.scale), format.offset].into_iter().flatten() {
                        factors.extend((0..patch[OUTER]).map(|i| factor(k, formula, &entries, i)));
                    }
                    factors
                })
            })
        })
    }
}

/// Gives the elements themselves, from [`BlockSource::codes`] and [`BlockSource::factors`].
pub(super) fn scaled<'k>(codes: Reader<'k>, factors: Reader<'k>) -> Reader<'k> {
    Box::new(move |corner, patch| {
        let (codes, factors) = (codes(corner, patch), factors(corner, patch));
        Box::new(move |deeper, edge| {
            let (codes, factors) = (codes(deeper, edge), factors(deeper, edge));
            Box::new(move || {
                let factors = factors();
                let (scales, offsets) = factors.split_at(patch[OUTER]);
                let element = |(i, x): (usize, Value<'k>)| match offsets.get(i / patch[DEPTH]) {
                    Some(&offset) => x.mul_add(scales[i / patch[DEPTH]], offset),
                    None => x * scales[i / patch[DEPTH]],
                };
                codes().into_iter().enumerate().map(element).collect()
            })
        })
    })
}

/// Gives one `f32` for each outer position of a patch, from a table with an entry for every `span`
/// elements.
fn side_table<'k>(
    k: &'k Recorder,
    tensor: &Tensor,
    entries: TableType,
    span: usize,
    batch: &[Index<'k>],
) -> Reader<'k> {
    let (dtype, span, reader) = (tensor.dtype(), k.divisor(span), dense::reader(k, tensor, batch));
    Box::new(move |corner: Corner<'k>, [lines, _]| {
        let cursor = reader(corner.at_top(), [lines, 1]);
        Box::new(move |deeper, edge| {
            let depth = corner.depth + deeper;
            let row = match edge {
                Edge::Inside => span.div_rem(depth).0,
                Edge::Masked => depth.greater_or_equal(0).select(span.div_rem(depth.max(0)).0, -1),
            };
            let pending = cursor(row, edge);
            Box::new(move || pending().into_iter().map(|x| entry(entries, dtype, x)).collect())
        })
    })
}

fn entry(entries: TableType, dtype: DType, stored: Value<'_>) -> Value<'_> {
    match entries {
        TableType::Float => storage::widen(dtype, stored),
        TableType::U8 | TableType::I8 => stored.cast::<f32>().dynamic(),
        // The entry is an `f32`'s exponent field. 2⁻¹²⁷ is subnormal: the top bit of the mantissa.
        TableType::Exponent => {
            let bits = (stored.cast::<u32>() << MANTISSA_BITS).max(1 << (MANTISSA_BITS - 1));
            bits.bitcast::<f32>().dynamic()
        }
    }
}

/// The scale or offset of one line, given each table's entries for all lines.
fn factor<'k>(k: &'k Recorder, of: Factor, entries: &[Vec<Value<'k>>], line: usize) -> Value<'k> {
    let constant = (of.constant != 1.0).then(|| k.constant(of.constant).dynamic());
    let terms = of.tables.iter().map(|&table| entries[table][line]).chain(constant);
    terms.reduce(|product, term| product * term).unwrap_or_else(|| k.constant(1.0f32).dynamic())
}

/// One plane's bits for the codes of one line.
struct Plane<'k> {
    words: Vec<Word<'k>>,
    bits: usize,
    codes_per_word: usize,
}

impl<'k> Plane<'k> {
    fn new(k: &'k Recorder, bytes: &[Value<'k>], bits: usize) -> Self {
        if bytes.len() >= 4 {
            let words = k.vector(bytes).bitcast::<u32>().components();
            Self { words, bits, codes_per_word: 32 / bits }
        } else {
            let words = bytes.iter().map(|byte| byte.cast::<u32>()).collect();
            Self { words, bits, codes_per_word: 8 / bits }
        }
    }

    /// The word that holds a code's bits, and the place of the lowest.
    fn locate(&self, code: usize) -> (Word<'k>, u32) {
        (self.words[code / self.codes_per_word], (code % self.codes_per_word * self.bits) as u32)
    }

    fn mask(&self) -> u32 {
        (1 << self.bits) - 1
    }
}

/// What the `count` codes of one line stand for, given each plane's bytes for all lines.
fn line_values<'k>(
    k: &'k Recorder,
    format: &Format,
    bytes: &[Vec<Value<'k>>],
    line: usize,
    count: usize,
) -> Vec<Value<'k>> {
    let mut planes = Vec::new();
    for (bytes, &bits) in bytes.iter().zip(format.planes) {
        let len = count * bits / 8;
        planes.push(Plane::new(k, &bytes[line * len..][..len], bits));
    }
    let value = |code| match format.values {
        CodeValues::Minus(zero) => code_minus(&planes, code, zero),
        CodeValues::Table(table) => looked_up(k, &planes[0], code, table),
    };
    (0..count).map(value).map(Value::dynamic).collect()
}

/// A code less `zero`.
///
/// Converting integers is slow on GPUs, so the code is instead written into a float's mantissa. In
/// the float `2^(23 - shift)`, bit `shift` of the mantissa is worth 1. A code whose lowest bit lies
/// there thus makes the float `2^(23 - shift) + code`, and one exact subtraction finishes it. So
/// the first plane's bits need not move while they lie in the low half of their word: the exponent
/// is chosen to suit them. The other planes' bits are moved to lie just above.
fn code_minus<'k>(planes: &[Plane<'k>], code: usize, zero: u8) -> Float<'k> {
    let (word, place) = planes[0].locate(code);
    let (half, shift) = (if place >= 16 { word >> 16 } else { word }, place % 16);
    let base = (1u32 << (MANTISSA_BITS - shift)) as f32;
    let mut float = half & planes[0].mask() << shift | base.to_bits();
    let mut wanted = shift + planes[0].bits as u32;
    for plane in &planes[1..] {
        let (word, place) = plane.locate(code);
        let moved =
            if place > wanted { word >> (place - wanted) } else { word << (wanted - place) };
        float = float | moved & plane.mask() << wanted;
        wanted += plane.bits as u32;
    }
    float.bitcast::<f32>() - (base + f32::from(zero))
}

/// A code's entry in a table of 16 bytes.
///
/// Registers cannot be indexed, so the table is four constant words. The code's upper two bits
/// choose a word, and its lower two a byte. Entries are stored plus 128, so that they can become
/// floats as in [`code_minus`].
fn looked_up<'k>(k: &'k Recorder, plane: &Plane<'k>, code: usize, table: &[i8; 16]) -> Float<'k> {
    let (word, place) = plane.locate(code);
    let code = word >> place;
    let biased = table.map(|entry| (i16::from(entry) + 128) as u8);
    let quarter = |i: usize| k.constant(u32::from_le_bytes(biased.as_chunks().0[i]));
    let (is_even, is_low) = ((code & 4).equal(0), (code & 8).equal(0));
    let [low, high] = [0, 2].map(|i| is_even.select(quarter(i), quarter(i + 1)));
    let byte = is_low.select(low, high) >> ((code & 3) << 3) & 0xff;
    let base = (1u32 << MANTISSA_BITS) as f32;
    (byte | base.to_bits()).bitcast::<f32>() - (base + 128.0)
}
