//! The engine's judge: oneDNN's binaries are right on hardware, so they must be right here.

use anyhow::Result;
use fastrand::Rng;
use half::{bf16, f16};
use zelith::DType::{self, BF16, F16, F32};
use zelith_costs::onednn::{Capture, Replay};
use zelith_costs::operations::{INT4_GROUP, Operation};
use zelith_rigs::{dot, relative_error, set_faults, softmax};
use zelith_xe::cost::Cost;

use crate::on_rig;

const fn matmul(dtype: DType, shape: [usize; 3], bias: bool) -> Operation {
    Operation::Matmul { dtype, shape, bias }
}

const F16_MATMUL: Operation = matmul(F16, [256, 256, 256], false);
const CONVOLUTION: Operation = Operation::Conv {
    dtype: F16,
    batch: 2,
    channels: 64,
    side: 14,
    filters: 64,
    taps: 3,
    groups: 1,
};

const CASES: [Operation; 16] = [
    matmul(F32, [96, 128, 80], false),
    matmul(F32, [67, 131, 61], true),
    F16_MATMUL,
    matmul(F16, [321, 250, 130], true),
    matmul(F16, [8, 512, 4096], false),
    matmul(BF16, [512, 512, 128], false),
    Operation::Linear { dtype: F16, shape: [16, 256, 512] },
    Operation::Int4Matmul { dtype: F16, shape: [64, 256, 512] },
    Operation::Int4Matmul { dtype: F16, shape: [1, 512, 1024] },
    CONVOLUTION,
    Operation::Conv {
        dtype: F16,
        batch: 1,
        channels: 32,
        side: 15,
        filters: 32,
        taps: 3,
        groups: 32,
    },
    Operation::Attention {
        dtype: DType::F16,
        heads: 4,
        key_heads: 2,
        queries: 160,
        keys: 160,
        head_size: 64,
    },
    Operation::Attention {
        dtype: DType::F16,
        heads: 6,
        key_heads: 2,
        queries: 1,
        keys: 300,
        head_size: 128,
    },
    Operation::Transpose { rows: 96, columns: 200 },
    Operation::Softmax { rows: 33, columns: 1024 },
    Operation::LayerNorm { rows: 33, columns: 384 },
];

/// Fills a replay's tensors with random numbers, and keeps them for the reference.
struct Inputs<'a, 'b> {
    replay: &'a Replay<'b>,
    rng: Rng,
    dtype: DType,
}

impl Inputs<'_, '_> {
    /// Multiples of 1/64 in −2..2, which every type holds exactly.
    fn random(&mut self, name: &str, len: usize) -> Vec<f64> {
        let values: Vec<f64> =
            (0..len).map(|_| f64::from(self.rng.i32(-128..128)) / 64.0).collect();
        self.set(name, &values);
        values
    }

    fn set(&self, name: &str, values: &[f64]) {
        let bytes = |&value: &f64| match self.dtype {
            F16 => f16::from_f64(value).to_le_bytes().to_vec(),
            BF16 => bf16::from_f64(value).to_le_bytes().to_vec(),
            _ => (value as f32).to_le_bytes().to_vec(),
        };
        self.replay.write(name, &values.iter().flat_map(bytes).collect::<Vec<_>>()).unwrap();
    }
}

fn product([m, n, k]: [usize; 3], left: &[f64], right: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let right: Vec<f64> = (0..n * k).map(|at| right(at % k, at / k)).collect();
    let dot = |at: usize| dot(&left[at / n * k..][..k], &right[at % n * k..][..k]);
    (0..m * n).map(dot).collect()
}

