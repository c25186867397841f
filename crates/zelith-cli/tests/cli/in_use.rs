//! No output, report or trace replaces a file that the command reads.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::mock_hub::{COMMIT, Hub};
use crate::models::{with_small_encoder, with_tiny};
use crate::support::{Folder, succeeds};

#[track_caller]
fn assert_spares(folder: &Folder, command: impl Fn() -> Command, options: &[&str], file: &str) {
    for option in options {
        let before = fs::read(folder.join(file)).ok();
        folder.assert_refuses(command().args([option, file]), &[file, "another name"]);
        assert_eq!(fs::read(folder.join(file)).ok(), before, "{option} {file}");
    }
}

const ALL: [&str; 3] = ["--output", "--report", "--trace"];

#[test]
fn embed_spares_each_file_of_its_model_by_any_name() {
    let folder = with_small_encoder();
    symlink("model/tokenizer.json", folder.join("soft")).unwrap();
    symlink("model/onnx", folder.join("linked")).unwrap();
    fs::hard_link(folder.join("model/onnx/the weights.bin"), folder.join("hard")).unwrap();
    for file in [
        "model/onnx/model.onnx",
        "model/onnx/the weights.bin",
        "model/tokenizer.json",
        "model/tokenizer_config.json",
        // It does not exist, but the next run would read it.
        "model/config.json",
        "soft",
        "hard",
        "linked/../onnx/model.onnx",
    ] {
        assert_spares(&folder, || folder.zelith("embed rain --model model"), &ALL, file);
    }
    succeeds(&mut folder.zelith("embed rain --model model --output model/vectors.npy"));
}

#[test]
fn embed_spares_its_texts_and_a_cached_model() {
    let folder = with_small_encoder();
    // This is a text too, and the only kind of file that a trace may replace.
    fs::write(folder.join("texts"), "{\"traceEvents\":[\n").unwrap();
    assert_spares(&folder, || folder.zelith("embed --file texts --model model"), &ALL, "texts");
    let redirected = || {
        let mut command = folder.zelith("embed --file - --model model");
        command.stdin(fs::File::open(folder.join("texts")).unwrap());
        command
    };
    assert_spares(&folder, redirected, &ALL, "texts");

    let (hub, line) = (Hub::serve(folder.join("model")), "embed rain --model acme/tiny");
    succeeds(&mut hub.zelith(&folder, line));
    let cached = format!(".cache/hub/hub/models--acme--tiny/snapshots/{COMMIT}/tokenizer.json");
    assert_spares(&folder, || folder.zelith(line), &ALL, &cached);
}

#[test]
fn run_and_kernels_spare_external_weights() {
    let folder = with_small_encoder();
    folder.python(
        "np.savez('in', input_ids=[[1]], attention_mask=[[1]]); os.mkdir('k')
onnx.save(onnx.load('model/onnx/model.onnx'), 'k/m.onnx', save_as_external_data=True, location='manifest.json')",
    );
    let run = || folder.zelith("run k/m.onnx --input in.npz");
    assert_spares(&folder, run, &ALL, "k/manifest.json");
    let weights = fs::read(folder.join("k/manifest.json")).unwrap();
    let line =
        "kernels k/m.onnx --target bmg --shape input_ids=1x2 --shape attention_mask=1x2 --out k";
    folder.assert_refuses(&mut folder.zelith(line), &["manifest.json", "already uses"]);
    assert_eq!(fs::read(folder.join("k/manifest.json")).unwrap(), weights);
}

#[test]
fn generate_spares_each_file_of_its_model() {
    let folder = with_tiny();
    for file in ["b.safetensors", "model.safetensors.index.json", "chat_template.jinja"] {
        let generate = || folder.zelith("generate Hi -n 1 --model tiny");
        assert_spares(&folder, generate, &ALL[1..], &format!("tiny/{file}"));
    }
    let (hub, line) = (Hub::serve(folder.join("tiny")), "generate Hi -n 1 --model acme/tiny");
    succeeds(&mut hub.zelith(&folder, line));
    let cached = format!(".cache/hub/hub/models--acme--tiny/snapshots/{COMMIT}/config.json");
    assert_spares(&folder, || folder.zelith(line), &ALL[1..], &cached);
}
