//! Folders with a language model.

use std::process::Command;

use zelith_rigs::smollm2;

use crate::support::{Folder, succeeds};

/// Writes `tiny`, in two shards. It never stops by itself, and its tokenizer has 512 tokens of
/// SmolLM2's, many of which are parts of characters.
const TINY: &str = "
os.mkdir('tiny')
def save(name, value): json.dump(value, open('tiny/' + name, 'w'))
tokenizer = json.load(open('real/tokenizer.json'))
bpe = tokenizer['model']
bpe['vocab'] = {token: id for token, id in bpe['vocab'].items() if id < 512}
bpe['merges'] = [pair for pair in bpe['merges'][:512] if ''.join(pair).replace(' ', '') in bpe['vocab']]
save('tokenizer.json', tokenizer)
save('tokenizer_config.json', {'chat_template': json.load(open('real/tokenizer_config.json'))['chat_template']})
save('config.json', dict(model_type='llama', vocab_size=512, hidden_size=32, intermediate_size=32,
    num_hidden_layers=1, num_attention_heads=2, max_position_embeddings=100000))
layer = ['self_attn.' + name + '_proj' for name in 'qkvo'] + ['mlp.' + name + '_proj' for name in ['gate', 'up', 'down']]
norms = ['model.layers.0.input_layernorm', 'model.layers.0.post_attention_layernorm', 'model.norm']
shards = {'a.safetensors': {'model.embed_tokens': [512, 32], 'lm_head': [512, 32]},
    'b.safetensors': {'model.layers.0.' + name: [32, 32] for name in layer} | {name: [32] for name in norms}}
random = np.random.default_rng(1)
for file, shapes in shards.items():
    open('tiny/' + file, 'wb').write(as_safetensors({name + '.weight': random.normal(0, 0.4, shape) for name, shape in shapes.items()}))
save('model.safetensors.index.json', {'weight_map': {name: file for file in shards for name in shards[file]}})
";

/// `tensors` gives the name and the values of each tensor of `tiny`.
pub const TINY_TENSORS: &str = "
def tensors():
    for file in ['a.safetensors', 'b.safetensors']:
        yield from read_floats(Path('tiny', file)).items()
";

/// After [`TINY_TENSORS`], `continued` gives the text of the likeliest tokens of `tiny`, by Llama's
/// formulas in f64.
pub const TINY_REFERENCE: &str = "import tokenizers
w = {name.split('.')[-2]: values.astype('f8') for name, values in tensors()}
def norm(x, name): return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w[name]
def rope(x):
    angles = np.outer(np.arange(x.shape[1]), 10000.0 ** (-np.arange(8) / 8))
    turned = (x[..., :8] + 1j * x[..., 8:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)
def logits(ids):
    x = w['embed_tokens'][ids]
    h = norm(x, 'input_layernorm')
    q, k, v = ((h @ w[name + '_proj'].T).reshape(-1, 2, 16).swapaxes(0, 1) for name in 'qkv')
    shares = np.tril(np.exp(rope(q) @ rope(k).swapaxes(1, 2) / 4))
    x = x + (shares @ v / shares.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(-1, 32) @ w['o_proj'].T
    h = norm(x, 'post_attention_layernorm')
    gate = h @ w['gate_proj'].T
    x = x + (gate / (1 + np.exp(-gate)) * (h @ w['up_proj'].T)) @ w['down_proj'].T
    return w['lm_head'] @ norm(x[-1], 'norm')
def continued(prompt, count):
    tokenizer = tokenizers.Tokenizer.from_file('tiny/tokenizer.json').compile()
    ids = list(tokenizer.encode(prompt).ids)
    for _ in range(count): ids.append(int(logits(ids).argmax()))
    # A character that was never completed is not printed.
    return tokenizer.decode(ids[-count:]).rstrip(chr(0xfffd))
";

pub fn with_smollm2() -> Folder {
    let folder = Folder::new();
    std::os::unix::fs::symlink(smollm2(), folder.join("real")).unwrap();
    folder
}

pub fn with_tiny() -> Folder {
    let folder = with_smollm2();
    folder.python(TINY);
    folder
}

#[track_caller]
pub fn text_of(command: &mut Command) -> String {
    succeeds(command).stdout
}
