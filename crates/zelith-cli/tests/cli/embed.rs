//! `zelith embed` with ONNX files.

use std::fs;

use zelith_rigs::Rig;

use crate::models::{
    SMALL_TEXT, TEXTS, TINY_ENCODER, assert_is_small_vector, check, with_minilm, with_small_encoder,
};
use crate::support::{closed_pipe, exits_with, succeeds};

#[test]
fn embeddings_and_their_table_match_onnxruntime() {
    let folder = with_minilm();
    succeeds(folder.zelith("embed --model model --output cpu.npy").args(TEXTS));
    let printed = succeeds(folder.zelith("embed --model model").args(TEXTS));
    assert!(printed.stderr.contains("running on"), "{}", printed.stderr);
    fs::write(folder.join("table.txt"), printed.stdout).unwrap();
    check(
        &folder,
        &TEXTS,
        512,
        "assert error(np.load('cpu.npy'), want) < 1e-4
rows = [line.split(None, 4) for line in open('table.txt').read().splitlines()[1:]]
assert [row[4] for row in rows] == texts
assert abs(np.float32([row[1:4] for row in rows]) - want @ want.T).max() < 6e-4",
    );
}

#[test]
fn embeddings_match_onnxruntime_on_a_gpu() {
    let (folder, rig) = (with_minilm(), Rig::bridge("bmg@interpreter"));
    let line = "embed --model model --output f16.npy --precision f16 --report r.json";
    succeeds(folder.zelith_on(&rig, line).args(TEXTS));
    let report = folder.json("r.json");
    assert!(report["launches"].as_u64().unwrap() > 0, "{report}");
    assert_eq!(report["host_ops"], serde_json::json!([]));
    check(&folder, &TEXTS, 512, "assert 1e-5 < error(np.load('f16.npy'), want) < 1e-2");
}

