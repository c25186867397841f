//! The most that a device could do, where that is known.

use zelith::{DType, Device};
use zelith_hardware::Design;

use super::bandwidth;

/// What bounds a workload.
#[derive(Clone, Copy)]
pub enum Bound {
    /// Multiplications and additions of operands of this type.
    Arithmetic(DType),
    /// Bytes read and written.
    Memory,
}

impl Bound {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Arithmetic(dtype) if dtype.is_float() => "TFLOP/s",
            Self::Arithmetic(_) => "TOP/s",
            Self::Memory => "GB/s",
        }
    }

    /// A rate per second, in [`Bound::unit`].
    pub fn in_units(self, per_second: f64) -> f64 {
        per_second / if matches!(self, Self::Memory) { 1e9 } else { 1e12 }
    }

    /// The peak of `device`, in [`Bound::unit`].
    pub fn peak(self, device: &Device) -> Option<f64> {
        let (gpu, target) = (device.stream()?.context().device(), device.target()?);
        let info = gpu.info();
        if info.vendor_id != u32::from(zelith_hardware::INTEL_VENDOR) {
            return None;
        }
        let Self::Arithmetic(dtype) = self else {
            let tiles = gpu.sub_devices().map_or(1, |tiles| tiles.len().max(1));
            return bandwidth::rated(info.device_id, info.memory_bytes, tiles);
        };
        // A lane does one multiplication and one addition per clock.
        let lanes = f64::from(info.eu_count) * f64::from(info.eu_simd_width);
        let vector = self.in_units(2.0 * lanes * f64::from(info.clock_mhz) * 1e6);
        let matrix_factor = match Design::of(info.ip_version?.0) {
            Some(design) if target.cooperative_matrix.is_some() => {
                design.xmx_speedup.map(f64::from)
            }
            _ => None,
        };
        let peak = match dtype {
            DType::F32 => vector,
            DType::F16 | DType::BF16 => vector * matrix_factor?,
            DType::I8 => vector * matrix_factor? * 2.0,
            _ => return None,
        };
        (peak > 0.0).then_some(peak)
    }
}
