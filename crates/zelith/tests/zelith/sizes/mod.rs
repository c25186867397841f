//! New lengths, sizes and scalars reuse the kernels that a device has.

use std::fs;
use std::path::{Path, PathBuf};

use zelith::graph::{PadMode, Value};
use zelith::onnx::Dim;
use zelith::{
    Array, DType, Device, Executable, Gemm, Graph, Model, Options, Target, Tensor, kernels_for,
};
use zelith_rigs::{Rig, installed, pp_ocr_detector, python, succeeds};
use zelith_runtime::modules_compiled;

use crate::support::{
    assert_refused, bridge, counting_calls, gpu, matmul, on_cpu_and, random, relative_error, saved,
    tensor, values, vector,
};

const EXPORTER: &str = include_str!("decoder.py");
const BUILDER: &str = include_str!("../../../../../benchmarks/onnx_builder.py");
const DECODERS: [&str; 2] = ["llama", "gpt2"];
/// The past lengths for which onnxruntime's logits are saved.
const CHECKED_PASTS: [usize; 4] = [0, 5, 31, 70];

pub fn decoders() -> PathBuf {
    installed("decoders", (EXPORTER, BUILDER, CHECKED_PASTS), |folder: &Path| {
        fs::write(folder.join("onnx_builder.py"), BUILDER)?;
        let pasts = CHECKED_PASTS.map(|past| past.to_string());
        succeeds(python().env("PYTHONPATH", folder).args(["-c", EXPORTER]).arg(folder).args(pasts));
        Ok(())
    })
}

fn decoder(name: &str) -> Model {
    Model::load(decoders().join(format!("{name}.onnx"))).unwrap()
}

fn compile(model: &Model) -> Executable {
    gpu().compile(model.clone(), &Options::default()).unwrap()
}

/// The name, type and shape of each input, for one token after `past` others.
fn step(model: &Model, past: usize) -> Vec<(&str, DType, Vec<usize>)> {
    let length = |dim: &Dim| match dim {
        Dim::Fixed(len) => *len,
        Dim::Named(name) if name == "past" => past,
        Dim::Named(name) if name == "total" => past + 1,
        _ => 1,
    };
    let ports = model.inputs().iter();
    ports.map(|it| (&*it.name, it.dtype, it.shape.iter().flatten().map(length).collect())).collect()
}

#[test]
fn a_decoder_compiles_nothing_after_its_first_lengths_but_one_choice_of_tiles() {
    // A step of 7 meets every alignment too, in less time.
    for (name, stride) in [("llama", 1), ("gpt2", 7)] {
        Rig::simulated("bmg").run(|| {
            let model = decoder(name);
            let executable = compile(&model);
            let compiled_for = |past: usize| {
                let before = modules_compiled();
                let zeros = |(name, dtype, shape): (_, _, Vec<_>)| {
                    (name, Array::zeros(dtype, &shape).unwrap())
                };
                executable.run(&Vec::from_iter(step(&model, past).into_iter().map(zeros))).unwrap();
                (modules_compiled() - before, executable.report().launches)
            };
            let first: Vec<_> = (0..8).map(compiled_for).collect();
            assert!(first[0].0 > 0);

            // Once there are enough keys, attention shares them among work-groups. That takes
            // another form of its kernel, and a further launch to merge the shares.
            let (mut launches, mut choices) = (first[7].1, 0);
            for past in (8..=512).step_by(stride) {
                let (compiled, now) = compiled_for(past);
                let allowed = if now > launches { 2 } else { 0 };
                assert!(compiled <= allowed, "{name} compiled {compiled} after {past} tokens");
                choices += usize::from(compiled > 0);
                launches = now;
            }
            assert!(choices <= 1, "{name} compiled at {choices} lengths");
            assert_eq!(executable.report().host_ops, [""; 0]);
        });
    }
}

#[test]
fn a_decoder_matches_onnxruntime_at_each_length() {
    bridge("bmg").run(|| {
        for name in DECODERS {
            let model = decoder(name);
            let executable = compile(&model);
            for past in CHECKED_PASTS {
                let read = |port: &str, dtype, shape: &[usize]| {
                    saved(&decoders().join(format!("{name}-{past}-{port}")), dtype, shape)
                };
                let inputs = step(&model, past).into_iter();
                let inputs = inputs.map(|(port, dtype, shape)| (port, read(port, dtype, &shape)));
                let logits = &executable.run(&Vec::from_iter(inputs)).unwrap()["logits"];
                let want = read("logits", DType::F32, logits.shape());
                let error = relative_error(&logits.to_f64_vec(), &want.to_f64_vec());
                assert!(error < 1e-5, "{name} is off by {error} after {past} tokens");
            }
        }
    });
}

