//! The obstacles between a process and a GPU.

use std::fmt;

/// A kind of obstacle between this process and a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// Level Zero does not exist on this operating system.
    UnsupportedPlatform,
    /// The machine has no Intel GPU.
    NoGpu,
    /// The Level Zero loader is not installed.
    NoLoader,
    /// Intel's Level Zero GPU driver is not installed.
    NoDriverLibrary,
    /// A card has no kernel driver, or its render node is missing.
    NoRenderNode,
    /// This user may not open a card's render node.
    NoPermission,
    /// A card's memory window is small, because Resizable BAR is off.
    SmallBar,
    /// The kernel drives a card that Level Zero does not list.
    UnsupportedKernelDriver,
    /// The driver is there, but fails or lists nothing.
    DriverFailure,
    /// The GPU works, but without something that would make it faster. Only
    /// [`Device::limitations`](crate::Device::limitations) gives this.
    LostFeature,
}

/// One obstacle, and what to do about it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub problem: Problem,
    /// What was seen.
    pub summary: String,
    /// What to do.
    pub fix: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (fix: {})", self.summary, self.fix)
    }
}
