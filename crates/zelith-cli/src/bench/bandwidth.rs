//! The rated memory bandwidth of each Arc and Max, which Level Zero does not report for most.

/// The PCI ids of a product as Intel's driver lists them, the width of its bus in bits, and the
/// gigabits that each pin carries in a second. The width of a Max is that of one tile.
type Rating = (&'static [u32], u32, f64);

/// Of the 16 GB form. That with 8 GB has the same id, and the memory of the A750.
const A770: u32 = zelith_hardware::ARC_A770 as u32;
const A750: u32 = 0x56a1;

const RATINGS: &[Rating] = &[
    (&[0x56a6, 0x56bb], 64, 15.5),                 // A310, A310E
    (&[0x5694, 0x5693, 0x56bd, 0x56bc], 64, 14.0), // A350M, A370M, A350E, A370E
    (&[0x56a5, 0x56ba], 96, 15.5),                 // A380, A380E
    (&[0x5697, 0x5692, 0x5696], 128, 14.0),        // A530M, A550M, A570M
    (&[0x5691], 192, 14.0),                        // A730M
    (&[0x56a2, A750, 0x5690], 256, 16.0),          // A580, A750, A770M
    (&[0x56bf, 0x56be, 0x56af], 256, 16.0),        // A580E, A750E, A760A
    (&[A770], 256, 17.5),
    (&[0x56b0], 64, 16.0),                          // Pro A30M
    (&[0x56b1], 96, 16.0),                          // Pro A40, Pro A50
    (&[0x56b2], 128, 16.0),                         // Pro A60M
    (&[0x56b3], 192, 16.0),                         // Pro A60
    (&[0xe20c], 160, 19.0),                         // B570
    (&[0xe20b, 0xe209, 0xe211], 192, 19.0),         // B580, Pro B60
    (&[0xe212], 128, 14.0),                         // Pro B50
    (&[0xe222, 0xe223], 256, 19.0),                 // Pro B65, Pro B70
    (&[0x0bd9, 0x0bda, 0x0bdb, 0x0b6e], 3072, 3.2), // Max 1100, 1100C
    (&[0x0bd7, 0x0bd8], 3072, 3.2),                 // Max 1350
    (&[0x0b69, 0x0bd5, 0x0bd6, 0x0bd4], 4096, 3.2), // Max 1450, 1550, 1550VG
    // An integrated Arc is rated with the fastest memory that its processor takes.
    (&[0x7d55], 128, 7.467),         // Meteor Lake
    (&[0x7d51], 128, 8.4),           // 130T, 140T
    (&[0x64a0], 128, 8.533),         // 130V, 140V
    (&[0xb081, 0xb083], 128, 8.533), // B370
    (&[0xb080, 0xb082], 128, 9.6),   // B390
];

/// The GB/s of a device of Intel's that spans so many `tiles`.
pub fn rated(device_id: u32, memory_bytes: u64, tiles: usize) -> Option<f64> {
    let id = if device_id == A770 && memory_bytes < 12 << 30 { A750 } else { device_id };
    let (_, bits, gigabits) = RATINGS.iter().find(|(ids, ..)| ids.contains(&id))?;
    Some(f64::from(bits / 8) * gigabits * tiles as f64)
}

#[cfg(test)]
mod tests {
    use super::rated;

    #[test]
    fn each_product_has_its_published_figure() {
        for (name, id, gibibytes, tiles, published) in [
            ("A310", 0x56a6, 4, 1, 124.0),
            ("A350M", 0x5694, 4, 1, 112.0),
            ("A370M", 0x5693, 4, 1, 112.0),
            ("A380", 0x56a5, 6, 1, 186.0),
            ("A530M", 0x5697, 8, 1, 224.0),
            ("A550M", 0x5692, 8, 1, 224.0),
            ("A570M", 0x5696, 8, 1, 224.0),
            ("A580", 0x56a2, 8, 1, 512.0),
            ("A730M", 0x5691, 12, 1, 336.0),
            ("A750", 0x56a1, 8, 1, 512.0),
            ("A770", 0x56a0, 8, 1, 512.0),
            ("A770", 0x56a0, 16, 1, 560.0),
            ("A770M", 0x5690, 16, 1, 512.0),
            ("Pro A30M", 0x56b0, 4, 1, 128.0),
            ("Pro A40", 0x56b1, 6, 1, 192.0),
            ("Pro A60M", 0x56b2, 8, 1, 256.0),
            ("Pro A60", 0x56b3, 12, 1, 384.0),
            ("B570", 0xe20c, 10, 1, 380.0),
            ("B580", 0xe20b, 12, 1, 456.0),
            ("Pro B50", 0xe212, 16, 1, 224.0),
            ("Pro B60", 0xe211, 24, 1, 456.0),
            ("Pro B70", 0xe223, 32, 1, 608.0),
            ("Max 1100", 0x0bda, 48, 1, 1228.8),
            ("Max 1350", 0x0bd7, 96, 2, 2457.6),
            ("Max 1550", 0x0bd5, 128, 2, 3276.8),
        ] {
            let figure = rated(id, gibibytes << 30, tiles).unwrap();
            assert!((figure - published).abs() < 0.01, "{name}: {figure}");
        }
        assert_eq!(rated(0x9a49, 16 << 30, 1), None, "an Iris Xe");
    }
}
