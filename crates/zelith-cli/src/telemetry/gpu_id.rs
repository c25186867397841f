//! The card that a user names.

use std::str::FromStr;

use anyhow::{Context, Result};
use zelith_telemetry::{Device, PciAddress, Snapshot};

#[derive(Clone, Copy)]
pub enum GpuId {
    Index(usize),
    Pci(PciAddress),
    Uuid(u128),
}

impl FromStr for GpuId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.parse().map(Self::Index).or_else(|_| text.parse().map(Self::Pci));
        (parse_uuid(text).map(Self::Uuid).or(id.ok())).ok_or(
            "give a GPU's number in `zelith smi`, its PCI address such as 03:00.0, or its UUID",
        )
    }
}

/// With or without its dashes, and the `GPU-` that nvidia-smi puts first.
fn parse_uuid(text: &str) -> Option<u128> {
    let digits = text.strip_prefix("GPU-").unwrap_or(text).replace('-', "");
    u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32)
}

impl GpuId {
    /// The card's position in `snapshot`.
    pub fn find(self, snapshot: &Snapshot) -> Result<usize> {
        let devices = &snapshot.devices;
        let (found, name) = match self {
            Self::Index(index) => ((index < devices.len()).then_some(index), index.to_string()),
            Self::Pci(pci) => (devices.iter().position(|d| d.pci == pci), pci.to_string()),
            Self::Uuid(uuid) => {
                let of = |device: &Device| parse_uuid(device.uuid.value()?);
                (devices.iter().position(|d| of(d) == Some(uuid)), format!("{uuid:032x}"))
            }
        };
        found.with_context(|| {
            format!("there is no GPU {name}: `zelith smi` lists {}", devices.len())
        })
    }
}
