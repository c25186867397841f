//! `zelith generate`, with a real model and with a small one that shares its tokenizer.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use zelith_rigs::{Rig, workspace_root};

use crate::models::{TINY_REFERENCE, TINY_TENSORS, text_of, with_smollm2, with_tiny};
use crate::process::send_signal;
use crate::support::{Folder, closed_pipe, exits_with, read_json, succeeds};

fn tiny(folder: &Folder, options: &str) -> Command {
    folder.zelith(&format!("generate --model tiny {options}"))
}

#[test]
fn it_prints_the_text_that_transformers_generates_and_nothing_else() {
    let reference = workspace_root().join("crates/zelith-llm/tests/llm/references/smollm2.json");
    let reference = read_json(&reference);
    let folder = with_smollm2();
    let mut command = folder.zelith("generate --model real --precision f32 --max-tokens 64");
    let printed = succeeds(command.arg(reference["question"].as_str().unwrap()));
    assert_eq!(printed.stdout, reference["text"]);
    for words in ["running on cpu", "--max-tokens", "prompt: 36 tokens", "generated: 64 tokens, "] {
        assert!(printed.stderr.contains(words), "{}", printed.stderr);
    }
    assert!(printed.stderr.ends_with(" tokens/s\n"));
}

/// Other tests hold the GPU, GGUF files, chats and the server against this model's text on the CPU.
#[test]
fn the_small_model_gives_the_text_of_an_f64_reference() {
    let folder = with_tiny();
    fs::write(folder.join("got.txt"), text_of(&mut tiny(&folder, "Hello --raw -n 40"))).unwrap();
    folder.python(&format!(
        "{TINY_TENSORS}{TINY_REFERENCE}got, want = open('got.txt', 'rb').read().decode(), continued('Hello', 40)
assert got == want and len(want) > 30, (got, want)"
    ));
}

#[test]
fn a_quantized_model_answers_and_stops_by_itself() {
    let folder = with_smollm2();
    let mut command = folder.zelith("generate --model real --quantize int4 -n 60 --report r.json");
    let printed = succeeds(command.arg("What is the capital of France?"));
    assert!(
        printed.stdout.contains("Paris") && !printed.stdout.contains("<|"),
        "{}",
        printed.stdout
    );
    assert!(!printed.stderr.contains("was cut"), "{}", printed.stderr);
    // The file holds 269 MB.
    assert!(folder.json("r.json")["weight_bytes"].as_u64().unwrap() < 91_000_000);
}

#[test]
fn the_gpu_gives_the_cpus_text_and_reports_no_work_on_the_host() {
    let folder = with_tiny();
    let want = text_of(&mut tiny(&folder, "Hello --raw -n 8"));
    let runs = [("bmg@interpreter", "gpu"), ("pvc@interpreter", "gpu:all --split-threshold 0")];
    for (devices, choice) in runs {
        let rig = Rig::bridge(devices);
        let line = format!(
            "generate Hello --raw -n 8 -m tiny --device {choice} --report r.json --profile"
        );
        let printed = succeeds(&mut folder.zelith_on(&rig, &line));
        assert!(!want.is_empty() && printed.stdout.starts_with(&want), "{}", printed.stdout);
        assert!(printed.stderr.contains("attention"), "{}", printed.stderr);
        let report = folder.json("r.json");
        assert_eq!(report["host_ops"], json!([]));
        for field in ["launches", "kernels_compiled", "arena_bytes", "median_ms"] {
            assert!(report[field].as_f64().unwrap() > 0.0, "{report}");
        }
        assert!(report["device"].as_str().unwrap().contains("bridge"), "{report}");
    }
}

