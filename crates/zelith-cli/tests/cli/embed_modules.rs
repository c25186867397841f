//! `embed` with sentence-transformers' modules and safetensors, and `rerank`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};
use zelith_rigs::{Rig, relative_error, tiny_encoders, workspace_root};

use crate::mock_hub::Hub;
use crate::models::{SMALL_TEXT, with_small_encoder};
use crate::support::{Folder, closed_pipe, exits_with, read_json, succeeds};

/// A folder with the tiny model of this name as `model`, and what sentence-transformers gave for it.
fn with_tiny(name: &str) -> (Folder, Value) {
    let folder = Folder::new();
    symlink(tiny_encoders().join(name), folder.join("model")).unwrap();
    let path = workspace_root().join("crates/zelith-embed/tests/embed/references.json");
    (folder, read_json(&path)[name].take())
}

fn texts(reference: &Value) -> Vec<String> {
    serde_json::from_value(reference["texts"].clone()).unwrap()
}

/// The rows that a command prints under `key`.
#[track_caller]
fn printed(command: &mut Command, key: &str) -> Vec<Value> {
    let mut json: Value = serde_json::from_str(&succeeds(command.arg("--json")).stdout).unwrap();
    serde_json::from_value(json[key].take()).unwrap()
}

#[track_caller]
fn assert_close(got: &Value, want: &Value) {
    let numbers = |json: &Value| serde_json::from_value::<Vec<f64>>(json.clone()).unwrap();
    assert!(relative_error(&numbers(got), &numbers(want)) < 1e-4, "{got}, expected {want}");
}

#[test]
fn a_model_with_modules_is_downloaded_and_its_vectors_are_printed() {
    for name in ["xlm_roberta", "old_layout"] {
        let (folder, reference) = with_tiny(name);
        let (hub, texts) = (Hub::serve(folder.join("model")), texts(&reference));
        let mut command = hub.zelith(&folder, "embed --model acme/tiny --no-normalize");
        let rows = printed(command.args(&texts), "embeddings");
        assert_eq!(rows.len(), texts.len());
        for (index, row) in rows.iter().enumerate() {
            assert_close(&row["embedding"], &reference["vectors"][index]);
            assert_eq!((&row["index"], &row["text"]), (&json!(index), &json!(texts[index])));
            assert_eq!(row["tokens"], reference["tokens"][index].as_array().unwrap().len());
            assert_eq!(row["cut"], index == 4);
        }
        let offline = succeeds(&mut folder.zelith("embed cat --model acme/tiny --device cpu"));
        assert_eq!(offline.stderr, "");
    }
}

#[test]
fn the_length_is_found_under_its_older_file_name() {
    let (folder, reference) = with_tiny("xlm_roberta");
    folder.python(
        "import os, shutil; shutil.copytree('model', 'old')
os.rename('old/sentence_bert_config.json', 'old/sentence_xlm-roberta_config.json')",
    );
    let hub = Hub::serve(folder.join("old"));
    let mut command = hub.zelith(&folder, "embed --model acme/old --no-normalize");
    let rows = printed(command.arg(&texts(&reference)[4]), "embeddings");
    assert_close(&rows[0]["embedding"], &reference["vectors"][4]);
}

#[test]
fn an_assumed_pooling_is_named_and_json_steers_no_terminal() {
    let (folder, text) = (with_small_encoder(), "a\u{9b}2J \u{202e}b");
    let done = succeeds(folder.zelith("embed --model model --json").arg(text));
    assert!(done.stderr.contains("pooling is taken to be mean"), "{}", done.stderr);
    assert!(done.stdout.is_ascii());
    assert_eq!(done.stdout.parse::<Value>().unwrap()["embeddings"][0]["text"], text);
    let chosen = succeeds(&mut folder.zelith("embed a --model model --pooling mean"));
    assert!(!chosen.stderr.contains("pooling"), "{}", chosen.stderr);
}

#[test]
fn weights_that_cannot_run_are_not_downloaded() {
    let folder = Folder::new();
    let source = tiny_encoders().join("mpnet");
    for (file, from, to) in
        [("modules.json", "models.Pooling", "models.CNN"), ("config.json", "mpnet", "electra")]
    {
        folder.python(&format!(
            "import shutil; shutil.copytree({source:?}, 'model', dirs_exist_ok=True)
text = open('model/{file}').read(); open('model/{file}', 'w').write(text.replace('{from}', '{to}'))"
        ));
        let hub = Hub::serve(folder.join("model"));
        let mut command = hub.zelith(&folder, &format!("embed cat --model acme/{to}"));
        folder.assert_refuses(&mut command, &[to, "is not supported"]);
        assert!(hub.requests().iter().all(|head| !head.contains("safetensors")));
    }
}

#[test]
fn a_prompt_is_a_name_or_a_text() {
    let (folder, reference) = with_tiny("unpooled_prompt");
    let embed = |prompt: &str| {
        let mut command = folder.zelith("embed --model model --no-normalize --device cpu");
        command.args([&texts(&reference)[0], "--prompt", prompt]);
        command
    };
    for prompt in ["document", "the cat, "] {
        assert_close(
            &printed(&mut embed(prompt), "embeddings")[0]["embedding"],
            &reference["document"],
        );
    }
    let notes = succeeds(&mut embed("passage")).stderr;
    assert!(notes.contains("no prompt named passage (it has document, query)"), "{notes}");
}

