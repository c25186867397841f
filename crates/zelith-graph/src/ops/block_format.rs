//! Block formats: how they are named, read from files, and expanded by a formula.

use zelith_cpu::{Array, GgufType};
use zelith_ops::{
    BinaryOp, Blocks, CodeValues, DType, Encoding, Factor, Format, TableType, element_count,
};

use crate::error::{invalid, require};
use crate::{Graph, Point, Result, Value, Var};

/// A way to store numbers as codes of a few bits, of which each group shares a scale and perhaps
/// an offset.
///
/// Numbers `[.., k]` are stored in parts: planes of codes `[.., k · bits / 8]` as `u8`, with the
/// earliest code in a byte's lowest bits, and then tables `[.., k / group]` of floats up to `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockFormat(pub(super) Blocks);

impl BlockFormat {
    /// GGUF's `Q5_1`: `code · scale + minimum`, in groups of 32. The parts are the codes' low four
    /// bits, their fifth bits, the scales and the minima.
    pub const Q5_1: Self = Self(Blocks { format: &Format::Q5_1, group: 32 });

    /// `(code - 8) · scale`. The parts are the codes and the scales. `group` is a multiple of 32.
    pub const fn int4(group: usize) -> Self {
        Self(Blocks { format: &Format::INT4, group })
    }

    /// `(code - 128) · scale`, and otherwise as [`BlockFormat::int4`].
    pub const fn int8(group: usize) -> Self {
        Self(Blocks { format: &Format::INT8, group })
    }

    /// `code · scale + minimum`, for codes of 2, 4 or 8 bits. The parts are the codes, the scales
    /// and the minima. `group` is a multiple of 16.
    pub fn with_minima(bits: usize, group: usize) -> Result<Self> {
        let format = match bits {
            2 => &Format::UINT2,
            4 => &Format::UINT4,
            8 => &Format::UINT8,
            _ => return Err(invalid!("codes with minima have 2, 4 or 8 bits, not {bits}")),
        };
        Ok(Self(Blocks { format, group }))
    }

    /// The format that holds the GGUF type of this name, such as `"Q4_K"`.
    ///
    /// The types are `Q4_0`, `Q4_1`, `Q5_0`, `Q5_1`, `Q8_0`, `Q2_K` to `Q6_K`, `IQ4_NL`, `IQ4_XS`
    /// and `MXFP4`. [`BlockFormat::repack`] makes their parts.
    pub fn of_gguf(name: &str) -> Option<Self> {
        GgufType::ALL.iter().find(|it| it.name == name).map(|it| Self(it.blocks))
    }

    /// The names that [`BlockFormat::of_gguf`] knows.
    #[doc(hidden)]
    pub fn gguf_names() -> impl Iterator<Item = &'static str> {
        GgufType::ALL.iter().map(|it| it.name)
    }

    /// The type of each part, with floats as `f16`, and how many numbers one of its own stands for.
    #[doc(hidden)]
    pub fn parts(self) -> Vec<(DType, usize)> {
        let parts = Encoding::Blocks(self.0).parts();
        parts.iter().map(|part| (part.content.narrowest(), part.span)).collect()
    }

    /// A row's length is a multiple of this.
    #[doc(hidden)]
    pub fn block_len(self) -> usize {
        Encoding::Blocks(self.0).block_len()
    }

    /// Turns the blocks of a GGUF tensor, whose numbers have `shape`, into the format's parts.
    pub fn repack(self, bytes: &[u8], shape: &[usize]) -> Result<Vec<Array>> {
        let Some(file) = GgufType::ALL.iter().find(|it| it.blocks == self.0) else {
            let Blocks { format: Format { name, .. }, group } = self.0;
            return Err(invalid!(
                "{name} in groups of {group} has no blocks to repack: give its parts as they are"
            ));
        };
        let (name, block_len) = (file.name, self.block_len());
        let Some((&k, rows)) = shape.split_last().filter(|(k, _)| k.is_multiple_of(block_len))
        else {
            return Err(invalid!("{name} needs rows of a multiple of {block_len}, not {shape:?}"));
        };
        let blocks = element_count(rows).saturating_mul(k / block_len);
        let wanted = blocks.saturating_mul(file.block_bytes());
        require!(
            bytes.len() == wanted,
            "{name} of shape {shape:?} takes {wanted} bytes, not {}",
            bytes.len()
        );
        let mut arrays = Vec::new();
        for (stored, (dtype, span)) in file.repack(bytes)?.into_iter().zip(self.parts()) {
            arrays.push(Array::from_bytes(dtype, &[rows, &[k / span]].concat(), stored)?);
        }
        Ok(arrays)
    }
}