#[test]
fn a_text_detector_compiles_few_kernels_for_three_more_sizes() {
    let model = Model::load(pp_ocr_detector()).unwrap();
    Rig::simulated("bmg").run(|| {
        let executable = compile(&model);
        let compiled_after = |[height, width]: [usize; 2]| {
            let image = Array::zeros(DType::F32, &[1, 3, height, width]).unwrap();
            executable.run(&[("x", image)]).unwrap();
            modules_compiled()
        };
        let first = compiled_after([320, 320]);
        // Their last feature maps have an odd count of pixels, a multiple of 4, and neither.
        let [.., last] = [[352, 352], [480, 640], [736, 960]].map(compiled_after);
        println!("{first} kernels, then {} more", last - first);
        assert!(first > 0 && last - first <= 15, "{first} kernels, then {last}");
    });
}

#[test]
fn operations_share_their_kernels_among_lengths_and_scalars() {
    type Build = fn(&Graph, &Value, usize) -> zelith::graph::Result<Value>;
    let operations: [(&str, Build); 7] = [
        ("scale", |g, x, n| g.scale(x, n as f64 / 7.0)),
        ("scale after GELU", |g, x, n| g.scale(&g.gelu(x)?, n as f64 / 7.0)),
        ("clamp", |g, x, n| g.clamp(x, 21.0, n as f64)),
        ("concat", |g, x, _| g.concat(&[x, &g.slice(x, 0, 0..20)?], 0)),
        ("mean", |g, x, _| g.mean(x, &[0])),
        ("pad", |g, x, n| g.pad(x, &[(n as isize / 2, 21), (0, 0)], PadMode::Reflect)),
        ("i64", |g, x, n| g.apply(&g.cast(x, DType::I64)?, |x| x + (n << 30))),
    ];
    for (name, build) in operations {
        let kernels = |len: usize| {
            let g = Graph::new();
            let x = g.input("x", DType::F32, &[len, 64]).unwrap();
            g.output("y", &build(&g, &x, len).unwrap()).unwrap();
            kernels_for(g, &[], &Options::default(), &Target::named("bmg").unwrap()).unwrap()
        };
        assert!(!kernels(21).is_empty());
        assert!([22, 40, 99].into_iter().all(|len| kernels(len) == kernels(21)), "{name}");
    }
}

#[test]
fn a_product_takes_new_factors_at_launch() {
    bridge("bmg").run(|| {
        let device = gpu();
        let [a, b, c] = [1, 2, 3].map(|seed| random(seed, DType::F32, &[8, 8]));
        let (sums, old) = (matmul(&a.to_f64_vec(), &b.to_f64_vec(), [8; 3]), c.to_f64_vec());
        let compiled = [(0.5, 2.0), (-3.0, 0.25), (7.0, 7.0)].map(|(alpha, beta)| {
            let mut c = tensor(&device, &c);
            let gemm = Gemm::new(8, 8, 8).alpha(alpha).beta(beta);
            gemm.run(&tensor(&device, &a), &tensor(&device, &b), &mut c).unwrap();
            let want = sums.iter().zip(&old).map(|(sum, old)| alpha * sum + beta * old);
            assert!(relative_error(&values(&c), &Vec::from_iter(want)) < 1e-6);
            modules_compiled()
        });
        assert!(compiled[0] > 0 && compiled == [compiled[0]; 3], "{compiled:?}");
    });
}

