//! The link between a card and its slot.

use std::path::{Path, PathBuf};

use zelith_hardware::INTEL_VENDOR;

use super::cards::Card;
use super::files;
use crate::reading::Outcome;
use crate::{Device, Missing, Reading, Source};

pub(super) fn read(card: &Card, device: &mut Device) {
    let port = outer_port(card);
    let read = |parse: fn(&Path) -> Outcome<u32>, file| {
        Reading::new(port.clone().and_then(|port| parse(&port.join(file))), Source::Sysfs)
    };
    device.pcie_generation = read(generation, "current_link_speed");
    device.pcie_max_generation = read(generation, "max_link_speed");
    device.pcie_width = read(width, "current_link_width");
    device.pcie_max_width = read(width, "max_link_width");
}

/// An Arc card holds a PCIe switch, and the GPU's own link to it always reads 2.5 GT/s ×1.
/// The slot's link is that of the switch's upstream port, two levels up.
fn outer_port(card: &Card) -> Outcome<PathBuf> {
    if width(&card.function.join("max_link_width"))? > 1 {
        return Ok(card.function.clone());
    }
    let port = card.function.join("../..");
    if files::pci_id(&port.join("vendor")) == Some(INTEL_VENDOR) {
        Ok(port)
    } else {
        Err(Missing::unsupported("only the link inside the card is visible, not the slot's"))
    }
}

fn generation(file: &Path) -> Outcome<u32> {
    let speed = files::text(file)?;
    let rate = speed.split(' ').next().and_then(|rate| rate.parse::<f64>().ok());
    let mut generations = (1..).zip([2.5, 5.0, 8.0, 16.0, 32.0, 64.0]);
    generations
        .find(|&(_, known)| Some(known) == rate)
        .map(|g| g.0)
        .ok_or_else(|| files::garbled(file))
}

fn width(file: &Path) -> Outcome<u32> {
    let lanes = files::number(file)?;
    if (1..=32).contains(&lanes) { Ok(lanes) } else { Err(files::garbled(file)) }
}
