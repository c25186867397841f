//! Whole runs, in `f16`. Counts depend on shapes and hardly on values, so most have no real weights.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, json};
use zelith::graph::{Value, Window};
use zelith::{Array, DType, Device, Graph, Model, Options, Precision};
use zelith_llm::{LanguageModel, LoadOptions, Quantization, Sampling};
use zelith_rigs::ModelShape;
use zelith_xe::cost::Cost;

use crate::launches_of;
use crate::operations::zero_weights;

/// Each run of a model, by name.
pub type Runs = Vec<(String, Vec<Cost>)>;

/// Loads a model, and costs its runs.
pub type Workload = fn(&Device) -> Result<Runs>;

/// Each model's name and workload.
pub const ALL: [(&str, Workload); 7] = [
    ("MiniLM", minilm),
    ("ResNet-50", resnet_50),
    ("ConvNeXt-T", convnext_t),
    ("PP-OCR", pp_ocr_detector),
    ("Llama 3B f16", |device| llama_3b(device, None)),
    ("Llama 3B int4", |device| llama_3b(device, Some(Quantization::Int4))),
    ("Llama 3B Q4_K_M", llama_3b_q4_k_m),
];

/// What the classifiers take.
const IMAGES: [usize; 4] = [32, 3, 224, 224];

fn in_f16() -> Options {
    Options::default().precision(Precision::F16)
}

fn minilm(device: &Device) -> Result<Runs> {
    let model = Model::load(zelith_rigs::minilm().join("onnx/model.onnx"))?;
    let executable = device.compile(model, &in_f16())?;
    let mut runs = Vec::new();
    for (texts, tokens) in [(1, 16), (32, 128)] {
        let ones = Array::from_vec(&[texts, tokens], vec![1i64; texts * tokens])?;
        let inputs =
            ["input_ids", "attention_mask", "token_type_ids"].map(|name| (name, ones.clone()));
        let launches = launches_of(|| Ok(executable.run(&inputs)?))?;
        runs.push((format!("{texts}x{tokens} tokens"), launches));
    }
    Ok(runs)
}

/// As exporters write it: batch norms are folded into the convolutions.
fn resnet_50(device: &Device) -> Result<Runs> {
    let graph = Graph::new();
    let weights = |shape: &[usize]| zero_weights(&graph, DType::F32, shape);
    let conv = |x: &Value, filters: usize, taps: usize, stride: usize| -> Result<Value> {
        let bank = weights(&[filters, x.shape()[1], taps, taps])?;
        let sums = graph.conv(x, &bank, &[Window::new(stride, taps / 2); 2], 1)?;
        Ok(graph.add(&sums, &weights(&[filters, 1, 1])?)?)
    };

    let stem = graph.relu(&conv(&graph.input("images", DType::F32, &IMAGES)?, 64, 7, 2)?)?;
    let mut x = graph.max_pool(&stem, &[3, 3], &[Window::new(2, 1); 2])?;
    for (width, blocks, first_stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)] {
        for block in 0..blocks {
            let stride = if block == 0 { first_stride } else { 1 };
            let narrow = graph.relu(&conv(&x, width, 1, 1)?)?;
            let mixed = graph.relu(&conv(&narrow, width, 3, stride)?)?;
            let shortcut = if block == 0 { conv(&x, 4 * width, 1, stride)? } else { x };
            x = graph.relu(&graph.add(&conv(&mixed, 4 * width, 1, 1)?, &shortcut)?)?;
        }
    }
    let features = graph.reshape(&graph.mean(&x, &[2, 3])?, &[IMAGES[0], 2048])?;
    let scores = graph.matmul(&features, &weights(&[2048, 1000])?)?;
    graph.output("scores", &graph.add(&scores, &weights(&[1000])?)?)?;

    classify(device, graph)
}

/// As torchvision writes it: each block turns its images channels-last and back.
fn convnext_t(device: &Device) -> Result<Runs> {
    const LAST: [isize; 4] = [0, 2, 3, 1];
    const FIRST: [isize; 4] = [0, 3, 1, 2];
    let g = Graph::new();
    let weights = |shape: &[usize]| zero_weights(&g, DType::F32, shape);
    let conv = |x: &Value, [filters, taps, groups]: [usize; 3], window: Window| -> Result<Value> {
        let bank = weights(&[filters, x.shape()[1] / groups, taps, taps])?;
        Ok(g.add(&g.conv(x, &bank, &[window; 2], groups)?, &weights(&[filters, 1, 1])?)?)
    };
    let norm = |images: &Value| -> Result<Value> {
        let normal = g.layer_norm(&g.permute(images, &LAST)?, &[-1], 1e-6)?;
        let channels = &images.shape()[1..2];
        Ok(g.affine(&normal, &weights(channels)?, &weights(channels)?)?)
    };
    let linear = |x: &Value, outputs: usize| -> Result<Value> {
        Ok(g.linear(x, &weights(&[outputs, x.shape()[3]])?, Some(&weights(&[outputs])?))?)
    };

    let stem = conv(&g.input("images", DType::F32, &IMAGES)?, [96, 4, 1], Window::new(4, 0))?;
    let mut x = g.permute(&norm(&stem)?, &FIRST)?;
    for (width, blocks) in [(96, 3), (192, 3), (384, 9), (768, 3)] {
        if x.shape()[1] != width {
            x = conv(&g.permute(&norm(&x)?, &FIRST)?, [width, 2, 1], Window::new(2, 0))?;
        }
        for _ in 0..blocks {
            let mixed = norm(&conv(&x, [width, 7, width], Window::new(1, 3))?)?;
            let change = linear(&g.gelu(&linear(&mixed, 4 * width)?)?, width)?;
            x = g.add(&g.mul(&g.permute(&change, &FIRST)?, &weights(&[width, 1, 1])?)?, &x)?;
        }
    }
    g.output("scores", &linear(&norm(&g.mean(&x, &[2, 3])?)?, 1000)?)?;

    classify(device, g)
}

