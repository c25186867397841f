//! Folders with an encoder, and what its embeddings should be.

use std::fs;
use std::os::unix::fs::symlink;

use zelith_rigs::minilm;

use crate::support::Folder;

/// The shortest comes first, so that sorting by length must be undone.
pub const TEXTS: [&str; 3] = ["tax law", "a cat sat", "A kitten résted, purring 猫"];

/// Embeds `texts` one at a time, with no padding, by onnxruntime and Hugging Face's tokenizers.
const REFERENCE: &str = "import onnxruntime, tokenizers
session = onnxruntime.InferenceSession('model/onnx/model.onnx')
settings = tokenizers.Tokenizer.from_file('model/tokenizer.json')
settings.padding = settings.truncation = None
tokenizer = settings.compile()
def embed(text):
    ids = list(tokenizer.encode(text).ids)
    ids = np.array([ids[:-1][:length - 1] + ids[-1:]], 'i8')
    states = session.run(None, {'input_ids': ids, 'attention_mask': ids * 0 + 1, 'token_type_ids': ids * 0})
    mean = states[0][0].mean(0)
    return mean / np.linalg.norm(mean)
want = np.stack([embed(text) for text in texts])
";

/// A folder with MiniLM in `model`, where tests can add files of their own.
pub fn with_minilm() -> Folder {
    let folder = Folder::new();
    fs::create_dir(folder.join("model")).unwrap();
    for file in ["onnx", "tokenizer.json", "config.json", "tokenizer_config.json"] {
        symlink(minilm().join(file), folder.join("model").join(file)).unwrap();
    }
    folder
}

#[track_caller]
pub fn check(folder: &Folder, texts: &[&str], length: usize, assertions: &str) {
    let texts = serde_json::json!(texts);
    folder.python(&format!("texts, length = {texts}, {length}\n{REFERENCE}{assertions}"));
}

/// A model whose vector for a token is a row of a random table.
pub const TINY_ENCODER: &str = "os.remove('model/onnx')
model('model/model.onnx', '''g (int32[b, s] input_ids, int32[b, s] attention_mask) => (float[b, s, 2] states)
    { states = Gather(table, input_ids) }''')
tiny, table = onnx.load('model/model.onnx'), np.random.default_rng(0).standard_normal((30522, 2), 'f4')
tiny.graph.initializer.append(onnx.numpy_helper.from_array(table, 'table'))
onnx.save(tiny, 'model/model.onnx'); np.save('table', table)
";

/// Writes `model`, which is quick to load. Its vector for a token is a row of a table, which lies in a
/// file of its own. It takes three tokens, so `want` is the embedding of [`SMALL_TEXT`].
const SMALL_ENCODER: &str = "os.makedirs('model/onnx')
words = ['?', 'rain', 'falls', 'on', 'slate']
json.dump(dict(pre_tokenizer=dict(type='Whitespace'), model=dict(type='WordLevel', unk_token='?',
    vocab={word: id for id, word in enumerate(words)})), open('model/tokenizer.json', 'w'))
json.dump(dict(model_max_length=3), open('model/tokenizer_config.json', 'w'))
model('model/onnx/model.onnx', '''g (int64[b, s] input_ids, int64[b, s] attention_mask) => (float[b, s, 4] states)
    { states = Gather(table, input_ids) }''')
small, table = onnx.load('model/onnx/model.onnx'), np.random.default_rng(0).standard_normal((9999, 4), 'f4')
small.graph.initializer.append(onnx.numpy_helper.from_array(table, 'table'))
onnx.save(small, 'model/onnx/model.onnx', save_as_external_data=True, location='./the weights.bin')
want = table[1:4].mean(0)
np.save('want', want[None] / np.linalg.norm(want))
";
pub const SMALL_TEXT: &str = "rain falls on slate slate";

pub fn with_small_encoder() -> Folder {
    Folder::made_by(SMALL_ENCODER)
}

/// Checks that `file` holds the small encoder's embedding of [`SMALL_TEXT`], and removes it.
#[track_caller]
pub fn assert_is_small_vector(folder: &Folder, file: &str) {
    let read = |name| zelith_npy::read(fs::File::open(folder.join(name)).unwrap()).unwrap();
    let (got, want) = (read(file).to_f64_vec(), read("want.npy").to_f64_vec());
    let is_close = got.iter().zip(&want).all(|(got, want)| (got - want).abs() < 1e-6);
    assert!(is_close && got.len() == want.len(), "{got:?}, expected {want:?}");
    fs::remove_file(folder.join(file)).unwrap();
}
