//! Attention to a paged KV cache whose unused tokens hold NaN, against the CPU executor.

use fastrand::Rng;
use zelith_ir::Target;
use zelith_kernels::candidates;
use zelith_ops::DType::{self, BF16, F16, F32, I32};
use zelith_ops::{Attention, Call, Content, Encoding, Indexing, Layout, Op, Operand, Role};

use crate::attention::{assert_probe_has_the_kernels, tolerance};
use crate::data::{POISON, buffer, on_cpu, positions, random};
use crate::gemm::symmetric;
use crate::gpu::Gpu;
use crate::on_profiles;

const PAGE: usize = 64;

/// A layer of a language model, with two key heads.
#[derive(Clone, Copy)]
pub struct Layer {
    pub dtype: DType,
    pub is_quantized: bool,
    pub heads_per_key: usize,
    pub size: usize,
    pub window: Option<usize>,
    pub has_sinks: bool,
}

impl Layer {
    pub const PLAIN: Self = Self {
        dtype: F16,
        is_quantized: false,
        heads_per_key: 3,
        size: 64,
        window: None,
        has_sinks: false,
    };

    /// Keys and values are halves of one pool, which has a page for each slot and one more.
    pub fn call(self, [sequences, queries, slots]: [usize; 3]) -> Call {
        let Self { dtype, size, window, has_sinks, .. } = self;
        let heads = 2 * self.heads_per_key;
        let encoding = if self.is_quantized { symmetric(8, 32) } else { Encoding::Dense };
        let by_token =
            Layout::contiguous(dtype, &[sequences, queries, heads, size]).permuted(&[0, 2, 1, 3]);
        let mut inputs = vec![by_token.clone()];
        for first_head in [0, 2] {
            for part in encoding.parts() {
                let shape = [sequences * slots + 1, 4, PAGE, size / part.span];
                let pool = Layout::contiguous(part.content.dtype(dtype, F16), &shape);
                inputs.push(pool.sliced(1, first_head, 2, 1));
            }
            inputs.push(Layout::contiguous(I32, &[sequences, slots]));
        }
        inputs.extend(has_sinks.then(|| Layout::contiguous(F32, &[sequences, heads])));
        inputs.push(Layout::contiguous(I32, &[sequences]));
        let cache = Operand { encoding, indexing: Indexing::Pages };
        let op = Attention {
            keys: cache,
            values: cache,
            window,
            has_sinks,
            has_lengths: true,
            zero_if_all_masked: true,
            ..Attention::new(0.3, Some(0))
        };
        Call { op: Op::Attention(op), inputs, outputs: vec![by_token] }
    }
}

/// The sequences' pages are shuffled. Unused slots name page 0, and unused tokens hold NaN.
fn inputs(rng: &mut Rng, call: &Call, lengths: &[usize]) -> Vec<Vec<u8>> {
    let pages = call.inputs[1].shape[0];
    let slots = (pages - 1) / lengths.len();
    let mut free: Vec<usize> = (1..pages).collect();
    rng.shuffle(&mut free);
    let (mut table, mut used) = (Vec::new(), vec![0; pages]);
    for (length, pages) in lengths.iter().zip(free.chunks(slots)) {
        for (slot, &page) in pages.iter().enumerate() {
            used[page] = length.saturating_sub(slot * PAGE).min(PAGE);
            table.push(if used[page] > 0 { page as f64 } else { 0.0 });
        }
    }
    let mut input = |input: usize, layout: &Layout| match call.op.role(input) {
        Role::Index { .. } => buffer(layout, &table),
        Role::Part { content, .. } => {
            let mut bytes = match content {
                Content::Table(_) => {
                    // Powers of two, so that rounding an element to 16 bits loses nothing.
                    let scale = |_| f64::from(1 << rng.u8(..3)) / 256.0;
                    buffer(layout, &(0..layout.elements()).map(scale).collect::<Vec<_>>())
                }
                _ => random(rng, layout),
            };
            for (page, &used) in used.iter().enumerate().filter(|(_, used)| **used < PAGE) {
                let size = layout.dtype.size();
                for at in positions(&layout.sliced(0, page, 1, 1).sliced(2, used, PAGE - used, 1)) {
                    bytes[at * size..][..size].fill(POISON);
                }
            }
            bytes
        }
        _ if layout.dtype == I32 => {
            buffer(layout, &lengths.iter().map(|&it| it as f64).collect::<Vec<_>>())
        }
        _ => random(rng, layout),
    };
    call.inputs.iter().enumerate().map(|(place, layout)| input(place, layout)).collect()
}

