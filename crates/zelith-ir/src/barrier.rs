//! Barriers, whole and split.

use spirv::{Capability, MemorySemantics, Op, Scope};

use crate::{Family, Kernel};

impl Kernel {
    /// Waits for the whole work-group, and makes its writes to local memory visible to it.
    pub fn barrier(&self) {
        self.synchronize(Op::ControlBarrier, Scope::Workgroup, MemorySemantics::WORKGROUP_MEMORY);
    }

    /// As [`Kernel::barrier`], for the work-group's writes to global memory too.
    pub fn global_barrier(&self) {
        let memory = MemorySemantics::WORKGROUP_MEMORY | MemorySemantics::CROSS_WORKGROUP_MEMORY;
        self.synchronize(Op::ControlBarrier, Scope::Workgroup, memory);
    }

    /// As [`Kernel::barrier`], within the sub-group.
    pub fn subgroup_barrier(&self) {
        self.synchronize(Op::ControlBarrier, Scope::Subgroup, MemorySemantics::WORKGROUP_MEMORY);
    }

    /// Signals a work-group barrier and goes on. It orders no memory: it keeps sub-groups in step.
    pub fn barrier_arrive(&self) {
        self.split_barrier(Op::ControlBarrierArriveINTEL);
    }

    /// Waits until the whole work-group has called [`Kernel::barrier_arrive`].
    pub fn barrier_wait(&self) {
        self.split_barrier(Op::ControlBarrierWaitINTEL);
    }

    fn split_barrier(&self, op: Op) {
        self.require(matches!(self.target().family, Family::XeHpg | Family::Xe2), "split barriers");
        let capability = Capability::SplitBarrierINTEL as u32;
        self.emitter().need_extension("SPV_INTEL_split_barrier", capability);
        self.synchronize(op, Scope::Workgroup, MemorySemantics::empty());
    }

    fn synchronize(&self, op: Op, scope: Scope, memory: MemorySemantics) {
        let order = match op {
            Op::ControlBarrierArriveINTEL => MemorySemantics::RELEASE,
            Op::ControlBarrierWaitINTEL => MemorySemantics::ACQUIRE,
            _ => MemorySemantics::SEQUENTIALLY_CONSISTENT,
        };
        let scope = self.word(scope as usize);
        self.statement(op, &[scope, scope, self.word((memory | order).bits() as usize)]);
    }
}
