//! Finds the cards, from files that wake none of them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use zelith_hardware::{INTEL_VENDOR, is_ponte_vecchio};

use super::files;
use crate::reading::Outcome;
use crate::snapshot::uuid_text;
use crate::{Kind, Missing, PciAddress, Reading, Source, product};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Driver {
    I915,
    Xe,
}

impl Driver {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::I915 => "i915",
            Self::Xe => "xe",
        }
    }
}

pub(super) struct Card {
    pub(super) pci: PciAddress,
    pub(super) id: Option<u16>,
    pub(super) driver: Driver,
    /// `/sys/class/drm/cardN`, where i915 keeps its files.
    pub(super) drm: PathBuf,
    /// The PCI function, where xe keeps its files.
    pub(super) function: PathBuf,
    /// The names of its files in `/dev/dri`, outside any container.
    nodes: Vec<String>,
    pub(super) access: Access,
    /// Whether SR-IOV shares it with virtual functions, whose work its own counters leave out.
    pub(super) has_guests: bool,
}

/// Whether a sample may touch a card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// It is idle, and is left alone so that it can suspend.
    Resting,
    Asleep,
}

/// Whose a node in `/dev/dri` is.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// An Intel card that is being read.
    Watched(PciAddress),
    Resting,
    Asleep,
    /// Another vendor's card, or none that sysfs lists.
    Other,
}

/// The minor device number of a node that has the name which the kernel gave it.
pub(super) fn minor_of(node: &str) -> Option<u32> {
    node.strip_prefix("card").or_else(|| node.strip_prefix("renderD"))?.parse().ok()
}

fn is_suspended(function: &Path) -> bool {
    let status = files::text(&function.join("power/runtime_status"));
    matches!(status.as_deref(), Ok("suspended" | "suspending"))
}

impl Card {
    fn at(drm: PathBuf) -> Option<Self> {
        let function = drm.join("device");
        let driver = match files::link_name(&function.join("driver"))?.as_str() {
            "i915" => Driver::I915,
            "xe" => Driver::Xe,
            _ => return None,
        };
        if files::pci_id(&function.join("vendor")).is_some_and(|vendor| vendor != INTEL_VENDOR) {
            return None;
        }
        Some(Self {
            pci: files::link_name(&function)?.parse().ok()?,
            id: files::pci_id(&function.join("device")),
            driver,
            nodes: files::names(&function.join("drm")),
            access: if is_suspended(&function) { Access::Asleep } else { Access::Read },
            has_guests: files::number::<u32>(&function.join("sriov_numvfs"))
                .is_ok_and(|count| count > 0),
            drm,
            function,
        })
    }

    pub(super) fn render_node(&self) -> Option<&str> {
        self.nodes.iter().map(String::as_str).find(|node| node.starts_with("renderD"))
    }

    pub(super) fn has_minor(&self, minor: u32) -> bool {
        self.nodes.iter().any(|node| minor_of(node) == Some(minor))
    }

    pub(super) fn drives_a_display(&self) -> bool {
        let says = |connector: &str, file, word| {
            files::text(&self.drm.join(connector).join(file)).as_deref() == Ok(word)
        };
        let mut connectors = files::names(&self.drm).into_iter().filter(|n| n.starts_with("card"));
        connectors.any(|name| says(&name, "enabled", "enabled") && says(&name, "dpms", "On"))
    }

    /// The kind as far as sysfs tells: only discrete cards have a hardware monitor.
    pub(super) fn kind(&self) -> Reading<Kind> {
        let has_monitor = self.function.join("hwmon").exists();
        let kind = has_monitor.then_some(Kind::Discrete).or(product::kind(self.id, self.pci));
        let unknown =
            || Missing::unsupported("sysfs does not say whether this GPU has its own memory");
        Reading::new(kind.ok_or_else(unknown), Source::Sysfs)
    }

    /// The UUID that Intel's drivers make from the PCI ids and the address.
    pub(super) fn uuid(&self) -> Outcome<String> {
        let from_driver = || Missing::unsupported("only Sysman knows this card's UUID");
        // A Max card's is a number in its chip.
        let id = self.id.filter(|&id| !is_ponte_vecchio(id)).ok_or_else(from_driver)?;
        let revision = files::pci_id(&self.function.join("revision")).ok_or_else(from_driver)?;
        let PciAddress { domain, bus, device, function } = self.pci;
        let mut uuid = [0; 16];
        uuid[..8].copy_from_slice(
            [INTEL_VENDOR, id, revision, domain as u16].map(u16::to_le_bytes).as_flattened(),
        );
        uuid[8..11].copy_from_slice(&[bus, device, function]);
        Ok(uuid_text(uuid))
    }
}

pub(super) struct Cards {
    pub(super) intel: Vec<Card>,
    /// For the minor number of each node of other vendors' cards, whether the card is asleep.
    others: HashMap<u32, bool>,
}

impl Cards {
    pub(super) fn discover(root: &Path) -> Self {
        let class = root.join("sys/class/drm");
        let mut cards = Self { intel: Vec::new(), others: HashMap::new() };
        for number in files::numbered(&files::names(&class), "card", "") {
            let drm = class.join(format!("card{number}"));
            match Card::at(drm.clone()) {
                Some(card) if cards.intel.iter().any(|known| known.pci == card.pci) => {}
                Some(card) => cards.intel.push(card),
                None => {
                    let asleep = is_suspended(&drm.join("device"));
                    let nodes = files::names(&drm.join("device/drm"));
                    cards.others.extend(nodes.iter().filter_map(|n| Some((minor_of(n)?, asleep))));
                }
            }
        }
        cards
    }

    pub(super) fn owner(&self, minor: Option<u32>) -> Owner {
        if let Some(card) = self.intel.iter().find(|card| minor.is_some_and(|m| card.has_minor(m)))
        {
            return match card.access {
                Access::Read => Owner::Watched(card.pci),
                Access::Resting => Owner::Resting,
                Access::Asleep => Owner::Asleep,
            };
        }
        // A name that sysfs lacks could be any card's.
        let any_asleep = || self.intel.iter().any(|card| card.access == Access::Asleep);
        let asleep = minor.and_then(|minor| self.others.get(&minor).copied());
        if asleep.unwrap_or_else(any_asleep) { Owner::Asleep } else { Owner::Other }
    }
}
