//! The descriptors and the shim that a GPU gets, on the CPU, against sums in `f64`.

use std::ffi::{c_char, c_void};

use half::{bf16, f16};
use zelith::DType;
use zelith_rigs::{GemmProblem, Rig, assert_refused, opencl_cpu_runtime, relative_error};

use super::{installation, onednn_on_cpu, onemkl_on_cpu, run_on_cpu, with_libraries};
use crate::dnnl::engine::Engine;
use crate::dnnl::primitive::Operation;
use crate::mkl::Blas;
use crate::shim::{self, Sycl};
use crate::{Convolution, Element, Matmul, ffi};

fn on_the_cpu(body: impl FnOnce()) {
    // Intel's stack is here for its OpenCL loader.
    with_libraries(Rig::simulated("bmg")).env("OCL_ICD_VENDORS", opencl_cpu_runtime()).run(body);
}

/// Values that all three types hold exactly.
fn random(shape: &[usize], seed: u64) -> Vec<f32> {
    let mut generator = fastrand::Rng::with_seed(seed);
    (0..shape.iter().product()).map(|_| f32::from(generator.i8(..)) / 128.0).collect()
}

fn products() -> impl Iterator<Item = Matmul> {
    [(1, 1, 1), (1, 9, 33), (7, 1, 5), (37, 53, 129)].into_iter().flat_map(|(m, n, k)| {
        (0..4).map(move |i| Matmul::new(m, n, k).transpose_a(i & 1 == 1).transpose_b(i & 2 == 2))
    })
}

/// The operands of a product, and its result.
fn product(sizes: Matmul) -> (Vec<f32>, Vec<f32>, Vec<f64>) {
    let Matmul { m, n, k, transpose_a, transpose_b } = sizes;
    let (a, b) = (random(&[m, k], 1), random(&[k, n], 2));
    let problem = GemmProblem {
        sizes: [m, n, k],
        batch: 1,
        transposed: [transpose_a, transpose_b, false],
        leading: [if transpose_a { m } else { k }, if transpose_b { k } else { n }, n],
        strides: [0; 3],
        offsets: [0; 3],
        alpha: 1.0,
        beta: 0.0,
        has_bias: false,
        relu: false,
    };
    let wide = |values: &[f32]| values.iter().copied().map(f64::from).collect();
    let c = problem.solve([wide(&a), wide(&b), vec![0.0; m * n], Vec::new()]);
    (a, b, c)
}

fn convolve(sizes: Convolution, shape: [usize; 4], [x, w]: [&[f32]; 2], bias: &[f32]) -> Vec<f64> {
    let Convolution { input, weights, strides, padding, dilations, groups, relu } = sizes;
    let indices = |shape: [usize; 4], at: usize| -> [usize; 4] {
        std::array::from_fn(|axis| at / shape[axis + 1..].iter().product::<usize>() % shape[axis])
    };
    let taps = weights[1..].iter().product::<usize>();
    let value = |at| {
        let [image, filter, row, column] = indices(shape, at);
        let term = |tap| {
            let [_, channel, down, across] = indices(weights, tap);
            let channel = filter / (weights[0] / groups) * weights[1] + channel;
            let y = (row * strides[0] + down * dilations[0]).checked_sub(padding[0])?;
            let z = (column * strides[1] + across * dilations[1]).checked_sub(padding[1])?;
            let pixel = ((image * input[1] + channel) * input[2] + y) * input[3] + z;
            (y < input[2] && z < input[3]).then(|| f64::from(x[pixel]) * f64::from(w[tap]))
        };
        let sum: f64 = (filter * taps..(filter + 1) * taps).filter_map(term).sum();
        let sum = sum + bias.get(filter).map_or(0.0, |&bias| f64::from(bias));
        if relu { sum.max(0.0) } else { sum }
    };
    (0..shape.iter().product()).map(value).collect()
}

/// The error of oneDNN's CPU engine on `operation`. `bias` may be empty.
fn onednn_error(engine: &Engine, operation: Operation, inputs: [&[f32]; 3], want: &[f64]) -> f64 {
    let mut got = vec![f32::NAN; want.len()];
    let [x, w, bias] = inputs.map(|input| input.as_ptr().cast::<c_void>().cast_mut());
    // SAFETY: the vectors have the operation's sizes.
    unsafe { run_on_cpu(engine, operation, &[x, w, got.as_mut_ptr().cast(), bias]) }.unwrap();
    relative_error(&got, want)
}

