//! All that a language model does to new tokens between their projection and attention.

use crate::identity::identified_by;
use crate::{Blocks, Encoding, Format};

/// Normalises and rotates the heads of new tokens, and appends keys and values to a paged KV cache.
///
/// Inputs are floats up to `f32`: queries `[t, h, d]`, then with a cache keys and values `[t, g, d]`,
/// each followed by its `scales [d]` if it has them. Then come `cos_sin [t, 2, r / 2]` if it
/// `rotates`, and with a cache `i32` `slots [t]`.
///
/// The first output is the queries. The others are the [parts](Encoding::parts) of the cache,
/// `[pages, 2g, tokens of a page, ..]` with the keys' heads first. They are contiguous, and updated in
/// place. A token's slot is `page · tokens of a page + row`. One outside the cache is skipped, and
/// tokens that share a slot leave any mixture there.
#[derive(Clone, Debug)]
pub struct Append {
    /// For the queries, the keys and the values.
    pub norms: [HeadNorm; 3],
    /// Added to each norm's mean square.
    pub epsilon: f32,
    /// Whether RoPE follows the norms of queries and keys. It turns element `i < r / 2` of a head with
    /// element `i + r / 2`, and leaves those from `r` on as they are.
    pub rotates: bool,
    /// How the cache is stored: dense, or as [`Append::QUANTIZED`]. `None` takes only queries.
    pub cache: Option<Encoding>,
}

identified_by!(Append, |a: &Append| (a.norms, a.epsilon.to_bits(), a.rotates, a.cache));

/// The RMS norm of each head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HeadNorm {
    /// There is none.
    None,
    /// It has no scales.
    Plain,
    /// Its results are multiplied by scales.
    Scaled,
}

/// Where the operands of an [`Append`] stand among the inputs of its call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppendInputs {
    /// The queries, and with a cache the keys and the values.
    pub heads: Vec<HeadInputs>,
    /// RoPE's cosines and sines.
    pub cos_sin: Option<usize>,
    /// Each token's place in the cache.
    pub slots: Option<usize>,
    /// How many inputs there are.
    pub count: usize,
}

/// The queries, the keys or the values of an [`Append`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadInputs {
    /// The input that holds them.
    pub input: usize,
    /// Whether they have a norm.
    pub is_normalized: bool,
    /// The input that holds its scales.
    pub scales: Option<usize>,
    /// Whether they are rotated.
    pub is_rotated: bool,
}

impl Append {
    /// The elements that share a scale in a quantized cache.
    pub const GROUP: usize = 32;
    /// A group's scale is its largest magnitude over this, rounded to `f16`.
    pub const LARGEST_CODE: f32 = 127.0;
    /// 8-bit codes with `f16` scales.
    pub const QUANTIZED: Encoding =
        Encoding::Blocks(Blocks { format: &Format::INT8, group: Self::GROUP });

    /// Where its operands stand.
    pub fn inputs(&self) -> AppendInputs {
        let mut count = 0;
        let mut next = |is_present: bool| {
            count += usize::from(is_present);
            is_present.then(|| count - 1)
        };
        let mut heads = Vec::new();
        for (kind, &norm) in self.norms.iter().enumerate() {
            if let Some(input) = next(kind == 0 || self.cache.is_some()) {
                heads.push(HeadInputs {
                    input,
                    is_normalized: norm != HeadNorm::None,
                    scales: next(norm == HeadNorm::Scaled),
                    is_rotated: self.rotates && kind < 2,
                });
            }
        }
        let (cos_sin, slots) = (next(self.rotates), next(self.cache.is_some()));
        AppendInputs { heads, cos_sin, slots, count }
    }

    /// How many of the outputs hold the cache.
    pub fn cache_parts(&self) -> usize {
        self.cache.map_or(0, |encoding| encoding.parts().len())
    }
}
