//! Operands in a block format, which are expanded in registers.

use zelith_ir::Value;
use zelith_ops::{Blocks, CodeValues, DType, Factor, Format, TableType};

use super::codes::{Expansion, Factors, MANTISSA_BITS, Plane};
use super::{Biased, Corner, Cursor, DEPTH, Edge, Grain, OUTER, Reader, dense, then};
use crate::recorder::{Index, Recorder};
use crate::storage;
use crate::tensor::Tensor;

/// The most codes along one axis of a patch, or across it too where they share bytes. Each takes a
/// register once it is expanded.
const MAX_CODES: usize = 32;

#[derive(Clone)]
pub(in crate::matrix) struct BlockSource {
    pub blocks: Blocks,
    pub planes: Vec<Tensor>,
    pub(super) tables: Vec<Tensor>,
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

    /// The bits of a code in the first plane.
    pub fn bits(&self) -> usize {
        self.blocks.format.planes[0]
    }

    /// Whether an element is only a code of one plane, less a constant, times a scale.
    pub fn is_symmetric(&self) -> bool {
        let format = self.blocks.format;
        matches!((format.planes, format.values, format.offset), ([_], CodeValues::Minus(_), None))
    }

    pub fn expansion(&self) -> Expansion {
        let format = self.blocks.format;
        let is_short = |table: usize| self.tables[table].dtype().size() == 2;
        let has_short_scales = format.scale.constant == 1.0
            && matches!(format.scale.tables, &[table] if is_short(table));
        Expansion { format, has_short_scales }
    }

    /// A group's factors, given its entry of each table as it is stored.
    pub fn factors_of<'k>(&self, k: &'k Recorder, stored: &[Value<'k>]) -> Factors<'k> {
        let format = self.blocks.format;
        let tables = format.tables.iter().zip(&self.tables).zip(stored);
        let entries: Vec<_> =
            tables.map(|((table, it), &x)| vec![entry(table.entries, it.dtype(), x)]).collect();
        line_factors(k, format, &entries, 0)
    }

    /// Gives what each code stands for, as `f32`.
    pub(super) fn codes<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        let (bytes, expansion) = (self.bytes(k, batch), self.expansion());
        Box::new(move |corner, patch| {
            let bytes = bytes(corner, patch);
            Box::new(move |deeper, edge| {
                let bytes = bytes(deeper, edge);
                Box::new(move || {
                    let lines = planes_by_line(expansion.format, &bytes(), patch);
                    lines
                        .iter()
                        .flat_map(|planes| expansion.values(planes, 0..patch[DEPTH]))
                        .collect()
                })
            })
        })
    }

    /// Gives the elements themselves, as `f32`.
    pub(super) fn elements<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        let (bytes, factors) = (self.bytes(k, batch), self.factors(k, batch));
        let expansion = self.expansion();
        Box::new(move |corner, patch| {
            let (bytes, factors) = (bytes(corner, patch), factors(corner, patch));
            Box::new(move |deeper, edge| {
                let (bytes, factors) = (bytes(deeper, edge), factors(deeper, edge));
                Box::new(move || {
                    let (factors, mut elements) = (factors(), Vec::new());
                    let lines = planes_by_line(expansion.format, &bytes(), patch);
                    for (line, planes) in lines.iter().enumerate() {
                        let offset = factors.get(patch[OUTER] + line).copied();
                        let factors = Factors { scale: factors[line], offset };
                        elements.extend(expansion.elements(planes, 0..patch[DEPTH], factors));
                    }
                    elements
                })
            })
        })
    }

    /// Gives the codes in pairs, as [`Biased::pairs`] does. A patch has whole words of one line.
    pub fn biased<'k>(&self, k: &'k Recorder, batch: &[Index<'k>], biased: Biased) -> Reader<'k> {
        then(self.bytes(k, batch), move |bytes| {
            let words = k.vector(&bytes).bitcast::<u32>().components();
            words.into_iter().flat_map(|word| biased.pairs(word)).collect()
        })
    }

    /// Gives a patch's bytes of one plane after those of another.
    fn bytes<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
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
                Box::new(move || loads.into_iter().flat_map(|pending| pending()).collect())
            })
        })
    }

    /// Gives an `f32` scale for each outer position of a patch, and then as many offsets if the
    /// format has them.
    pub fn factors<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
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

/// The planes of each line of a patch, from what [`BlockSource::bytes`] gives.
fn planes_by_line<'k>(
    format: &Format,
    mut bytes: &[Value<'k>],
    [lines, deep]: [usize; 2],
) -> Vec<Vec<Plane<'k>>> {
    let mut by_line: Vec<Vec<Plane>> = (0..lines).map(|_| Vec::new()).collect();
    for &bits in format.planes {
        for planes in &mut by_line {
            let (line, rest) = bytes.split_at(deep * bits / 8);
            planes.push(Plane::of_bytes(line, bits));
            bytes = rest;
        }
    }
    by_line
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

pub(super) fn entry(entries: TableType, dtype: DType, stored: Value<'_>) -> Value<'_> {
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

/// The factors of one line, given each table's entries for all lines.
pub(super) fn line_factors<'k>(
    k: &'k Recorder,
    format: &Format,
    entries: &[Vec<Value<'k>>],
    line: usize,
) -> Factors<'k> {
    let value = |formula| factor(k, formula, entries, line);
    Factors { scale: value(format.scale), offset: format.offset.map(value) }
}

/// As [`line_factors`], for the scale or the offset alone.
fn factor<'k>(k: &'k Recorder, of: Factor, entries: &[Vec<Value<'k>>], line: usize) -> Value<'k> {
    let constant = (of.constant != 1.0).then(|| k.constant(of.constant).dynamic());
    let terms = of.tables.iter().map(|&table| entries[table][line]).chain(constant);
    terms.reduce(|product, term| product * term).unwrap_or_else(|| k.constant(1.0f32).dynamic())
}
