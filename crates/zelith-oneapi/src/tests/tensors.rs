//! The libraries behind `Gemm` and in tuning.
//!
//! Their CPU engines stand in for the GPU's on the bridge, with the same descriptors and the same
//! shim, so every number is theirs. Intel's driver in simulation takes the real calls.

use std::ffi::c_void;
use std::sync::Arc;

use zelith::DType::{BF16, F16, F32, I8};
use zelith::library::{Library, Memory, Product};
use zelith::{Array, DType, Device, Gemm, Tensor};
use zelith_rigs::{GemmProblem, Rig, assert_refused, gemm_of, opencl_cpu_runtime, relative_error};
use zelith_runtime::Stream;

use super::spy::{self, calls_of};
use super::{installation, onednn_on_cpu, onemkl_on_cpu, run_on_cpu, with_libraries};
use crate::dnnl::engine::Engine;
use crate::dnnl::primitive::{Operation, can_describe};
use crate::library::first_elements;
use crate::mkl::Blas;
use crate::{OneDnn, OneMkl};

enum Cpu {
    OneDnn(Box<Engine>),
    OneMkl(Blas),
}

/// A library that brings the matrices to the host, and multiplies them there.
struct OnHost {
    cpu: Cpu,
    stream: Arc<Stream>,
}

impl Cpu {
    fn both() -> [Self; 2] {
        [Self::OneDnn(Box::new(onednn_on_cpu())), Self::OneMkl(onemkl_on_cpu())]
    }

    /// # Safety
    /// The matrices are in the host's memory.
    unsafe fn multiply(&self, product: &Product, addresses: [*mut c_void; 3]) -> crate::Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            match self {
                Self::OneDnn(engine) => run_on_cpu(engine, Operation::Matmul(*product), &addresses),
                Self::OneMkl(blas) => blas.gemm(1, product, addresses),
            }
        }
    }
}

impl Library for OnHost {
    fn name(&self) -> &'static str {
        if matches!(self.cpu, Cpu::OneDnn(_)) { "oneDNN" } else { "oneMKL" }
    }

    fn accepts(&mut self, product: &Product) -> zelith::Result<bool> {
        Ok(if matches!(self.cpu, Cpu::OneDnn(_)) {
            can_describe(product)
        } else {
            Blas::takes(product)
        })
    }

    unsafe fn multiply(&mut self, product: &Product, memories: [&Memory; 3]) -> zelith::Result<()> {
        static GUARD: [u8; 1 << 16] = [0xa5; 1 << 16];
        let read = |memory: &Memory| memory.read(&self.stream, memory.len()).unwrap();
        let mut copies = memories.map(|memory| [&read(memory)[..], &GUARD].concat());
        let addresses = first_elements(product, copies.each_mut().map(|copy| copy.as_mut_ptr()));
        // SAFETY: the copies are as large as the memories, which the caller vouches for.
        unsafe { self.cpu.multiply(product, addresses) }?;
        let (result, guard) = copies[2].split_at(memories[2].len());
        assert!(guard == GUARD, "{} wrote past the end: {product:?}", self.name());
        memories[2].write(&self.stream, result)
    }
}

/// The engine `xe` is only there to bring Intel's stack, for its OpenCL loader.
fn bridge() -> Rig {
    let rig = with_libraries(Rig::bridge("tgllp@interpreter,bmg@xe"));
    rig.env("OCL_ICD_VENDORS", opencl_cpu_runtime())
}

fn interpreted_gpu() -> Device {
    let mut gpus = (0..2).map(|index| Device::gpu(index).unwrap());
    gpus.find(|gpu| gpu.name().contains("interpreter")).unwrap()
}

/// A product with every option drawn at random.
#[derive(Debug)]
struct Problem {
    seed: u64,
    gemm: GemmProblem,
}

impl Problem {
    fn draw(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes @ [m, n, k] = [(); 3].map(|()| random.choice([1, 2, 7, 16, 33]).unwrap());
        let (batch, transposed) = (random.usize(1..4), [random.bool(), random.bool(), false]);
        let (mut leading, mut strides) = ([0; 3], [0; 3]);
        for (index, [rows, columns]) in [[m, k], [k, n], [m, n]].into_iter().enumerate() {
            let [height, width] = if transposed[index] { [columns, rows] } else { [rows, columns] };
            let gap = random.choice([0, 3, 32]).unwrap();
            (leading[index], strides[index]) = match random.u8(0..6) {
                // One matrix for the whole batch, matrices that overlap, and matrices side by side.
                0 if index < 2 => (width + gap, 0),
                1 if index < 2 => (width + gap, 1),
                2 => (batch * width + gap, width),
                _ => (width + gap, height * (width + gap) + gap),
            };
        }
        let offsets = [(); 3].map(|()| random.choice([0, 0, 32, 32, 3]).unwrap());
        let [alpha, beta] =
            [[1.0, -0.75, 0.1], [0.0, 1.0, 0.3]].map(|all| random.choice(all).unwrap());
        let has_bias = random.u8(0..4) == 0;
        let gemm = GemmProblem {
            sizes,
            batch,
            transposed,
            leading,
            strides,
            offsets,
            alpha,
            beta,
            has_bias,
            relu: has_bias,
        };
        Self { seed, gemm }
    }

