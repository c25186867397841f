//! Intel's GPU designs by IP version: the one table from which the kernel builder takes its targets,
//! and the runtime its SPIR-V extensions. It exists for zelith's other crates, and may change.

#![forbid(unsafe_code)]

mod pci;
mod products;

use std::ops::RangeInclusive;

pub use pci::INTEL_VENDOR;
#[doc(hidden)]
pub use {
    pci::{Aperture, NVIDIA_VENDOR, WSL_DEVICE, hexadecimal, pci_address},
    products::{ARC_A750, ARC_A770, Product, is_discrete, is_ponte_vecchio},
};

/// The architecture and the release of an IP version: `(12, 55)` for 12.55.
pub type Version = (u32, u32);

/// Decodes the value of `ze_device_ip_version_ext_t`.
pub const fn version(ip_version: u32) -> Version {
    (ip_version >> 22, (ip_version >> 14) & 0xff)
}

/// The stepping in that value.
#[doc(hidden)]
pub const fn revision(ip_version: u32) -> u32 {
    ip_version & 0x3f
}

/// That value for the first stepping of a version.
#[doc(hidden)]
pub const fn ip_version((architecture, release): Version) -> u32 {
    architecture << 22 | release << 14
}

/// What a design's vector engines and memory messages can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// Tiger Lake, and anything older.
    XeLp,
    /// Meteor Lake.
    XeLpg,
    /// Arrow Lake H.
    XeLpgPlus,
    /// Alchemist.
    XeHpg,
    /// Ponte Vecchio.
    XeHpc,
    /// Xe2, and Xe3, which takes the same kernels.
    Xe2,
    /// Crescent Island and its generation.
    Xe3p,
}

/// How kernels reach a design's matrix engines. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Xmx {
    /// It has none.
    Absent,
    /// Through cooperative matrices.
    Cooperative,
    /// Through Intel's own multiply-accumulate instruction.
    Dpas,
    /// With 8-bit floats as that instruction's operands.
    DpasFp8,
}

/// One row of the table.
#[derive(Clone, Debug)]
pub struct Design {
    /// The name that Intel's compiler gives it.
    pub name: &'static str,
    /// The IP versions that it is known to hold for.
    pub versions: RangeInclusive<Version>,
    /// Its architecture.
    pub architecture: Architecture,
    /// The Xe-cores of a typical part.
    pub cores: usize,
    /// The last-level cache of a typical part, in KiB.
    pub cache_kib: usize,
    /// The bytes that a typical part's memory moves in one clock of its cores.
    pub memory_bytes_per_clock: usize,
    /// Whether a typical part shares the host's memory.
    pub integrated: bool,
    /// Whether kernels are slower on shared memory than on device memory.
    pub slow_shared_memory: bool,
    /// Its matrix engines.
    pub xmx: Xmx,
    /// Their peak on 16-bit floats over the vector engines' peak on `f32`, where that is known.
    pub xmx_speedup: Option<u32>,
}

const LAST_RELEASE: u32 = 0xff;

const TIGER_LAKE: Design = Design {
    name: "tgllp",
    versions: (0, 0)..=(12, 54),
    architecture: Architecture::XeLp,
    cores: 6,
    cache_kib: 3840,
    // 68 GB/s at 1.3 GHz.
    memory_bytes_per_clock: 52,
    integrated: true,
    slow_shared_memory: false,
    xmx: Xmx::Absent,
    xmx_speedup: None,
};

const ALCHEMIST: Design = Design {
    name: "acm-g10",
    versions: (12, 55)..=(12, 57),
    architecture: Architecture::XeHpg,
    cores: 32,
    cache_kib: 16 << 10,
    // 560 GB/s at 2.4 GHz.
    memory_bytes_per_clock: 233,
    integrated: false,
    slow_shared_memory: false,
    xmx: Xmx::Dpas,
    xmx_speedup: Some(8),
};

