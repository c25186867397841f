//! What is known of a suspended card.

use std::path::Path;

use zelith_hardware::{ARC_A770, Aperture, Product};

use super::cards::Card;
use super::{cgroup, clocks, files};
use crate::record::Record;
use crate::{Cause, Device, Missing, Reading, Source, State};

fn sysfs<T>(value: T) -> Reading<T> {
    Reading::new(Ok(value), Source::Sysfs)
}

/// A suspended card, from files that do not wake it. `has_run` says that it was awake at some
/// time since the previous sample.
pub(super) fn suspended(root: &Path, card: &Card, has_run: bool) -> Device {
    let why = Missing::new(Cause::Asleep, "the card is suspended, and reading it would wake it");
    let mut device = Device { state: State::Suspended, ..Device::unknown(&why) };
    if !has_run {
        (device.utilization_percent, device.engines) = (sysfs(0.0), sysfs(Vec::new()));
    }
    if let Some(hardware_max) = clocks::i915_highest_mhz(card) {
        device.frequency_max_mhz = sysfs(hardware_max);
    }
    cgroup::fill_memory(root, card, &mut device);
    if let Some(total) = card.id.and_then(|id| sold_with(id, aperture_bytes(card))) {
        device.memory_total_bytes.fill(sysfs(total));
    }
    device
}

/// The bytes of memory that a product is sold with. The driver reports a little less.
fn sold_with(id: u16, aperture: Option<u64>) -> Option<u64> {
    if id == ARC_A770 {
        // It comes in two sizes, and Resizable BAR makes the aperture just as large.
        return aperture.filter(|bytes| [8 << 30, 16 << 30].contains(bytes));
    }
    let gibibytes = Product::with_id(id)?.gibibytes;
    (gibibytes > 0).then_some(gibibytes << 30)
}

fn aperture_bytes(card: &Card) -> Option<u64> {
    let resources = files::text(&card.function.join("resource")).ok()?;
    Some(Aperture::parse(&resources)?.bytes)
}
