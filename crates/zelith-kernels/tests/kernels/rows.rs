//! Reductions, norms, scans and top-k against the CPU executor.

use fastrand::Rng;
use zelith_kernels::candidates;
use zelith_ops::Combine::{Max, Min, Product, Sum};
use zelith_ops::DType::{self, Bool, F16, F32, F64, I8, I32, I64};
use zelith_ops::{Call, Expr, Layout, Normalization, Normalize, Op, Reduce, Reduction};

use crate::data::{bias_and_relu, buffer, pick, random_inputs};
use crate::gpu::Gpu;
use crate::on_profiles;

/// `rows` rows of `len`, which lie as columns if `transposed`.
fn matrix(dtype: DType, [rows, len]: [usize; 2], transposed: bool) -> Layout {
    if transposed {
        Layout::contiguous(dtype, &[len, rows]).permuted(&[1, 0])
    } else {
        Layout::contiguous(dtype, &[rows, len])
    }
}

fn reduce(reduction: Reduction, input: Layout) -> Call {
    let dtype = if let Reduction::Fold(_) = reduction { input.dtype.computed_as() } else { I64 };
    let op = Reduce {
        reduction,
        space: input.shape.clone(),
        value: Expr::input(0),
        epilogue: Expr::computed(),
    };
    Call {
        op: Op::Reduce(op),
        outputs: vec![Layout::contiguous(dtype, &input.shape[..1])],
        inputs: vec![input],
    }
}

/// Few distinct values, so that there are ties, and now and then a special one.
fn with_ties(rng: &mut Rng, layout: &Layout) -> Vec<u8> {
    let special = layout.dtype.is_float();
    let draw = |_| match rng.usize(..2 * layout.shape[1]) {
        0 if special => pick(rng, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
        _ => f64::from(rng.i8(-40..40)),
    };
    buffer(layout, &(0..layout.elements()).map(draw).collect::<Vec<_>>())
}

on_profiles!(reductions: tgllp, bmg, nvidia, tgllp_compiled);
fn reductions(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    for (how, dtype, shape, transposed) in [
        (Sum, F32, [1, 200_000], false),
        (Sum, F16, [37, 104], false),
        (Sum, I64, [40, 700], true),
        (Sum, F64, [3, 3001], false),
        (Sum, F32, [3, 0], false),
        (Product, I8, [5, 3], false),
        (Min, I32, [2, 2501], false),
        (Max, Bool, [9, 1100], false),
    ] {
        let call = reduce(Reduction::Fold(how), matrix(dtype, shape, transposed));
        gpu.check(&call, &random_inputs(rng, &call.inputs), 2e-5);
    }
    let arg = |largest, last| Reduction::Arg { largest, last };
    for (reduction, dtype, shape) in [
        (Reduction::Fold(Max), F32, [30, 90]),
        (arg(true, false), F32, [30, 90]),
        (arg(false, true), F32, [2, 150_000]),
        (arg(true, true), I8, [7, 5]),
    ] {
        let call = reduce(reduction, matrix(dtype, shape, false));
        gpu.check(&call, &[with_ties(rng, &call.inputs[0])], 0.0);
    }
    let long = reduce(Reduction::Fold(Sum), matrix(F32, [1, 200_000], false));
    let program = candidates(&long, &gpu.target)[0].generate(&long, &gpu.target).unwrap();
    assert_eq!(program.launches.len(), 2);
}

on_profiles!(norms: tgllp, bmg, nvidia, tgllp_compiled);
fn norms(gpu: &Gpu) {
    use Normalization::{Layer, LogSoftmax, Rms, Softmax};
    let rng = &mut Rng::with_seed(2);
    for (normalization, dtype, shape, transposed) in [
        (Softmax, F32, [21, 77], false),
        (Softmax, F16, [3, 4096], false),
        (Softmax, F32, [2, 9001], false),
        (LogSoftmax, F32, [300, 3], true),
        (Layer { epsilon: 1e-12 }, F32, [33, 384], false),
        (Layer { epsilon: 1e-5 }, F64, [2, 1500], false),
        (Rms { epsilon: 1e-6 }, F16, [5, 12_000], false),
    ] {
        let (input, wide) = (matrix(dtype, shape, transposed), dtype.computed_as());
        let op =
            Normalize { normalization, axes: 1, value: Expr::input(0), epilogue: Expr::computed() };
        let mut call = Call {
            op: Op::Normalize(op.clone()),
            inputs: vec![input],
            outputs: vec![matrix(wide, shape, false)],
        };
        if matches!(normalization, Softmax | LogSoftmax) {
            gpu.check(&call, &[with_ties(rng, &call.inputs[0])], 1e-5);
        } else {
            call.op = Op::Normalize(Normalize { epilogue: bias_and_relu(1, wide), ..op });
            call.inputs.push(Layout::contiguous(wide, &shape[1..]).broadcast(&shape).unwrap());
            gpu.check(&call, &random_inputs(rng, &call.inputs), 1e-5);
        }
    }
}

on_profiles!(scans: tgllp, nvidia, tgllp_compiled);
fn scans(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(3);
    for (combine, exclusive, dtype, shape, transposed) in [
        (Sum, false, I32, [2, 300_000], false),
        (Sum, true, I64, [3, 2051], false),
        (Sum, false, F32, [19, 100], false),
        (Max, true, F16, [1, 5000], false),
        (Product, false, I8, [70, 5], false),
        (Sum, true, F32, [1600, 40], true),
    ] {
        let layout = matrix(dtype, shape, transposed);
        for layout in [layout.clone(), layout.sliced(1, shape[1] - 1, shape[1], -1)] {
            let call = Call {
                op: Op::Scan { combine, exclusive },
                inputs: vec![layout.clone()],
                outputs: vec![layout],
            };
            gpu.check(&call, &random_inputs(rng, &call.inputs), 1e-5);
        }
    }
}

on_profiles!(top_k: tgllp, nvidia, tgllp_compiled);
fn top_k(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(4);
    for (largest, dtype, [rows, len], k) in [
        (true, F32, [6, 9], 3),
        (false, I64, [2, 128], 8),
        (true, F32, [7, 9], 3),
        (false, F32, [3, 5000], 40),
        (true, I64, [2, 2500], 2500),
        (false, I8, [2, 700], 1),
    ] {
        let outputs = [dtype, I64].map(|dtype| matrix(dtype, [rows, k], false)).into();
        let call = Call {
            op: Op::TopK { largest },
            inputs: vec![matrix(dtype, [rows, len], rows == 6)],
            outputs,
        };
        gpu.check(&call, &[with_ties(rng, &call.inputs[0])], 0.0);
    }
}