    /// The error of `run` over the whole of `C`'s tensor, against sums in `f64`.
    fn error(
        &self,
        device: &Device,
        [factor_type, result_type]: [DType; 2],
        run: impl FnOnce(&Gemm, &Tensor, &Tensor, &mut Tensor),
    ) -> f64 {
        let ([a, b, c], mut random) = (self.gemm.lengths(), fastrand::Rng::with_seed(self.seed));
        // Every type holds these exactly.
        let mut values = |len| Vec::from_iter((0..len).map(|_| f64::from(random.i8(..)) / 128.0));
        let [a, b, old, bias] = [a, b, c + 8, self.gemm.sizes[1]].map(&mut values);
        let tensor = |values: &[f64], dtype| {
            let array = Array::from_slice(&[values.len()], values).unwrap().cast(dtype).unwrap();
            Tensor::from_array(device, &array).unwrap()
        };

        let gemm = gemm_of!(&self.gemm, &tensor(&bias, F32));
        let mut c = tensor(&old, result_type);
        run(&gemm, &tensor(&a, factor_type), &tensor(&b, factor_type), &mut c);
        relative_error(&c.to_array().unwrap().to_f64_vec(), &self.gemm.solve([a, b, old, bias]))
    }
}

const TYPES: [[DType; 2]; 6] =
    [[F32, F32], [F16, F16], [F16, F32], [BF16, BF16], [BF16, F32], [F32, F16]];

#[test]
fn every_option_of_a_gemm_is_right_in_both_libraries() {
    bridge().run(|| {
        let device = interpreted_gpu();
        let stream = Arc::new(device.stream().unwrap().context().stream().unwrap());
        for cpu in Cpu::both() {
            // oneDNN's CPU engine has 16-bit products only on some processors.
            let types = if matches!(cpu, Cpu::OneDnn(_)) { &TYPES[..1] } else { &TYPES };
            let library = &mut OnHost { cpu, stream: Arc::clone(&stream) };
            for (seed, &types) in (0..120).zip(types.iter().cycle()) {
                let problem = Problem::draw(seed);
                let error = problem.error(&device, types, |gemm, a, b, c| {
                    gemm.run_in(library, a, b, c)
                        .unwrap_or_else(|why| panic!("{why}: {problem:?}"));
                });
                let tolerance = match types[1] {
                    F16 => 1e-3,
                    BF16 => 8e-3,
                    _ => 1e-6,
                };
                assert!(
                    error <= tolerance,
                    "{} {types:?}: {error} for {problem:?}",
                    library.name()
                );
            }
        }
    });
}

#[test]
fn both_libraries_pass_the_checks_of_tuning_and_one_beats_slow_kernels() {
    bridge().run(|| {
        let cpus = std::sync::Mutex::new(Vec::from(Cpu::both()));
        let device = interpreted_gpu();
        for _ in 0..2 {
            let open = |stream| Ok(OnHost { cpu: cpus.lock().unwrap().remove(0), stream });
            device.add_library(open).unwrap();
        }
        let x = Tensor::from_slice(&device, &[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).unwrap();
        let (gemm, mut y) = (Gemm::new(2, 2, 2).alpha(2.0), x.clone());
        // The first round stores the verdicts of our kernels, which are slow from then on.
        gemm.tune(&x, &x, &y).unwrap();
        zelith_rigs::set_faults("throttle=0:50000:gemm");
        let tuning = gemm.tune(&x, &x, &y).unwrap().unwrap();
        let [.., onednn, onemkl] = &tuning.candidates[..] else { panic!("{tuning:?}") };
        assert_eq!([&onednn.name, &onemkl.name], ["oneDNN", "oneMKL"]);
        assert!(onednn.failure.is_none() && onemkl.failure.is_none(), "{tuning:?}");
        assert!(tuning.winner.starts_with("one"), "{tuning:?}");
        zelith_rigs::set_faults("lose-kernel=gemm");
        gemm.run(&x, &x, &mut y).unwrap();
        assert_eq!(y.to_vec::<f32>().unwrap(), [14.0, 20.0, 30.0, 44.0]);
    });
}

#[test]
fn intels_driver_takes_every_option_from_both_libraries() {
    for (target, seeds) in [("bmg", 0..6), ("acm-g10", 6..12)] {
        with_libraries(Rig::simulated(target)).env(spy::TRACING, "1").run(|| {
            let (device, installation) = (Device::gpu(0).unwrap(), installation());
            let stream = device.stream().unwrap();
            let mut onednn = OneDnn::new(&installation, stream).unwrap();
            let mut onemkl = OneMkl::new(&installation, stream).unwrap();
            spy::start();
            for (seed, types) in seeds.zip(TYPES) {
                Problem::draw(seed).error(&device, types, |gemm, a, b, c| {
                    assert!(!calls_of(|| onednn.gemm(gemm, a, b, c)).launches.is_empty());
                    assert!(!calls_of(|| onemkl.gemm(gemm, a, b, c)).launches.is_empty());
                });
            }

            let zeros = |device, dtype| Tensor::zeros(device, dtype, &[4]).unwrap();
            let (cpu, other) = (Device::cpu(), Device::gpu(0).unwrap());
            for (device, dtype, size, words) in [
                (&device, F32, 3, "needs 9 elements"),
                (&device, I8, 2, "f32, f16 or bf16"),
                (&cpu, F32, 2, "on a GPU"),
                (&other, F32, 2, "another context"),
            ] {
                let (gemm, a, c) =
                    (Gemm::new(size, size, size), &zeros(device, dtype), &mut zeros(device, F32));
                assert_refused(onednn.gemm(&gemm, a, a, c), &[words]);
                assert_refused(onemkl.gemm(&gemm, a, a, c), &[words]);
            }
        });
    }
}
