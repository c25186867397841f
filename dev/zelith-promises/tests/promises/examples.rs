//! The release's examples run, unchanged, on today's crates.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};
use zelith::Array;
use zelith_rigs::{
    ModelShape, Rig, minilm, opencl_c, python, relative_error, released_file, smollm2, succeeds,
    use_oneccl_as_rank,
};

const PROGRAM: &str = env!("CARGO_BIN_EXE_released-example");

fn on(rig: &Rig, example: &str) -> Command {
    let mut command = rig.command(PROGRAM);
    command.env("ZELITH_EXAMPLE", example);
    command
}

fn on_cpu(example: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.env("ZELITH_EXAMPLE", example).env("ZE_ENABLE_ALT_DRIVERS", "/no-driver.so");
    command
}

#[track_caller]
fn printed_by(command: &mut Command) -> String {
    let output = succeeds(command);
    Rig::assert_clean(&output);
    String::from_utf8(output.stdout).unwrap()
}

/// The leak checker's table follows what an example prints.
fn first_json(printed: &[u8]) -> Value {
    serde_json::Deserializer::from_slice(printed).into_iter().next().unwrap().unwrap()
}

fn input_of(line: &str) -> File {
    let mut file = tempfile::tempfile().unwrap();
    writeln!(file, "{line}").unwrap();
    file.rewind().unwrap();
    file
}

/// onnxruntime's hidden states for one text of MiniLM's tokens.
fn hidden_states(tokens: &[i64]) -> Vec<f64> {
    const SCRIPT: &str = "import json, sys, numpy as np, onnxruntime
ids = np.array([json.loads(sys.argv[2])])
inputs = dict(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
print(onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)[0].ravel().tolist())";
    let mut script = python();
    script.args(["-c", SCRIPT]).arg(minilm().join("onnx/model.onnx")).arg(format!("{tokens:?}"));
    serde_json::from_str(&printed_by(&mut script)).unwrap()
}

#[test]
fn each_example_has_a_test_here() {
    let names = printed_by(&mut Command::new(PROGRAM));
    assert_eq!(names.lines().count(), 17);
    for name in names.lines() {
        assert!(include_str!("examples.rs").contains(&format!("{name:?})")), "{name}");
    }
}

#[test]
fn the_runtime_s_kernels_compute_what_they_say() {
    let (rig, spirv) = (Rig::bridge("bmg"), tempfile::NamedTempFile::new().unwrap());
    let source = released_file("crates/zelith-runtime/examples/saxpy.cl").unwrap();
    fs::write(&spirv, opencl_c(&source, "tgllp")).unwrap();
    let saxpy = printed_by(on(&rig, "opencl_kernel").arg(spirv.path()));
    assert!(saxpy.starts_with("[10.5, 20.5, 30.5]"), "{saxpy}");
    assert!(printed_by(&mut on(&rig, "rust_kernel")).starts_with("[1.0, 8.0, 27.0]"));
    assert!(printed_by(&mut on(&rig, "tensor_list")).starts_with("[499.0, 499.0, 499.0]"));
    assert!(printed_by(on_cpu("ptx").arg(spirv.path())).contains(".entry"));
}

#[test]
fn the_xmx_kernel_squares_its_matrix() {
    let x = |row: usize, column: usize| ((row * 64 + column) % 7) as f32 - 3.0;
    let square = |column| (0..64).map(|i| x(0, i) * x(i, column)).sum::<f32>().max(0.0);
    let want: Vec<f32> = (0..8).map(square).collect();
    let printed = printed_by(&mut on(&Rig::bridge("bmg"), "xmx_kernel"));
    assert!(printed.starts_with(&format!("{want:?}")), "{printed}");
}

/// Each checks its bytes before it prints.
#[test]
fn the_copies_arrive() {
    let rig = Rig::bridge("bmg,bmg");
    let staged = printed_by(on(&rig, "staged_copy").arg("1"));
    assert_eq!(first_json(staged.as_bytes())["bytes"], 1 << 20);
    // Whether it then finds a speed-up is a matter of timing.
    let Output { stdout, stderr, status } = on(&rig, "overlap").arg("1").output().unwrap();
    assert!(status.success() || String::from_utf8_lossy(&stderr).contains("did not overlap"));
    assert_eq!(first_json(&stdout)["bytes_each_way"], 8 << 20);
}

