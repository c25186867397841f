//! The GPUs that the bridge poses as. The figures are those that Intel's driver reports.
//!
//! The clock rates that no [`Gpu`] gives are placeholders, as are the memory and execution units of `cri`.

use zelith_xe::Gpu;

use crate::engine::Description;
use crate::settings::SETTINGS;
use crate::spirv::Format::*;
use crate::spirv::{Abilities, MatrixUnit};

const GIB: u64 = 1 << 30;
const MIB: u64 = 1 << 20;
const JUST_UNDER_4_GIB: u64 = 4_294_959_104;

/// A set of like queues.
#[derive(Clone, Copy)]
pub struct QueueGroup {
    pub computes: bool,
    pub queues: u32,
    pub max_fill_pattern: usize,
}

const COMPUTE: QueueGroup = QueueGroup { computes: true, queues: 1, max_fill_pattern: 128 };

const fn copy(queues: u32, max_fill_pattern: usize) -> QueueGroup {
    QueueGroup { computes: false, queues, max_fill_pattern }
}

#[derive(Clone)]
pub struct Profile {
    /// As `ZELITH_BRIDGE` spells it.
    pub key: &'static str,
    pub name: String,
    pub vendor_id: u32,
    pub pci_id: u32,
    pub ip_version: u32,
    pub is_integrated: bool,
    pub tiles: u32,
    /// Slices, sub-slices in a slice, and execution units in a sub-slice, of one tile.
    pub topology: [u32; 3],
    pub threads_per_unit: u32,
    pub simd_width: u32,
    pub clock_mhz: u32,
    /// Of one tile, like the cache and the largest allocation.
    pub memory_bytes: u64,
    pub cache_bytes: u64,
    pub max_allocation: u64,
    /// Clock rate in MHz and bus width in bits, whose product is the bandwidth.
    pub memory_bus: (u32, u32),
    pub timer_hz: u64,
    /// Valid bits of global and of kernel timestamps.
    pub timestamp_bits: (u32, u32),
    pub queue_groups: &'static [QueueGroup],
    pub abilities: Abilities,
}

const fn ip_version(architecture: u32, release: u32, revision: u32) -> u32 {
    architecture << 22 | release << 14 | revision
}

const XE_HPC_MATRICES: MatrixUnit = MatrixUnit {
    lanes: 16,
    formats: &[F16, Bf16, Tf32, Int8, Int4],
    is_intel: true,
    larger_shapes: &[(16, 16, 16), (1, 64, 16), (32, 64, 16), (1, 64, 32), (32, 64, 32)],
};

fn tgllp() -> Profile {
    Profile {
        key: "tgllp",
        name: "Intel(R) Iris(R) Xe Graphics".into(),
        vendor_id: 0x8086,
        pci_id: 0x9A49,
        ip_version: ip_version(12, 0, 0),
        is_integrated: true,
        tiles: 1,
        topology: [1, 6, 16],
        threads_per_unit: 7,
        simd_width: 8,
        clock_mhz: 1300,
        memory_bytes: 15 * GIB,
        cache_bytes: 3840 * 1024,
        max_allocation: JUST_UNDER_4_GIB,
        memory_bus: (0, 64),
        timer_hz: 12_000_000,
        timestamp_bits: (36, 32),
        queue_groups: &[COMPUTE],
        abilities: Abilities {
            subgroup_sizes: vec![8, 16, 32],
            max_group_size: 512,
            local_memory_bytes: 64 << 10,
            fp64: false,
            matrices: None,
            block_io: false,
            keeps_cooperative_matrices: false,
        },
    }
}

fn acm_g10() -> Profile {
    let matrices = MatrixUnit {
        lanes: 8,
        formats: &[F16, Bf16, Int8, Int4],
        is_intel: true,
        larger_shapes: &[(32, 32, 16)],
    };
    Profile {
        key: "acm-g10",
        name: "Intel(R) Arc(TM) A770 Graphics".into(),
        pci_id: 0x56A0,
        ip_version: ip_version(12, 55, 8),
        is_integrated: false,
        topology: Gpu::ARC_A770.topology(),
        threads_per_unit: 8,
        clock_mhz: Gpu::ARC_A770.clock_mhz,
        memory_bytes: 16 * GIB / 100 * 95,
        cache_bytes: 16 * MIB,
        memory_bus: (17_500, 256),
        timer_hz: 19_200_000,
        queue_groups: const { &[COMPUTE, copy(1, 16)] },
        abilities: Abilities {
            max_group_size: 1024,
            matrices: Some(matrices),
            ..tgllp().abilities
        },
        ..tgllp()
    }
}

fn bmg() -> Profile {
    let usable = 12_216 * MIB / 100 * 95;
    Profile {
        key: "bmg",
        name: "Intel(R) Arc(TM) B580 Graphics".into(),
        pci_id: 0xE20B,
        ip_version: ip_version(20, 1, 0),
        topology: Gpu::ARC_B580.topology(),
        simd_width: 16,
        clock_mhz: Gpu::ARC_B580.clock_mhz,
        memory_bytes: usable,
        cache_bytes: 18 * MIB,
        max_allocation: usable,
        memory_bus: (19_000, 192),
        timestamp_bits: (64, 64),
        queue_groups: const { &[COMPUTE, copy(1, 1)] },
        abilities: Abilities {
            subgroup_sizes: vec![16, 32],
            local_memory_bytes: 128 << 10,
            fp64: true,
            matrices: Some(XE_HPC_MATRICES),
            block_io: true,
            ..acm_g10().abilities
        },
        ..acm_g10()
    }
}

