//! Collects launches into a program, and gives kernels their usual sizes.

use zelith_ir::{Error, Family, Target};
use zelith_ops::{DType, Layout};

use crate::program::{Buffer, Launch, Program};
use crate::recorder::Recorder;
use crate::tensor::Tensor;

/// The sub-group size for kernels with no needs of their own.
pub(crate) fn lanes(target: &Target) -> usize {
    let sizes = &target.subgroup_sizes;
    sizes.iter().copied().find(|&size| size >= 16).or(sizes.last().copied()).unwrap_or(16)
}

/// The work-group size for kernels with no needs of their own: a power of two.
pub(crate) fn group_size(target: &Target) -> usize {
    1 << target.max_work_group.clamp(lanes(target), 256).ilog2()
}

/// The most work-items of a work-group. Large registers leave room for half as many.
pub(crate) fn most_items(target: &Target, large_registers: bool) -> usize {
    target.max_work_group / if large_registers { 2 } else { 1 }
}

/// Whether its registers are half as wide as Xe2's.
pub(crate) fn has_narrow_registers(target: &Target) -> bool {
    matches!(target.family, Family::XeLp | Family::XeHpg)
}

pub(crate) fn unsupported(kernel: &str, feature: &str, target: &Target) -> Error {
    let [kernel, feature, target] = [kernel, feature, target.name].map(str::to_owned);
    Error::Unsupported { kernel, feature, target }
}

/// Collects the launches of a program for one target.
pub(crate) struct Generator<'t> {
    pub target: &'t Target,
    pub program: Program,
}

impl Generator<'_> {
    pub fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let layout = Layout::contiguous(dtype, shape);
        self.program.scratch.push(layout.packed_bytes().next_multiple_of(4));
        Tensor { buffer: Buffer::Scratch(self.program.scratch.len() - 1), layout }
    }

    pub fn lanes(&self) -> usize {
        lanes(self.target)
    }

    pub fn group_size(&self) -> usize {
        group_size(self.target)
    }

    /// A kernel with the usual work-group and sub-group sizes.
    pub fn kernel(&self, name: &str) -> Recorder {
        Recorder::new(name, self.target, self.group_size(), self.lanes())
    }

    pub fn launch(&mut self, k: &Recorder, groups: usize) -> Result<(), Error> {
        let groups = [groups as u32, 1, 1];
        self.program.launches.push(Launch {
            module: k.finish()?,
            groups,
            arguments: k.arguments(),
        });
        Ok(())
    }
}
