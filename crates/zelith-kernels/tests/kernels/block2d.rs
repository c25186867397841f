//! The main loop of 2D block loads: every tile, on dense and quantized weights, and its epilogues.

use fastrand::Rng;
use zelith_ir::Target;
use zelith_kernels::{Candidate, candidates};
use zelith_ops::DType::{self, BF16, F16, F32, I8};
use zelith_ops::{BinaryOp, Call, Encoding, Expr, Gemm, Layout, Op, Scalar, Term, UnaryOp};

use crate::compiled::main_kernel;
use crate::data::{add_products, padded, random_inputs, relative_error, values};
use crate::gemm::{Case, symmetric};
use crate::gpu::Gpu;
use crate::on_profiles;

fn block2d(all: Vec<Candidate>) -> Vec<Candidate> {
    all.into_iter().filter(|candidate| candidate.name().contains("block2d")).collect()
}

pub fn named(names: &'static [&str]) -> impl Fn(&mut Rng, Vec<Candidate>) -> Vec<Candidate> {
    move |_, all| {
        let find = |name: &&str| {
            let found = all.iter().find(|it| it.name().starts_with(&format!("gemm_{name}")));
            found.unwrap_or_else(|| panic!("{name} is not offered")).clone()
        };
        names.iter().map(find).collect()
    }
}

pub fn by_column(case: Case) -> Case {
    Case { transposed: [false, true, false], ..case }
}

on_profiles!(short_tiles_and_split_depths: bmg, pvc, bmg_xe);
fn short_tiles_and_split_depths(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    let short = named(&["block2d_8x32", "block2d_32x32", "split_block2d_16x32", "block2d_64x32"]);
    // The second result is too narrow for 2D stores.
    Case { batch: 2, ..Case::new(F16, [13, 34, 1100]) }.check(gpu, rng, &short);
    by_column(Case::new(BF16, [37, 12, 1100])).check(gpu, rng, &short);
    by_column(Case::new(I8, [9, 40, 1100])).check(gpu, rng, named(&["split_block2d_8x32"]));
    by_column(Case::new(F16, [40, 48, 530])).check(gpu, rng, named(&["split_block2d_32x64"]));
    for depth in [40, 200] {
        Case::new(F16, [70, 72, depth]).check(gpu, rng, named(&["block2d_64x64"]));
    }
}

on_profiles!(quantized_weights: bmg, pvc, bmg_xe);
fn quantized_weights(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(2);
    let case = |dtype, bits, group, size| Case {
        weights: symmetric(bits, group),
        ..Case::new(dtype, size)
    };
    let every_tile = |_: &mut Rng, all| {
        block2d(all).into_iter().filter(|it| !it.name().contains("split")).collect()
    };
    assert_eq!(by_column(case(F16, 4, 32, [19, 41, 640])).check(gpu, rng, every_tile).len(), 5);
    // One tile scales the sums, and the other the weights.
    let both = named(&["block2d_16x32", "block2d_128x128"]);
    for case in [
        by_column(case(BF16, 4, 32, [1, 48, 160])),
        by_column(case(F16, 4, 96, [11, 35, 288])),
        by_column(case(BF16, 8, 64, [7, 40, 192])),
        case(BF16, 4, 64, [130, 68, 192]),
        case(F16, 8, 32, [9, 64, 96]),
    ] {
        case.check(gpu, rng, &both);
    }
    let split = named(&["split_block2d_8x32", "split_block2d_128x128"]);
    by_column(case(F16, 4, 256, [5, 32, 1280])).check(gpu, rng, split);
}

