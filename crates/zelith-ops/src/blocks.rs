//! Block formats: codes of a few bits, of which each group shares a scale and perhaps an offset.
//!
//! An element is `value(code) · scale + offset`. To add a format, write its row, and the function
//! that repacks a block of its file. The executors and the kernels need no change.

use std::fmt;
use std::hash::{Hash, Hasher};

/// A format, with the length of its groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// The format's row.
    pub format: &'static Format,
    /// How many neighbours along the packed axis share a scale and an offset.
    pub group: usize,
}

/// One row of the table of block formats.
#[derive(Clone, Copy)]
pub struct Format {
    /// Tells it from all others. Stored tuning results hold it, so it must never change.
    pub name: &'static str,
    /// How many bits of a code each plane holds, from the lowest bits up: 1, 2, 4 or 8, and at most
    /// 8 in all. A plane is an input of `u8`, with the earliest code in a byte's lowest bits.
    pub planes: &'static [usize],
    /// What a code stands for.
    pub values: CodeValues,
    /// A group is a multiple of this, which is itself a multiple of 16.
    pub least_group: usize,
    /// The inputs that follow the planes.
    pub tables: &'static [SideTable],
    /// What a group's values are multiplied by.
    pub scale: Factor,
    /// What is then added.
    pub offset: Option<Factor>,
    /// How files store it, if they do so in blocks.
    pub file: Option<FileBlock>,
}

/// What a code stands for, before its scale and offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeValues {
    /// The code less this number.
    Minus(u8),
    /// The entry of this table, for codes in one plane of 4 bits.
    Table(&'static [i8; 16]),
}

/// An input with one entry for every few groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SideTable {
    /// The type of its entries.
    pub entries: TableType,
    /// How many groups share an entry: a power of two.
    pub groups: usize,
}

/// The type of a side table's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableType {
    /// Any float up to `f32`.
    Float,
    /// `u8`.
    U8,
    /// `i8`.
    I8,
    /// A `u8` that stands for `2^(entry - 127)`, as in the microscaling formats. 255 is infinity.
    Exponent,
}

/// The formula of a scale or an offset: a constant times the group's entries of some side tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factor {
    /// The constant.
    pub constant: f32,
    /// The tables, by their places in [`Format::tables`].
    pub tables: &'static [usize],
}

/// How a file stores the elements of one block, which is that of the format's least group.
#[derive(Clone, Copy)]
pub struct FileBlock {
    /// The size of a block.
    pub bytes: usize,
    /// Appends one block's share to each of the planes and tables. Floats are `f16`.
    pub repack: fn(block: &[u8], parts: &mut [Vec<u8>]),
}

impl Factor {
    /// The product of these tables' entries.
    pub const fn of(tables: &'static [usize]) -> Self {
        Self { constant: 1.0, tables }
    }
}

impl SideTable {
    /// A float for each group.
    pub const FLOAT: Self = Self { entries: TableType::Float, groups: 1 };
}

impl Format {
    /// `(code - 8) · scale`.
    pub const INT4: Self = Self {
        name: "int4",
        planes: &[4],
        values: CodeValues::Minus(8),
        least_group: 32,
        tables: &[SideTable::FLOAT],
        scale: Factor::of(&[0]),
        offset: None,
        file: None,
    };

    /// `(code - 128) · scale`.
    pub const INT8: Self =
        Self { name: "int8", planes: &[8], values: CodeValues::Minus(128), ..Self::INT4 };

    /// `code · scale + minimum` with 5 bits: `block_q5_1` of
    /// [ggml](https://github.com/ggml-org/ggml/blob/master/src/ggml-common.h).
    pub const Q5_1: Self = Self {
        name: "q5_1",
        planes: &[4, 1],
        values: CodeValues::Minus(0),
        least_group: 32,
        tables: &[SideTable::FLOAT, SideTable::FLOAT],
        scale: Factor::of(&[0]),
        offset: Some(Factor::of(&[1])),
        file: Some(FileBlock { bytes: 24, repack: repack_q5_1 }),
    };

    /// `code · scale + minimum`, which holds ONNX's blocks with zero points.
    pub const UINT4: Self =
        Self { name: "uint4", planes: &[4], least_group: 16, file: None, ..Self::Q5_1 };

    /// [`Format::UINT4`] with 2 bits.
    pub const UINT2: Self = Self { name: "uint2", planes: &[2], ..Self::UINT4 };

    /// [`Format::UINT4`] with 8 bits.
    pub const UINT8: Self = Self { name: "uint8", planes: &[8], ..Self::UINT4 };
}

/// A block is the scale, the minimum, the 32 fifth bits in order, and 16 bytes whose low halves
/// belong to the first 16 codes and whose high halves to the rest.
fn repack_q5_1(block: &[u8], parts: &mut [Vec<u8>]) {
    let halves = &block[8..];
    for shift in [0, 4] {
        let pair = |bytes: &[u8]| (bytes[0] >> shift & 15) | (bytes[1] >> shift & 15) << 4;
        parts[0].extend(halves.chunks(2).map(pair));
    }
    parts[1].extend(&block[4..8]);
    parts[2].extend(&block[0..2]);
    parts[3].extend(&block[2..4]);
}

impl Blocks {
    /// [`Format::INT4`] or [`Format::INT8`], if `bits` is one of the two.
    pub fn symmetric(bits: usize, group: usize) -> Option<Self> {
        match bits {
            4 => Some(Self { format: &Format::INT4, group }),
            8 => Some(Self { format: &Format::INT8, group }),
            _ => None,
        }
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Format {}

impl Hash for Format {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
