//! GGUF files of real models' shapes with random weights, for measurements.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use zelith_gguf::{TensorType, Writer};

const CHAT_TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n\
    {{ message.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";
/// How many different blocks of each type there are. A prime, so that no two rows are alike.
const POOL_BLOCKS: usize = 100_003;

/// The sizes of a Llama model, or of a Qwen3 mixture if it has experts.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct ModelShape {
    pub layers: usize,
    pub hidden: usize,
    /// Of the MLP, or of one expert.
    pub width: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    /// How many there are, and how many a token uses.
    pub experts: Option<[usize; 2]>,
}

impl ModelShape {
    /// `3B` is Llama 3.2's, `30B-A3B` is Qwen3's, and `tiny` is for trying a script.
    pub fn named(name: &str) -> Option<Self> {
        let llama = Self {
            layers: 28,
            hidden: 3072,
            width: 8192,
            heads: 24,
            key_heads: 8,
            head_size: 128,
            vocabulary: 128_256,
            experts: None,
        };
        let (hidden, width, vocabulary, experts) = (2048, 768, 151_936, Some([128, 8]));
        let qwen = Self {
            layers: 48,
            hidden,
            width,
            heads: 32,
            key_heads: 4,
            vocabulary,
            experts,
            ..llama
        };
        let tiny = Self {
            layers: 2,
            hidden: 256,
            width: 256,
            heads: 2,
            key_heads: 1,
            vocabulary: 512,
            ..llama
        };
        [("3B", llama), ("30B-A3B", qwen), ("tiny", tiny)]
            .into_iter()
            .find(|it| it.0 == name)
            .map(|it| it.1)
    }

    /// Writes a file with the types that `llama-quantize` chooses for `Q4_K_M`. Its tokenizer takes
    /// a byte at a time, and has a chat template.
    pub fn write_q4_k_m(&self, path: &Path) -> io::Result<()> {
        let (mut writer, tensors) = (self.metadata(), self.tensors());
        let mut lens = Vec::new();
        for (name, shape, kind) in &tensors {
            let kind = TensorType::named(kind).ok_or(io::ErrorKind::InvalidInput)?;
            let len = shape.iter().product::<usize>() / kind.block_len() * kind.block_bytes();
            lens.push(writer.list_tensor(name, shape, kind, len));
        }
        let mut file = BufWriter::new(File::create(path)?);
        file.write_all(&writer.to_bytes())?;
        let [q4_k, q6_k, routers] = ["Q4_K", "Q6_K", "F32"].map(random_blocks);
        let ones = 1f32.to_le_bytes().repeat(1024);
        for ((_, shape, kind), mut len) in tensors.iter().zip(lens) {
            let pool = match *kind {
                "Q4_K" => &q4_k,
                "Q6_K" => &q6_k,
                _ if shape.len() > 1 => &routers,
                _ => &ones,
            };
            while len > 0 {
                file.write_all(&pool[..len.min(pool.len())])?;
                len -= len.min(pool.len());
            }
        }
        file.flush()
    }

    fn metadata(&self) -> Writer {
        let name = if self.experts.is_some() { "qwen3moe" } else { "llama" };
        let [experts, used] = self.experts.unwrap_or_default();
        let mut writer = Writer::default();
        writer.set("general.architecture", name);
        writer.set(&format!("{name}.attention.layer_norm_rms_epsilon"), 1e-5f32);
        for (key, value) in [
            ("block_count", self.layers),
            ("context_length", 131_072),
            ("embedding_length", self.hidden),
            ("feed_forward_length", self.width),
            ("expert_feed_forward_length", self.width),
            ("expert_count", experts),
            ("expert_used_count", used),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.key_heads),
            ("attention.key_length", self.head_size),
            ("attention.value_length", self.head_size),
        ] {
            writer.set(&format!("{name}.{key}"), value as u32);
        }
        // Byte-level BPE spells the bytes that do not print as the characters from 256 up.
        let bytes = (33..127).chain(161..173).chain(174..324).filter_map(char::from_u32);
        let mut tokens = vec!["<|im_start|>".to_owned(), "<|im_end|>".to_owned()];
        tokens.extend(bytes.map(String::from));
        tokens.extend((tokens.len()..self.vocabulary).map(|token| format!("Ġ{token}")));
        let kinds = (0..self.vocabulary).map(|token| if token < 2 { 3 } else { 1 });
        writer.set("tokenizer.ggml.model", "gpt2").set("tokenizer.ggml.pre", "gpt-2");
        writer
            .set("tokenizer.ggml.tokens", tokens.iter().map(String::as_str).collect::<Vec<_>>())
            .set("tokenizer.ggml.merges", Vec::<&str>::new());
        writer.set("tokenizer.ggml.token_type", kinds.collect::<Vec<i32>>());
        writer
            .set("tokenizer.ggml.eos_token_id", 1u32)
            .set("tokenizer.chat_template", CHAT_TEMPLATE);
        writer
    }

    /// Each tensor's name, shape and type.
    fn tensors(&self) -> Vec<(String, Vec<usize>, &'static str)> {
        let &Self { layers, hidden, width, head_size, .. } = self;
        let (queries, keys) = (self.heads * head_size, self.key_heads * head_size);
        let mut tensors = Vec::new();
        let mut add = |name: &str, shape: &[usize], kind| {
            tensors.push((format!("{name}.weight"), shape.to_vec(), kind));
        };
        // The head has more bits, and the dense model's embeddings are its head.
        add(
            "token_embd",
            &[self.vocabulary, hidden],
            if self.experts.is_some() { "Q4_K" } else { "Q6_K" },
        );
        if self.experts.is_some() {
            add("output", &[self.vocabulary, hidden], "Q6_K");
        }
        add("output_norm", &[hidden], "F32");
        for layer in 0..layers {
            let is_inner = (layers / 8..7 * layers / 8).contains(&layer);
            let finer = if is_inner && (layer - layers / 8) % 3 != 2 { "Q4_K" } else { "Q6_K" };
            let mut add = |name: &str, shape: &[usize], kind| {
                add(&format!("blk.{layer}.{name}"), shape, kind)
            };
            add("attn_norm", &[hidden], "F32");
            add("attn_q", &[queries, hidden], "Q4_K");
            add("attn_k", &[keys, hidden], "Q4_K");
            add("attn_v", &[keys, hidden], finer);
            add("attn_output", &[hidden, queries], "Q4_K");
            add("ffn_norm", &[hidden], "F32");
            let Some([experts, _]) = self.experts else {
                add("ffn_gate", &[width, hidden], "Q4_K");
                add("ffn_up", &[width, hidden], "Q4_K");
                add("ffn_down", &[hidden, width], finer);
                continue;
            };
            add("attn_q_norm", &[head_size], "F32");
            add("attn_k_norm", &[head_size], "F32");
            add("ffn_gate_inp", &[experts, hidden], "F32");
            add("ffn_gate_exps", &[experts, width, hidden], "Q4_K");
            add("ffn_up_exps", &[experts, width, hidden], "Q4_K");
            add("ffn_down_exps", &[experts, hidden, width], finer);
        }
        tensors
    }
}

/// Blocks whose values have a mean near 0 and a deviation near 0.02.
fn random_blocks(kind: &str) -> Vec<u8> {
    let (mut random, mut blocks) = (fastrand::Rng::with_seed(0), Vec::new());
    // The place and the bits of a block's `f16` factors.
    let (place, factors): (_, &[u8]) = match kind {
        "Q4_K" => (0, &[0x8e, 0x06, 0x25, 0x12]),
        "Q6_K" => (208, &[0xfc, 0x00]),
        _ => {
            let value = |_| ((random.f32() - 0.5) * 0.07).to_le_bytes();
            return (0..POOL_BLOCKS).flat_map(value).collect();
        }
    };
    let len = TensorType::named(kind).expect("GGUF has this type").block_bytes();
    blocks.resize(len * POOL_BLOCKS, 0);
    random.fill(&mut blocks);
    for block in blocks.chunks_mut(len) {
        block[place..][..factors.len()].copy_from_slice(factors);
    }
    blocks
}