#[test]
fn onednn_computes_what_the_descriptors_mean() {
    on_the_cpu(|| {
        let engine = onednn_on_cpu();
        let data_type = DType::F32;
        for sizes in products() {
            let (a, b, want) = product(sizes);
            let error = onednn_error(
                &engine,
                Operation::Matmul(sizes.product(data_type)),
                [&a, &b, &[]],
                &want,
            );
            assert!(error < 1e-6, "{sizes:?}: {error}");
        }
        let plain = Convolution::new([2, 6, 11, 14], [4, 6, 3, 2]);
        // The shapes are worked out with the formula in PyTorch's manual.
        for (sizes, shape) in [
            (plain, [2, 4, 9, 13]),
            (plain.padding([1, 2]), [2, 4, 11, 17]),
            (plain.strides([3, 2]).padding([2, 0]), [2, 4, 5, 7]),
            (plain.dilations([2, 3]).strides([1, 4]), [2, 4, 7, 3]),
            (Convolution::new([1, 6, 8, 8], [9, 2, 3, 3]).groups(3).padding([1, 1]), [1, 9, 8, 8]),
            (Convolution::new([3, 5, 4, 4], [5, 1, 4, 4]).groups(5), [3, 5, 1, 1]),
        ] {
            assert_eq!(sizes.output_shape().unwrap(), shape);
            let (x, w) = (random(&sizes.input, 3), random(&sizes.weights, 4));
            for (bias, relu) in [(false, false), (true, false), (false, true), (true, true)] {
                let (sizes, b) = (sizes.relu(relu), random(&[shape[1] * usize::from(bias)], 5));
                let want = convolve(sizes, shape, [&x, &w], &b);
                let operation = Operation::Convolution { data_type, sizes, bias };
                let error = onednn_error(&engine, operation, [&x, &w, &b], &want);
                assert!(error < 1e-6, "{operation:?}: {error}");
            }
        }
    });
}

fn check_onemkl<T: Element + Into<f32>>(blas: &Blas, narrow: fn(f32) -> T, tolerance: f64) {
    for sizes in products() {
        let (a, b, want) = product(sizes);
        let c = vec![f32::NAN; want.len()];
        let mut matrices = [a, b, c].map(|x| x.into_iter().map(narrow).collect::<Vec<_>>());
        let addresses = matrices.each_mut().map(|x| x.as_mut_ptr().cast());
        // SAFETY: the vectors have the product's sizes, and the CPU can reach them.
        unsafe { blas.gemm(2, &sizes.product(T::DTYPE), addresses) }.unwrap();
        let got: Vec<f32> = matrices[2].iter().map(|&x| x.into()).collect();
        let error = relative_error(&got, &want);
        println!("{:?} {sizes:?}: {error:.1e}", T::DTYPE);
        assert!(error <= tolerance, "over {tolerance}");
    }
}

#[test]
fn onemkl_is_right_to_the_rounding_of_each_type() {
    on_the_cpu(|| {
        let blas = onemkl_on_cpu();
        check_onemkl(&blas, |x| x, 1e-6);
        // A whole unit in the last place: on the CPU, oneMKL does not always round to the nearest.
        check_onemkl(&blas, f16::from_f32, f16::EPSILON.into());
        check_onemkl(&blas, bf16::from_f32, bf16::EPSILON.into());

        let mut one = 1.0f32;
        let product = Matmul::new(usize::MAX, 1, 1).product(DType::F32);
        // SAFETY: oneMKL refuses a negative size before it touches anything.
        let negative = unsafe { blas.gemm(1, &product, [(&raw mut one).cast(); 3]) };
        assert_refused(negative, &["oneMKL's GEMM failed: "]);
    });
}

#[test]
fn an_exception_from_a_c_function_becomes_an_error() {
    on_the_cpu(|| {
        let sycl = Sycl::on_cpu(shim::load(&installation()).unwrap()).unwrap();
        // SAFETY: this is `std::__throw_runtime_error`, which does nothing but throw.
        let thrown = unsafe {
            let library = ffi::load("libstdc++.so.6".as_ref()).unwrap();
            let throw: unsafe extern "C-unwind" fn(*const c_char) =
                *library.get("_ZSt21__throw_runtime_errorPKc").unwrap();
            sycl.guard("the call", &mut || throw(c"out of luck".as_ptr()))
        };
        assert_refused(thrown, &["the call failed: out of luck"]);
    });
}
