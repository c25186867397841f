//! The norms, RoPE and the write to a KV cache, against the CPU executor.

use fastrand::Rng;
use zelith_kernels::candidates;
use zelith_ops::DType::{self, BF16, F16, F32, I32, U8};
use zelith_ops::{Append, Call, Encoding, HeadNorm, Layout, Op};

use crate::data::{POISON, buffer, random_inputs, relative_error, values};
use crate::gpu::Gpu;
use crate::on_profiles;

const SLOTS: [f64; 5] = [9.0, -1.0, 2.0, 15.0, 14.0];

/// Three query heads and two key heads of one projection, and a cache of three pages of five.
pub fn call(op: Append, dtype: DType, [size, pairs]: [usize; 2]) -> Call {
    let (places, tokens) = (op.inputs(), SLOTS.len());
    let (qkv, mut inputs) = (Layout::contiguous(dtype, &[tokens, 7, size]), Vec::new());
    for (heads, (first, count)) in places.heads.iter().zip([(0, 3), (3, 2), (5, 2)]) {
        inputs.push(qkv.sliced(1, first, count, 1));
        inputs.extend(heads.scales.map(|_| Layout::contiguous(F32, &[size])));
    }
    inputs.extend(places.cos_sin.map(|_| Layout::contiguous(F32, &[tokens, 2, pairs])));
    inputs.extend(places.slots.map(|_| Layout::contiguous(I32, &[tokens])));
    let mut outputs = vec![Layout::contiguous(dtype, &[tokens, 3, size])];
    for part in op.cache.iter().flat_map(|encoding| encoding.parts()) {
        let shape = [3, 4, 5, size / part.span];
        outputs.push(Layout::contiguous(part.content.dtype(dtype, F16), &shape));
    }
    Call { op: Op::Append(op), inputs, outputs }
}

pub const EVERYTHING: Append = Append {
    norms: [HeadNorm::Scaled, HeadNorm::Scaled, HeadNorm::Plain],
    epsilon: 0.01,
    rotates: true,
    cache: Some(Append::QUANTIZED),
};

on_profiles!(every_form: tgllp, acm_g10, bmg, nvidia, acm_g10_xe, bmg_xe);
fn every_form(gpu: &Gpu) {
    let (rng, dense) = (&mut Rng::with_seed(1), Some(Encoding::Dense));
    for (op, dtype, size) in [
        (EVERYTHING, F16, [96, 48]),
        (Append { norms: [HeadNorm::None; 3], cache: dense, ..EVERYTHING }, BF16, [512, 64]),
        (Append { cache: dense, ..EVERYTHING }, F32, [22, 5]),
        (Append { cache: None, rotates: false, ..EVERYTHING }, F16, [64, 0]),
    ] {
        let call = call(op.clone(), dtype, size);
        let mut inputs = random_inputs(rng, &call.inputs);
        if let Some(slots) = op.inputs().slots {
            inputs[slots] = buffer(&call.inputs[slots], &SLOTS);
        }
        let got = gpu.run(&call, &candidates(&call, &gpu.target)[0], &inputs).unwrap().outputs;
        // Both start from poison, which must stay wherever no token goes.
        let mut wanted: Vec<_> = got.iter().map(|bytes| vec![POISON; bytes.len()]).collect();
        let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
        let mut targets: Vec<_> = wanted.iter_mut().map(Vec::as_mut_slice).collect();
        zelith_cpu::run_call(&call, &inputs, &mut targets).unwrap();
        for ((layout, got), wanted) in call.outputs.iter().zip(got).zip(wanted) {
            let [got, wanted] = [got, wanted].map(|bytes| values(layout, &bytes).to_f64_vec());
            if layout.dtype == U8 {
                assert!(got.iter().zip(&wanted).all(|(got, wanted)| (got - wanted).abs() <= 1.0));
            }
            let error = relative_error(&got, &wanted);
            let tolerance = if layout.dtype == F32 { 1e-6 } else { 3e-4 };
            assert!(error <= tolerance, "{layout:?} is off by {error}\n{call:?}");
        }
    }
}
