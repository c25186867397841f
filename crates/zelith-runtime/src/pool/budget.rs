//! How much device and shared memory a context may hold.
//!
//! Drivers do not refuse what they cannot back. An integrated GPU offers nearly all of the host's
//! memory, whoever else is using it, and an Arc B takes more than it has. The cost comes later, as
//! swapping or a killed process.

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use zelith_sys::*;

use super::host_memory;
use crate::{
    Result,
    ffi::{Caller, call},
    handles::RawContext,
};

/// A smaller request is held against the last measurement, unless that would refuse it.
const WORTH_MEASURING: u64 = 1 << 20;

pub(super) enum Budget {
    /// The user's own figure.
    Fixed(u64),
    /// Follows the memory that is free.
    Measured { most_free: AtomicU64, last_limit: AtomicU64 },
}

impl Budget {
    pub fn new(chosen: Option<u64>) -> Self {
        match chosen {
            Some(bytes) => Self::Fixed(bytes),
            None => Self::Measured { most_free: AtomicU64::new(0), last_limit: AtomicU64::new(0) },
        }
    }

    /// The limit for a context that holds `held` bytes, and asks for `request` more.
    pub fn limit_for(&self, context: &RawContext, held: u64, request: u64) -> Result<u64> {
        match self.last_limit() {
            last if request < WORTH_MEASURING && held.saturating_add(request) <= last => Ok(last),
            _ => self.measure(context, held),
        }
    }

    pub fn last_limit(&self) -> u64 {
        match self {
            Self::Fixed(bytes) => *bytes,
            Self::Measured { last_limit, .. } => last_limit.load(Relaxed),
        }
    }

    /// The limit now, for a context that holds `held` bytes.
    pub fn measure(&self, context: &RawContext, held: u64) -> Result<u64> {
        let Self::Measured { most_free, last_limit } = self else { return Ok(self.last_limit()) };
        let mut limit = match context.device.info().memory_bytes {
            0 => u64::MAX,
            total => total,
        };
        if let Some(free) = free_bytes(context)? {
            // Memory that is held but not yet touched still counts as free, so the sum alone would
            // grow with each allocation.
            let most_free = most_free.fetch_max(free, Relaxed).max(free);
            limit = limit.min(held.saturating_add(free)).min(most_free);
        }
        last_limit.store(limit, Relaxed);
        Ok(limit)
    }
}

/// What no process has taken of the memory that the device allocates from, if anything tells.
fn free_bytes(context: &RawContext) -> Result<Option<u64>> {
    let device = &context.device;
    if device.info().integrated && cfg!(target_os = "linux") {
        return Ok(host_memory::available(Path::new("/")));
    }
    if !device.driver_info().has_extension(ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME) {
        return Ok(None);
    }
    let mut usable = ze_device_usablemem_size_ext_properties_t {
        // A driver that skips the structure sets no limit.
        currUsableMemSize: u64::MAX,
        ..Default::default()
    };
    let mut properties =
        ze_device_properties_t { pNext: (&raw mut usable).cast(), ..Default::default() };
    // SAFETY: devices live as long as the process, and the chained structure outlives the call.
    unsafe { call!(context, zeDeviceGetProperties(device.as_raw(), &mut properties)) }?;
    Ok(Some(usable.currUsableMemSize))
}
