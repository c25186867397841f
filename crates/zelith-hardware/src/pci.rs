//! How a GPU shows on the PCI bus.

/// Intel's PCI vendor id.
pub const INTEL_VENDOR: u16 = 0x8086;

/// NVIDIA's PCI vendor id.
pub const NVIDIA_VENDOR: u16 = 0x10de;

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
        let mut address = || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
        let (start, end) = (address()?, address()?);
        Some(Self { start, bytes: end.checked_sub(start)?.checked_add(1)? })
    }
}
