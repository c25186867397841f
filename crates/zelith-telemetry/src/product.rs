//! Whether a GPU has its own memory, from its PCI id and its address.

use crate::{Kind, PciAddress};

/// The first byte of the ids of each family of processors, from Sandy Bridge to Nova Lake.
const INTEGRATED_FAMILIES: [u8; 28] = [
    0x01, 0x04, 0x0a, 0x0c, 0x0d, 0x0f, 0x16, 0x19, 0x22, 0x31, 0x3e, 0x45, 0x46, 0x4c, 0x4e, 0x59,
    0x5a, 0x64, 0x7d, 0x87, 0x8a, 0x9a, 0x9b, 0xa7, 0xb0, 0xb6, 0xd7, 0xfd,
];

pub(crate) fn is_ponte_vecchio(id: u16) -> bool {
    matches!(id, 0x0b69 | 0x0b6e | 0x0bd0..=0x0be5)
}

/// The id decides where it is known, because a virtual machine can put any GPU at any address.
pub(crate) fn kind(id: Option<u16>, pci: PciAddress) -> Option<Kind> {
    match id {
        Some(id) if is_ponte_vecchio(id) => Some(Kind::Discrete),
        // DG1, Alchemist, Crescent Island and Battlemage.
        Some(0x4905..=0x4909 | 0x5690..=0x56c2 | 0x674c..=0x6750 | 0xe202..=0xe223) => {
            Some(Kind::Discrete)
        }
        Some(id) if INTEGRATED_FAMILIES.contains(&id.to_be_bytes()[0]) => Some(Kind::Integrated),
        _ => pci.is_processor_graphics().then_some(Kind::Integrated),
    }
}
