//! How messages tell one GPU from another.

use std::fmt;

use crate::Device;

/// The name, with the PCI address and the tile where the driver gives them.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.info();
        f.write_str(&info.name)?;
        if let Some(address) = &info.pci_address {
            write!(f, " at {address}")?;
        }
        info.sub_device_id.map_or(Ok(()), |tile| write!(f, ", tile {tile}"))
    }
}
