//! The most that a device could do, where that is known.

use zelith::runtime::DeviceInfo;
use zelith::{DType, Device};
use zelith_hardware::Design;

const INTEL: u32 = 0x8086;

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
        let (info, target) = (device.stream()?.context().device().info(), device.target()?);
        if info.vendor_id != INTEL || info.ip_version.is_none_or(|version| version.0 == 0) {
            return None;
        }
        let Self::Arithmetic(dtype) = self else { return memory_gigabytes_per_second(info) };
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

/// Level Zero does not report it, so these are the published figures of some cards.
fn memory_gigabytes_per_second(info: &DeviceInfo) -> Option<f64> {
    match info.device_id {
        // Arc A770, in its 16 GB form.
        0x56a0 if info.memory_bytes > 12 << 30 => Some(560.0),
        // Arc B580.
        0xe20b => Some(456.0),
        // Max 1550, of which this device may be one tile.
        0x0bd5 => Some(3277.0 * f64::from(info.eu_count) / 1024.0),
        _ => None,
    }
}