/// `finish(sum + bias) · gate + residual + row − column`. The gate is stored by column, so that no
/// 2D load can read it.
fn with_long_epilogue(rng: &mut Rng, case: Case, finish: UnaryOp, output: DType) -> Call {
    let mut call = case.call(rng);
    let (shape, bias) = (call.outputs[0].shape.clone(), call.inputs.len() - 1);
    call.inputs.push(padded(rng, F32, &shape, true, 1));
    call.inputs.push(padded(rng, output, &shape, false, 32));
    call.outputs[0] = padded(rng, output, &shape, false, 32);

    let mut e = Expr::default();
    let [sum, bias, gate, residual] =
        [Term::Computed, Term::Input(bias), Term::Input(bias + 1), Term::Input(bias + 2)]
            .map(|term| e.push(term));
    let [row, column] = [1, 2].map(|axis| e.push(Term::Position(axis)));
    let distance = e.push(Term::Binary(BinaryOp::Sub, row, column));
    let distance = e.push(Term::Cast(F32, distance));
    let biased = e.push(Term::Binary(BinaryOp::Add, sum, bias));
    let finished = e.push(Term::Unary(finish, biased));
    let gated = e.push(Term::Binary(BinaryOp::Mul, finished, gate));
    let total = e.push(Term::Binary(BinaryOp::Add, gated, residual));
    e.push(Term::Binary(BinaryOp::Add, total, distance));
    let mut gemm = Gemm::new(e);
    gemm.right.encoding = case.weights;
    Call { op: Op::Gemm(gemm), ..call }
}

on_profiles!(epilogues_in_registers: bmg, bmg_xe);
fn epilogues_in_registers(gpu: &Gpu) {
    check_long_epilogues(gpu, &["block2d_160x256", "block2d_64x64", "block2d_8x32"]);
}

pub fn check_long_epilogues(gpu: &Gpu, tiles: &'static [&str]) {
    let (rng, [m, n, k]) = (&mut Rng::with_seed(3), [43, 38, 48]);
    let tiles = named(tiles);
    // Each tolerance is half a unit in the output's last place.
    for (finish, function, output, tolerance) in [
        (UnaryOp::Abs, f64::abs as fn(f64) -> f64, BF16, 4e-3),
        (UnaryOp::Abs, f64::abs, F32, 1e-6),
        (UnaryOp::Tanh, f64::tanh, F16, 5e-4),
    ] {
        let case = Case { batch: 2, ..Case::new(F16, [m, n, k]) };
        let call = with_long_epilogue(rng, case, finish, output);
        let inputs = random_inputs(rng, &call.inputs);
        let [left, right, bias, gate, residual] =
            std::array::from_fn(|i| values(&call.inputs[i], &inputs[i]).to_f64_vec());
        let mut sums = vec![0.0; 2 * m * n];
        let weight = |batch, depth, column| right[(batch * k + depth) * n + column];
        add_products(&mut sums, &left, [2, m, n, k], weight);
        let element = |i: usize| {
            let (row, column) = (i / n % m, i % n);
            function(sums[i] + bias[i]) * gate[i] + residual[i] + row as f64 - column as f64
        };
        let wanted: Vec<f64> = (0..2 * m * n).map(element).collect();
        for candidate in tiles(rng, candidates(&call, &gpu.target)) {
            let got = gpu.result(&call, &candidate, &inputs);
            let error = relative_error(&got, &wanted);
            assert!(error <= tolerance, "{} is off by {error} in {output}", candidate.name());
        }
    }
}

on_profiles!(an_epilogue_looks_up_a_table_of_one_axis: bmg);
fn an_epilogue_looks_up_a_table_of_one_axis(gpu: &Gpu) {
    let (rng, [m, n, k]) = (&mut Rng::with_seed(5), [43, 64, 64]);
    let mut e = Expr::default();
    let [sum, column] = [Term::Computed, Term::Position(1)].map(|term| e.push(term));
    let entry = e.push(Term::Lookup { input: 2, indices: [column].into() });
    e.push(Term::Binary(BinaryOp::Add, sum, entry));
    let shapes = [&[m, k][..], &[k, n], &[n]];
    let inputs = shapes.iter().zip([F16, F16, F32]).map(|(it, ty)| Layout::contiguous(ty, it));
    let (inputs, outputs) = (inputs.collect(), vec![Layout::contiguous(F32, &[m, n])]);
    let call = Call { op: Op::Gemm(Gemm::new(e)), inputs, outputs };

    let inputs = random_inputs(rng, &call.inputs);
    let [left, right, table] =
        std::array::from_fn(|i| values(&call.inputs[i], &inputs[i]).to_f64_vec());
    let mut wanted = table.repeat(m);
    add_products(&mut wanted, &left, [1, m, n, k], |_, depth, column| right[depth * n + column]);
    let got = gpu.result(&call, &gpu.candidate(&call, "block2d_64x64"), &inputs);
    assert!(relative_error(&got, &wanted) <= 1e-6);
}

