//! ggml's types of tensor, as `enum ggml_type` in its `ggml.h` numbers them.

use std::fmt;

use crate::{Error, Result};

/// How a tensor's values are stored: in blocks, which run along its last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub(crate) id: u32,
    name: &'static str,
    block_len: usize,
    block_bytes: usize,
}

const fn row(id: u32, name: &'static str, block_len: usize, block_bytes: usize) -> TensorType {
    TensorType { id, name, block_len, block_bytes }
}

const TYPES: [TensorType; 36] = [
    row(0, "F32", 1, 4),
    row(1, "F16", 1, 2),
    row(2, "Q4_0", 32, 18),
    row(3, "Q4_1", 32, 20),
    row(6, "Q5_0", 32, 22),
    row(7, "Q5_1", 32, 24),
    row(8, "Q8_0", 32, 34),
    row(9, "Q8_1", 32, 36),
    row(10, "Q2_K", 256, 84),
    row(11, "Q3_K", 256, 110),
    row(12, "Q4_K", 256, 144),
    row(13, "Q5_K", 256, 176),
    row(14, "Q6_K", 256, 210),
    row(15, "Q8_K", 256, 292),
    row(16, "IQ2_XXS", 256, 66),
    row(17, "IQ2_XS", 256, 74),
    row(18, "IQ3_XXS", 256, 98),
    row(19, "IQ1_S", 256, 50),
    row(20, "IQ4_NL", 32, 18),
    row(21, "IQ3_S", 256, 110),
    row(22, "IQ2_S", 256, 82),
    row(23, "IQ4_XS", 256, 136),
    row(24, "I8", 1, 1),
    row(25, "I16", 1, 2),
    row(26, "I32", 1, 4),
    row(27, "I64", 1, 8),
    row(28, "F64", 1, 8),
    row(29, "IQ1_M", 256, 56),
    row(30, "BF16", 1, 2),
    row(34, "TQ1_0", 256, 54),
    row(35, "TQ2_0", 256, 66),
    row(39, "MXFP4", 32, 17),
    row(40, "NVFP4", 64, 36),
    row(41, "Q1_0", 128, 18),
    row(42, "Q2_0", 64, 18),
    row(43, "F8_E4M3", 1, 1),
];

/// Types that llama.cpp itself has stopped reading. Files of them are still on the hub.
const WITHDRAWN: [(u32, &str); 8] = [
    (4, "Q4_2"),
    (5, "Q4_3"),
    (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"),
    (33, "Q4_0_8_8"),
    (36, "IQ4_NL_4_4"),
    (37, "IQ4_NL_4_8"),
    (38, "IQ4_NL_8_8"),
];

impl TensorType {
    /// The type that has this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        TYPES.into_iter().find(|kind| kind.name == name)
    }

    /// ggml's name for it, such as `Q4_K` or `BF16`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// How many values a block holds. It is 1 for plain numbers.
    pub fn block_len(self) -> usize {
        self.block_len
    }

    /// The size of a block.
    pub fn block_bytes(self) -> usize {
        self.block_bytes
    }

    pub(crate) fn from_id(id: u32) -> Result<Self> {
        if let Some((_, name)) = WITHDRAWN.iter().find(|(withdrawn, _)| *withdrawn == id) {
            return Err(Error::unsupported(format!(
                "the type {name} was withdrawn from GGUF and is not supported"
            )));
        }
        let found = TYPES.into_iter().find(|kind| kind.id == id);
        found.ok_or_else(|| Error::unsupported(format!("type number {id} is not a known type")))
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name)
    }
}
