//! Tests against what Hugging Face transformers computes. `references.py` records that.

mod families;
mod reference;
mod tiny;
