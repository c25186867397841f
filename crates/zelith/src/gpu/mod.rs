//! One GPU: its memory, its kernels, and what has been learned about them.

mod check;
mod harness;
mod host;
pub mod library;
mod memory;
mod packing;
mod product;
mod refusal;
mod routine;
mod select;
mod store;
mod target;
mod tuning;
mod weights;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use zelith_graph::PlanOptions;
use zelith_ir::{Module, Target};
use zelith_ops::Call;
use zelith_runtime::{Context, DeviceInfo, Kernel, Stream};

pub(crate) use harness::Harness;
pub(crate) use host::Source;
pub(crate) use memory::{ALIGNMENT, Memory};
pub(crate) use packing::Packing;
pub(crate) use product::is_factor_type;
use refusal::{Fitness, Refusal};
pub(crate) use routine::{Operands, Routine};
pub(crate) use select::{first_program, generate};
use store::TuningStore;
pub use target::design_target;
pub use tuning::{KernelTiming, Tuning};
pub(crate) use weights::Weight;

use crate::Result;
use crate::cache::{Cache, Once};

/// How many kernels, verdicts and routines a device remembers, of each.
const REMEMBERED: usize = 4096;

pub(crate) struct Gpu {
    pub stream: Arc<Stream>,
    pub target: Target,
    store: TuningStore,
    /// The operations on tensors that the host has run.
    pub host_ops: Mutex<BTreeSet<String>>,
    self_check: bool,
    kernels: Cache<Module, Arc<Once<Kernel>>>,
    verdicts: Cache<check::Probe, Arc<Once<Fitness>>>,
    /// `None` for a call that the host runs.
    routines: Cache<Call, Option<Arc<Routine>>>,
    generation: AtomicU64,
    weights: Mutex<weights::Uploaded>,
    /// Other libraries whose products compete with our kernels.
    libraries: Mutex<Vec<library::Offered>>,
}

impl Gpu {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            stream: Arc::new(context.stream()?),
            target: target::target_of(context.device())?,
            store: TuningStore::new(context.device()),
            self_check: std::env::var_os("ZELITH_SELF_CHECK").is_none_or(|value| value != "off"),
            kernels: Cache::new(REMEMBERED),
            verdicts: Cache::new(REMEMBERED),
            routines: Cache::new(REMEMBERED),
            generation: AtomicU64::new(0),
            weights: Mutex::default(),
            libraries: Mutex::default(),
            host_ops: Mutex::default(),
        })
    }

    pub fn context(&self) -> &Context {
        self.stream.context()
    }

    pub fn info(&self) -> &DeviceInfo {
        self.context().device().info()
    }

    pub fn plan_options(&self) -> PlanOptions {
        plan_options(&self.target, self.block_limit())
    }

    /// The most bytes in one allocation.
    pub fn block_limit(&self) -> usize {
        let limit = usize::try_from(self.info().max_allocation_bytes).unwrap_or(usize::MAX);
        limit - limit % ALIGNMENT
    }
}

/// How to plan for `target`, whose allocations are limited to `max_allocation` bytes.
pub(crate) fn plan_options(target: &Target, max_allocation: usize) -> PlanOptions {
    let mut options = PlanOptions::for_gpu(max_allocation);
    options.fused_rows = zelith_kernels::fused_rows(target);
    options
}