#[test]
fn no_tile_spills_and_only_slices_use_local_memory() {
    let rng = &mut Rng::with_seed(4);
    for target in ["bmg", "pvc"].map(|name| Target::named(name).unwrap()) {
        for weights in [Encoding::Dense, symmetric(4, 32)] {
            let case = by_column(Case { weights, ..Case::new(F16, [4096, 4096, 256]) });
            let call = with_long_epilogue(rng, case, UnaryOp::Abs, F16);
            for candidate in block2d(candidates(&call, &target)) {
                let (name, compiled) = (candidate.name(), main_kernel(&call, &candidate, &target));
                let spilled = (compiled.spill_size, compiled.private_size);
                assert_eq!(spilled, (0, 0), "{name} on {} with {weights:?}", target.name);
                let is_sliced = name.split('x').nth(1) == Some("32");
                assert_eq!(compiled.slm_size > 0, is_sliced, "{name}");
            }
        }
    }
}

/// `x · (1 + function(x / √2)) / 2` of `x = sum + bias`. With `erf` that is GELU as ONNX files spell it.
pub fn with_activation(function: UnaryOp) -> Call {
    let (dtype, [m, n, k]) = (F16, [4096, 1536, 384]);
    let mut e = Expr::default();
    let [sum, bias] = [Term::Computed, Term::Input(2)].map(|term| e.push(term));
    let biased = e.push(Term::Binary(BinaryOp::Add, sum, bias));
    let [root, one, half] = [std::f64::consts::SQRT_2, 1.0, 0.5]
        .map(|number| e.push(Term::Constant(Scalar::float(F32, number))));
    let scaled = e.push(Term::Binary(BinaryOp::Div, biased, root));
    let curve = e.push(Term::Unary(function, scaled));
    let doubled = e.push(Term::Binary(BinaryOp::Add, curve, one));
    let product = e.push(Term::Binary(BinaryOp::Mul, biased, doubled));
    e.push(Term::Binary(BinaryOp::Mul, product, half));
    let bias = Layout::contiguous(F32, &[n]).broadcast(&[m, n]).unwrap();
    Call {
        op: Op::Gemm(Gemm::new(e)),
        inputs: vec![Layout::contiguous(dtype, &[m, k]), Layout::contiguous(dtype, &[k, n]), bias],
        outputs: vec![Layout::contiguous(dtype, &[m, n])],
    }
}

#[test]
fn activations_fit_beside_the_sums_of_the_tallest_tiles() {
    let tallest = named(&["block2d_320x256", "block2d_256x256"]);
    for target in ["bmg", "pvc"].map(|name| Target::named(name).unwrap()) {
        for function in [UnaryOp::Erf, UnaryOp::Tanh, UnaryOp::Exp, UnaryOp::Sin] {
            let call = with_activation(function);
            for candidate in tallest(&mut Rng::with_seed(0), candidates(&call, &target)) {
                let (name, compiled) = (candidate.name(), main_kernel(&call, &candidate, &target));
                assert_eq!(compiled.spill_size, 0, "{name} on {} with {function:?}", target.name);
            }
        }
    }
}

on_profiles!(a_pitch_stays_under_16_mib: bmg_xe);
fn a_pitch_stays_under_16_mib(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(5);
    let spread = |dtype: DType, bytes: usize| Layout {
        strides: vec![(bytes / dtype.size()) as isize, 1],
        ..Layout::contiguous(dtype, &[2, 32])
    };
    for [left, output] in [[(1 << 24) - 16, 1 << 24], [1 << 24, 128]] {
        let call = Call {
            op: Op::Gemm(Gemm::new(Expr::computed())),
            inputs: vec![spread(F16, left), Layout::contiguous(F16, &[32, 32])],
            outputs: vec![spread(F32, output)],
        };
        let offered = block2d(candidates(&call, &gpu.target));
        assert_eq!(offered.is_empty(), left == 1 << 24);
        // The engine loses the device if a 2D message has such a pitch.
        let inputs = random_inputs(rng, &call.inputs);
        assert!(offered.iter().take(1).all(|it| gpu.agrees(&call, it, &inputs, 1e-6)));
    }
}
