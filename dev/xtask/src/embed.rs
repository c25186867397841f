//! The references and the slow check of embeddings and reranking.

use std::process::Command;

use zelith_rigs::{
    installed, ms_marco_reranker, python_with_pytorch, sentence_minilm, tiny_encoders,
};

use crate::shell::{Profile, cargo, run};

const SCRIPTS: &str = "crates/zelith-embed/tests/embed";
/// With what it needs besides the packages of the PyTorch environment.
const PACKAGES: [&str; 7] = [
    "sentence-transformers==6.3.0",
    "cloudpickle==3.1.3",
    "joblib==1.6.0",
    "narwhals==2.31.0",
    "scikit-learn==1.10.0",
    "scipy==1.18.1",
    "threadpoolctl==3.8.0",
];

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
    let python = python_with_pytorch();
    let packages = installed("sentence-transformers", (&python, PACKAGES), |folder| {
        let install = ["-m", "pip", "install", "--quiet", "--no-compile", "--no-deps", "--target"];
        Ok(run(Command::new(&python).args(install).arg(folder).args(PACKAGES))?)
    });
    let mut command = Command::new(python);
    command.env("PYTHONPATH", packages).arg(format!("{SCRIPTS}/{name}"));
    command
}
