//! The project's own commands, run as `cargo xtask COMMAND`.

#![forbid(unsafe_code)]

mod api;
mod bridge;
mod costs;
mod embed;
mod gguf;
mod lint;
mod llm;
mod peers;
mod provider;
mod release;
mod shell;
mod steps;

use std::process::ExitCode;

use shell::{cargo, run};

const USAGE: &str = "usage: cargo xtask COMMAND

  install          install the test rigs
  test [ARGS...]   install the test rigs and run every test; ARGS go to `cargo test`
  lint [CHECK...]  run every check, or those named: fmt, python, shell, chart, dependencies,
                   clippy, doc, api, windows, macos
  api              add new public items to the listings in api/
  bindings         regenerate the bindings of Level Zero and onnxruntime from their headers
  wheel [--debug]  build the wheel of onnxruntime's execution provider, in target/wheels

  install-bridge PREFIX      install the bridge and its launcher, for any Level Zero program
  costs [ARGS...]            cost kernels and whole models on Intel's machine code; see --help
  xe-check                   check SmolLM2 on that code, and the self-test on integrated GPUs
  xe-bench [--debug]         measure how fast the bridge executes that code
  release [STEP...]          try what users get: packages, git with the server, wheel, dependent
  models [ARGS...]           check five real models against onnxruntime, on the CPU and the bridge
  speech [ARGS...]           the same for Piper, Kokoro, Silero and PP-OCR, as they are published
  ort-check [--debug]        try the provider's wheel on the bridge with RapidOCR, and from the ort crate
  ort-bench [--debug]        measure what the provider adds to a run
  embed-references           record what sentence-transformers gives, for the tests of zelith-embed
  embed-check [ARGS...]      check five real models against sentence-transformers; --debug builds quickly
  llm-references [NAME...]   record what transformers generates, for the tests of zelith-llm
  llm-check                  check Granite and, on the bridge, SmolLM2 against those records; also as ONNX
  llm-bench [ARGS...]        measure generation: speed beside llama.cpp, perplexity, host memory
  gguf-check [MODEL...]      check SmolLM2 and Granite as GGUF against llama.cpp and transformers
  serve-check                have 64 clients make 5,000 requests of the server, and watch its memory
  gpu-bundle DIR             build what benchmarks/gpu.py needs on a machine with an NVIDIA card;
                             then --no-command leaves the zelith command as it is, --debug is quick
  gpu-dry-run DIR [ARGS...]  try that script and bundle with tiny shapes and no card";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("install", [])) => {
            install();
            Ok(())
        }
        Some(("test", rest)) => test(rest),
        Some(("lint", checks)) => lint::lint(checks),
        Some(("api", [])) => api::update(),
        Some(("install-bridge", [prefix])) => bridge::install(prefix.as_ref()),
        Some(("costs", rest)) => costs::table(rest),
        Some(("xe-check", [])) => costs::check(),
        Some(("xe-bench", rest)) => costs::bench(rest),
        Some(("release", steps)) => release::check(steps),
        Some(("bindings", [])) => bindings(),
        Some(("wheel", rest)) => provider::wheel(rest),
        Some(("ort-check", rest)) => provider::check(rest),
        Some(("ort-bench", rest)) => provider::bench(rest),
        Some(("models", rest)) => peers::models(rest),
        Some(("speech", rest)) => peers::speech(rest),
        Some(("embed-references", [])) => embed::references(),
        Some(("embed-check", rest)) => embed::check(rest),
        Some(("llm-references", names)) => llm::references(names),
        Some(("llm-check", [])) => llm::check(),
        Some(("serve-check", [])) => llm::check_server(),
        Some(("llm-bench", rest)) => llm::bench(rest),
        Some(("gguf-check", models)) => gguf::check(models),
        Some(("gpu-bundle", [folder, rest @ ..])) => peers::bundle(folder.as_ref(), rest),
        Some(("gpu-dry-run", [folder, rest @ ..])) => peers::dry_run(folder.as_ref(), rest),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |message| {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn install() {
    eprintln!(
        "Test rigs are kept in {}; the first use installs them.",
        zelith_rigs::cache_dir().display()
    );
    zelith_rigs::install_all();
}

fn test(arguments: &[String]) -> Result<(), String> {
    // Downloading waits on the network and compiling on the processor, so they overlap.
    let installing = std::thread::spawn(install);
    let built = run(&mut cargo("test --workspace --no-run"));
    installing.join().map_err(|_| "a test rig could not be installed")?;
    built?;
    // That build made the bridge too. Naming it saves each test program from asking cargo again.
    let xtask = std::env::current_exe().map_err(|error| error.to_string())?;
    let bridge = xtask.with_file_name("deps").join("libzelith_bridge.so");
    run(cargo("test --workspace --no-fail-fast").args(arguments).env("ZELITH_TEST_BRIDGE", bridge))
}

fn bindings() -> Result<(), String> {
    let generate = |api| cargo(&format!("run --package zelith-bindgen -- {api}"));
    run(generate("level-zero").arg(zelith_rigs::level_zero_headers()))?;
    run(generate("onnxruntime").arg(zelith_rigs::onnxruntime_headers()))
}
