//! What the tests share.

use std::fs;
use std::path::Path;

use zelith::graph::BlockFormat;
use zelith::{
    Array, Check, DType, Device, Element, Error, Gemm, Graph, Result, Split, Tensor, Value, runtime,
};
use zelith_rigs::{Rig, uniform};
pub use zelith_rigs::{assert_refused, bridge_log, dot, relative_error, softmax};

pub use crate::trace::{Spans, Trace};

pub const FAULTS: &str = "ZELITH_BRIDGE_FAULTS";
pub const OPTIONS: &str = "ZELITH_BRIDGE_OPTIONS";

pub fn gpu() -> Device {
    Device::gpu(0).unwrap()
}

/// Every GPU, sharing operations of any size evenly.
pub fn even_team() -> Device {
    Device::all_gpus().unwrap().with_split(Split::Even).with_split_threshold(0)
}

pub fn bridge(profiles: &str) -> Rig {
    Rig::interpreted(profiles)
}

/// Runs `test` on the CPU, then on each of these bridge profiles.
#[track_caller]
pub fn on_cpu_and(profiles: &[&str], test: impl Fn(&Device)) {
    for profile in profiles {
        bridge(profile).run(|| test(&gpu()));
    }
    // A rig's child runs the code before its own call, so this comes last.
    test(&Device::cpu());
}

/// Runs `test` on a bridge profile, with a count of the driver calls whose names hold some text.
#[track_caller]
pub fn counting_calls(profile: &str, test: impl FnOnce(&dyn Fn(&str) -> usize)) {
    bridge(profile).run_logged(|| test(&|name| bridge_log().matches(name).count()));
}

pub fn is_lost<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Runtime(runtime::Error::DeviceLost { .. })))
}

/// An array that NumPy's `tofile` has written.
pub fn saved(file: &Path, dtype: DType, shape: &[usize]) -> Array {
    Array::from_bytes(dtype, shape, fs::read(file).unwrap()).unwrap()
}

/// Seeded values of `dtype`: from -1 to 1 for floats, and from -100 to 100 for integers.
pub fn random(seed: u64, dtype: DType, shape: &[usize]) -> Array {
    let (len, mut random) = (shape.iter().product(), fastrand::Rng::with_seed(seed));
    let values: Vec<f64> = match dtype {
        DType::U8 => (0..len).map(|_| random.u8(..).into()).collect(),
        _ if dtype.is_float() => uniform(seed, len),
        _ => (0..len).map(|_| random.i8(-100..=100).into()).collect(),
    };
    Array::from_vec(shape, values).unwrap().cast(dtype).unwrap()
}

pub fn vector<T: Element>(values: &[T]) -> Array {
    Array::from_slice(&[values.len()], values).unwrap()
}

/// The parts of the blocks in a GGUF `file`, as constants.
pub fn repacked(g: &Graph, format: BlockFormat, file: &[u8], shape: &[usize]) -> Vec<Value> {
    let parts = format.repack(file, shape).unwrap();
    parts.into_iter().map(|part| g.constant(part).unwrap()).collect()
}

pub fn tensor(device: &Device, array: &Array) -> Tensor {
    Tensor::from_array(device, array).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_array().unwrap().to_f64_vec()
}

/// The error of a plain `size`³ product on `device`, against sums in `f64`.
pub fn product_error(device: &Device, dtype: DType, size: usize) -> Result<f64> {
    let [a, b] = [1, 2].map(|seed| random(seed, dtype, &[size, size]));
    let mut c = Tensor::zeros(device, DType::F32, &[size, size])?;
    Gemm::new(size, size, size).run(&tensor(device, &a), &tensor(device, &b), &mut c)?;
    Ok(relative_error(&values(&c), &matmul(&a.to_f64_vec(), &b.to_f64_vec(), [size; 3])))
}

/// The product of row-major matrices of `m × k` and `k × n`.
pub fn matmul(a: &[f64], b: &[f64], [m, n, k]: [usize; 3]) -> Vec<f64> {
    (0..m * n).map(|at| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum()).collect()
}

/// The checks of the GPU's self-test, of which none may fail.
#[track_caller]
pub fn passed_self_test() -> Vec<Check> {
    let checks = gpu().self_test(|_, _| ()).unwrap();
    let failed: Vec<_> = checks.iter().filter(|check| check.failure.is_some()).collect();
    assert!(failed.is_empty(), "{failed:#?}");
    checks
}
