//! Whether a GPU has its own memory, from its PCI id and its address.

use crate::{Kind, PciAddress};

/// The id decides where it is known, because a virtual machine can put any GPU at any address.
pub(crate) fn kind(id: Option<u16>, pci: PciAddress) -> Option<Kind> {
    match id.and_then(zelith_hardware::is_discrete) {
        Some(true) => Some(Kind::Discrete),
        Some(false) => Some(Kind::Integrated),
        None => pci.is_processor_graphics().then_some(Kind::Integrated),
    }
}
