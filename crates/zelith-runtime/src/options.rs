//! A context's options.

use std::time::Duration;

use crate::Store;

/// The size past which the module cache drops its least recently used entries.
const MODULE_CACHE_BYTES: u64 = 1 << 30;

/// How a [`Context`](crate::Context) behaves.
#[derive(Clone, Debug)]
#[must_use]
pub struct ContextOptions {
    pub(crate) budget: Option<u64>,
    pub(crate) pool_limit: Option<u64>,
    pub(crate) large_buffers: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) module_cache: Option<Store>,
}

impl Default for ContextOptions {
    fn default() -> Self {
        Self {
            budget: None,
            pool_limit: None,
            large_buffers: false,
            timeout: None,
            module_cache: Store::in_cache("modules", MODULE_CACHE_BYTES),
        }
    }
}

impl ContextOptions {
    /// The most device and shared memory that the context may hold. Drivers accept more than they
    /// have, and then crash, so the default follows the memory that is free: the host's for an
    /// integrated GPU, and otherwise the device's. `u64::MAX` lifts the limit.
    pub fn budget(mut self, bytes: u64) -> Self {
        self.budget = Some(bytes);
        self
    }

    /// The most freed memory that the pool keeps for reuse. The default is a quarter of the
    /// device's memory.
    pub fn pool_limit(mut self, bytes: u64) -> Self {
        self.pool_limit = Some(bytes);
        self
    }

    /// Allows buffers past the device's allocation limit (4 GiB on Arc A), and builds modules
    /// with the 64-bit offsets that such buffers need.
    ///
    /// A kernel that was built without them refuses such a buffer. The driver must have
    /// `ZE_experimental_relaxed_allocation_limits`.
    pub fn large_buffers(mut self, enabled: bool) -> Self {
        self.large_buffers = enabled;
        self
    }

    /// A deadline for every wait that is given none of its own. The default is to wait for as
    /// long as the device is alive.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Where compiled modules are kept, or `None` to keep none. The default is 1 GiB in the
    /// `modules` folder of [`cache_dir`](crate::cache_dir).
    pub fn module_cache(mut self, store: Option<Store>) -> Self {
        self.module_cache = store;
        self
    }
}
