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
    #[doc(hidden)]
    pub clock_mhz: u32,
    pub(crate) memory_gb_per_second: f64,
}

impl Gpu {
    #[doc(hidden)]
    pub const ARC_B580: Self = Self {
        name: "bmg",
        generation: Generation::Xe2,
        has_matrix_engines: true,
        cores: 20,
        units_per_core: 8,
        clock_mhz: 2850,
        memory_gb_per_second: 456.0,
    };

    #[doc(hidden)]
    pub const ARC_A770: Self = Self {
        name: "acm-g10",
        generation: Generation::XeHpg,
        has_matrix_engines: true,
        cores: 32,
        units_per_core: 16,
        clock_mhz: 2400,
        memory_gb_per_second: 560.0,
    };

    /// The Arc 140V, with LPDDR5X-8533 on 128 bits.
    #[doc(hidden)]
    pub const LUNAR_LAKE: Self = Self {
        name: "lnl-m",
        cores: 8,
        clock_mhz: 2050,
        memory_gb_per_second: 136.5,
        ..Self::ARC_B580
    };

    /// The graphics of a Core Ultra 9 185H, with LPDDR5X-7467 on 128 bits.
    #[doc(hidden)]
    pub const METEOR_LAKE: Self = Self {
        name: "mtl",
        has_matrix_engines: false,
        cores: 8,
        clock_mhz: 2350,
        memory_gb_per_second: 119.5,
        ..Self::ARC_A770
    };

    /// Every GPU that is modelled.
    pub const ALL: &[Gpu] = &[Self::ARC_B580, Self::LUNAR_LAKE, Self::ARC_A770, Self::METEOR_LAKE];

    /// The GPU that Intel's compiler calls `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|gpu| gpu.name == name)
    }

    /// Slices, cores in a slice, and execution units in a core. A slice has four cores.
    #[doc(hidden)]
    pub fn topology(&self) -> [u32; 3] {
        [self.cores as u32 / 4, 4, self.units_per_core as u32]
    }

    pub(crate) fn register_bytes(&self) -> usize {
        match self.generation {
            Generation::XeHpg => 32,
            Generation::Xe2 => 64,
        }
    }
}
