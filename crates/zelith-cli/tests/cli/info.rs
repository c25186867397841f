use std::fs;

use serde_json::{Value, json};

use crate::support::{Folder, succeeds};

const MODELS: &str = "model('m.onnx', '''g (float[n, 4] x) => (float[n, ?] y)
    { a = MatMul(x, w) b = Relu(a) y = Relu(b) }''')
m = onnx.load('m.onnx')
m.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 300), 'f4'), 'w'))
m.producer_name, m.producer_version = 'maker', '1.2'
onnx.helper.set_model_props(m, {'rate': '22050', 'alphabet': 'é\\n' * 500})
onnx.save(m, 'm.onnx', save_as_external_data=True, location='weights')
model('odd.onnx', '''g (string[2] words, float[2] x) => (float[2] y)
    { a = org.example.Twist(x, words) y = Relu(a) }''')
open('broken.onnx', 'wb').write(open('m.onnx', 'rb').read()[:40])";

#[test]
fn a_model_is_described_in_words_and_as_json() {
    let folder = Folder::made_by(MODELS);
    let text = succeeds(&mut folder.zelith("info m.onnx")).stdout;
    for words in [
        "producer     maker 1.2\n",
        "opsets       ai.onnx 17\n",
        "1200 parameters, 3 nodes\n",
        "alphabet: é\\né",
        "rate: 22050\n",
        "inputs       x: f32[n, 4]\n",
        "outputs      y: f32[n, ?]\n",
        "operators    MatMul 1, Relu 2\n",
        "unsupported  nothing\n",
    ] {
        assert!(text.contains(words), "{words:?} in:\n{text}");
    }
    assert!(text.len() < 600, "{text}");

    let printed = succeeds(&mut folder.zelith("info m.onnx --json")).stdout;
    let found: Value = serde_json::from_str(&printed).unwrap();
    let size = |name| fs::metadata(folder.join(name)).unwrap().len();
    assert_eq!(found["bytes"], size("m.onnx") + size("weights"));
    assert_eq!(found["properties"]["alphabet"], "é\n".repeat(500));
    assert_eq!(found["inputs"], json!([{ "name": "x", "dtype": "f32", "shape": ["n", 4] }]));
    assert_eq!(found["outputs"][0]["shape"], json!(["n", null]));
}

#[test]
fn a_tensor_that_is_a_functions_default_counts_among_the_parameters() {
    let script = "model('m.onnx', 'g (float[1] x) => (float[1] y) { y = Relu(x) }')
m, table = onnx.load('m.onnx'), onnx.numpy_helper.from_array(np.ones((3, 7), 'f4'))
m.functions.add(name='f', domain='own').attribute_proto.append(onnx.helper.make_attribute('t', table))
onnx.save(m, 'm.onnx')";
    let folder = Folder::made_by(script);
    let text = succeeds(&mut folder.zelith("info m.onnx")).stdout;
    assert!(text.contains(" 21 parameters"), "{text}");
}

#[test]
fn json_escapes_what_would_steer_a_terminal() {
    let script = r"model('m.onnx', 'g (float[1] x) => (float[1] y) { y = Relu(x) }')
m = onnx.load('m.onnx')
m.producer_name = 'a\x9b2J\u202e\n'
onnx.save(m, 'm.onnx')";
    let folder = Folder::made_by(script);
    let printed = succeeds(&mut folder.zelith("info m.onnx --json")).stdout;
    assert!(printed.contains(r#""a\u009b2J\u202e\n""#), "{printed}");
}

#[test]
fn a_model_that_cannot_run_is_described_but_a_broken_file_is_refused() {
    let folder = Folder::made_by(MODELS);
    let text = succeeds(&mut folder.zelith("info odd.onnx")).stdout;
    let (before, unsupported) = text.split_once("unsupported").unwrap();
    assert!(before.contains("words: string[2]") && before.contains("y: f32[2]"), "{text}");
    assert!(unsupported.contains("org.example.Twist") && unsupported.contains("string"), "{text}");

    folder.assert_refuses(&mut folder.zelith("info broken.onnx"), &["broken.onnx", "truncated"]);
    folder.assert_refuses(&mut folder.zelith("info absent.onnx"), &["cannot read absent.onnx"]);
}
