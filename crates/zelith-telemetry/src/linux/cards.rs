//! Finds the cards, from files that wake none of them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{files, names};
use crate::{Kind, Missing, PciAddress, Reading, Source};

pub(super) const INTEL: u16 = 0x8086;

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
    /// The names of its files in `/dev/dri`.
    nodes: Vec<String>,
    pub(super) asleep: bool,
}

impl Card {
    fn at(drm: PathBuf) -> Option<Self> {
        let function = drm.join("device");
        let driver = match files::link_name(&function.join("driver"))?.as_str() {
            "i915" => Driver::I915,
            "xe" => Driver::Xe,
            _ => return None,
        };
        if files::pci_id(&function.join("vendor")).is_some_and(|vendor| vendor != INTEL) {
            return None;
        }
        let status = files::text(&function.join("power/runtime_status"));
        Some(Self {
            pci: files::link_name(&function)?.parse().ok()?,
            id: files::pci_id(&function.join("device")),
            driver,
            nodes: files::names(&function.join("drm")),
            asleep: matches!(status.as_deref(), Ok("suspended" | "suspending")),
            drm,
            function,
        })
    }

    pub(super) fn render_node(&self) -> Option<&str> {
        self.nodes.iter().map(String::as_str).find(|node| node.starts_with("renderD"))
    }

    /// The kind as far as sysfs tells: only discrete cards have a hardware monitor.
    pub(super) fn kind(&self) -> Reading<Kind> {
        let kind =
            if self.id.is_some_and(names::is_discrete) || self.function.join("hwmon").exists() {
                Ok(Kind::Discrete)
            } else if self.pci.is_processor_graphics() {
                Ok(Kind::Integrated)
            } else {
                Err(Missing::unsupported("sysfs does not say whether this GPU has its own memory"))
            };
        Reading::new(kind, Source::Sysfs)
    }
}

pub(super) struct Cards {
    pub(super) intel: Vec<Card>,
    /// For each node in `/dev/dri`, whether it belongs to an Intel card that is awake.
    readable: HashMap<String, bool>,
}

impl Cards {
    pub(super) fn discover(root: &Path) -> Self {
        let class = root.join("sys/class/drm");
        let mut cards = Self { intel: Vec::new(), readable: HashMap::new() };
        for number in files::numbered(&files::names(&class), "card", "") {
            let name = format!("card{number}");
            let drm = class.join(&name);
            let (nodes, readable) = match Card::at(drm.clone()) {
                Some(card) => {
                    let found = (card.nodes.clone(), !card.asleep);
                    if cards.intel.iter().all(|known| known.pci != card.pci) {
                        cards.intel.push(card);
                    }
                    found
                }
                None => (files::names(&drm.join("device/drm")), false),
            };
            cards.readable.extend(nodes.into_iter().chain([name]).map(|node| (node, readable)));
        }
        cards
    }

    /// Whether the fdinfo of an open `node` is of interest and can be read without waking a card.
    pub(super) fn may_read(&self, node: &str) -> bool {
        // A container may rename a node, which could then be any card's.
        let all_awake = || self.intel.iter().all(|card| !card.asleep);
        self.readable.get(node).copied().unwrap_or_else(all_awake)
    }
}
