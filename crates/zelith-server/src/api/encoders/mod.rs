//! The routes of embedders and rerankers.

mod embeddings;
mod rerank;

use serde_json::{Value, json};

pub use embeddings::embeddings;
pub use rerank::rerank;

/// OpenAI's limit.
const MAX_TEXTS: usize = 2048;

fn usage(tokens: usize) -> Value {
    json!({"prompt_tokens": tokens, "total_tokens": tokens})
}
