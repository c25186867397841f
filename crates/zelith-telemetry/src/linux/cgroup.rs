//! The root cgroup's account of VRAM, which xe keeps from Linux 6.14. It takes neither a render
//! node nor a card that is awake.

use std::path::Path;

use super::cards::Card;
use super::files;
use crate::{Device, Reading, Source};

pub(super) fn fill_memory(root: &Path, card: &Card, device: &mut Device) {
    // Only the root has this file. A container's own `dmem.current` is not the card's use.
    let Some(total) = sum(root, card, "dmem.capacity").filter(|&total| total > 0) else { return };
    device.memory_total_bytes.fill(Reading::new(Ok(total), Source::Sysfs));
    if let Some(used) = sum(root, card, "dmem.current").filter(|&used| used <= total) {
        device.memory_used_bytes.fill(Reading::new(Ok(used), Source::Sysfs));
    }
}

/// The sum of the card's lines, such as `drm/0000:03:00.0/vram0 4096`.
fn sum(root: &Path, card: &Card, file: &str) -> Option<u64> {
    let text = files::text(&root.join("sys/fs/cgroup").join(file)).ok()?;
    let prefix = format!("drm/{}/vram", card.pci);
    let regions = text.lines().filter(|line| line.starts_with(&prefix));
    let sizes = regions.map(|line| line.split_once(' ')?.1.parse::<u64>().ok());
    sizes.reduce(|sum, size| sum?.checked_add(size?))?
}