#[test]
fn minilm_gives_onnxruntime_s_states() {
    let model = minilm().join("onnx/model.onnx");
    assert!(printed_by(on_cpu("minilm").arg(&model)).contains("384"));

    let printed = printed_by(on_cpu("thread_pool").arg(&model));
    assert_eq!(printed.lines().count(), 3);
    for (tokens, states) in printed.lines().map(|line| line.split_once(": ").unwrap()) {
        let want = hidden_states(&serde_json::from_str::<Vec<_>>(tokens).unwrap());
        let got: Vec<f64> = serde_json::from_str(states).unwrap();
        assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-3), "{printed}");
    }

    let output = tempfile::NamedTempFile::new().unwrap();
    printed_by(on_cpu("time_encoder").arg(&model).args(["1", "3", "1"]).arg(output.path()));
    let got: Vec<f32> = bytemuck::pod_collect_to_vec(&fs::read(output).unwrap());
    assert!(relative_error(&got, &hidden_states(&[0, 7919, 15838])) < 1e-4);
}

#[test]
fn a_model_is_measured_on_a_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, values: [i64; 3]| {
        let (path, array) = (folder.path().join(name), Array::from_slice(&[1, 3], &values));
        zelith_npy::write(File::create(&path).unwrap(), &array.unwrap()).unwrap();
        path
    };
    let (tokens, output) = ([101, 4937, 102], folder.path().join("output.npy"));
    let request = json!({
        "model": minilm().join("onnx/model.onnx"),
        "inputs": {
            "input_ids": save("ids.npy", tokens),
            "attention_mask": save("mask.npy", [1; 3]),
            "token_type_ids": save("types.npy", [0; 3]),
        },
        "output": output, "stride": 1, "burst": 1, "samples": 1, "tune": false,
    });
    let printed =
        printed_by(on(&Rig::bridge("bmg"), "measure").stdin(input_of(&request.to_string())));
    assert!(first_json(printed.as_bytes())["report"]["launches"].is_u64(), "{printed}");
    let got = zelith_npy::read(File::open(output).unwrap()).unwrap().to_f64_vec();
    assert!(relative_error(&got, &hidden_states(&tokens)) < 1e-4);
}

#[test]
fn a_language_model_answers_and_scores_a_text() {
    let question = input_of("What is the capital of France?");
    let answer = printed_by(on_cpu("chat").arg(smollm2()).stdin(question));
    assert!(answer.contains("Paris"), "{answer}");

    // What transformers 5.17 gives for that text.
    const PERPLEXITY: f64 = 13.6754;
    let text = tempfile::NamedTempFile::new().unwrap();
    fs::write(&text, "The quick brown fox jumps over the lazy dog, and then it runs away.")
        .unwrap();
    let printed = printed_by(on_cpu("perplexity").arg(smollm2()).arg(text.path()).arg("f32"));
    assert!((printed.trim().parse::<f64>().unwrap() / PERPLEXITY - 1.0).abs() < 1e-3, "{printed}");
}

#[test]
fn decoding_is_measured_on_a_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let [model, logits] = ["tiny.gguf", "logits"].map(|name| folder.path().join(name));
    let shape = ModelShape::named("tiny").unwrap();
    shape.write_q4_k_m(&model).unwrap();
    let request = json!({
        "folder": model, "context": 64, "prompt": [1, 2], "steps": 1, "tune": false,
        "logits": logits,
    });
    let printed = printed_by(on(&Rig::bridge("bmg"), "measure_decode").arg(request.to_string()));
    assert_eq!(first_json(printed.as_bytes())["report"]["host_ops"], json!([]));
    let logits: Vec<f32> = bytemuck::pod_collect_to_vec(&fs::read(logits).unwrap());
    assert!(logits.len() == shape.vocabulary && logits.iter().all(|logit| logit.is_finite()));
}

#[test]
fn a_large_graph_is_planned() {
    for kind in ["chain", "layers", "wide"] {
        let printed = printed_by(on_cpu("large_graph").args([kind, "200"]));
        let steps = first_json(printed.as_bytes())["steps"].as_u64().unwrap();
        assert!((1..=200).contains(&steps), "{printed}");
    }
}

#[test]
fn the_monitor_lists_what_there_is() {
    let has_intel_gpu = |card: &Path| {
        fs::read_to_string(card.join("device/vendor")).is_ok_and(|id| id.trim() == "0x8086")
    };
    let mut cards = fs::read_dir("/sys/class/drm").into_iter().flatten();
    let expects_none = !cards.any(|card| has_intel_gpu(&card.unwrap().path()));
    assert_eq!(printed_by(&mut on_cpu("watch")) == "there is no Intel GPU\n", expects_none);
}

/// It fails unless its products match its own `f64` sums.
#[test]
fn a_rank_multiplies() {
    let (folder, rig) = (tempfile::tempdir().unwrap(), Rig::interpreted("bmg").for_oneccl());
    let mut rank = on(&rig, "sharded_gemm");
    use_oneccl_as_rank(&mut rank, 0, 1, &folder.path().join("rendezvous"));
    assert_eq!(printed_by(&mut rank).matches("rank 0 of 1, on Intel").count(), 2);
}
