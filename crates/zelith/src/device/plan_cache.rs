//! What a device keeps for operations on its tensors.

use std::sync::Arc;

use zelith_graph::CpuExecutor;
use zelith_ops::DType;

use crate::cache::Cache;
use crate::schedule::Prepared;

/// How many pairs of an operation and its operands' shapes a device keeps ready.
const REMEMBERED: usize = 4096;

pub(crate) struct PlanCache {
    pub prepared: Cache<PlanKey, Arc<Prepared>>,
    pub cpu: CpuExecutor,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct PlanKey {
    /// The operation's name, and those of its arguments that are not tensors.
    pub operation: String,
    pub operands: Vec<(DType, Vec<usize>)>,
    pub generation: u64,
}

impl Default for PlanCache {
    fn default() -> Self {
        Self { prepared: Cache::new(REMEMBERED), cpu: CpuExecutor::new() }
    }
}
