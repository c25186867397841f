//! What each command says when `--precision f16` cannot hold a model's values.

use zelith_rigs::overwrite_weight;

use crate::models::with_tiny;
use crate::support::{Folder, exits_with, succeeds};

#[test]
fn run_warns_of_an_output_that_overflowed() {
    let folder = Folder::made_by(
        "model('m.onnx', 'g (float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1, -1}> { y = MatMul(x, w) }')
np.save('x', np.float32([[3e5, 1e5]]))",
    );
    let run = |precision: &str| {
        let line =
            format!("run m.onnx -i x.npy --device cpu --report r.json --precision {precision}");
        succeeds(&mut folder.zelith(&line)).stderr
    };
    assert_eq!(run("bf16"), "");
    let said = run("f16");
    assert!(
        said.starts_with("warning: ") && said.contains("\"y\"") && said.contains("bf16"),
        "{said}"
    );
    assert!(said.contains(folder.json("r.json")["precision_warnings"][0].as_str().unwrap()));
}

#[test]
fn embed_saves_no_embedding_that_overflowed() {
    let folder = Folder::made_by(
        "os.mkdir('model')
words = dict(type='WordLevel', vocab={'rain': 0}, unk_token='rain')
json.dump(dict(version='1.0', model=words), open('model/tokenizer.json', 'w'))
model('model/model.onnx', '''g (int64[b, n] input_ids, int64[b, n] attention_mask) => (float[b, n, 2] states)
    <float[1, 2] table = {3e5, 4e5}, float[2, 2] w = {1, 0, 0, 1}>
    { rows = Gather(table, input_ids) states = MatMul(rows, w) }''')",
    );
    let embed = |precision: &str| {
        folder.zelith(&format!("embed rain --model ./model --output e.npy --precision {precision}"))
    };
    folder.assert_refuses(&mut embed("f16"), &["text 1", "not finite", "--precision bf16"]);
    succeeds(&mut embed("bf16"));
    folder.python("np.testing.assert_allclose(np.load('e.npy'), [[0.6, 0.8]], rtol=1e-2)");
}

#[test]
fn generate_names_the_weight_that_overflowed() {
    let folder = with_tiny();
    let weight = "model.layers.0.self_attn.q_proj.weight";
    overwrite_weight(&folder.join("tiny/b.safetensors"), weight, 0, &1e6_f32.to_le_bytes());
    let line = "generate hello --model ./tiny --max-tokens 2 --precision f16";
    let said = exits_with(1, &mut folder.zelith(line)).stderr;
    assert!(said.contains(&format!("warning: the weights {weight}")), "{said}");
    assert!(said.contains("error: ") && said.contains("use bf16 or f32"), "{said}");
}
