//! The rated memory bandwidth of each Arc and Max, which Level Zero does not report for most.

use zelith_hardware::{ARC_A750, ARC_A770, Product};

/// The GB/s of a device of Intel's that spans so many `tiles`.
pub fn rated(device_id: u32, memory_bytes: u64, tiles: usize) -> Option<f64> {
    let id = u16::try_from(device_id).ok()?;
    let id = if id == ARC_A770 && memory_bytes < 12 << 30 { ARC_A750 } else { id };
    let (bits, gigabits) = Product::with_id(id)?.bus?;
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
