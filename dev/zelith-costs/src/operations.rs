//! The single operations of the table. Their shapes are those of real models.

use std::fmt;

use anyhow::{Context, Result};
use zelith::graph::{AttentionOptions, BlockFormat, Operand, Value, Window};
use zelith::{Array, DType, Device, Graph, Options};
use zelith_xe::cost::Cost;

use crate::launches_of;

/// Weights of 4 bits share a scale among this many.
pub const INT4_GROUP: usize = 32;

/// The tokens of a page of a KV cache, and the most that a sequence can have.
const PAGE: usize = 64;
const CONTEXT: usize = 32_768;
/// Of paged attention: the heads of the queries, those of the keys, and the size of each.
const PAGED_HEADS: [usize; 3] = [24, 8, 128];

/// Operands are `f16`, unless a type is named.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Operation {
    /// The shape is M, N and K.
    Matmul {
        dtype: DType,
        shape: [usize; 3],
        bias: bool,
    },
    /// The weights are `[N, K]`, as a linear layer holds them.
    Linear {
        dtype: DType,
        shape: [usize; 3],
    },
    /// The type is that of the activations and the result.
    Int4Matmul {
        dtype: DType,
        shape: [usize; 3],
    },
    /// The weights have this GGUF type.
    GgufMatmul {
        kind: &'static str,
        shape: [usize; 3],
    },
    Attention {
        dtype: DType,
        heads: usize,
        key_heads: usize,
        queries: usize,
        keys: usize,
        head_size: usize,
    },
    /// As a language model has it: 24 heads of 128 that share 8, and a table of pages for a whole
    /// context, of which `keys` tokens are in use. A quantized cache is `int8`.
    PagedAttention {
        queries: usize,
        keys: usize,
        is_quantized: bool,
    },
    /// Square images and filters, with a stride of 1 and an output of the same size. Images are
    /// channels-last, as they are inside a network.
    Conv {
        dtype: DType,
        batch: usize,
        channels: usize,
        side: usize,
        filters: usize,
        taps: usize,
        groups: usize,
    },
    Transpose {
        rows: usize,
        columns: usize,
    },
    Softmax {
        rows: usize,
        columns: usize,
    },
    LayerNorm {
        rows: usize,
        columns: usize,
    },
}

use Operation::*;

const fn matmul(dtype: DType, shape: [usize; 3]) -> Operation {
    Matmul { dtype, shape, bias: false }
}

const fn prefill(dtype: DType, heads: usize, head_size: usize) -> Operation {
    Attention { dtype, heads, key_heads: 8, queries: 1024, keys: 1024, head_size }
}

const fn conv(
    dtype: DType,
    [channels, filters]: [usize; 2],
    taps: usize,
    groups: usize,
) -> Operation {
    Conv { dtype, batch: 32, channels, side: 56, filters, taps, groups }
}

