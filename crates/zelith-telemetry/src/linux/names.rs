//! Product names from PCI ids.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// Parts whose names a system's `pci.ids` may be too old to have, or lumps together.
const PRODUCTS: &[(u16, &str)] = &[
    (0x0bd5, "Data Center GPU Max 1550"),
    (0x0bda, "Data Center GPU Max 1100"),
    (0x5690, "Arc A770M"),
    (0x5691, "Arc A730M"),
    (0x5692, "Arc A550M"),
    (0x5693, "Arc A370M"),
    (0x5694, "Arc A350M"),
    (0x56a0, "Arc A770"),
    (0x56a1, "Arc A750"),
    (0x56a2, "Arc A580"),
    (0x56a5, "Arc A380"),
    (0x56a6, "Arc A310"),
    (0x56b1, "Arc Pro A40/A50"),
    (0x56b3, "Arc Pro A60"),
    (0x56c0, "Data Center GPU Flex 170"),
    (0x56c1, "Data Center GPU Flex 140"),
    (0x64a0, "Arc Graphics (Lunar Lake)"),
    (0x7d55, "Arc Graphics (Meteor Lake)"),
    (0x9a49, "Iris Xe Graphics"),
    (0xe20b, "Arc B580"),
    (0xe20c, "Arc B570"),
    (0xe211, "Arc Pro B60"),
];

/// Ponte Vecchio, DG1, Alchemist and Battlemage.
pub(super) fn is_discrete(id: u16) -> bool {
    matches!(id, 0x0bd0..=0x0bdb | 0x4905..=0x4909 | 0x5690..=0x56c2 | 0xe202..=0xe223)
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
