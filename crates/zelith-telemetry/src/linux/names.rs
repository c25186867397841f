//! Product names from PCI ids.

use std::fs::File;
use std::io::{BufRead, BufReader};

use zelith_hardware::Product;

pub(super) fn product_name(id: Option<u16>, ask_system: bool) -> String {
    let Some(id) = id else { return crate::snapshot::UNNAMED.into() };
    let built_in = Product::with_id(id).and_then(|product| product.name).map(str::to_owned);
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
