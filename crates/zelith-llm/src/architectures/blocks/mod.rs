//! The blocks that architectures are made of, with the usual names of their weights.

mod attention;
mod mixture;
mod mlp;

use zelith::{DType, Value};

pub(super) use attention::{Biases, SelfAttention};
pub(super) use mixture::{EXPERT_WIDTH, Mixture};
pub(super) use mlp::{Mlp, WIDTH};

use crate::Result;
use crate::graph::{Linear, Module, Scope};

/// A layer's norms before its two halves, as Llama names them.
pub(super) const ATTENTION_NORM: [&str; 2] = ["input_layernorm", "attn_norm"];
pub(super) const MLP_NORM: [&str; 2] = ["post_attention_layernorm", "ffn_norm"];
/// The norm after attention where GGUF files call it so, though an MLP may be what follows.
pub(super) const POST_ATTENTION_NORM: [&str; 2] =
    ["post_attention_layernorm", "post_attention_norm"];

fn table(model: &Scope, names: [&str; 2]) -> Result<Linear> {
    let sizes = &model.storage.config.sizes;
    model.table(Module::new(&model.name(names), &[sizes.vocabulary, sizes.hidden]))
}

fn embeddings(model: &Scope) -> Result<Linear> {
    table(model, ["model.embed_tokens", "token_embd"])
}

/// Each token's embedding, times `scale`.
pub(super) fn embed(model: &Scope, tokens: &Value, scale: f64) -> Result<Value> {
    let (g, table) = (model.g, embeddings(model)?);
    g.label(&table.name);
    Ok(g.scale(&g.gather_rows(&table.stack[0].operand, tokens)?, scale)?)
}

/// The last norm, and the head.
pub(super) fn logits(model: &Scope, x: &Value) -> Result<Value> {
    let head = match model.storage.config.sizes.tied {
        true => embeddings(model)?,
        false => table(model, ["lm_head", "output"])?,
    };
    model.project(&head, Some(&model.norm(["model.norm", "output_norm"])?), x, DType::F32)
}
