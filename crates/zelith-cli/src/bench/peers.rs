//! The same work in Intel's libraries.

use std::time::{Duration, Instant};

use anyhow::Result;
use zelith::runtime::{DeviceBuffer, Stream};
use zelith::{Array, DType, Device, bf16, f16};
use zelith_oneapi::{Convolution, Matmul, OneDnn, OneMkl};

use crate::libraries;

const ONEDNN: &str = "oneDNN";
const ONEMKL: &str = "oneMKL";

/// A workload in the libraries' terms.
#[derive(Clone, Copy)]
pub enum Counterpart {
    Product(Matmul),
    /// With a bias, if the workload has a third operand.
    Convolution(Convolution),
}

/// The time of one run in a library, by the library's name.
pub type Timing = (&'static str, Result<Duration>);

/// The libraries that work on a device.
pub struct Peers<'a> {
    device: &'a Device,
    onednn: Option<OneDnn<'a>>,
    onemkl: Option<OneMkl<'a>>,
}

impl<'a> Peers<'a> {
    /// Opens them, with a note on those that cannot be used.
    pub fn open(device: &'a Device) -> Self {
        let (onednn, onemkl) =
            (libraries::open(device, OneDnn::new), libraries::open(device, OneMkl::new));
        libraries::note_absent(&[(ONEDNN, onednn.as_ref().err()), (ONEMKL, onemkl.as_ref().err())]);
        Self { device, onednn: onednn.ok(), onemkl: onemkl.ok() }
    }

    /// Times `work` in each library that has it, for a result of `length` elements.
    pub fn measure(&mut self, work: Counterpart, operands: &[Array], length: usize) -> Vec<Timing> {
        match operands[0].dtype() {
            DType::F32 => self.measure_as::<f32>(work, operands, length),
            DType::F16 => self.measure_as::<f16>(work, operands, length),
            DType::BF16 => self.measure_as::<bf16>(work, operands, length),
            _ => Vec::new(),
        }
    }

    fn measure_as<T: zelith::Element + zelith_oneapi::Element>(
        &mut self,
        work: Counterpart,
        operands: &[Array],
        length: usize,
    ) -> Vec<Timing> {
        let (device, mut timings) = (self.device, Vec::new());
        let Some(stream) = device.stream() else { return timings };
        if let Some(onednn) = &mut self.onednn {
            let timing = upload::<T>(stream, operands, length).and_then(|(x, result)| {
                time(device, || match work {
                    Counterpart::Product(sizes) => onednn.matmul(sizes, &x[0], &x[1], &result),
                    Counterpart::Convolution(sizes) => {
                        onednn.convolve(sizes, &x[0], &x[1], x.get(2), &result)
                    }
                })
            });
            timings.push((ONEDNN, timing));
        }
        if let (Some(onemkl), Counterpart::Product(sizes)) = (&mut self.onemkl, work) {
            let timing = upload::<T>(stream, operands, length).and_then(|(x, result)| {
                let mut run = |times| onemkl.matmul_repeatedly(times, sizes, &x[0], &x[1], &result);
                // The first call builds kernels.
                run(1)?;
                let start = Instant::now();
                run(1)?;
                // A call of oneMKL waits, so each queues as much work as a sample of ours does.
                let repeats = zelith::repeats_per_sample(start.elapsed());
                Ok(time(device, || run(repeats))? / repeats)
            });
            timings.push((ONEMKL, timing));
        }
        timings
    }
}

/// The operands on the device, and room for the result.
fn upload<T: zelith::Element + zelith_oneapi::Element>(
    stream: &Stream,
    operands: &[Array],
    length: usize,
) -> Result<(Vec<DeviceBuffer<T>>, DeviceBuffer<T>)> {
    let buffers = operands.iter().map(|array| Ok(stream.to_device(&array.to_vec::<T>()?)?));
    Ok((buffers.collect::<Result<_>>()?, stream.alloc(length)?))
}

/// By the stopwatch that times our own kernels.
fn time(device: &Device, mut work: impl FnMut() -> zelith_oneapi::Result<()>) -> Result<Duration> {
    Ok(device.time(|| work().map_err(|error| zelith::Error::Invalid(error.to_string())))?)
}
