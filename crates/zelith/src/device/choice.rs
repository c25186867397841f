//! The words that name a device.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// Which device to use, in the words of the command line.
///
/// ```
/// use zelith::DeviceChoice;
///
/// assert_eq!("gpu:1".parse::<DeviceChoice>()?, DeviceChoice::GpuIndex(1));
/// # Ok::<(), zelith::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// `auto`: a GPU if one can be used, else the CPU.
    #[default]
    Auto,
    /// `cpu`.
    Cpu,
    /// `gpu`: the first GPU, which is a discrete one if there is any.
    Gpu,
    /// `gpu:N`: the GPU at this place in [`runtime::devices`](zelith_runtime::devices).
    GpuIndex(usize),
    /// `gpu:all`: every tile of every GPU, as [one device](crate::Device::all_gpus).
    AllGpus,
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        match word {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            "gpu:all" => Ok(Self::AllGpus),
            _ => (word.strip_prefix("gpu:").and_then(|index| index.parse().ok()))
                .map(Self::GpuIndex)
                .ok_or_else(|| Error::UnknownDevice(word.to_owned())),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu => f.write_str("gpu"),
            Self::GpuIndex(index) => write!(f, "gpu:{index}"),
            Self::AllGpus => f.write_str("gpu:all"),
        }
    }
}