/// A matrix `[n, k]` in a block format, whose elements a formula can read.
pub(super) struct BlockMatrix<'a> {
    blocks: Blocks,
    planes: &'a [Value],
    tables: &'a [Value],
    /// What each code stands for, if a table says so.
    values: Option<Value>,
    /// What each entry of [`TableType::Exponent`] stands for. `pow` need not be exact.
    powers: Option<Value>,
}

impl<'a> BlockMatrix<'a> {
    /// Checks that `parts`, of which there is the right number, make a matrix of this size.
    pub fn new(g: &Graph, blocks: Blocks, parts: &'a [Value], [n, k]: [usize; 2]) -> Result<Self> {
        let found = parts.iter().map(|part| (part.dtype(), part.shape()));
        Encoding::Blocks(blocks).check_parts(DType::F32, &[n, k], 1, found)?;
        let format = blocks.format;
        let constant = |numbers: Vec<f32>| g.constant(Array::from_vec(&[numbers.len()], numbers)?);
        let values = match format.values {
            CodeValues::Table(table) => Some(constant(table.map(f32::from).to_vec())?),
            CodeValues::Minus(_) => None,
        };
        let has_exponents = format.tables.iter().any(|it| it.entries == TableType::Exponent);
        let powers = || constant((0..=u8::MAX).map(TableType::power_of_two).collect());
        let powers = has_exponents.then(powers).transpose()?;
        let (planes, tables) = parts.split_at(format.planes.len());
        Ok(Self { blocks, planes, tables, values, powers })
    }

    /// One element, as `f32`.
    pub fn element<'p>(&self, at: &'p Point<'p>, row: Var<'p>, column: Var<'p>) -> Var<'p> {
        let format = self.blocks.format;
        let (mut code, mut bits_below) = (at.integer(DType::I32, 0), 0);
        for (plane, &bits) in self.planes.iter().zip(format.planes) {
            let byte = at.lookup(plane, &[row, column / (8 / bits)]).cast(DType::I32);
            let field = byte.binary(BinaryOp::ShiftRight, column % (8 / bits) * bits);
            code = code | (field & ((1usize << bits) - 1)).binary(BinaryOp::ShiftLeft, bits_below);
            bits_below += bits;
        }
        let value = match (format.values, &self.values) {
            (_, Some(values)) => at.lookup(values, &[code]),
            (CodeValues::Minus(zero), _) => (code - usize::from(zero)).cast(DType::F32),
            (CodeValues::Table(_), None) => unreachable!("a table of values has its constant"),
        };
        let scaled = value * self.factor(format.scale, at, row, column);
        format.offset.map_or(scaled, |offset| scaled + self.factor(offset, at, row, column))
    }

    fn factor<'p>(&self, of: Factor, at: &'p Point<'p>, row: Var<'p>, column: Var<'p>) -> Var<'p> {
        let mut product = at.float(DType::F32, of.constant.into());
        for &place in of.tables {
            let table = self.blocks.format.tables[place];
            let span = self.blocks.group * table.groups;
            let entry = at.lookup(&self.tables[place], &[row, column / span]);
            product = product
                * match (table.entries, &self.powers) {
                    (TableType::Exponent, Some(powers)) => {
                        at.lookup(powers, &[entry.cast(DType::I32)])
                    }
                    _ => entry.cast(DType::F32),
                };
        }
        product
    }
}
