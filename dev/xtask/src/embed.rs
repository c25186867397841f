//! The references and the slow check of embeddings and reranking.

use std::process::Command;

use zelith_rigs::{
    ms_marco_reranker, python_with_pytorch, sentence_minilm, sentence_transformers, tiny_encoders,
};

use crate::shell::{Profile, cargo, run};

const SCRIPTS: &str = "crates/zelith-embed/tests/embed";

pub fn references() -> Result<(), String> {
    run(script("references.py").args([tiny_encoders(), sentence_minilm(), ms_marco_reranker()]))
}

/// `embed-check [--debug] [MODEL...]`.
pub fn check(arguments: &[String]) -> Result<(), String> {
    let (profile, models) = Profile::take(arguments);
    let zelith = profile.build(&mut cargo("build --workspace --bin zelith"))?.join("zelith");
    run(script("check.py").args([zelith, tiny_encoders()]).args(models))
}

fn script(name: &str) -> Command {
    let mut command = Command::new(python_with_pytorch());
    command.env("PYTHONPATH", sentence_transformers()).arg(format!("{SCRIPTS}/{name}"));
    command
}