#[test]
fn a_file_from_notepad_is_read_and_a_long_line_is_cut_with_a_note() {
    let folder = with_minilm();
    fs::write(folder.join("model/sentence_bert_config.json"), r#"{"max_seq_length": 9}"#).unwrap();
    let long = "one two three four five six seven eight";
    let contents = format!("\u{feff}café\r\n\r\n{long}\r\n1 2 3 4 5 6 7\r\n");
    let utf16: Vec<u8> = contents.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(folder.join("texts.txt"), utf16).unwrap();
    let line = "embed first --file texts.txt --model model --output out.npy --device cpu";
    let notes = succeeds(&mut folder.zelith(line)).stderr;
    let (pooling, cut) = notes.split_once('\n').unwrap();
    assert!(pooling.contains("its pooling is taken to be mean"), "{notes}");
    assert_eq!(cut, "note: line 3 of texts.txt has 10 tokens, and was cut to the model's 9\n");
    let texts = ["first", "café", long, "1 2 3 4 5 6 7"];
    check(&folder, &texts, 9, "assert error(np.load('out.npy'), want) < 1e-4");
}

#[test]
fn many_texts_keep_their_order_across_batches() {
    let folder = with_minilm();
    folder.python(&format!(
        "{TINY_ENCODER}open('texts.txt', 'w').writelines('cat ' * (i * 37 % 600 + 1) + '\\n' for i in range(60))"
    ));
    let line = "embed --file texts.txt --model model";
    let notes = succeeds(&mut folder.zelith(&format!("{line} --output out.npy"))).stderr;
    assert!(notes.contains("cut to the model's 512") && notes.contains("texts in all"), "{notes}");
    folder.python(
        "table, vocabulary = np.load('table.npy'), json.load(open('model/tokenizer.json'))['model']['vocab']
start, cat, end = (table[vocabulary[token]] for token in ['[CLS]', 'cat', '[SEP]'])
want = np.stack([start + min(i * 37 % 600 + 1, 510) * cat + end for i in range(60)])
assert error(np.load('out.npy'), want / np.linalg.norm(want, axis=1, keepdims=True)) < 1e-6",
    );
    let piped = succeeds(folder.zelith(line).stdout(closed_pipe())).stderr;
    assert!(!piped.contains("error"), "{piped}");
}

#[test]
fn bad_texts_and_models_are_refused() {
    let folder = with_minilm();
    folder.python(
        "open('blank.txt', 'w').write('\\n \\n'); open('latin.txt', 'wb').write(b'tea\\ncaf\\xe9')
for name in ['empty', 'broken', 'other']: os.mkdir(name)
os.symlink('../model/onnx', 'broken/onnx'); open('broken/tokenizer.json', 'w').write('{')
os.symlink('../model/tokenizer.json', 'other/tokenizer.json')
model('other/model.onnx', 'g (float[n] x) => (float[n] y) { y = Add(x, x) }')",
    );
    for (options, words) in [
        ("--file blank.txt", &["blank.txt", "no text"][..]),
        ("--file latin.txt", &["latin.txt", "line 2", "--encoding"]),
        ("--file absent.txt", &["absent.txt", "No such file"]),
        ("cat --model empty", &["empty", "model.onnx"]),
        ("cat --model ./absent", &["no folder ./absent"]),
        ("cat --model broken", &["broken/tokenizer.json"]),
        ("cat --model other", &["other/model.onnx", "not a text encoder"]),
        ("cat --model model --device gpu", &["GPU"]),
    ] {
        folder.assert_refuses(
            &mut folder.zelith(&format!("embed --output out.npy {options}")),
            words,
        );
    }
    exits_with(2, &mut folder.zelith("embed"));
}

#[test]
fn a_limit_counts_however_it_is_written_or_saved() {
    let folder = with_small_encoder();
    let embed = |settings: &[u8]| {
        fs::write(folder.join("model/tokenizer_config.json"), settings).unwrap();
        let mut command = folder.zelith("embed --model model --output out.npy");
        command.arg(SMALL_TEXT);
        command
    };
    let tokenizer = fs::read_to_string(folder.join("model/tokenizer.json")).unwrap();
    fs::write(folder.join("model/tokenizer.json"), format!("\u{feff}{tokenizer}\r\n")).unwrap();
    let notepad = "\u{feff}{\r\n\"model_max_length\": 3\r\n}\r\n";
    let utf16: Vec<u8> = notepad.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (float, exponent) = (br#"{"model_max_length": 3.0}"#, br#"{"model_max_length": 0.3e1}"#);
    for settings in [notepad.as_bytes(), &utf16, float, exponent] {
        succeeds(&mut embed(settings));
        assert_is_small_vector(&folder, "out.npy");
    }
    for (settings, cause) in [
        (&br#"{"model_max_length": "3"}"#[..], "model_max_length must be a whole number"),
        (br#"{"model_max_length": 3.5}"#, "not 3.5"),
        (br#"{"model_max_length": 3,}"#, "trailing comma at line 1"),
        (br#"[{"model_max_length": 3}]"#, "one object"),
        (b"{\n\"name\": \"caf\xe9\"}", "line 2 is not plain UTF-8"),
    ] {
        folder.assert_refuses(&mut embed(settings), &["tokenizer_config.json", cause]);
    }
}

#[test]
fn roberta_counts_positions_from_after_its_padding_token() {
    let folder = with_small_encoder();
    // The model looks its rows up by position here: the three after the padding token, 0.
    folder.python(
        "small = onnx.load('model/onnx/model.onnx')
small.graph.input.append(onnx.helper.make_tensor_value_info('position_ids', 7, ['b', 's']))
small.graph.node[0].input[1] = 'position_ids'
onnx.save(small, 'model/onnx/model.onnx')
json.dump(dict(model_max_length=int(1e30)), open('model/tokenizer_config.json', 'w'))
json.dump(dict(model_type='roberta', max_position_embeddings=4, pad_token_id=0), open('model/config.json', 'w'))",
    );
    succeeds(folder.zelith("embed --model model --output out.npy").arg(SMALL_TEXT));
    assert_is_small_vector(&folder, "out.npy");
}

#[test]
fn only_the_start_of_a_very_long_line_is_tokenized() {
    let folder = with_small_encoder();
    // With no token for unknown words, tokenizing the line's end would fail.
    let tokenizer = fs::read_to_string(folder.join("model/tokenizer.json")).unwrap();
    fs::write(folder.join("model/tokenizer.json"), tokenizer.replace("\"?\":", "\"!\":")).unwrap();
    let spaces = |count| "\u{2003}".repeat(count);
    for (line, note) in [
        (format!("{SMALL_TEXT}{} unknown", " rain".repeat(99_999)), "cut to the model's 3 tokens"),
        (format!("rain{}falls on slate", spaces(20_000)), "has 4 tokens"),
        (format!("rain falls on{}unknown", spaces(200_000)), "which make only 3 tokens"),
    ] {
        fs::write(folder.join("texts.txt"), line).unwrap();
        let line = "embed --file texts.txt --model model --output out.npy";
        let notes = succeeds(&mut folder.zelith(line)).stderr;
        assert!(notes.contains(note), "{notes}");
        assert_is_small_vector(&folder, "out.npy");
    }
}