/// Gives the result in `f64`, in the layouts that `capture.c` describes.
fn fill_and_work_out(operation: Operation, inputs: &mut Inputs) -> Vec<f64> {
    match operation {
        Operation::Matmul { shape: shape @ [m, n, k], bias, .. } => {
            let (left, right) = (inputs.random("input", m * k), inputs.random("weights", k * n));
            let bias = if bias { inputs.random("bias", n) } else { vec![0.0; n] };
            let sums = product(shape, &left, |depth, column| right[depth * n + column]);
            sums.iter().zip(bias.iter().cycle()).map(|(sum, bias)| sum + bias).collect()
        }
        Operation::Linear { shape: shape @ [m, n, k], .. } => {
            let (left, right) = (inputs.random("input", m * k), inputs.random("weights", n * k));
            product(shape, &left, |depth, column| right[column * k + depth])
        }
        Operation::Int4Matmul { shape: shape @ [m, n, k], .. } => {
            let (left, scales) =
                (inputs.random("input", m * k), inputs.random("scales", k / INT4_GROUP * n));
            let codes: Vec<i8> = (0..n * k).map(|_| inputs.rng.i8(-8..8)).collect();
            let packed: Vec<u8> =
                codes.chunks(2).map(|two| (two[0] & 15 | two[1] << 4) as u8).collect();
            inputs.replay.write("weights", &packed).unwrap();
            product(shape, &left, |depth, column| {
                f64::from(codes[column * k + depth]) * scales[depth / INT4_GROUP * n + column]
            })
        }
        Operation::Conv { batch, channels, side, filters, taps, groups, .. } => {
            let depth = channels / groups;
            let images = inputs.random("input", batch * side * side * channels);
            let weights = inputs.random("weights", filters * depth * taps * taps);
            let output = |at: usize| {
                let (filter, pixel) = (at % filters, at / filters);
                let (image, row, column) = (pixel / side / side, pixel / side % side, pixel % side);
                let mut sum = 0.0;
                for tap in 0..taps * taps {
                    let y = (row + tap / taps).wrapping_sub(taps / 2);
                    let x = (column + tap % taps).wrapping_sub(taps / 2);
                    for channel in (0..depth).filter(|_| y < side && x < side) {
                        let source = filter / (filters / groups) * depth + channel;
                        sum += images[((image * side + y) * side + x) * channels + source]
                            * weights[(filter * depth + channel) * taps * taps + tap];
                    }
                }
                sum
            };
            (0..batch * side * side * filters).map(output).collect()
        }
        Operation::Attention { heads, key_heads, queries, keys, head_size, .. } => {
            let q = inputs.random("input", heads * queries * head_size);
            let [k, v] =
                ["keys", "values"].map(|name| inputs.random(name, key_heads * keys * head_size));
            inputs.set("scale", &[0.125]);
            let mut output = Vec::new();
            for (row, query) in q.chunks(head_size).enumerate() {
                let first = row / queries / (heads / key_heads) * keys * head_size;
                let visible = if queries > 1 { row % queries + 1 } else { keys };
                let keys = k[first..].chunks(head_size).take(visible);
                let scores: Vec<_> = keys.map(|key| dot(query, key) * 0.125).collect();
                let shares = softmax(&scores, scores.len(), 1);
                output.extend((0..head_size).map(|column| {
                    let values = v[first + column..].iter().step_by(head_size);
                    shares.iter().zip(values).map(|(share, value)| share * value).sum::<f64>()
                }));
            }
            output
        }
        Operation::Transpose { rows, columns } => {
            let matrix = inputs.random("input", rows * columns);
            (0..rows * columns).map(|at| matrix[at % rows * columns + at / rows]).collect()
        }
        Operation::Softmax { rows, columns } => {
            softmax(&inputs.random("input", rows * columns), columns, 1)
        }
        Operation::LayerNorm { rows, columns } => {
            let normalize = |row: &[f64]| -> Vec<f64> {
                let mean = row.iter().sum::<f64>() / columns as f64;
                let variance = dot(row, row) / columns as f64 - mean * mean;
                row.iter().map(|x| (x - mean) / (variance + 1e-5).sqrt()).collect()
            };
            inputs.random("input", rows * columns).chunks(columns).flat_map(normalize).collect()
        }
        Operation::PagedAttention { .. } | Operation::GgufMatmul { .. } => {
            unreachable!("oneDNN has neither pages nor K-quants")
        }
    }
}

/// Gives the launches, or why the result is wrong.
fn judge(operation: Operation, gpu: &str) -> Result<Vec<Cost>> {
    let capture = Capture::of(operation, gpu)?.expect("oneDNN has every case");
    let mut replay = Replay::new(&capture)?;
    let dtype = if let Operation::Matmul { dtype, .. } = operation { dtype } else { F16 };
    let inputs = &mut Inputs { replay: &replay, rng: Rng::with_seed(0), dtype };
    let wanted = fill_and_work_out(operation, inputs);
    let size = wanted.len() * dtype.size();
    let before = replay.read("output")?;
    let launches = replay.run()?;

    let mut bytes = replay.read("output")?;
    anyhow::ensure!(bytes.split_off(size) == before[size..], "{operation} wrote past its output");
    let got = zelith::Array::from_bytes(dtype, &[wanted.len()], bytes)?.to_f64_vec();
    let limit = match dtype {
        F32 => 1e-6,
        F16 => 1e-3,
        _ => 4e-3,
    };
    let error = relative_error(&got, &wanted);
    let counts: Vec<_> = launches.iter().map(|launch| (launch.instructions, launch.dpas)).collect();
    println!("{operation}: the error is {error:.1e}; instructions and dpas: {counts:?}");
    anyhow::ensure!(error <= limit, "{operation} is off by {error:.1e}");
    Ok(launches)
}

fn judge_all(gpu: &str) -> Vec<Cost> {
    let judge =
        |&case: &Operation| judge(case, gpu).unwrap_or_else(|error| panic!("{case}: {error}"));
    CASES.iter().flat_map(judge).collect()
}

#[test]
fn onednn_is_right_on_bmg() {
    on_rig("bmg", None, || assert!(judge_all("bmg").iter().any(|launch| launch.dpas > 0)));
}

#[test]
fn onednn_is_right_on_acm_g10_with_dpasw() {
    on_rig("acm-g10", None, || {
        let launches = judge_all("acm-g10");
        assert!(launches.iter().any(|launch| launch.dpasw > 0 && launch.eu_fusion == Some(true)));
        assert!(launches.iter().any(|launch| launch.dpas > launch.dpasw));

        // From this size on, oneDNN packs both operands first and has another main kernel.
        let packed = judge(matmul(F16, [2900, 2912, 32], true), "acm-g10").unwrap();
        assert!(packed.len() == 3 && packed[2].dpasw > 0);
    });
}

#[test]
fn a_wrong_model_of_dpas_or_mach_is_caught() {
    for gpu in ["bmg", "acm-g10"] {
        for (misreading, case) in
            [("dpas", F16_MATMUL), ("dpas", CONVOLUTION), ("mach", F16_MATMUL)]
        {
            on_rig(gpu, None, || {
                judge(case, gpu).unwrap();
                set_faults(&format!("misread={misreading}"));
                let error = judge(case, gpu).map(drop).expect_err(misreading).to_string();
                assert!(
                    ["is off by", "wrote past", "lost"].iter().any(|sign| error.contains(sign)),
                    "{error}"
                );
            });
        }
    }
}
