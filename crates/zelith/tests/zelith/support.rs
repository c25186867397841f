//! What the tests share.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use zelith::{Array, DType, Device, Gemm, Result, Tensor};
use zelith_rigs::Rig;
pub use zelith_rigs::{assert_refused, relative_error};

pub fn gpu() -> Device {
    Device::gpu(0).unwrap()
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
    const LOG: &str = "ZELITH_BRIDGE_LOG";
    let log = tempfile::NamedTempFile::new().unwrap();
    let read = || std::fs::read_to_string(std::env::var_os(LOG).unwrap()).unwrap();
    bridge(profile).env(LOG, log.path()).run(|| test(&|name| read().matches(name).count()));
}

/// Seeded values of `dtype`: from -1 to 1 for floats, and from -100 to 100 for integers.
pub fn random(seed: u64, dtype: DType, shape: &[usize]) -> Array {
    let mut random = fastrand::Rng::with_seed(seed);
    let value = |_| match dtype {
        DType::U8 => random.u8(..).into(),
        _ if dtype.is_float() => 2.0 * random.f64() - 1.0,
        _ => random.i8(-100..=100).into(),
    };
    let values: Vec<f64> = (0..shape.iter().product()).map(value).collect();
    Array::from_vec(shape, values).unwrap().cast(dtype).unwrap()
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
    let (a, b) = (a.to_f64_vec(), b.to_f64_vec());
    let sum = |at: usize| -> f64 {
        (0..size).map(|i| a[at / size * size + i] * b[i * size + at % size]).sum()
    };
    Ok(relative_error(&values(&c), &(0..size * size).map(sum).collect::<Vec<_>>()))
}

/// Values from the trace of a whole process: for use inside [`Rig::run`].
#[derive(Clone)]
pub struct Trace {
    values: Arc<Mutex<Vec<String>>>,
    takes_event: fn(&Metadata<'_>) -> bool,
    takes_field: fn(&Field) -> bool,
}

impl Trace {
    pub fn of_warnings() -> Self {
        Self::collect(|event| *event.level() <= Level::WARN, |_| true)
    }

    /// The rows of each slab. The first member's comes last.
    pub fn of_slabs() -> Self {
        Self::collect(
            |event| event.is_event() && event.fields().field("rows").is_some(),
            |field| field.name() == "rows",
        )
    }

    fn collect(takes_event: fn(&Metadata<'_>) -> bool, takes_field: fn(&Field) -> bool) -> Self {
        let trace = Self { values: Arc::default(), takes_event, takes_field };
        let subscriber = tracing_subscriber::registry().with(trace.clone());
        tracing::subscriber::set_global_default(subscriber).unwrap();
        trace
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.values.lock().unwrap())
    }
}

impl<S: Subscriber> Layer<S> for Trace {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        (self.takes_event)(metadata)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if (self.takes_field)(field) {
                self.values.lock().unwrap().push(format!("{value:?}"));
            }
        });
    }
}