fn check(gpu: &Gpu, layer: Layer, queries: usize, lengths: &[usize]) {
    let slots = lengths.iter().max().unwrap().div_ceil(PAGE) + 1;
    let call = layer.call([lengths.len(), queries, slots]);
    let inputs = inputs(&mut Rng::with_seed(1), &call, lengths);
    let wanted = on_cpu(&call, &inputs)[0].to_f64_vec();
    assert!(wanted.iter().all(|x| x.is_finite()), "the CPU read an unused token");
    gpu.check(&call, &inputs, tolerance(layer.dtype));
}

const WINDOWED: Layer = Layer { window: Some(70), has_sinks: true, dtype: BF16, ..Layer::PLAIN };
const QUANTIZED: Layer = Layer { is_quantized: true, ..Layer::PLAIN };

on_profiles!(a_token_of_each_sequence: tgllp, acm_g10, bmg, nvidia);
fn a_token_of_each_sequence(gpu: &Gpu) {
    check(gpu, Layer { dtype: F32, ..Layer::PLAIN }, 1, &[200]);
    check(gpu, WINDOWED, 1, &[190, 0, 5]);
    check(gpu, Layer { size: 128, ..QUANTIZED }, 1, &[64, 65]);
    check(gpu, Layer { size: 512, heads_per_key: 16, ..Layer::PLAIN }, 1, &[70]);
}

on_profiles!(prompts: tgllp, acm_g10, arl_h, bmg, nvidia, acm_g10_xe, bmg_xe);
fn prompts(gpu: &Gpu) {
    // The first has padding before its tokens, and the last is empty.
    check(gpu, Layer { size: 128, ..Layer::PLAIN }, 16, &[9, 75, 0]);
    check(gpu, Layer { size: 96, ..WINDOWED }, 24, &[170]);
    check(gpu, Layer { size: 128, ..QUANTIZED }, 16, &[67]);
}

on_profiles!(prompts_with_wide_heads: acm_g10, bmg, nvidia);
fn prompts_with_wide_heads(gpu: &Gpu) {
    for size in [256, 512] {
        check(gpu, Layer { size, heads_per_key: 1, ..Layer::PLAIN }, 8, &[20]);
    }
}

#[test]
fn pages_take_the_fast_loops_and_their_first_use_is_checked() {
    for (target, layer, queries, name) in [
        ("bmg", Layer::PLAIN, 512, "attention_block2d"),
        ("bmg", QUANTIZED, 512, "attention_dpas"),
        ("acm-g10", Layer::PLAIN, 512, "attention_dpasw"),
        ("acm-g10", QUANTIZED, 512, "attention_dpasw"),
        ("native-cuda", QUANTIZED, 512, "attention_mma"),
        ("bmg", Layer { size: 512, heads_per_key: 16, ..WINDOWED }, 1, "attention_decode"),
    ] {
        let (target, call) = (Target::named(target).unwrap(), layer.call([1, queries, 512]));
        let candidate = &candidates(&call, &target)[0];
        assert!(candidate.name().starts_with(name), "{} on {}", candidate.name(), target.name);
        assert_probe_has_the_kernels(&call, candidate, &target);
    }
}