/// What the table has, and the committed counts.
pub const ALL: [Operation; 46] = [
    matmul(DType::F16, [4096, 4096, 4096]),
    matmul(DType::BF16, [4096, 4096, 4096]),
    matmul(DType::F32, [2048, 2048, 2048]),
    Matmul { dtype: DType::F16, shape: [8192, 1536, 384], bias: true },
    Matmul { dtype: DType::F16, shape: [320, 256, 128], bias: true },
    matmul(DType::F16, [64, 3072, 8192]),
    matmul(DType::F16, [8, 3072, 8192]),
    matmul(DType::F16, [1, 8192, 3072]),
    Int4Matmul { dtype: DType::F16, shape: [256, 8192, 3072] },
    Int4Matmul { dtype: DType::BF16, shape: [256, 8192, 3072] },
    Int4Matmul { dtype: DType::F16, shape: [64, 8192, 3072] },
    Int4Matmul { dtype: DType::BF16, shape: [64, 8192, 3072] },
    Int4Matmul { dtype: DType::F16, shape: [32, 8192, 3072] },
    Int4Matmul { dtype: DType::F16, shape: [16, 8192, 3072] },
    Int4Matmul { dtype: DType::F16, shape: [8, 8192, 3072] },
    Int4Matmul { dtype: DType::BF16, shape: [8, 8192, 3072] },
    Int4Matmul { dtype: DType::F16, shape: [1, 8192, 3072] },
    GgufMatmul { kind: "Q4_K", shape: [256, 8192, 3072] },
    GgufMatmul { kind: "Q4_K", shape: [16, 8192, 3072] },
    GgufMatmul { kind: "Q4_K", shape: [1, 8192, 3072] },
    GgufMatmul { kind: "Q6_K", shape: [256, 8192, 3072] },
    GgufMatmul { kind: "Q6_K", shape: [16, 8192, 3072] },
    GgufMatmul { kind: "Q6_K", shape: [1, 8192, 3072] },
    Linear { dtype: DType::F16, shape: [512, 8192, 3072] },
    Linear { dtype: DType::F16, shape: [64, 3072, 8192] },
    Linear { dtype: DType::BF16, shape: [16, 3072, 8192] },
    Linear { dtype: DType::F16, shape: [8, 3072, 8192] },
    Matmul { dtype: DType::BF16, shape: [320, 256, 128], bias: true },
    prefill(DType::F16, 24, 128),
    prefill(DType::BF16, 24, 128),
    prefill(DType::F16, 32, 64),
    prefill(DType::BF16, 32, 64),
    Attention {
        dtype: DType::F16,
        heads: 24,
        key_heads: 8,
        queries: 1,
        keys: 4096,
        head_size: 128,
    },
    PagedAttention { queries: 1024, keys: 1024, is_quantized: false },
    PagedAttention { queries: 1024, keys: 1024, is_quantized: true },
    PagedAttention { queries: 1, keys: 128, is_quantized: false },
    PagedAttention { queries: 1, keys: 4096, is_quantized: false },
    PagedAttention { queries: 1, keys: 4096, is_quantized: true },
    conv(DType::F16, [128, 128], 3, 1),
    conv(DType::BF16, [128, 128], 3, 1),
    conv(DType::F16, [256, 64], 1, 1),
    conv(DType::F16, [128, 128], 3, 128),
    conv(DType::F16, [96, 96], 7, 96),
    Transpose { rows: 4096, columns: 4096 },
    Softmax { rows: 4096, columns: 4096 },
    LayerNorm { rows: 8192, columns: 384 },
];

impl fmt::Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Matmul { dtype, shape: [m, n, k], bias } => {
                write!(out, "matmul {dtype} {m}x{n}x{k}{}", if bias { " with bias" } else { "" })
            }
            Linear { dtype, shape: [m, n, k] } => write!(out, "linear {dtype} {m}x{n}x{k}"),
            Int4Matmul { dtype, shape: [m, n, k] } => {
                write!(out, "matmul int4 {dtype} {m}x{n}x{k}")
            }
            GgufMatmul { kind, shape: [m, n, k] } => write!(out, "matmul {kind} f16 {m}x{n}x{k}"),
            Attention { dtype, heads, key_heads, queries, keys, head_size } => {
                let phase = if queries == 1 { "decode" } else { "causal" };
                write!(
                    out,
                    "attention {phase} {dtype} {heads}/{key_heads} heads of {head_size} {queries}x{keys}"
                )
            }
            PagedAttention { queries, keys, is_quantized } => {
                let cache = if is_quantized { "int8" } else { "f16" };
                let [heads, key_heads, size] = PAGED_HEADS;
                write!(
                    out,
                    "attention paged {cache} {heads}/{key_heads} heads of {size} {queries}x{keys}"
                )
            }
            Conv { dtype, batch, channels, side, filters, taps, groups } => {
                let kind = if groups == channels { "depthwise" } else { "dense" };
                write!(
                    out,
                    "conv {kind} {dtype} {taps}x{taps} {batch}x{channels}x{side}x{side} to {filters}"
                )
            }
            Transpose { rows, columns } => write!(out, "transpose {rows}x{columns}"),
            Softmax { rows, columns } => write!(out, "softmax {rows}x{columns}"),
            LayerNorm { rows, columns } => write!(out, "layer norm {rows}x{columns}"),
        }
    }
}