#[test]
fn an_onnx_file_is_pooled_as_the_model_or_the_user_says() {
    let folder = with_small_encoder();
    folder.python(
        "os.mkdir('model/1_Pooling')
json.dump([dict(path=path, type='sentence_transformers.models.' + name)
    for path, name in [('', 'Transformer'), ('1_Pooling', 'Pooling')]], open('model/modules.json', 'w'))
json.dump(dict(pooling_mode_cls_token=True), open('model/1_Pooling/config.json', 'w'))
other = onnx.load('model/onnx/model.onnx')
table = onnx.numpy_helper.to_array(other.graph.initializer[0])
other.graph.node.append(onnx.helper.make_node('ReduceMin', ['states'], ['sentence_embedding'], axes=[1], keepdims=0))
other.graph.output.append(onnx.helper.make_tensor_value_info('sentence_embedding', 1, ['b', 4]))
onnx.save(other, 'model/onnx/other.onnx')
rows = table[1:4]
json.dump({options: vector.tolist() for options, vector in {
    '': rows[0], '--pooling max': rows.max(0), '--pooling last': rows[2],
    '--pooling mean_sqrt_len_tokens': rows.sum(0) / 3 ** 0.5, '--pooling weightedmean': [1, 2, 3] @ rows / 6,
    '--pooling mean --max-length 4': table[1:5].mean(0),
    '--weights onnx/other.onnx': rows.min(0), '--weights onnx/other.onnx --pooling max': rows.max(0),
}.items()}, open('want.json', 'w'))",
    );
    for (options, want) in folder.json("want.json").as_object().unwrap() {
        let mut command = folder.zelith(&format!("embed --model model --no-normalize {options}"));
        assert_close(&printed(command.arg(SMALL_TEXT), "embeddings")[0]["embedding"], want);
    }
    let mut absent = folder.zelith("embed rain --model model --weights model_int8.onnx");
    folder.assert_refuses(&mut absent, &["no model_int8.onnx", "onnx/model.onnx, onnx/other.onnx"]);
    let refusal = exits_with(2, &mut folder.zelith("embed rain --pooling median")).stderr;
    assert!(refusal.contains("weightedmean"), "{refusal}");
}

#[test]
fn safetensors_take_the_fused_kernels_and_split_over_two_cards() {
    let (folder, reference) = with_tiny("mpnet");
    let line = "embed --model model --no-normalize --device gpu:all --report r.json --profile";
    let mut command = folder.zelith_on(&Rig::interpreted("bmg,bmg"), line);
    for (index, row) in
        printed(command.args(&texts(&reference)[..4]), "embeddings").iter().enumerate()
    {
        assert_close(&row["embedding"], &reference["vectors"][index]);
    }
    let report = folder.json("r.json");
    assert_eq!((&report["split"], &report["host_ops"]), (&json!("batch"), &json!([])));
    let nodes = report["profile"].as_array().unwrap();
    let of_a_layer =
        nodes.iter().filter(|node| node["name"].as_str().unwrap().starts_with("layer 1"));
    let operations: Vec<_> = of_a_layer.map(|node| node["operation"].as_str().unwrap()).collect();
    assert_eq!(operations, ["gemm", "attention", "gemm", "normalize", "gemm", "gemm", "normalize"]);
}

#[test]
fn rerank_puts_the_best_text_first() {
    let (folder, reference) = with_tiny("xlm_roberta_reranker");
    let (texts, want) = (texts(&reference), &reference["scores"]["Cat?"]);
    let mut order: Vec<usize> = (0..texts.len()).collect();
    order.sort_by(|&a, &b| want[b].as_f64().partial_cmp(&want[a].as_f64()).unwrap());
    fs::write(folder.join("last.txt"), &texts[4]).unwrap();
    let rerank = || {
        let mut command = folder.zelith("rerank Cat? --model model --file last.txt");
        command.args(&texts[..4]);
        command
    };

    let rows = printed(&mut rerank(), "results");
    let column = |key: &str| rows.iter().map(|row| row[key].clone()).collect::<Value>();
    assert_eq!(column("index"), json!(order));
    assert_close(&column("score"), &order.iter().map(|&index| want[index].clone()).collect());

    let table = succeeds(rerank().args(["--top", "2"]));
    assert!(table.stderr.contains("line 1 of last.txt has"), "{}", table.stderr);
    assert_eq!(table.stdout.lines().count(), 2);
    for (line, index) in table.stdout.lines().zip(order) {
        let words: Vec<f64> =
            line.split_whitespace().take(2).map(|it| it.parse().unwrap()).collect();
        assert!((words[0] - want[index].as_f64().unwrap()).abs() < 1e-3, "{line}");
        assert_eq!(words[1], (index + 1) as f64);
    }
    assert!(!succeeds(rerank().arg("--json").stdout(closed_pipe())).stderr.contains("error"));
    exits_with(2, &mut folder.zelith("rerank Cat?"));
    folder.assert_refuses(&mut folder.zelith("embed cat --model model"), &["cross-encoder"]);
}

#[test]
fn rerank_runs_an_onnx_file_and_tells_it_which_text_is_which() {
    let folder = Folder::made_by(
        "os.mkdir('model')
json.dump(dict(pre_tokenizer=dict(type='Whitespace'), model=dict(type='WordLevel', unk_token='?', vocab={'?': 0}),
    post_processor=dict(type='BertProcessing', sep=['?', 0], cls=['?', 0])), open('model/tokenizer.json', 'w'))
model('model/model.onnx', '''g (int64[b, s] input_ids, int64[b, s] attention_mask, float[b, s] token_type_ids)
    => (float[b, 1] logits) <int64[1] axes = {1}> { logits = ReduceSum(token_type_ids, axes) }''')",
    );
    let mut command = folder.zelith("rerank --model model");
    let rows = printed(command.args(["a b c d", "e", "f g"]), "results");
    // The logit counts the tokens of the text, with its separator.
    let want = [3.0, 2.0].map(|logit: f64| 1.0 / (1.0 + (-logit).exp()));
    assert_close(&json!([rows[0]["score"], rows[1]["score"]]), &json!(want));
}
