//! A decoded kernel.

use std::sync::Arc;

use crate::gpu::Generation;
use crate::isa::{self, Instruction};
use crate::variables::Variables;
use crate::{Gpu, KernelInfo};

/// A kernel that is ready to run.
pub struct Kernel {
    pub(crate) gpu: &'static Gpu,
    pub(crate) info: KernelInfo,
    /// In the order of their offsets.
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) variables: Arc<Variables>,
}

impl Kernel {
    pub(crate) fn new(
        gpu: &'static Gpu,
        info: KernelInfo,
        assembly: &str,
        variables: Arc<Variables>,
    ) -> Self {
        let instructions = isa::decode(assembly, gpu, info.execution_env.grf_count);
        Self { gpu, info, instructions, variables }
    }

    /// The index of the instruction that starts at that byte.
    pub(crate) fn index_at(&self, offset: i64) -> crate::Step<usize> {
        (self.instructions.binary_search_by_key(&offset, |it| it.offset.into()))
            .map_err(|_| format!("no instruction starts at {offset:#x}"))
    }

    /// Whether its threads run in pairs that share an instruction pointer.
    pub(crate) fn is_fused(&self) -> bool {
        self.gpu.generation == Generation::XeHpg
            && !self.info.execution_env.require_disable_eufusion
    }
}
