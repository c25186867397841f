//! The SPIR-V extensions that came to Intel's compiler long after the hardware had them.
//!
//! The releases come from the history of Intel's driver and compiler.

/// Something that kernels can do without, and that an older compiler dies of.
#[derive(Debug)]
pub(super) struct Feature {
    /// What users call it.
    pub name: &'static str,
    /// The extension that stands for it.
    pub extension: &'static str,
    /// The extensions that are of no use without it.
    pub dependents: &'static [&'static str],
    /// The first release whose compiler takes it.
    pub since: Release,
}

/// A release of Intel's compute runtime.
#[derive(Debug)]
pub(super) struct Release {
    pub name: &'static str,
    pub build: u32,
    /// The version of IGC that Intel pairs it with.
    pub compiler: &'static str,
}

const MAY_2024: Release = Release { name: "24.22", build: 29735, compiler: "1.0.16900" };
const MAY_2025: Release = Release { name: "25.18", build: 33578, compiler: "2.11" };

pub(super) const FEATURES: &[Feature] = &[
    Feature {
        name: "cooperative matrices (XMX)",
        extension: "SPV_KHR_cooperative_matrix",
        dependents: &["SPV_INTEL_joint_matrix"],
        since: MAY_2024,
    },
    Feature {
        name: "Intel's matrix instructions (XMX)",
        extension: "SPV_INTEL_subgroup_matrix_multiply_accumulate",
        dependents: &[
            "SPV_INTEL_subgroup_matrix_multiply_accumulate_float4",
            "SPV_INTEL_subgroup_matrix_multiply_accumulate_float8",
            "SPV_INTEL_subgroup_scaled_matrix_multiply_accumulate",
        ],
        since: MAY_2025,
    },
    Feature {
        name: "2D block I/O",
        extension: "SPV_INTEL_2d_block_io",
        dependents: &[],
        since: MAY_2025,
    },
];

impl Feature {
    pub fn covers(&self, extension: &str) -> bool {
        self.extension == extension || self.dependents.contains(&extension)
    }
}