const PONTE_VECCHIO: Design = Design {
    name: "pvc",
    versions: (12, 60)..=(12, 60),
    architecture: Architecture::XeHpc,
    cores: 64,
    cache_kib: 192 << 10,
    // 1,638 GB/s for each tile, at 1.6 GHz.
    memory_bytes_per_clock: 1024,
    xmx_speedup: Some(16),
    ..ALCHEMIST
};

const PONTE_VECCHIO_WITHOUT_XMX: Design =
    Design { versions: (12, 61)..=(12, 61), xmx: Xmx::Absent, xmx_speedup: None, ..PONTE_VECCHIO };

const METEOR_LAKE: Design = Design {
    name: "mtl",
    versions: (12, 70)..=(12, 73),
    architecture: Architecture::XeLpg,
    cores: 8,
    cache_kib: 4 << 10,
    // 120 GB/s at 2.35 GHz.
    memory_bytes_per_clock: 51,
    slow_shared_memory: true,
    ..TIGER_LAKE
};

const ARROW_LAKE_H: Design = Design {
    name: "arl-h",
    versions: (12, 74)..=(12, 74),
    architecture: Architecture::XeLpgPlus,
    xmx: Xmx::Cooperative,
    xmx_speedup: Some(8),
    ..METEOR_LAKE
};

const BATTLEMAGE: Design = Design {
    name: "bmg",
    versions: (20, 0)..=(20, 3),
    architecture: Architecture::Xe2,
    cores: 20,
    cache_kib: 18 << 10,
    // 456 GB/s at 2.85 GHz.
    memory_bytes_per_clock: 160,
    ..ALCHEMIST
};

const LUNAR_LAKE: Design = Design {
    name: "lnl-m",
    versions: (20, 4)..=(29, LAST_RELEASE),
    cores: 8,
    cache_kib: 8 << 10,
    // 137 GB/s at 2.05 GHz.
    memory_bytes_per_clock: 67,
    integrated: true,
    ..BATTLEMAGE
};

const PANTHER_LAKE: Design =
    Design { name: "ptl", versions: (30, 0)..=(34, LAST_RELEASE), cores: 12, ..LUNAR_LAKE };

/// These take Xe3P's extensions, and are given Panther Lake's kernels.
const EARLY_XE3P: Design =
    Design { versions: (35, 0)..=(35, 10), architecture: Architecture::Xe3p, ..PANTHER_LAKE };

const CRESCENT_ISLAND: Design = Design {
    name: "cri",
    versions: (35, 11)..=(35, LAST_RELEASE),
    architecture: Architecture::Xe3p,
    cores: 32,
    xmx: Xmx::DpasFp8,
    xmx_speedup: None,
    ..BATTLEMAGE
};

/// In the order of their versions. A variant follows the design whose name it shares.
static DESIGNS: [Design; 11] = [
    TIGER_LAKE,
    ALCHEMIST,
    PONTE_VECCHIO,
    PONTE_VECCHIO_WITHOUT_XMX,
    METEOR_LAKE,
    ARROW_LAKE_H,
    BATTLEMAGE,
    LUNAR_LAKE,
    PANTHER_LAKE,
    EARLY_XE3P,
    CRESCENT_ISLAND,
];

impl Design {
    /// Each name once, with its design.
    pub fn named() -> impl Iterator<Item = &'static Self> {
        DESIGNS.chunk_by(|a, b| a.name == b.name).map(|variants| &variants[0])
    }

    /// The design of an IP version, if it is known.
    pub fn of(ip_version: u32) -> Option<&'static Self> {
        DESIGNS.iter().find(|design| design.versions.contains(&version(ip_version)))
    }

    /// The design of an IP version, or else the last one before it.
    pub fn nearest(ip_version: u32) -> &'static Self {
        let earlier =
            DESIGNS.iter().rfind(|design| *design.versions.start() <= version(ip_version));
        earlier.expect("the first design starts at version 0")
    }
}

#[cfg(test)]
mod tests {
    use super::DESIGNS;

    #[test]
    fn rows_are_in_order_and_do_not_overlap() {
        assert!(DESIGNS.iter().all(|design| !design.versions.is_empty()));
        assert!(DESIGNS.is_sorted_by(|a, b| a.versions.end() < b.versions.start()));
    }
}