#[test]
fn sampling_follows_the_options_and_else_the_model() {
    let folder = with_tiny();
    let text = |options: &str| text_of(&mut tiny(&folder, &format!("Hi -n 40 {options}")));
    let (greedy, drawn) = (text(""), text("--temperature 1 --seed 1"));
    assert_ne!(drawn, greedy);
    assert_ne!(drawn, text("--temperature 1 --seed 2"));
    assert_eq!(drawn, text("--top-p 1 --seed 1"));
    assert_eq!(greedy, text("--temperature 5 --top-k 1"));
    assert_eq!(greedy, text("--temperature 5 --top-p 0"));
    fs::write(folder.join("tiny/generation_config.json"), r#"{"do_sample": true}"#).unwrap();
    // transformers then keeps the 50 likeliest tokens.
    assert_eq!(text("--temperature 1 --top-k 50 --seed 1"), text("--seed 1"));
    assert_eq!(drawn, text("--top-k 0 --seed 1"));
    assert_eq!(greedy, text("--temperature 0"));
    for malformed in ["--temperature -1", "--temperature nan", "--top-p 1.5", "--quantize int3"] {
        exits_with(2, &mut tiny(&folder, &format!("Hi {malformed}")));
    }
}

#[test]
fn min_p_a_penalty_and_stop_strings_shape_the_text() {
    let folder = with_tiny();
    let text = |options: &str| text_of(&mut tiny(&folder, &format!("Hi -n 40 {options}")));
    let greedy = text("");
    assert_eq!(greedy, text("--temperature 5 --min-p 1"));
    assert_eq!(text("--min-p 0 --seed 1"), text("--temperature 1 --seed 1"));
    assert_ne!(greedy, text("--repeat-penalty 5"));
    let stop: String = greedy.chars().skip(8).take(4).collect();
    let stopped = text_of(tiny(&folder, "Hi -n 40 --stop --never--").args(["--stop", &stop]));
    assert_eq!(stopped, greedy.split_once(&stop).unwrap().0);
    for malformed in
        ["--min-p 2", "--repeat-penalty 0", "--stop=", "--context 0", "--cache-type q4"]
    {
        exits_with(2, &mut tiny(&folder, &format!("Hi {malformed}")));
    }
}

#[test]
fn the_cache_has_the_length_and_the_type_that_are_asked_for() {
    let folder = with_tiny();
    let notes = succeeds(&mut tiny(&folder, "1234567 --raw --context 9")).stderr;
    assert!(notes.contains("context is full") && notes.contains("generated: 3 tokens"), "{notes}");
    let mut too_long = tiny(&folder, "1234567 --raw --context 5");
    folder.assert_refuses(&mut too_long, &["7 tokens", "context length is 5"]);

    // Integers need heads of whole groups of 32.
    let mut config = folder.json("tiny/config.json");
    config["num_attention_heads"] = json!(1);
    fs::write(folder.join("tiny/config.json"), config.to_string()).unwrap();
    // A card that is too small says what the cache would take.
    let rig = Rig::bridge("bmg@interpreter").env("ZELITH_BRIDGE_OPTIONS", "memory=0x200000");
    let cache_mib = |kind: &str| -> f64 {
        let line = format!(
            "generate Hi -m tiny --device gpu --precision f16 --context 999999 --cache-type {kind}"
        );
        let notes = exits_with(1, &mut folder.zelith_on(&rig, &line)).stderr;
        assert!(notes.contains("made for a context of 100000 tokens"), "{notes}");
        notes.split_once(" MiB of them").unwrap().0.rsplit('(').next().unwrap().parse().unwrap()
    };
    // A group is 32 bytes and an f16 scale, in place of 64 bytes.
    let share = cache_mib("int8") / cache_mib("float");
    assert!((share - 34.0 / 64.0).abs() < 0.01, "{share}");
}

#[test]
fn the_prompt_goes_through_the_template_unless_it_is_raw() {
    let folder = with_tiny();
    let turns = "<|im_start|>system\nRhyme.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
    fs::write(folder.join("prompt.txt"), turns).unwrap();
    let mut raw = tiny(&folder, "- --raw -n 20");
    raw.stdin(fs::File::open(folder.join("prompt.txt")).unwrap());
    assert_eq!(text_of(&mut tiny(&folder, "Hi --system Rhyme. -n 20")), text_of(&mut raw));

    fs::remove_file(folder.join("tiny/tokenizer_config.json")).unwrap();
    let untemplated = succeeds(&mut tiny(&folder, "Hi -n 20"));
    assert!(untemplated.stderr.contains("no chat template"), "{}", untemplated.stderr);
    assert_eq!(untemplated.stdout, text_of(&mut tiny(&folder, "Hi -n 20 --raw")));
    fs::write(folder.join("tiny/chat_template.jinja"), "").unwrap();
    folder.assert_refuses(&mut tiny(&folder, "Hi"), &["chat template gives no text"]);
}

#[test]
fn what_cannot_be_run_is_refused_before_any_kernel_is_built() {
    let (folder, logs) = (with_tiny(), Folder::new());
    let rig = Rig::bridge("bmg@interpreter").env("ZELITH_BRIDGE_LOG", logs.join("calls"));
    let rig = rig.env("ZELITH_BRIDGE_OPTIONS", "memory=0x1000000");
    let refuses = |options: &str, words: &[&str]| {
        let line = format!("generate --model tiny --device gpu {options}");
        folder.assert_refuses(&mut folder.zelith_on(&rig, &line), words);
        let calls = fs::read_to_string(logs.join("calls")).unwrap();
        assert!(calls.contains("zeContextCreate"), "{calls}");
        assert!(!calls.contains("zeModuleCreate") && !calls.contains("zeMemAlloc"), "{calls}");
    };
    let original = folder.json("tiny/config.json");
    let configure = |key: &str, value: Value| {
        let mut config = original.clone();
        config[key] = value;
        fs::write(folder.join("tiny/config.json"), config.to_string()).unwrap();
    };
    refuses("Hi -n 90000", &["needs", "MiB", "16.0 MiB free", "quantize"]);
    refuses("Hi --report tiny/config.json", &["config.json", "already uses"]);
    configure("architectures", json!(["MambaForCausalLM"]));
    refuses("Hi", &["MambaForCausalLM", "not supported"]);
    configure("rope_scaling", json!({"rope_type": "spiral", "factor": 4.0}));
    refuses("Hi", &["spiral", "not supported"]);
    configure("max_position_embeddings", json!(5));
    refuses("1234567 --raw", &["7 tokens", "context length is 5"]);
    let sampling = r#"{"do_sample": true, "top_p": 7}"#;
    fs::write(folder.join("tiny/generation_config.json"), sampling).unwrap();
    refuses("Hi --raw", &["generation_config.json", "top-p", "7"]);
    fs::remove_file(folder.join("tiny/generation_config.json")).unwrap();
    let shard = fs::read(folder.join("tiny/b.safetensors")).unwrap();
    fs::write(folder.join("tiny/b.safetensors"), &shard[..shard.len() / 2]).unwrap();
    refuses("Hi --raw", &["b.safetensors", "damaged"]);
    fs::remove_file(folder.join("tiny/b.safetensors")).unwrap();
    refuses("Hi --raw", &["b.safetensors", "missing"]);
    fs::write(folder.join("tiny/tokenizer.json"), "{}").unwrap();
    refuses("Hi", &["tokenizer.json"]);
    folder.assert_refuses(&mut folder.zelith("generate Hi"), &["SmolLM2", "HF_HUB_OFFLINE"]);
}

#[test]
fn a_full_context_ends_the_text_with_a_note() {
    let folder = with_tiny();
    let mut config = folder.json("tiny/config.json");
    config["max_position_embeddings"] = json!(9);
    fs::write(folder.join("tiny/config.json"), config.to_string()).unwrap();
    let notes = succeeds(&mut tiny(&folder, "1234567 --raw")).stderr;
    assert!(notes.contains("context is full") && notes.contains("generated: 3 tokens"), "{notes}");
}

#[test]
fn ctrl_c_and_a_closed_pipe_end_it_cleanly() {
    let (folder, rig) = (with_tiny(), Rig::bridge("bmg@interpreter"));
    let endless = "generate Hi --raw --model tiny -n 4000 --device gpu --report r.json";
    let notes = succeeds(folder.zelith_on(&rig, endless).stdout(closed_pipe())).stderr;
    assert!(!notes.contains("error") && !notes.contains("generated"), "{notes}");

    let mut command = folder.zelith_on(&rig, endless);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The text comes while it is generated.
    let mut first = [0];
    child.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    send_signal(&child, libc::SIGINT);
    let output = child.wait_with_output().unwrap();
    let notes = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(130), "{notes}");
    assert!(
        notes.contains("generated: ") && !notes.contains("error") && !notes.contains("was cut"),
        "{notes}"
    );
    assert!(String::from_utf8([&first, &output.stdout[..]].concat()).is_ok());
    Rig::assert_clean(&output);
    assert!(!folder.join("r.json").exists());
}

#[test]
fn a_prompt_that_is_far_too_long_is_refused_before_it_is_all_tokenized() {
    let folder = with_tiny();
    fs::write(folder.join("prompt.txt"), "1".repeat(4_000_000)).unwrap();
    for options in ["-", "- --raw"] {
        let mut command = tiny(&folder, options);
        command.stdin(fs::File::open(folder.join("prompt.txt")).unwrap());
        // Each digit is a token, and the first 128 KiB tell enough.
        folder.assert_refuses(&mut command, &["more than 130", "context length is 100000"]);
    }
}
