//! The GPUs whose code can be executed, with the rates that Intel publishes for them.

/// The local memory of a core, which is also the most that a work-group can have.
pub(crate) const MAX_LOCAL_BYTES: usize = 128 << 10;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generation {
    /// Arc A and Meteor Lake: registers of 32 bytes, and execution units fused in pairs.
    XeHpg,
    /// Arc B and Lunar Lake: registers of 64 bytes.
    Xe2,
}

/// One product.
#[derive(Debug)]
pub struct Gpu {
    /// What Intel's compiler calls it.
    pub name: &'static str,
    pub(crate) generation: Generation,
    pub(crate) has_matrix_engines: bool,
    pub(crate) cores: u64,
    pub(crate) units_per_core: u64,
    /// The highest clock rate, so that a bound holds at any other.
    pub(crate) clock_mhz: f64,
    pub(crate) memory_gb_per_second: f64,
}

const ARC_B580: Gpu = Gpu {
    name: "bmg",
    generation: Generation::Xe2,
    has_matrix_engines: true,
    cores: 20,
    units_per_core: 8,
    clock_mhz: 2850.0,
    memory_gb_per_second: 456.0,
};

const ARC_A770: Gpu = Gpu {
    name: "acm-g10",
    generation: Generation::XeHpg,
    has_matrix_engines: true,
    cores: 32,
    units_per_core: 16,
    clock_mhz: 2400.0,
    memory_gb_per_second: 560.0,
};

/// The Arc 140V, with LPDDR5X-8533 on 128 bits.
const LUNAR_LAKE: Gpu =
    Gpu { name: "lnl-m", cores: 8, clock_mhz: 2050.0, memory_gb_per_second: 136.5, ..ARC_B580 };

/// The graphics of a Core Ultra 9 185H, with LPDDR5X-7467 on 128 bits.
const METEOR_LAKE: Gpu = Gpu {
    name: "mtl",
    has_matrix_engines: false,
    cores: 8,
    clock_mhz: 2350.0,
    memory_gb_per_second: 119.5,
    ..ARC_A770
};

impl Gpu {
    /// Every GPU that is modelled.
    pub const ALL: &[Gpu] = &[ARC_B580, LUNAR_LAKE, ARC_A770, METEOR_LAKE];

    /// The GPU that Intel's compiler calls `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|gpu| gpu.name == name)
    }

    pub(crate) fn register_bytes(&self) -> usize {
        match self.generation {
            Generation::XeHpg => 32,
            Generation::Xe2 => 64,
        }
    }
}
