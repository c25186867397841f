//! The blocks that architectures are made of, with the usual names of their weights.

mod attention;
mod mixture;
mod mlp;

pub(super) use attention::{Biases, SelfAttention};
pub(super) use mixture::{EXPERT_WIDTH, Mixture};
pub(super) use mlp::{Mlp, WIDTH};

/// A layer's norms before its two halves, as Llama names them.
pub(super) const ATTENTION_NORM: [&str; 2] = ["input_layernorm", "attn_norm"];
pub(super) const MLP_NORM: [&str; 2] = ["post_attention_layernorm", "ffn_norm"];
/// The norm after attention where GGUF files call it so, though an MLP may be what follows.
pub(super) const POST_ATTENTION_NORM: [&str; 2] =
    ["post_attention_layernorm", "post_attention_norm"];
