//! How many threads of a kernel fit on a core at once.

use serde::{Deserialize, Serialize};

use crate::dispatch::Dispatch;
use crate::gpu::MAX_LOCAL_BYTES;

const THREADS_PER_UNIT: u64 = 8;
/// A work-group's local memory is rounded up to one of these.
const LOCAL_KIB_SIZES: [u64; 11] = [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128];

/// What a work-group needs, and how much of the GPU the launch can fill.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Occupancy {
    /// Lanes in each thread.
    pub simd: u64,
    /// Registers of each thread.
    pub registers: u64,
    /// Threads in a work-group.
    pub threads_per_group: u64,
    /// Bytes of local memory for a work-group.
    pub local_bytes: u64,
    /// Threads that a core holds at once, as far as registers and local memory allow.
    pub threads_per_core: u64,
    /// Threads that it could hold with that many registers each.
    pub max_threads_per_core: u64,
    /// Cores that get any work-group.
    pub cores_used: u64,
    /// Cores of the GPU.
    pub cores: u64,
}

impl Occupancy {
    /// Work-groups that the whole GPU holds at once.
    pub(crate) fn resident_groups(&self) -> u64 {
        self.threads_per_core / self.threads_per_group * self.cores
    }

    pub(crate) fn new(dispatch: &Dispatch) -> Self {
        let (gpu, info) = (dispatch.kernel.gpu, &dispatch.kernel.info);
        let slots = gpu.units_per_core * THREADS_PER_UNIT;
        let max_threads_per_core = if info.has_large_register_file() { slots / 2 } else { slots };
        let threads_per_group = dispatch.threads_per_group() as u64;
        let local_bytes = dispatch.local_bytes as u64;
        let mut groups_per_core = max_threads_per_core / threads_per_group;
        if local_bytes > 0
            && let Some(kib) = LOCAL_KIB_SIZES.iter().find(|&kib| kib << 10 >= local_bytes)
        {
            groups_per_core = groups_per_core.min(MAX_LOCAL_BYTES as u64 / (kib << 10));
        }
        Self {
            simd: info.execution_env.simd_size as u64,
            registers: info.execution_env.grf_count as u64,
            threads_per_group,
            local_bytes,
            threads_per_core: groups_per_core * threads_per_group,
            max_threads_per_core,
            cores_used: gpu.cores.min(dispatch.groups()),
            cores: gpu.cores,
        }
    }
}
