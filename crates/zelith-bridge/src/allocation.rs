//! An allocation: an engine's memory, and what the driver knows of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use zelith_sys::*;

use crate::counters;
use crate::device::Device;
use crate::engine::{Memory, MemoryKind};
use crate::migration::Migration;

/// Queued work keeps the engine's memory alive, so an early free is reported instead of crashing.
pub struct Allocation {
    pub address: usize,
    pub size: usize,
    pub kind: MemoryKind,
    pub device: Option<(ze_device_handle_t, Arc<Device>)>,
    /// Declared before the memory, so that it ends first.
    pub migration: Option<Migration>,
    pub memory: Arc<dyn Memory>,
    /// Bytes counted against the device.
    pub charged: u64,
    /// A context's first device allocation, made without the hint against compression.
    pub is_compressed: bool,
    /// Intel's driver would cut it from a pool, whose compression no hint changes.
    pub is_pooled: bool,
    pub is_freed: AtomicBool,
}

impl Allocation {
    pub fn new(kind: MemoryKind, memory: Arc<dyn Memory>, size: usize) -> Self {
        let address = memory.address();
        Self {
            address,
            size,
            kind,
            device: None,
            migration: None,
            memory,
            charged: 0,
            is_compressed: false,
            is_pooled: false,
            is_freed: AtomicBool::new(false),
        }
    }

    pub fn end(&self) -> usize {
        self.address + self.size
    }

    pub fn is_freed(&self) -> bool {
        self.is_freed.load(SeqCst)
    }

    /// Whether this is device memory of another card than `device`'s.
    pub fn is_peer_of(&self, device: &Device) -> bool {
        self.kind == MemoryKind::Device
            && self.device.as_ref().is_some_and(|(_, own)| own.card.index != device.card.index)
    }

    pub fn release(&self) {
        self.is_freed.store(true, SeqCst);
        self.account(-1);
    }

    pub fn account(&self, sign: i64) {
        counters::adjust("live_objects", sign);
        if let Some((_, device)) = &self.device {
            counters::adjust("device_bytes", sign * self.charged as i64);
            device.allocated_bytes.fetch_add((sign * self.charged as i64) as u64, SeqCst);
        }
    }
}
