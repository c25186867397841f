//! The references, slow check and benchmarks of text generation.

use std::process::Command;

use zelith_rigs::{Rig, conda, pypi, python, smollm2};

use crate::peers::python_with_pytorch;
use crate::{cargo, run, target_dir};

pub fn references(names: &[String]) -> Result<(), String> {
    run(Command::new(python_with_pytorch()).arg("crates/zelith-llm/tests/llm/processors.py"))?;
    let script = "crates/zelith-llm/tests/llm/references.py";
    run(Command::new(python_with_pytorch())
        .arg(script)
        .arg(smollm2())
        .arg(zelith_rigs::granite())
        .args(names))
}

pub fn check() -> Result<(), String> {
    run(&mut cargo(
        "test --workspace --test llm -- agrees_with_transformers --ignored --nocapture",
    ))?;
    run(&mut cargo("test --workspace --test zelith -- decoders::smollm2 --ignored"))
}

pub fn check_server() -> Result<(), String> {
    run(&mut cargo("test --workspace --test cli -- serving::crowd --ignored --nocapture"))
}

/// `llm-bench [--debug] [SECTION...]`.
pub fn bench(arguments: &[String]) -> Result<(), String> {
    let (debug, sections): (Vec<_>, Vec<_>) = arguments.iter().partition(|&word| word == "--debug");
    let (profile, folder) =
        if debug.is_empty() { ("release", "release") } else { ("dev", "debug") };
    run(cargo("build --workspace --bin zelith --example perplexity --profile").arg(profile))?;
    let llama_cpp = conda(&["llama.cpp=9222=cpu*"]).join("bin");
    let mut script = Rig::bridge("bmg").command(python().get_program());
    script.env("PYTHONPATH", pypi(&["gguf==0.19.0"]).join("site"));
    script.args(["benchmarks/generate_cpu.py", "--build"]).arg(target_dir().join(folder));
    run(script.arg("--model").arg(smollm2()).arg("--llama-cpp").arg(llama_cpp).args(sections))
}
