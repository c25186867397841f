//! Block formats: codes of a few bits, of which each group shares a scale and perhaps an offset.
//!
//! An element is `value(code) · scale + offset`. To add a format, write its row. The executors and
//! the kernels need no change.

mod formats;

use std::fmt;

use crate::identity::identified_by;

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

impl TableType {
    /// What an entry of [`TableType::Exponent`] stands for.
    pub fn power_of_two(entry: u8) -> f32 {
        // The entry is an `f32`'s exponent field. 2⁻¹²⁷ is subnormal: the top bit of the mantissa.
        f32::from_bits((u32::from(entry) << 23).max(1 << 22))
    }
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

identified_by!(Format, |format: &Format| format.name);

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
