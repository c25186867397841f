//! GGUF's quantized types, against the expansions of ggml's own `gguf` package.

use std::fs;

use zelith::graph::{BlockFormat, Operand};
use zelith::{Array, DType, Device, Graph, Options, Value};
use zelith_rigs::{GGUF_PACKAGE, gguf_package, installed, python, succeeds};

use crate::support::{assert_refused, on_cpu_and, random, relative_error, repacked, saved, vector};

const TYPES: [&str; 13] = [
    "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL",
    "IQ4_XS", "MXFP4",
];
const N: usize = 18;
const K: usize = 512;

/// Any bytes are a block. Those are kept whose scales are finite and of a moderate size.
const GENERATOR: &str = "
import sys, pathlib, gguf, numpy as np
np.seterr(all='ignore')
folder, count, rng = pathlib.Path(sys.argv[1]), int(sys.argv[2]), np.random.default_rng(1)
for name in sys.argv[3:]:
    kind = gguf.GGMLQuantizationType[name]
    length, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (20000, size), np.uint8)
    numbers = gguf.dequantize(blocks, kind)
    largest = np.abs(numbers).max(axis=1)
    kept = np.flatnonzero((0.1 < largest) & (largest < 100))[:count // length]
    blocks[kept].tofile(folder / name)
    numbers[kept].tofile(folder / f'{name}.f32')
";

/// A seeded matrix `[N, K]` as a file holds it, and its numbers.
fn sample(name: &str) -> (Vec<u8>, Vec<f32>) {
    let folder = installed("gguf-types", (GENERATOR, [GGUF_PACKAGE], TYPES, N * K), |folder| {
        let mut script = python();
        script.env("PYTHONPATH", gguf_package()).args(["-c", GENERATOR]);
        succeeds(script.arg(folder).arg((N * K).to_string()).args(TYPES));
        Ok(())
    });
    let numbers = saved(&folder.join(format!("{name}.f32")), DType::F32, &[N, K]);
    (fs::read(folder.join(name)).unwrap(), numbers.to_vec().unwrap())
}

fn operand(g: &Graph, name: &str, file: &[u8], shape: &[usize]) -> Operand {
    let format = BlockFormat::of_gguf(name).unwrap();
    let parts = repacked(g, format, file, shape);
    let described = parts.iter().map(|part| (part.dtype(), K / part.shape()[shape.len() - 1]));
    assert_eq!(described.collect::<Vec<_>>(), format.parts());
    Operand::blocks(format, &parts)
}

fn run(device: &Device, g: Graph, y: &Value, inputs: &[(&str, Array)]) -> Array {
    g.output("y", y).unwrap();
    device.compile(g, &Options::default()).unwrap().run(inputs).unwrap()[0].clone()
}

#[test]
fn gathered_rows_have_the_bits_that_ggml_gives_them() {
    let rows: Vec<i64> = (0..N as i64).rev().collect();
    let rows = Array::from_vec(&[2, N / 2], rows).unwrap();
    on_cpu_and(&["bmg"], |device| {
        for name in TYPES {
            let ((file, numbers), g) = (sample(name), Graph::new());
            let indices = g.input("rows", DType::I64, rows.shape()).unwrap();
            let y = g.gather_rows(&operand(&g, name, &file, &[N, K]), &indices).unwrap();
            let got = run(device, g, &y, &[("rows", rows.clone())]);
            assert_eq!(got.shape(), [2, N / 2, K]);
            let want = numbers.chunks(K).rev().flatten();
            for (got, want) in got.to_vec::<f32>().unwrap().iter().zip(want) {
                assert_eq!(got.to_bits(), want.to_bits(), "{name}: {got} for {want}");
            }
        }
    });
}

#[test]
fn a_product_with_the_identity_gives_ggmls_numbers_exactly() {
    let ones = (0..K * K).map(|at| f32::from(at / K == at % K)).collect();
    let identity = Array::from_vec(&[K, K], ones).unwrap();
    on_cpu_and(&["bmg"], |device| {
        for name in TYPES {
            let ((file, numbers), g) = (sample(name), Graph::new());
            let x = g.input("x", DType::F32, &[K, K]).unwrap();
            let y = g.linear_with(&x, &operand(&g, name, &file, &[N, K])).unwrap();
            let got = run(device, g, &y, &[("x", identity.clone())]).to_vec::<f32>().unwrap();
            for (at, &got) in got.iter().enumerate() {
                assert_eq!(got, numbers[at % N * K + at / N], "{name}: element {at}");
            }
        }
    });
}

#[test]
fn tiles_of_tokens_meet_their_experts_in_the_rows_that_are_counted() {
    const ROWS: usize = 16;
    let (chosen, counts, n) = ([2, 2, 0, 1, 0], [16, 3, 1, 9, 0], N / 3);
    let x = random(1, DType::F32, &[chosen.len(), ROWS, K]);
    let inputs =
        [("x", x.clone()), ("chosen", vector::<i32>(&chosen)), ("counts", vector::<i32>(&counts))];
    on_cpu_and(&["bmg"], |device| {
        for (name, quantized, bound) in [("Q4_K", true, 1e-2), ("Q6_K", false, 1e-5)] {
            let ((file, numbers), g) = (sample(name), Graph::new());
            let [left, experts, rows] =
                inputs.each_ref().map(|(name, it)| g.input(name, it.dtype(), it.shape()).unwrap());
            let pool = operand(&g, name, &file, &[3, n, K]).by_expert(&experts).with_rows(&rows);
            let pool = if quantized { pool.allow_quantized_activations() } else { pool };
            let y = g.linear_with(&left, &pool).unwrap();
            let all = run(device, g, &y, &inputs).to_f64_vec();
            let (mut got, mut want) = (Vec::<f64>::new(), Vec::new());
            for (row, x) in x.to_f64_vec().chunks(K).enumerate() {
                if row % ROWS < counts[row / ROWS] as usize {
                    let weights = numbers.chunks(K).skip(chosen[row / ROWS] as usize * n).take(n);
                    let dot =
                        |w: &[f32]| x.iter().zip(w).map(|(x, &w)| x * f64::from(w)).sum::<f64>();
                    want.extend(weights.map(dot));
                    got.extend(&all[row * n..][..n]);
                }
            }
            assert!(relative_error(&got, &want) < bound, "{name}");
        }
    });
}

#[test]
fn misused_counts_and_rows_are_refused() {
    let ((file, _), g) = (sample("Q4_K"), Graph::new());
    let x = g.input("x", DType::F32, &[2, 4, K]).unwrap();
    let [two, three] = [2, 3].map(|len| g.input(&format!("i{len}"), DType::I32, &[len]).unwrap());
    let wide = g.input("wide", DType::I64, &[2]).unwrap();
    let matrix = operand(&g, "Q4_K", &file, &[N, K]);
    let pool = operand(&g, "Q4_K", &file, &[3, N / 3, K]).by_expert(&two);
    let refused =
        |result: zelith::graph::Result<Value>, words: &[&str]| assert_refused(result, words);
    let counted = |weights: &Operand, counts| g.linear_with(&x, &weights.clone().with_rows(counts));
    refused(counted(&matrix, &two), &["chosen by expert"]);
    refused(counted(&pool, &three), &["[2], not [3]"]);
    refused(counted(&pool, &wide), &["counts of rows are i32"]);
    refused(g.gather_rows(&pool, &two), &["one matrix"]);
    let codes = g.input("codes", DType::U8, &[4, 16]).unwrap();
    let no_scales = Operand::blocks(BlockFormat::int4(32), &[codes.clone(), codes]);
    refused(g.gather_rows(&no_scales, &two), &["need f32 [4, 1]"]);
    assert_eq!(BlockFormat::of_gguf("IQ1_S"), None);
}
