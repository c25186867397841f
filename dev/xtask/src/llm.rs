//! The references, slow check and benchmarks of text generation.

use std::process::Command;

use zelith_rigs::{
    Rig, gguf_package, granite, llama_cpp_native, python, python_with_pytorch, smollm2,
};

use crate::gguf;
use crate::shell::{Profile, cargo, run};

pub fn references(names: &[String]) -> Result<(), String> {
    run(Command::new(python_with_pytorch()).arg("crates/zelith-llm/tests/llm/processors.py"))?;
    let script = "crates/zelith-llm/tests/llm/references.py";
    run(Command::new(python_with_pytorch()).arg(script).arg(smollm2()).arg(granite()).args(names))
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
    let (profile, sections) = Profile::take(arguments);
    let build = "build --workspace --bin zelith --example perplexity --example measure_engine";
    let built = profile.build(&mut cargo(build))?;
    let mut script = Rig::bridge("bmg").command(python().get_program());
    script.env("PYTHONPATH", gguf_package());
    script.args(["benchmarks/generate_cpu.py", "--build"]).arg(built);
    if sections.is_empty() || sections.iter().any(|section| section == "speed") {
        script.arg("--llama-cpp").arg(llama_cpp_native());
        for file in gguf::MODELS.into_iter().flat_map(gguf::converted) {
            script.arg("--gguf").arg(file);
        }
    }
    run(script.arg("--model").arg(smollm2()).args(sections))
}
