//! SmolLM2-135M as an ONNX decoder, which `benchmarks/llama_onnx.py` writes from its weights.

#[allow(dead_code, reason = "its `main` is for the benchmark")]
#[path = "../../../examples/time_decoder.rs"]
mod time_decoder;

use std::fs;
use std::path::{Path, PathBuf};

use zelith::{Decoder, Device, Model, Options};
use zelith_rigs::{Rig, installed, python, smollm2, succeeds, workspace_root};
use zelith_runtime::modules_compiled;

use crate::support::gpu;

/// Saves the model, and a line each for the prompt and for onnxruntime's greedy tokens.
const REFERENCE: &str = "import sys, pathlib, cpu_decoder as it
weights, folder = map(pathlib.Path, sys.argv[1:])
it.write_llama(weights, folder / 'model.onnx')
tokens = it.Greedy(folder / 'model.onnx', threads=1).tokens(it.PROMPT, it.TOKENS)
(folder / 'tokens').write_text('\\n'.join(' '.join(map(str, line)) for line in [it.PROMPT, tokens]))";

/// What [`REFERENCE`] imports from `benchmarks`.
const SCRIPTS: [&str; 5] =
    ["cpu_decoder.py", "cpu_onnxruntime.py", "llama_onnx.py", "onnx_builder.py", "weights.py"];

fn folder() -> PathBuf {
    let scripts = workspace_root().join("benchmarks");
    let sources = SCRIPTS.map(|name| fs::read_to_string(scripts.join(name)).unwrap());
    installed("smollm2-onnx", (REFERENCE, sources), |folder: &Path| {
        let mut script = python();
        script.args(["-B", "-c", REFERENCE]).arg(smollm2()).arg(folder).current_dir(&scripts);
        succeeds(&mut script);
        Ok(())
    })
}

fn open(device: &Device) -> (Decoder, [Vec<i64>; 2]) {
    let model = Model::load(folder().join("model.onnx")).unwrap();
    let text = fs::read_to_string(folder().join("tokens")).unwrap();
    let ids = |line: &str| line.split(' ').map(|id| id.parse().unwrap()).collect();
    let lines = Vec::from_iter(text.lines().map(ids)).try_into().unwrap();
    (Decoder::new(device.compile(model, &Options::default()).unwrap()).unwrap(), lines)
}

fn assert_gives_the_greedy_tokens(device: &Device) {
    let (mut decoder, [prompt, want]) = open(device);
    let mut next_token = |tokens: &[i64]| time_decoder::next_token(&mut decoder, tokens).unwrap();
    let mut tokens = vec![next_token(&prompt)];
    tokens.push(next_token(&tokens));
    let compiled = modules_compiled();
    while tokens.len() < 40 {
        tokens.push(next_token(&tokens[tokens.len() - 1..]));
    }
    assert_eq!(tokens, want);
    assert_eq!(decoder.why_not_replayed(), None);
    assert_eq!(modules_compiled(), compiled);
    assert_eq!(decoder.executable().report().host_ops, [""; 0]);
}

#[test]
fn the_cpu_gives_onnxruntimes_40_greedy_tokens() {
    assert_gives_the_greedy_tokens(&Device::cpu());
}

#[test]
#[ignore = "it takes a minute: run `cargo xtask llm-check`"]
fn the_bridge_gives_them_too_and_compiles_nothing_after_two() {
    Rig::bridge("bmg").run(|| assert_gives_the_greedy_tokens(&gpu()));
}