fn classify(device: &Device, graph: Graph) -> Result<Runs> {
    let executable = device.compile(graph, &in_f16())?;
    let inputs = [("images", Array::zeros(DType::F32, &IMAGES)?)];
    Ok(vec![("32 images".into(), launches_of(|| Ok(executable.run(&inputs)?))?)])
}

/// Few and odd channels, depthwise and transposed convolutions, resizing and concatenation.
fn pp_ocr_detector(device: &Device) -> Result<Runs> {
    let executable = device.compile(Model::load(zelith_rigs::pp_ocr_detector())?, &in_f16())?;
    let inputs = [("x", Array::zeros(DType::F32, &[1, 3, 736, 960])?)];
    Ok(vec![("detector, 736x960".into(), launches_of(|| Ok(executable.run(&inputs)?))?)])
}

fn llama_3b(device: &Device, quantization: Option<Quantization>) -> Result<Runs> {
    let folder = tempfile::tempdir()?;
    save_llama_3b(folder.path())?;
    prompt_and_token(device, folder.path(), quantization)
}

fn llama_3b_q4_k_m(device: &Device) -> Result<Runs> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("model.gguf");
    ModelShape::named("3B").context("no such shape")?.write_q4_k_m(&file)?;
    prompt_and_token(device, &file, None)
}

fn prompt_and_token(
    device: &Device,
    model: &Path,
    quantization: Option<Quantization>,
) -> Result<Runs> {
    const PROMPT_TOKENS: usize = 512;
    let options = LoadOptions::default().precision(Precision::F16).context(4096);
    let mut model = LanguageModel::load(model, device, &options.quantize(quantization))?;
    // It computes only what is new. Unlike `feed`, it does not refuse a sample's meaningless logits.
    let mut read = |tokens| Ok(model.generate(&vec![1; tokens], &Sampling::default()).map(drop)?);
    let prompt = launches_of(|| read(PROMPT_TOKENS))?;
    let token = launches_of(|| read(PROMPT_TOKENS + 1))?;
    Ok(vec![
        (format!("a prompt of {PROMPT_TOKENS} tokens"), prompt),
        ("the next token".into(), token),
    ])
}

/// The shapes of Llama 3.2 3B. The weights are a hole in the file, which reads as zeros.
fn save_llama_3b(folder: &Path) -> Result<()> {
    let shape = ModelShape::named("3B").context("there is no such shape")?;
    let [layers, hidden, intermediate, heads, key_heads, vocabulary] =
        [shape.layers, shape.hidden, shape.width, shape.heads, shape.key_heads, shape.vocabulary]
            .map(|size| size as u64);
    let config = json!({
        "model_type": "llama", "num_hidden_layers": layers, "hidden_size": hidden,
        "intermediate_size": intermediate, "num_attention_heads": heads,
        "num_key_value_heads": key_heads, "vocab_size": vocabulary, "tie_word_embeddings": true,
        "max_position_embeddings": 8192,
    });
    std::fs::write(folder.join("config.json"), config.to_string())?;

    let (mut header, mut end) = (Map::new(), 0);
    let mut add = |name: &str, shape: &[u64]| {
        let start = end;
        end += 2 * shape.iter().product::<u64>();
        let entry = json!({ "dtype": "F16", "shape": shape, "data_offsets": [start, end] });
        header.insert(format!("model.{name}.weight"), entry);
    };
    add("embed_tokens", &[vocabulary, hidden]);
    add("norm", &[hidden]);
    let keys = hidden / heads * key_heads;
    for layer in 0..layers {
        for (name, shape) in [
            ("input_layernorm", &[hidden][..]),
            ("self_attn.q_proj", &[hidden, hidden]),
            ("self_attn.k_proj", &[keys, hidden]),
            ("self_attn.v_proj", &[keys, hidden]),
            ("self_attn.o_proj", &[hidden, hidden]),
            ("post_attention_layernorm", &[hidden]),
            ("mlp.gate_proj", &[intermediate, hidden]),
            ("mlp.up_proj", &[intermediate, hidden]),
            ("mlp.down_proj", &[hidden, intermediate]),
        ] {
            add(&format!("layers.{layer}.{name}"), shape);
        }
    }
    let header = serde_json::to_vec(&header)?;
    let mut file = File::create(folder.join("model.safetensors"))?;
    file.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())?;
    Ok(file.set_len(8 + header.len() as u64 + end)?)
}
