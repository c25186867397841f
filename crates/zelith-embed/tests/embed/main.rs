//! Tests against what sentence-transformers computes. `references.py` records that.

mod batches;
mod examples;
mod models;
mod refusals;
mod support;
