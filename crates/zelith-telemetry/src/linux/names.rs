//! Product names and sizes from PCI ids.

use std::fs::File;
use std::io::{BufRead, BufReader};

use zelith_hardware::ARC_A770;

/// Parts whose names a system's `pci.ids` may be too old to have, or lumps together. With each is
/// the GiB of memory that it is sold with, or 0 if that is not one fixed size.
const PRODUCTS: &[(u16, &str, u64)] = &[
    (0x0b69, "Data Center GPU Max 1450", 0),
    (0x0b6e, "Data Center GPU Max 1100C", 0),
    (0x0bd4, "Data Center GPU Max 1550VG", 0),
    (0x0bd5, "Data Center GPU Max 1550", 128),
    (0x0bd6, "Data Center GPU Max 1550", 128),
    (0x0bd7, "Data Center GPU Max 1350", 96),
    (0x0bd8, "Data Center GPU Max 1350", 96),
    (0x0bd9, "Data Center GPU Max 1100", 48),
    (0x0bda, "Data Center GPU Max 1100", 48),
    (0x0bdb, "Data Center GPU Max 1100", 48),
    (0x4905, "Iris Xe MAX Graphics", 4),
    (0x5690, "Arc A770M", 16),
    (0x5691, "Arc A730M", 12),
    (0x5692, "Arc A550M", 8),
    (0x5693, "Arc A370M", 4),
    (0x5694, "Arc A350M", 4),
    (0x5696, "Arc A570M", 8),
    (0x5697, "Arc A530M", 0),
    (ARC_A770, "Arc A770", 0),
    (0x56a1, "Arc A750", 8),
    (0x56a2, "Arc A580", 8),
    (0x56a5, "Arc A380", 6),
    (0x56a6, "Arc A310", 4),
    (0x56b0, "Arc Pro A30M", 4),
    (0x56b1, "Arc Pro A40/A50", 6),
    (0x56b2, "Arc Pro A60M", 8),
    (0x56b3, "Arc Pro A60", 12),
    (0x56ba, "Arc A380E", 0),
    (0x56bb, "Arc A310E", 0),
    (0x56bc, "Arc A370E", 0),
    (0x56bd, "Arc A350E", 0),
    (0x56be, "Arc A750E", 0),
    (0x56bf, "Arc A580E", 0),
    (0x56c0, "Data Center GPU Flex 170", 16),
    (0x56c1, "Data Center GPU Flex 140", 6),
    (0x56c2, "Data Center GPU Flex 170V", 16),
    (0x64a0, "Arc Graphics (Lunar Lake)", 0),
    (0x7d51, "Arc Graphics (Arrow Lake)", 0),
    (0x7d55, "Arc Graphics (Meteor Lake)", 0),
    (0x9a49, "Iris Xe Graphics", 0),
    (0xb080, "Arc B390", 0),
    (0xb081, "Arc B370", 0),
    (0xb082, "Arc B390", 0),
    (0xb083, "Arc B370", 0),
    (0xe209, "Arc B580", 12),
    (0xe20b, "Arc B580", 12),
    (0xe20c, "Arc B570", 10),
    (0xe211, "Arc Pro B60", 24),
    (0xe212, "Arc Pro B50", 16),
    (0xe222, "Arc Pro B65", 32),
    (0xe223, "Arc Pro B70", 32),
];

/// The bytes of memory that a product is sold with. The driver reports a little less.
pub(super) fn sold_with(id: u16, aperture: Option<u64>) -> Option<u64> {
    if id == ARC_A770 {
        // It comes in two sizes, and Resizable BAR makes the aperture just as large.
        return aperture.filter(|bytes| [8 << 30, 16 << 30].contains(bytes));
    }
    let gibibytes = PRODUCTS.iter().find(|product| product.0 == id)?.2;
    (gibibytes > 0).then_some(gibibytes << 30)
}

pub(super) fn product_name(id: Option<u16>, ask_system: bool) -> String {
    let Some(id) = id else { return crate::snapshot::UNNAMED.into() };
    let built_in = PRODUCTS.iter().find(|product| product.0 == id).map(|p| p.1.to_owned());
    let from_system = || {
        let databases = ["/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids"];
        let mut files = databases.into_iter().filter(|_| ask_system).flat_map(File::open);
        files.find_map(|file| look_up(BufReader::new(file), id))
    };
    let name = built_in.or_else(from_system);
    name.map_or_else(
        || format!("{} {id:04x}", crate::snapshot::UNNAMED),
        |name| format!("Intel {name}"),
    )
}

fn look_up(database: impl BufRead, id: u16) -> Option<String> {
    let prefix = format!("\t{id:04x}  ");
    let lines = database.lines().map_while(Result::ok);
    let intel = lines.skip_while(|line| !line.starts_with("8086 ")).skip(1);
    let mut devices = intel.take_while(|line| line.is_empty() || line.starts_with(['\t', '#']));
    devices.find_map(|line| line.strip_prefix(&prefix).map(str::to_owned))
}

#[test]
fn the_system_database_is_searched_under_intel_only() {
    let database = "1002  Other\n\t46a6  Wrong\n8086  Intel\n# note\n\t46a6  Right\n\t\t1028 0b19  \
                    Laptop\n8088  Next\n\t1234  Wrong\n";
    assert_eq!(look_up(database.as_bytes(), 0x46a6).as_deref(), Some("Right"));
    assert_eq!(look_up(database.as_bytes(), 0x1234), None);
}
