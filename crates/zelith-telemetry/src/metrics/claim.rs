//! Gives a device's counters to one measurement at a time.

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard};

use zelith_error::lock;
use zelith_runtime::{Context, Device};
use zelith_sys::*;

use crate::Missing;
use crate::reading::Outcome;
use crate::sysman::calls::check;

/// The setting that lets users other than root claim counters on Linux.
pub(super) const SYSCTL: &str = "dev.i915.perf_stream_paranoid=0 (dev.xe.observation_paranoid=0)";

/// The devices whose counters are in use. Level Zero forbids two threads to activate groups on one
/// device at once, and to deactivate a group under a running query.
static CLAIMED: Mutex<Vec<Device>> = Mutex::new(Vec::new());

pub(super) fn claimed() -> MutexGuard<'static, Vec<Device>> {
    lock(&CLAIMED)
}

/// The sole use of a device's counters, among all profilers of the process.
struct Claim(Device);

impl Claim {
    fn new(device: &Device) -> Outcome<Self> {
        let overlaps = |other: &Device| {
            let holds =
                |whole: &Device, part| whole.sub_devices().is_ok_and(|it| it.contains(part));
            other == device || holds(other, device) || holds(device, other)
        };
        let mut claimed = claimed();
        if claimed.iter().any(overlaps) {
            return Err(Missing::mistake("another measurement is using the device's counters"));
        }
        claimed.push(device.clone());
        Ok(Self(device.clone()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        claimed().retain(|device| *device != self.0);
    }
}

/// A group that is active on a context's device, until this is dropped.
pub(super) struct ActiveGroup {
    api: &'static Api,
    context: Context,
    _claim: Claim,
}

impl ActiveGroup {
    /// `group` is one of the context's device.
    pub(super) fn new(
        api: &'static Api,
        context: &Context,
        mut group: zet_metric_group_handle_t,
    ) -> Outcome<Self> {
        let (claim, device) = (Claim::new(context.device())?, context.device().as_raw());
        // SAFETY: the context is alive, and the group is of its device, which is claimed.
        check("zetContextActivateMetricGroups", unsafe {
            api.zetContextActivateMetricGroups(context.as_raw(), device, 1, &mut group)
        })?;
        Ok(Self { api, context: context.clone(), _claim: claim })
    }
}

impl Drop for ActiveGroup {
    fn drop(&mut self) {
        let (context, device) = (self.context.as_raw(), self.context.device().as_raw());
        // SAFETY: the context is alive, and the device is still claimed.
        unsafe { self.api.zetContextActivateMetricGroups(context, device, 0, null_mut()) };
    }
}
