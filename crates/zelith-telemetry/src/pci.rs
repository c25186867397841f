//! The key on which all sources agree.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// Where a card sits on the PCI bus. Unlike card numbers, it is the same for every source.
///
/// ```
/// let address: zelith_telemetry::PciAddress = "03:00.0".parse()?;
/// assert_eq!(address.to_string(), "0000:03:00.0");
/// # Ok::<(), zelith_telemetry::Error>(())
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct PciAddress {
    /// The PCI segment.
    pub domain: u32,
    /// The bus within the segment.
    pub bus: u8,
    /// The slot on the bus.
    pub device: u8,
    /// The function of the device.
    pub function: u8,
}

impl PciAddress {
    /// The address, if each part is in range.
    pub(crate) fn checked(domain: u32, bus: u32, device: u32, function: u32) -> Option<Self> {
        let bus = u8::try_from(bus).ok()?;
        (device < 32 && function < 8).then_some(Self {
            domain,
            bus,
            device: device as u8,
            function: function as u8,
        })
    }

    /// Whether this is where a processor's own GPU always sits.
    pub(crate) fn is_processor_graphics(self) -> bool {
        (self.bus, self.device) == (0, 2)
    }

    fn parse(text: &str) -> Option<Self> {
        let hex = |part| u32::from_str_radix(part, 16).ok();
        let (rest, function) = text.split_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Self::checked(hex(domain)?, hex(bus)?, hex(device)?, hex(function)?)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bus, device, function] = [self.bus, self.device, self.function].map(u32::from);
        f.write_str(&zelith_hardware::pci_address(self.domain, bus, device, function))
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| Error::PciAddress(text.to_owned()))
    }
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for PciAddress {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