impl Operation {
    /// The `dpas` that its arithmetic needs with sub-groups of so many `lanes`.
    pub fn useful_dpas(self, lanes: usize) -> Option<f64> {
        // One f16 `dpas` multiplies 8 rows by a sub-group's columns, to a depth of 16.
        Some(self.matrix_work()? as f64 / (8 * lanes * 16) as f64)
    }

    /// The multiply-adds that matrix engines could do for it, with no padding and nothing masked.
    fn matrix_work(self) -> Option<usize> {
        match self {
            Matmul { dtype: DType::F32, .. } => None,
            Matmul { shape, .. }
            | Linear { shape, .. }
            | Int4Matmul { shape, .. }
            | GgufMatmul { shape, .. } => Some(shape.iter().product()),
            Attention { heads, queries, keys, head_size, .. } => {
                let visible = queries * keys - queries * (queries - 1) / 2;
                Some(2 * heads * visible * head_size)
            }
            PagedAttention { queries, keys, .. } => {
                let (dtype, [heads, key_heads, head_size]) = (DType::F16, PAGED_HEADS);
                Attention { dtype, heads, key_heads, queries, keys, head_size }.matrix_work()
            }
            Conv { batch, channels, side, filters, taps, groups: 1, .. } => {
                Some(batch * side * side * filters * channels * taps * taps)
            }
            _ => None,
        }
    }

    /// Runs it as a graph whose weights are constants, as a model's are.
    pub fn launches(self, device: &Device) -> Result<Vec<Cost>> {
        let mut builder = Builder { graph: Graph::new(), inputs: Vec::new() };
        let output = builder.build(self)?;
        builder.graph.output("output", &output)?;
        let executable = device.compile(builder.graph, &Options::default())?;
        launches_of(|| Ok(executable.run(&builder.inputs)?))
    }
}

/// A constant of a graph that is only costed.
pub(crate) fn zero_weights(graph: &Graph, dtype: DType, shape: &[usize]) -> Result<Value> {
    Ok(graph.constant(Array::zeros(dtype, shape)?)?)
}

struct Builder {
    graph: Graph,
    inputs: Vec<(&'static str, Array)>,
}

impl Builder {
    fn input(&mut self, name: &'static str, dtype: DType, shape: &[usize]) -> Result<Value> {
        self.inputs.push((name, Array::zeros(dtype, shape)?));
        Ok(self.graph.input(name, dtype, shape)?)
    }

    fn weights(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        zero_weights(&self.graph, dtype, shape)
    }

    /// Weights as language models hold them, with each output's together. They are inputs, since
    /// the transposition of a constant would be folded.
    fn by_column(&mut self, name: &'static str, dtype: DType, shape: [usize; 2]) -> Result<Value> {
        let stored = self.input(name, dtype, &shape)?;
        Ok(self.graph.transpose(&stored, 0, 1)?)
    }

    fn paged_attention(
        &mut self,
        queries: usize,
        keys: usize,
        is_quantized: bool,
    ) -> Result<Value> {
        let [heads, key_heads, head_size] = PAGED_HEADS;
        let q = self.input("q", DType::F16, &[1, heads, queries, head_size])?;
        let pages = keys.div_ceil(PAGE);
        let pool = match is_quantized {
            false => {
                vec![self.input("pool", DType::F16, &[pages, 2 * key_heads, PAGE, head_size])?]
            }
            true => vec![
                self.input("pool", DType::U8, &[pages, 2 * key_heads, PAGE, head_size])?,
                self.input("scales", DType::F16, &[pages, 2 * key_heads, PAGE, head_size / 32])?,
            ],
        };
        let (g, slots) = (&self.graph, CONTEXT / PAGE);
        let table = (0..slots).map(|slot| if slot < pages { slot as i32 } else { 0 }).collect();
        let table = g.constant(Array::from_vec(&[1, slots], table)?)?;
        let operand = |first: usize| -> Result<Operand> {
            let parts = pool.iter().map(|part| g.slice(part, 1, first..first + key_heads));
            let operand = match &parts.collect::<Result<Vec<_>, _>>()?[..] {
                [values] => Operand::dense(values),
                parts => Operand::blocks(BlockFormat::int8(32), parts),
            };
            Ok(operand.by_page(&table))
        };
        let mut options = AttentionOptions::default();
        (options.causal, options.zero_if_all_masked) = (Some(0), true);
        options.lengths = Some(g.full(DType::I32, &[1], keys as f64)?);
        Ok(g.attention_with(&q, &operand(0)?, &operand(key_heads)?, &options)?)
    }

