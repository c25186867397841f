//! Which metric group is active on each card.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use zelith_error::lock;

use super::Group;
use crate::counters;
use crate::device::Device;

/// The group that each card is counting.
static ACTIVE: Mutex<BTreeMap<usize, Arc<Group>>> = Mutex::new(BTreeMap::new());

pub(super) fn set(device: &Device, group: Option<Arc<Group>>) {
    let mut active = lock(&ACTIVE);
    let before = active.len();
    active.remove(&device.card.index);
    active.extend(group.map(|group| (device.card.index, group)));
    counters::adjust("active_metric_groups", active.len() as i64 - before as i64);
}

pub(super) fn is_active(device: &Device, group: &Arc<Group>) -> bool {
    lock(&ACTIVE).get(&device.card.index).is_some_and(|active| Arc::ptr_eq(active, group))
}
