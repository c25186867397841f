//! How a GPU shows on the PCI bus.

/// Intel's PCI vendor id.
pub const INTEL_VENDOR: u16 = 0x8086;

/// NVIDIA's PCI vendor id.
pub const NVIDIA_VENDOR: u16 = 0x10de;

/// Relative to the root, the device that WSL has in place of any card on the bus.
pub const WSL_DEVICE: &str = "dev/dxg";

/// An address as sysfs writes it: `0000:03:00.0`.
pub fn pci_address(domain: u32, bus: u32, device: u32, function: u32) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
}

/// A number as sysfs writes a card's ids and resources: `0x8086`.
pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

/// BAR 2, the processor's window on an Intel card's memory.
#[derive(Clone, Copy, Debug)]
pub struct Aperture {
    /// Its address, which is 0 if it has been given none.
    pub start: u64,
    /// Its size.
    pub bytes: u64,
}

impl Aperture {
    /// From the text of the card's file `resource` in sysfs.
    pub fn parse(resources: &str) -> Option<Self> {
        let mut words = resources.lines().nth(2)?.split_whitespace();
        let mut address = || hexadecimal(words.next()?);
        let (start, end) = (address()?, address()?);
        Some(Self { start, bytes: end.checked_sub(start)?.checked_add(1)? })
    }
}