    fn build(&mut self, operation: Operation) -> Result<Value> {
        const F16: DType = DType::F16;
        Ok(match operation {
            Matmul { dtype, shape: [m, n, k], bias } => {
                let (x, weights) =
                    (self.input("x", dtype, &[m, k])?, self.weights(dtype, &[k, n])?);
                let product = self.graph.matmul(&x, &weights)?;
                if bias { self.graph.add(&product, &self.weights(dtype, &[n])?)? } else { product }
            }
            Linear { dtype, shape: [m, n, k] } => {
                let x = self.input("x", dtype, &[m, k])?;
                let weights = self.by_column("weights", dtype, [n, k])?;
                self.graph.matmul(&x, &weights)?
            }
            Int4Matmul { dtype, shape: [m, n, k] } => {
                let x = self.input("x", dtype, &[m, k])?;
                let codes = self.by_column("codes", DType::U8, [n, k / 2])?;
                let scales = self.by_column("scales", F16, [n, k / INT4_GROUP])?;
                let weights = zelith::graph::QuantizedWeights::new(codes, scales, 4);
                self.graph.quantized_matmul(&x, &weights)?
            }
            GgufMatmul { kind, shape: [m, n, k] } => {
                let format = BlockFormat::of_gguf(kind).context("no such block format")?;
                let (x, mut parts) = (self.input("x", F16, &[m, k])?, Vec::new());
                let names = ["part 0", "part 1", "part 2", "part 3", "part 4", "part 5"];
                for (name, (dtype, span)) in names.into_iter().zip(format.parts()) {
                    parts.push(self.input(name, dtype, &[n, k / span])?);
                }
                self.graph.linear_with(&x, &Operand::blocks(format, &parts))?
            }
            Attention { dtype, heads, key_heads, queries, keys, head_size } => {
                let q = self.input("q", dtype, &[1, heads, queries, head_size])?;
                let k = self.input("k", dtype, &[1, key_heads, keys, head_size])?;
                let v = self.input("v", dtype, &[1, key_heads, keys, head_size])?;
                let mut options = AttentionOptions::default();
                options.causal = (queries > 1).then_some(0);
                self.graph.attention(&q, &k, &v, &options)?
            }
            PagedAttention { queries, keys, is_quantized } => {
                self.paged_attention(queries, keys, is_quantized)?
            }
            Conv { dtype, batch, channels, side, filters, taps, groups } => {
                let x = self.input("x", dtype, &[batch, side, side, channels])?;
                let x = self.graph.permute(&x, &[0, 3, 1, 2])?;
                let weights = self.weights(dtype, &[filters, channels / groups, taps, taps])?;
                let y = self.graph.conv(&x, &weights, &[Window::new(1, taps / 2); 2], groups)?;
                self.graph.permute(&y, &[0, 2, 3, 1])?
            }
            Transpose { rows, columns } => {
                let x = self.input("x", F16, &[rows, columns])?;
                self.graph.transpose(&x, 0, 1)?
            }
            Softmax { rows, columns } => {
                let x = self.input("x", F16, &[rows, columns])?;
                self.graph.softmax(&x, -1)?
            }
            LayerNorm { rows, columns } => {
                let x = self.input("x", F16, &[rows, columns])?;
                self.graph.layer_norm(&x, &[-1], 1e-5)?
            }
        })
    }
}
