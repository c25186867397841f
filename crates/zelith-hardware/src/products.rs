//! Intel's products by PCI id.

/// The id of the Arc A770, whether it has 8 or 16 GB.
pub const ARC_A770: u16 = 0x56a0;

/// The id of the Arc A750.
pub const ARC_A750: u16 = 0x56a1;

/// What a GPU is sold as.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    id: u16,
    /// Its name, which a system's `pci.ids` may be too old to have, or may lump with others.
    pub name: Option<&'static str>,
    /// The GiB of memory that it is sold with, or 0 if that is not one fixed size.
    pub gibibytes: u64,
    /// The width of its memory bus in bits, and the gigabits that each pin carries in a second.
    /// The width of a Max is that of one tile. An integrated Arc is rated with the fastest memory
    /// that its processor takes.
    pub bus: Option<(u32, f64)>,
}

impl Product {
    /// The product with this PCI device id.
    pub fn with_id(id: u16) -> Option<&'static Self> {
        PRODUCTS.iter().find(|product| product.id == id)
    }
}

/// The first byte of the ids of each family of processors, from Sandy Bridge to Nova Lake.
const INTEGRATED_FAMILIES: [u8; 28] = [
    0x01, 0x04, 0x0a, 0x0c, 0x0d, 0x0f, 0x16, 0x19, 0x22, 0x31, 0x3e, 0x45, 0x46, 0x4c, 0x4e, 0x59,
    0x5a, 0x64, 0x7d, 0x87, 0x8a, 0x9a, 0x9b, 0xa7, 0xb0, 0xb6, 0xd7, 0xfd,
];

/// Whether this is the id of a Data Center GPU Max.
pub fn is_ponte_vecchio(id: u16) -> bool {
    matches!(id, 0x0b69 | 0x0b6e | 0x0bd0..=0x0be5)
}

/// Whether the GPU with this id has its own memory, if its family is known. It need not have a row.
pub fn is_discrete(id: u16) -> Option<bool> {
    match id {
        _ if is_ponte_vecchio(id) => Some(true),
        // DG1, Alchemist, Crescent Island and Battlemage.
        0x4905..=0x4909 | 0x5690..=0x56c2 | 0x674c..=0x6750 | 0xe202..=0xe223 => Some(true),
        _ => INTEGRATED_FAMILIES.contains(&id.to_be_bytes()[0]).then_some(false),
    }
}

const fn row(id: u16, name: &'static str, gibibytes: u64, bus: Option<(u32, f64)>) -> Product {
    Product { id, name: Some(name), gibibytes, bus }
}

const PRODUCTS: &[Product] = &[
    row(0x0b69, "Data Center GPU Max 1450", 0, Some((4096, 3.2))),
    row(0x0b6e, "Data Center GPU Max 1100C", 0, Some((3072, 3.2))),
    row(0x0bd4, "Data Center GPU Max 1550VG", 0, Some((4096, 3.2))),
    row(0x0bd5, "Data Center GPU Max 1550", 128, Some((4096, 3.2))),
    row(0x0bd6, "Data Center GPU Max 1550", 128, Some((4096, 3.2))),
    row(0x0bd7, "Data Center GPU Max 1350", 96, Some((3072, 3.2))),
    row(0x0bd8, "Data Center GPU Max 1350", 96, Some((3072, 3.2))),
    row(0x0bd9, "Data Center GPU Max 1100", 48, Some((3072, 3.2))),
    row(0x0bda, "Data Center GPU Max 1100", 48, Some((3072, 3.2))),
    row(0x0bdb, "Data Center GPU Max 1100", 48, Some((3072, 3.2))),
    row(0x4905, "Iris Xe MAX Graphics", 4, None),
    row(0x5690, "Arc A770M", 16, Some((256, 16.0))),
    row(0x5691, "Arc A730M", 12, Some((192, 14.0))),
    row(0x5692, "Arc A550M", 8, Some((128, 14.0))),
    row(0x5693, "Arc A370M", 4, Some((64, 14.0))),
    row(0x5694, "Arc A350M", 4, Some((64, 14.0))),
    row(0x5696, "Arc A570M", 8, Some((128, 14.0))),
    row(0x5697, "Arc A530M", 0, Some((128, 14.0))),
    // The bus is that of the 16 GB form. That with 8 GB has the memory of the A750.
    row(ARC_A770, "Arc A770", 0, Some((256, 17.5))),
    row(ARC_A750, "Arc A750", 8, Some((256, 16.0))),
    row(0x56a2, "Arc A580", 8, Some((256, 16.0))),
    row(0x56a5, "Arc A380", 6, Some((96, 15.5))),
    row(0x56a6, "Arc A310", 4, Some((64, 15.5))),
    Product { id: 0x56af, name: None, gibibytes: 0, bus: Some((256, 16.0)) }, // A760A
    row(0x56b0, "Arc Pro A30M", 4, Some((64, 16.0))),
    row(0x56b1, "Arc Pro A40/A50", 6, Some((96, 16.0))),
    row(0x56b2, "Arc Pro A60M", 8, Some((128, 16.0))),
    row(0x56b3, "Arc Pro A60", 12, Some((192, 16.0))),
    row(0x56ba, "Arc A380E", 0, Some((96, 15.5))),
    row(0x56bb, "Arc A310E", 0, Some((64, 15.5))),
    row(0x56bc, "Arc A370E", 0, Some((64, 14.0))),
    row(0x56bd, "Arc A350E", 0, Some((64, 14.0))),
    row(0x56be, "Arc A750E", 0, Some((256, 16.0))),
    row(0x56bf, "Arc A580E", 0, Some((256, 16.0))),
    row(0x56c0, "Data Center GPU Flex 170", 16, None),
    row(0x56c1, "Data Center GPU Flex 140", 6, None),
    row(0x56c2, "Data Center GPU Flex 170V", 16, None),
    row(0x64a0, "Arc Graphics (Lunar Lake)", 0, Some((128, 8.533))),
    row(0x7d51, "Arc Graphics (Arrow Lake)", 0, Some((128, 8.4))),
    row(0x7d55, "Arc Graphics (Meteor Lake)", 0, Some((128, 7.467))),
    row(0x9a49, "Iris Xe Graphics", 0, None),
    row(0xb080, "Arc B390", 0, Some((128, 9.6))),
    row(0xb081, "Arc B370", 0, Some((128, 8.533))),
    row(0xb082, "Arc B390", 0, Some((128, 9.6))),
    row(0xb083, "Arc B370", 0, Some((128, 8.533))),
    row(0xe209, "Arc B580", 12, Some((192, 19.0))),
    row(0xe20b, "Arc B580", 12, Some((192, 19.0))),
    row(0xe20c, "Arc B570", 10, Some((160, 19.0))),
    row(0xe211, "Arc Pro B60", 24, Some((192, 19.0))),
    row(0xe212, "Arc Pro B50", 16, Some((128, 14.0))),
    row(0xe222, "Arc Pro B65", 32, Some((256, 19.0))),
    row(0xe223, "Arc Pro B70", 32, Some((256, 19.0))),
];
