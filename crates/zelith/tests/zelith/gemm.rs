//! The GEMM API against sums in `f64`.

use DType::{BF16, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, U8};
use zelith::{Activation, Array, DType, Device, Gemm, Graph, Options, SparseWeights, Tensor};
use zelith_rigs::{GemmProblem, gemm_of};

use crate::support::{
    FAULTS, Trace, assert_refused, bridge, gpu, on_cpu_and, product_error, random, relative_error,
    tensor, values,
};

/// A product with every option drawn at random.
#[derive(Debug)]
pub struct Problem {
    seed: u64,
    dtype: DType,
    gemm: GemmProblem,
}

impl Problem {
    pub fn draw(seed: u64, dtype: DType) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes = [(); 3].map(|()| random.choice([1, 2, 7, 31, 64, 67, 96]).unwrap());
        let [m, n, k] = sizes;
        let transposed = [random.bool(), random.bool(), false];
        let stored = |i: usize| {
            let [rows, columns] = [[m, k], [k, n], [m, n]][i];
            if transposed[i] { [columns, rows] } else { [rows, columns] }
        };
        let mut gap = || random.choice([0, 0, 3, 32]).unwrap();
        let leading = [0, 1, 2].map(|i| stored(i)[1] + gap());
        let mut strides = [0, 1, 2].map(|i| stored(i)[0] * leading[i] + gap());
        let offsets = [gap(), gap(), gap()];
        strides[1] *= random.usize(0..2);
        let factors = if dtype.is_float() { [1.0, -0.75] } else { [1.0, -2.0] };
        let gemm = GemmProblem {
            batch: random.usize(1..4),
            alpha: random.choice(factors).unwrap(),
            beta: random.choice([0.0, factors[1]]).unwrap(),
            has_bias: random.bool(),
            relu: random.bool(),
            sizes,
            transposed,
            leading,
            strides,
            offsets,
        };
        Self { seed, dtype, gemm }
    }

    pub fn error_on(&self, device: &Device) -> f64 {
        let (lengths, sums) = (self.gemm.lengths(), self.dtype.accumulated_as());
        let buffer = |matrix: usize, dtype, spare: usize| {
            random(self.seed + matrix as u64, dtype, &[lengths[matrix] + spare])
        };
        let a = buffer(0, self.dtype, 0);
        let b = buffer(1, if self.dtype == U8 { I8 } else { self.dtype }, 0);
        let (c, bias) = (buffer(2, sums, 64), random(9, sums, &[self.gemm.sizes[1]]));

        let gemm = gemm_of!(&self.gemm, &tensor(device, &bias));
        let mut result = tensor(device, &c);
        gemm.run(&tensor(device, &a), &tensor(device, &b), &mut result).unwrap();
        let want = self.gemm.solve([a, b, c, bias].map(|array| array.to_f64_vec()));
        relative_error(&values(&result), &want)
    }
}

#[test]
fn every_option_and_type_matches_the_reference() {
    on_cpu_and(&["tgllp", "acm-g10", "bmg", "cri"], |device| {
        let types = [F32, F32, F16, F16, BF16, F64, I8, U8, F8E4M3, F8E5M2];
        let rounds = if device.is_gpu() { 2 } else { 10 };
        for (seed, dtype) in (0..).zip(types.repeat(rounds)) {
            let problem = Problem::draw(seed, dtype);
            let tolerance = match dtype.accumulated_as() {
                I32 => 0.0,
                F64 => 1e-14,
                _ => 1e-6,
            };
            let error = problem.error_on(device);
            assert!(error <= tolerance, "{error} on {device:?} for {problem:?}");
        }
    });
}

#[test]
fn zero_factors_read_nothing_and_empty_sizes_work() {
    on_cpu_and(&["bmg"], |device| {
        let filled = |value: f32| Tensor::from_slice(device, &[4], &[value; 4]).unwrap();
        let run = |gemm: Gemm, factors: f32, old: f32| {
            let mut c = filled(old);
            gemm.run(&filled(factors), &filled(factors), &mut c).unwrap();
            values(&c)
        };
        assert_eq!(run(Gemm::new(2, 2, 2), 3.0, f32::NAN), [18.0; 4]);
        assert_eq!(run(Gemm::new(2, 2, 2).alpha(0.0).beta(2.0), f32::NAN, 5.0), [10.0; 4]);
        assert_eq!(run(Gemm::new(2, 2, 0), 3.0, f32::NAN), [0.0; 4]);
        for empty in [Gemm::new(0, 2, 2), Gemm::new(2, 0, 2), Gemm::new(2, 2, 2).batch(0)] {
            assert_eq!(run(empty, 3.0, 5.0), [5.0; 4]);
        }
    });
}

#[test]
fn activations_have_their_published_values() {
    on_cpu_and(&["bmg"], |device| {
        let x = Tensor::from_slice(device, &[2], &[-1.0f32, 2.0]).unwrap();
        let one = Tensor::from_slice(device, &[1], &[1.0f32]).unwrap();
        for (activation, want) in [
            (Activation::Gelu, [-0.158_655_254, 1.954_499_736]),
            (Activation::Silu, [-0.268_941_421, 1.761_594_156]),
            (Activation::Sigmoid, [0.268_941_421, 0.880_797_078]),
            (Activation::Tanh, [-0.761_594_156, 0.964_027_580]),
        ] {
            let mut c = x.clone();
            Gemm::new(1, 2, 1).activation(activation).run(&one, &x, &mut c).unwrap();
            assert!(relative_error(&values(&c), &want) < 1e-6, "{activation:?}: {:?}", values(&c));
        }
        assert_eq!(values(&x), [-1.0, 2.0], "a clone is a copy");
    });
}

