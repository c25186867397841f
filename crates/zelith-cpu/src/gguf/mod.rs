//! Repacks the blocks of GGUF's quantized types into the parts of their block formats.
//!
//! Scales of four or six bits become bytes, so a K-quant grows by about 3%, and `Q2_K` by 19%.

mod blocks;
mod parts;

use zelith_gguf::TensorType;
use zelith_ops::{Blocks, Encoding, Format};

use self::parts::Parts;
use crate::{Result, try_reserve};

/// How a GGUF file stores one block format.
pub struct GgufType {
    /// GGUF's name for it.
    pub name: &'static str,
    /// The format that holds it.
    pub blocks: Blocks,
    /// Appends one block to the parts.
    append: fn(&[u8], &mut Parts),
}

const fn row(
    name: &'static str,
    format: &'static Format,
    group: usize,
    append: fn(&[u8], &mut Parts),
) -> GgufType {
    GgufType { name, blocks: Blocks { format, group }, append }
}

impl GgufType {
    /// Every type that can be repacked.
    pub const ALL: &[Self] = &[
        row("Q4_0", &Format::INT4, 32, blocks::q4_0),
        row("Q4_1", &Format::UINT4, 32, blocks::q4_1),
        row("Q5_0", &Format::Q5_0, 32, blocks::q5_0),
        row("Q5_1", &Format::Q5_1, 32, blocks::q5_1),
        row("Q8_0", &Format::INT8, 32, blocks::q8_0),
        row("Q2_K", &Format::Q2_K, 16, blocks::q2_k),
        row("Q3_K", &Format::Q3_K, 16, blocks::q3_k),
        row("Q4_K", &Format::Q4_K, 32, blocks::q4_k),
        row("Q5_K", &Format::Q5_K, 32, blocks::q5_k),
        row("Q6_K", &Format::Q6_K, 16, blocks::q6_k),
        row("IQ4_NL", &Format::IQ4_NL, 32, blocks::q4_0),
        row("IQ4_XS", &Format::IQ4_XS, 32, blocks::iq4_xs),
        row("MXFP4", &Format::MXFP4, 32, blocks::mxfp4),
    ];

    /// The size of a block in the file. The format does not give it, since repacking widens scales.
    pub fn block_bytes(&self) -> usize {
        TensorType::named(self.name).expect("each row has a name of GGUF's").block_bytes()
    }

    /// The bytes of each part, with floats as `f16`, from a whole number of the file's blocks.
    pub fn repack(&self, file: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (encoding, block_bytes) = (Encoding::Blocks(self.blocks), self.block_bytes());
        let elements = file.len() / block_bytes * encoding.block_len();
        let mut parts = Parts(Vec::new());
        for part in encoding.parts() {
            let mut bytes = Vec::new();
            try_reserve(&mut bytes, elements / part.span * part.content.narrowest().size())?;
            parts.0.push(bytes);
        }
        for block in file.chunks_exact(block_bytes) {
            (self.append)(block, &mut parts);
        }
        Ok(parts.0)
    }
}

#[test]
fn blocks_have_the_lengths_that_the_reader_of_files_gives_them() {
    for GgufType { name, blocks, .. } in GgufType::ALL {
        let kind = TensorType::named(name).unwrap();
        assert_eq!(Encoding::Blocks(*blocks).block_len(), kind.block_len(), "{name}");
    }
}