#[test]
fn bound_numbers_keep_every_bit() {
    /// `formula` of each of `x`, as the device computes it.
    fn apply<T: zelith::Element>(
        device: &Device,
        x: &[T],
        formula: impl FnOnce(zelith::graph::Var) -> zelith::graph::Var,
    ) -> Vec<T> {
        let (g, x) = (Graph::new(), vector(x));
        let input = g.input("x", x.dtype(), x.shape()).unwrap();
        g.output("y", &g.apply(&input, formula).unwrap()).unwrap();
        let executable = device.compile(g, &Options::default()).unwrap();
        let y = executable.run(&[("x", x)]).unwrap()["y"].to_vec().unwrap();
        assert_eq!(executable.report().host_ops, [""; 0]);
        y
    }
    bridge("bmg").run(|| {
        let (device, mut random) = (gpu(), fastrand::Rng::with_seed(1));
        for d in [17, 18, 641, 1_000_003, i32::MAX, -17, i32::MIN] {
            let mut x = vec![0, 1, -1, i32::MIN, i32::MIN + 1, i32::MAX];
            for near in [d, d.wrapping_neg(), i32::MAX / d * d, i32::MIN / d * d] {
                x.extend([-1, 0, 1].map(|step| near.wrapping_add(step)));
            }
            x.extend((0..46).map(|_| random.i32(..)));
            assert_eq!(apply(&device, &x, |x| x / d), Vec::from_iter(x.iter().map(|x| x / d)));
            assert_eq!(apply(&device, &x, |x| x % d), Vec::from_iter(x.iter().map(|x| x % d)));
        }
        for n in [-2, 1 << 31, -(1 << 31) - 1, 0x1234_5678_9abc_def0, i64::MIN] {
            assert_eq!(apply(&device, &[5i64], |x| x + n), [5 + n]);
        }
        assert_eq!(apply(&device, &[3.0f64], |x| x * 0.1), [3.0 * 0.1]);
        assert_eq!(apply(&device, &[1u32], |x| x + 4_000_000_000i64), [4_000_000_001]);
        assert_eq!(apply(&device, &[100u8, 201], |x| x.max(200)), [200, 201]);
        assert_eq!(apply(&device, &[-100i8, 3], |x| x.max(-7)), [-7, 3]);
        // More numbers than the arguments of a kernel hold.
        let sum = apply(&device, &[0], |x| (2..=1000).fold(x, |sum, n| sum + n));
        assert_eq!(sum, [500_499]);
    });
}

#[test]
fn after_preparing_shapes_a_first_run_only_replays() {
    for profile in ["bmg", "bmg,bmg"] {
        counting_calls(profile, |calls| {
            let (model, device) = (decoder("gpt2"), Device::all_gpus().unwrap());
            let executable = device.compile(model.clone(), &Options::default()).unwrap();
            let steps = [9, 4].map(|past| step(&model, past));
            for inputs in &steps {
                let shapes = inputs.iter().map(|(name, _, shape)| (*name, &shape[..]));
                executable.prepare_shapes(&Vec::from_iter(shapes)).unwrap();
            }
            assert_eq!(executable.report().runs, 0);

            let costs = || ["zeModuleCreate", "zeMemAlloc", "AppendLaunchKernel"].map(calls);
            let prepared = costs();
            assert!(!prepared.contains(&0));
            for inputs in steps {
                let ones = inputs.into_iter().map(|(name, dtype, shape)| {
                    let ones = Array::from_vec(&shape, vec![1i64; shape.iter().product()]);
                    (name, ones.unwrap().cast(dtype).unwrap())
                });
                executable.run(&Vec::from_iter(ones)).unwrap();
            }
            assert_eq!(costs(), prepared);
        });
    }
}

#[test]
fn preparing_takes_fixed_shapes_and_state_and_refuses_wrong_shapes() {
    on_cpu_and(&["bmg"], |device| {
        let g = Graph::new();
        let [x, total] = ["x", "total"].map(|name| g.input(name, DType::F32, &[2]).unwrap());
        g.update(&total, &g.add(&total, &x).unwrap()).unwrap();
        let executable = device.compile(g, &Options::default()).unwrap();
        assert_refused(executable.prepare_shapes(&[("y", &[2])]), &["no input y", "total"]);
        assert_refused(executable.prepare_shapes(&[("x", &[3])]), &["[3]", "[2]"]);

        executable.prepare_shapes(&[]).unwrap();
        let mut state = [("total", Tensor::zeros(device, DType::F32, &[2]).unwrap())];
        let compiled = modules_compiled();
        let x = Array::from_slice(&[2], &[1.0f32, 2.0]).unwrap();
        executable.run_with_state(&[("x", x)], &mut state).unwrap();
        assert_eq!(values(&state[0].1), [1.0, 2.0]);
        assert_eq!(modules_compiled(), compiled);
    });
    let executable = Device::cpu().compile(decoder("gpt2"), &Options::default()).unwrap();
    let ids: (&str, &[usize]) = ("input_ids", &[1, 1]);
    assert_refused(executable.prepare_shapes(&[ids]), &["missing", "attention_mask"]);
}
