//! The text in `/proc/PID/fdinfo/FD` for an open DRM node.

use std::collections::BTreeMap;

use crate::reading::Outcome;
use crate::{EngineClass, Missing, PciAddress};

/// How much of a file is read. A real one is about 1 KiB.
pub(super) const LIMIT: usize = 16 * 1024;

/// One engine class's lines. An inner `None` is a line that is there but garbled.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ClassLines {
    /// i915's busy time.
    nanoseconds: Option<Option<u64>>,
    /// xe's busy time.
    cycles: Option<Option<u64>>,
    total_cycles: Option<u64>,
    capacity: Option<Option<u64>>,
}

/// A busy counter and the clock that it is measured against.
#[derive(Debug, PartialEq)]
pub(super) struct Busy {
    pub(super) count: u64,
    pub(super) time: u64,
    pub(super) capacity: u32,
}

impl ClassLines {
    /// `read_at` is the time in nanoseconds, which i915 leaves to the reader.
    pub(super) fn busy(&self, read_at: u64) -> Outcome<Busy> {
        let busy = || {
            let (count, time) = match self.cycles {
                Some(cycles) => (cycles?, self.total_cycles?),
                None => (self.nanoseconds??, read_at),
            };
            let capacity = u32::try_from(self.capacity.unwrap_or(Some(1))?).ok()?;
            (capacity > 0).then_some(Busy { count, time, capacity })
        };
        busy().ok_or_else(|| Missing::invalid("an engine's lines in fdinfo are garbled"))
    }
}

/// One client's counters.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fdinfo {
    pub(super) pci: PciAddress,
    pub(super) client: u64,
    pub(super) classes: BTreeMap<EngineClass, ClassLines>,
    pub(super) vram: Outcome<u64>,
    pub(super) host: Outcome<u64>,
    pub(super) shared: Outcome<u64>,
}

/// A sum over memory regions, which one garbled line spoils.
#[derive(Default)]
struct Sum(Option<Option<u64>>);

impl Sum {
    fn add(&mut self, value: &str) {
        let so_far = self.0.unwrap_or(Some(0));
        self.0 = Some(so_far.zip(bytes(value)).and_then(|(a, b)| a.checked_add(b)));
    }

    fn finish(self) -> Outcome<u64> {
        let sum = self.0.ok_or_else(|| Missing::unsupported("fdinfo lists no such memory"))?;
        sum.ok_or_else(|| Missing::invalid("a memory line in fdinfo is garbled"))
    }
}

impl Fdinfo {
    /// A process's opens of a card, on a kernel whose fdinfo says nothing of them.
    pub(super) fn uncounted(pci: PciAddress, pid: u32) -> Self {
        let [vram, host, shared] = [(); 3].map(|()| Sum::default().finish());
        Self { pci, client: pid.into(), classes: BTreeMap::new(), vram, host, shared }
    }

    /// `None` if the text does not say which client it is about.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (mut pci, mut client) = (None, None);
        let mut classes = BTreeMap::<_, ClassLines>::new();
        let [mut vram, mut host, mut shared]: [Sum; 3] = Default::default();
        for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let Some(key) = key.strip_prefix("drm-") else { continue };
            let value = value.trim();
            let class = |prefix| key.strip_prefix(prefix).and_then(engine_class);
            if key == "pdev" {
                pci = value.parse().ok();
            } else if key == "client-id" {
                client = value.parse().ok();
            } else if let Some(class) = class("engine-") {
                let number = value.strip_suffix("ns").and_then(|n| n.trim_end().parse().ok());
                classes.entry(class).or_default().nanoseconds = Some(number);
            } else if let Some(class) = class("engine-capacity-") {
                classes.entry(class).or_default().capacity = Some(value.parse().ok());
            } else if let Some(class) = class("cycles-") {
                classes.entry(class).or_default().cycles = Some(value.parse().ok());
            } else if let Some(class) = class("total-cycles-") {
                classes.entry(class).or_default().total_cycles = value.parse().ok();
            } else if key.starts_with("shared-") {
                shared.add(value);
            } else if let Some(region) = key.strip_prefix("resident-") {
                match region.trim_end_matches(|c: char| c.is_ascii_digit()) {
                    "vram" | "local" => vram.add(value),
                    "system" | "gtt" => host.add(value),
                    _ => {}
                }
            }
        }
        let (vram, host, shared) = (vram.finish(), host.finish(), shared.finish());
        Some(Self { pci: pci?, client: client?, classes, vram, host, shared })
    }
}

/// The class that i915 or xe calls `name`, in fdinfo or in the PMU.
pub(super) fn engine_class(name: &str) -> Option<EngineClass> {
    Some(match name {
        "render" | "rcs" => EngineClass::Render,
        "compute" | "ccs" => EngineClass::Compute,
        "copy" | "bcs" => EngineClass::Copy,
        "video" | "vcs" => EngineClass::Media,
        "video-enhance" | "vecs" => EngineClass::MediaEnhance,
        "other" => EngineClass::Other,
        _ => return None,
    })
}

fn bytes(value: &str) -> Option<u64> {
    let (number, unit) = value.split_once(char::is_whitespace).unwrap_or((value, ""));
    let scale = match unit.trim_start() {
        "" => 1,
        "KiB" => 1 << 10,
        "MiB" => 1 << 20,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(scale)
}
