//! The two ends of a model: the embeddings and the head.

use zelith::{DType, Value};

use super::{Linear, Module, Scope};
use crate::Result;

fn table(model: &Scope, names: [&str; 2]) -> Result<Linear> {
    let sizes = &model.storage.sizes;
    model.table(Module::new(&model.name(names), &[sizes.vocabulary, sizes.hidden]))
}

fn embeddings(model: &Scope) -> Result<Linear> {
    table(model, ["model.embed_tokens", "token_embd"])
}

/// Each token's embedding, times `scale`.
pub(crate) fn embed(model: &Scope, tokens: &Value, scale: f64) -> Result<Value> {
    let (g, table) = (model.g, embeddings(model)?);
    g.label(&table.name);
    Ok(g.scale(&g.gather_rows(&table.stack[0].operand, tokens)?, scale)?)
}

/// The last norm, and the head.
pub(crate) fn logits(model: &Scope, x: &Value) -> Result<Value> {
    let head = match model.storage.sizes.tied {
        true => embeddings(model)?,
        false => table(model, ["lm_head", "output"])?,
    };
    model.project(&head, Some(&model.norm(["model.norm", "output_norm"])?), x, DType::F32)
}