fn mtl() -> Profile {
    Profile {
        key: "mtl",
        name: "Intel(R) Arc(TM) Graphics".into(),
        pci_id: 0x7D55,
        ip_version: ip_version(12, 70, 4),
        topology: Gpu::METEOR_LAKE.topology(),
        threads_per_unit: 8,
        clock_mhz: Gpu::METEOR_LAKE.clock_mhz,
        cache_bytes: 4 * MIB,
        timer_hz: 19_200_000,
        queue_groups: const { &[COMPUTE, copy(1, 16)] },
        abilities: Abilities { max_group_size: 1024, fp64: true, ..tgllp().abilities },
        ..tgllp()
    }
}

fn lnl_m() -> Profile {
    Profile {
        key: "lnl-m",
        name: "Intel(R) Arc(TM) 140V Graphics".into(),
        pci_id: 0x64A0,
        ip_version: ip_version(20, 4, 4),
        is_integrated: true,
        topology: Gpu::LUNAR_LAKE.topology(),
        clock_mhz: Gpu::LUNAR_LAKE.clock_mhz,
        memory_bytes: 15 * GIB,
        cache_bytes: 8 * MIB,
        max_allocation: 15 * GIB,
        memory_bus: (0, 64),
        ..bmg()
    }
}

fn pvc() -> Profile {
    Profile {
        key: "pvc",
        name: "Intel(R) Data Center GPU Max 1550".into(),
        pci_id: 0x0BD5,
        ip_version: ip_version(12, 60, 7),
        tiles: 2,
        topology: [4, 16, 8],
        clock_mhz: 1600,
        memory_bytes: 65_520 * MIB,
        cache_bytes: 192 * MIB,
        max_allocation: 65_520 * MIB,
        memory_bus: (3200, 4096),
        timer_hz: 12_500_000,
        timestamp_bits: (36, 32),
        queue_groups: const { &[COMPUTE, copy(1, 1), copy(8, 1)] },
        ..bmg()
    }
}

fn cri() -> Profile {
    let formats = &[F16, Bf16, Tf32, Int8, Int4, E4M3, E5M2, E2M1];
    Profile {
        key: "cri",
        name: "Intel(R) Graphics [0x674c]".into(),
        pci_id: 0x674C,
        ip_version: ip_version(35, 11, 0),
        topology: [4, 4, 8],
        memory_bus: (0, 64),
        queue_groups: const { &[COMPUTE, copy(8, 1)] },
        abilities: Abilities {
            local_memory_bytes: 384 << 10,
            matrices: Some(MatrixUnit { formats, ..XE_HPC_MATRICES }),
            ..bmg().abilities
        },
        ..bmg()
    }
}

fn native(engine: &Description) -> Profile {
    let matrices = MatrixUnit {
        lanes: 32,
        formats: &[F16, Bf16, Int8],
        is_intel: false,
        larger_shapes: &[(16, 16, 16)],
    };
    Profile {
        key: "native",
        name: engine.name.clone(),
        vendor_id: SETTINGS.vendor.unwrap_or(engine.vendor_id),
        pci_id: 0,
        ip_version: 0,
        is_integrated: false,
        tiles: 1,
        // A multiprocessor of an NVIDIA card: four schedulers, each with 16 warps of 32 lanes.
        topology: [1, engine.compute_units, 4],
        threads_per_unit: 16,
        simd_width: 32,
        clock_mhz: engine.clock_mhz,
        memory_bytes: engine.memory_bytes,
        cache_bytes: engine.cache_bytes,
        max_allocation: engine.memory_bytes,
        memory_bus: (0, 64),
        timer_hz: 1_000_000_000,
        timestamp_bits: (64, 64),
        queue_groups: const { &[COMPUTE, copy(2, 4)] },
        abilities: Abilities {
            subgroup_sizes: engine.subgroup_sizes.clone(),
            max_group_size: engine.max_group_size,
            local_memory_bytes: engine.local_memory_bytes,
            fp64: true,
            matrices: Some(matrices),
            block_io: false,
            keeps_cooperative_matrices: engine.cooperative_matrices,
        },
    }
}

fn npu() -> Profile {
    Profile {
        key: "npu",
        name: "Intel(R) AI Boost".into(),
        pci_id: 0x7D1D,
        ip_version: 0,
        ..tgllp()
    }
}

impl Profile {
    /// The profile of that name, with the limits that the settings override.
    pub fn named(key: &str, engine: &Description) -> Result<Self, String> {
        let all = [tgllp(), mtl(), acm_g10(), lnl_m(), bmg(), pvc(), cri(), native(engine), npu()];
        let [keys @ .., last] = all.each_ref().map(|profile| profile.key);
        let Some(mut profile) = all.into_iter().find(|profile| profile.key == key) else {
            let keys = keys.join(", ");
            return Err(format!("there is no profile `{key}`; the profiles are {keys} and {last}"));
        };
        profile.abilities.max_group_size =
            SETTINGS.max_group_size.unwrap_or(profile.abilities.max_group_size);
        profile.memory_bytes = SETTINGS.memory.unwrap_or(profile.memory_bytes);
        profile.max_allocation =
            SETTINGS.max_allocation.unwrap_or(profile.max_allocation.min(profile.memory_bytes));
        profile.timestamp_bits =
            SETTINGS.timestamp_bits.map_or(profile.timestamp_bits, |bits| (bits, bits));
        Ok(profile)
    }

    pub fn is_npu(&self) -> bool {
        self.key == "npu"
    }

    /// Whether this is the engine as it is, which has none of an Intel GPU's quirks.
    pub fn is_native(&self) -> bool {
        self.key == "native"
    }
}