#[test]
fn operands_that_do_not_fit_are_refused_before_launch() {
    // Any launch would lose the device, and with it the last reading.
    bridge("bmg").env(FAULTS, "zeCommandListAppendLaunchKernel=lose").run(|| {
        let device = gpu();
        let make = |dtype, len| tensor(&device, &random(1, dtype, &[len]));
        let (a, b, mut c) = (make(F32, 6), make(F32, 12), make(F32, 8));
        let before = values(&c);
        let fits = || Gemm::new(2, 4, 3);
        for (gemm, words) in [
            (Gemm::new(3, 4, 3), &["A (", "needs 9 elements", "has 6"][..]),
            (fits().offsets([0, 1, 0]), &["B (", "needs 13 elements"]),
            (fits().leading_dimensions([3, 4, 5]), &["C (", "needs 9 elements"]),
            (fits().leading_dimensions([2, 4, 4]), &["leading dimension of A is 2"]),
            (fits().batch(2).batch_strides([0, 0, 0]), &["C overlap"]),
            (fits().batch(2).batch_strides([usize::MAX; 3]), &["A (", "too many"]),
            (Gemm::new(usize::MAX, usize::MAX, usize::MAX), &["A ("]),
            (fits().bias(&a), &["bias of [6]"]),
        ] {
            assert_refused(gemm.run(&a, &b, &mut c), words);
        }
        assert_refused(fits().run(&a, &make(F16, 12), &mut c), &["f32", "f16"]);
        let elsewhere = a.to_device(&Device::cpu()).unwrap();
        assert_refused(fits().run(&elsewhere, &b, &mut c), &["on cpu", "to_device"]);
        assert_eq!(values(&c), before);
    });
}

#[test]
fn tf32_is_used_only_when_allowed() {
    bridge("bmg").run(|| {
        let device = gpu();
        let a = tensor(&device, &random(1, F32, &[128, 128]));
        let [exact, cut] = [false, true].map(|tf32| {
            let mut c = a.clone();
            Gemm::new(128, 128, 128).tf32(tf32).run(&a, &a, &mut c).unwrap();
            values(&c)
        });
        let through_a_graph = |options| {
            let g = Graph::new();
            let x = g.input("x", F32, a.shape()).unwrap();
            g.output("y", &g.matmul(&x, &x).unwrap()).unwrap();
            values(&device.compile(g, &options).unwrap().run_on_device(&[("x", &a)]).unwrap()[0])
        };
        assert!(relative_error(&through_a_graph(Options::default()), &exact) < 1e-6);
        assert!(relative_error(&through_a_graph(Options::default().tf32(true)), &cut) < 1e-6);
        let error = relative_error(&cut, &exact);
        assert!((1e-5..2e-3).contains(&error), "{error}");
        assert!(product_error(&device, F32, 128).unwrap() < 1e-6);
    });
}

#[test]
fn f64_without_the_hardware_runs_on_the_host_and_says_so() {
    bridge("acm-g10").run(|| {
        let (warnings, device) = (Trace::of_warnings(), gpu());
        assert!(product_error(&device, F64, 20).unwrap() < 1e-7);
        assert_eq!(device.host_ops(), ["f64 gemm"]);
        assert!(warnings.take()[0].contains("f64 gemm runs on the host"));
    });
}

#[test]
fn sparse_weights_give_the_dense_product() {
    on_cpu_and(&["acm-g10", "bmg"], |device| {
        let (n, k) = (37, 44);
        let mut pruned = random(1, F16, &[n, k]).to_f64_vec();
        let mut places = fastrand::Rng::with_seed(2);
        for four in pruned.chunks_mut(4) {
            for place in places.choose_multiple(0..4, 2).into_iter().chain([places.usize(0..4)]) {
                four[place] = 0.0;
            }
        }
        let by_rows = Array::from_vec(&[n, k], pruned.clone()).unwrap().cast(F16).unwrap();
        let by_columns = by_rows.gather(&by_rows.layout().permuted(&[1, 0])).unwrap();
        for (m, weights) in [
            (1, SparseWeights::compress(device, &by_columns).unwrap()),
            (50, SparseWeights::compress_transposed(device, &by_rows).unwrap()),
        ] {
            let a = random(3, F16, &[2 * m, k]);
            let mut c = Tensor::zeros(device, F32, &[2, m, n]).unwrap();
            Gemm::new(m, n, k).batch(2).run(&tensor(device, &a), &weights, &mut c).unwrap();
            let a = a.to_f64_vec();
            let sum = |at: usize| (0..k).map(|l| a[at / n * k + l] * pruned[at % n * k + l]).sum();
            let want: Vec<f64> = (0..2 * m * n).map(sum).collect();
            assert!(relative_error(&values(&c), &want) < 1e-6);
        }
    });
}

#[test]
fn weights_that_are_not_sparse_are_refused_by_place() {
    let compress = |shape: &[usize], values: &[f32]| {
        SparseWeights::compress(&Device::cpu(), &Array::from_slice(shape, values).unwrap())
    };
    let column = [1.0, 0.0, -0.0, 1.0, 1.0, f32::NAN, 0.0, 1.0];
    assert_refused(compress(&[8, 1], &column), &["k = 4 to 7 at n = 0"]);
    assert_refused(compress(&[2, 4], &column), &["multiple of 4, not 2"]);
    assert_refused(compress(&[8], &column), &["a matrix"]);
}
