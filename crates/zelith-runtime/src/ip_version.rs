//! The version of a GPU's design.

use std::fmt;

/// The version of an Intel GPU's design, such as 20.1.0 for the Arc B580.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IpVersion(pub u32);

impl IpVersion {
    pub(crate) const fn new(architecture: u32, release: u32) -> Self {
        Self(zelith_hardware::ip_version((architecture, release)))
    }

    /// 12 for Xe, 20 for Xe2, 30 for Xe3.
    pub fn architecture(self) -> u32 {
        zelith_hardware::version(self.0).0
    }

    /// The product within the architecture: 12.55 is ACM-G10, and 12.60 is Ponte Vecchio.
    pub fn release(self) -> u32 {
        zelith_hardware::version(self.0).1
    }

    /// The stepping.
    pub fn revision(self) -> u32 {
        zelith_hardware::revision(self.0)
    }
}

impl fmt::Display for IpVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.architecture(), self.release(), self.revision())
    }
}
