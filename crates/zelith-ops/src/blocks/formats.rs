//! The rows of the table of block formats.
//!
//! Those named after GGUF's types are defined by the structs of [`ggml-common.h`], and by the
//! `dequantize_row_*` functions of [`ggml-quants.c`].
//!
//! [`ggml-common.h`]: https://github.com/ggml-org/ggml/blob/master/src/ggml-common.h
//! [`ggml-quants.c`]: https://github.com/ggml-org/ggml/blob/master/src/ggml-quants.c

use super::{CodeValues, Factor, Format, SideTable, TableType};

/// A byte for each group.
const UNSIGNED: SideTable = SideTable { entries: TableType::U8, groups: 1 };
const SIGNED: SideTable = SideTable { entries: TableType::I8, groups: 1 };

/// A float for each super-block of a K-quant: 256 elements, in groups of this length.
const fn super_block(group: usize) -> SideTable {
    SideTable { entries: TableType::Float, groups: 256 / group }
}

impl Format {
    /// `(code - 8) · scale`, which holds `block_q4_0`.
    pub const INT4: Self = Self {
        name: "int4",
        planes: &[4],
        values: CodeValues::Minus(8),
        least_group: 32,
        tables: &[SideTable::FLOAT],
        scale: Factor::of(&[0]),
        offset: None,
    };

    /// `(code - 128) · scale`, which holds `block_q8_0`.
    pub const INT8: Self =
        Self { name: "int8", planes: &[8], values: CodeValues::Minus(128), ..Self::INT4 };

    /// `(code - 16) · scale` with 5 bits: `block_q5_0`.
    pub const Q5_0: Self =
        Self { name: "q5_0", planes: &[4, 1], values: CodeValues::Minus(16), ..Self::INT4 };

    /// `code · scale + minimum` with 5 bits: `block_q5_1`.
    pub const Q5_1: Self = Self {
        name: "q5_1",
        planes: &[4, 1],
        values: CodeValues::Minus(0),
        least_group: 32,
        tables: &[SideTable::FLOAT, SideTable::FLOAT],
        scale: Factor::of(&[0]),
        offset: Some(Factor::of(&[1])),
    };

    /// `code · scale + minimum`, which holds `block_q4_1`, and ONNX's blocks with zero points.
    pub const UINT4: Self = Self { name: "uint4", planes: &[4], least_group: 16, ..Self::Q5_1 };

    /// [`Format::UINT4`] with 2 bits.
    pub const UINT2: Self = Self { name: "uint2", planes: &[2], ..Self::UINT4 };

    /// [`Format::UINT4`] with 8 bits.
    pub const UINT8: Self = Self { name: "uint8", planes: &[8], ..Self::UINT4 };

    /// `code · scale · d - minimum · dmin` with 4 bits: `block_q4_K`. A group has a scale and a
    /// minimum of one byte each, and a super-block has the floats `d` and `dmin`.
    pub const Q4_K: Self = Self {
        name: "q4_k",
        planes: &[4],
        values: CodeValues::Minus(0),
        least_group: 32,
        tables: &[UNSIGNED, UNSIGNED, super_block(32), super_block(32)],
        scale: Factor::of(&[0, 2]),
        offset: Some(Factor { constant: -1.0, tables: &[1, 3] }),
    };

    /// [`Format::Q4_K`] with 5 bits: `block_q5_K`.
    pub const Q5_K: Self = Self { name: "q5_k", planes: &[4, 1], ..Self::Q4_K };

    /// [`Format::Q4_K`] with 2 bits, in groups of 16: `block_q2_K`.
    pub const Q2_K: Self = Self {
        name: "q2_k",
        planes: &[2],
        least_group: 16,
        tables: &[UNSIGNED, UNSIGNED, super_block(16), super_block(16)],
        ..Self::Q4_K
    };

    /// `(code - 32) · scale · d` with 6 bits, in groups of 16: `block_q6_K`.
    pub const Q6_K: Self = Self {
        name: "q6_k",
        planes: &[4, 2],
        values: CodeValues::Minus(32),
        least_group: 16,
        tables: &[SIGNED, super_block(16)],
        scale: Factor::of(&[0, 1]),
        offset: None,
    };

    /// [`Format::Q6_K`] with 3 bits: `block_q3_K`.
    pub const Q3_K: Self =
        Self { name: "q3_k", planes: &[2, 1], values: CodeValues::Minus(4), ..Self::Q6_K };

    /// One of 16 values that lie closer together near zero, times a scale: `block_iq4_nl`.
    pub const IQ4_NL: Self = Self {
        name: "iq4_nl",
        values: CodeValues::Table(&[
            -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
        ]),
        ..Self::INT4
    };

    /// The values of [`Format::IQ4_NL`], times `scale · d` as in a K-quant: `block_iq4_xs`.
    pub const IQ4_XS: Self = Self {
        name: "iq4_xs",
        tables: &[SIGNED, super_block(32)],
        scale: Factor::of(&[0, 1]),
        ..Self::IQ4_NL
    };

    /// Floats of 4 bits (E2M1) times a power of two: `block_mxfp4`, from the [microscaling
    /// formats](https://www.opencompute.org/documents/ocp-microscaling-formats-mx-v1-0-spec-final-pdf).
    /// The table holds twice each value, which is a whole number.
    pub const MXFP4: Self = Self {
        name: "mxfp4",
        values: CodeValues::Table(&[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]),
        tables: &[SideTable { entries: TableType::Exponent, groups: 1 }],
        scale: Factor { constant: 0.5, tables: &[0] },
        ..Self::INT4
    };
}
