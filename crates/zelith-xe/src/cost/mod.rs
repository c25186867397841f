//! What a launch executed, and the least time in which the GPU could do that.
//!
//! [`Cost`] is what `ZELITH_BRIDGE_COSTS` holds on each line. The format has version 1, and may
//! gain fields. Counts from a sample are estimates where work-groups differ, as in causal
//! attention, and so is their bound. See `docs/bridge.md`.

mod bound;
mod footprint;
mod occupancy;
mod sample;
mod tally;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Kernel;
use crate::dispatch::Dispatch;
use crate::gpu::Generation;
pub use crate::isa::Pipe;
use crate::isa::{Branch, Operation};
pub use bound::Bound;
use footprint::Footprint;
pub use occupancy::Occupancy;
pub(crate) use sample::Sample;
use tally::Event;
pub(crate) use tally::{Direction, Measurement, Tally};

/// The counts of one launch, over all its threads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cost {
    /// Of this format.
    pub version: u32,
    /// The kernel's name.
    pub kernel: String,
    /// The GPU, as Intel's compiler calls it.
    pub gpu: String,
    /// Work-groups in the launch.
    pub groups: u64,
    /// Those that ran. If they are fewer, the counts are scaled from them.
    pub groups_run: u64,
    /// False for a sample, and where work-groups may have spun waiting for each other.
    pub is_exact: bool,
    /// Instructions of every kind.
    pub instructions: u64,
    /// `dpas` and `dpasw`, less the compiler's dummies.
    pub dpas: u64,
    /// The `dpasw` among them.
    pub dpasw: u64,
    /// Instructions, by the pipe that takes them.
    pub pipes: BTreeMap<Pipe, u64>,
    /// The innermost loop with the most `dpas`.
    pub main_loop: Option<Loop>,
    /// Global memory.
    pub global: GlobalTraffic,
    /// Local memory.
    pub local: LocalTraffic,
    /// How many threads a core holds.
    pub occupancy: Occupancy,
    /// Bytes of registers that the compiler spilled, in each thread.
    pub spill_size: u64,
    /// Bytes moved to and from scratch memory, for spills and private arrays.
    pub scratch_bytes: u64,
    /// Whether execution units run in pairs. `None` on a GPU that has no pairs.
    pub eu_fusion: Option<bool>,
    /// Instructions that a thread sat through because only the other of its pair needed them.
    pub idle_instructions: u64,
    /// The least time.
    pub bound: Bound,
}

/// What a loop executed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Loop {
    /// Instructions of every kind.
    pub instructions: u64,
    /// As in [`Cost::dpas`].
    pub dpas: u64,
}

/// What messages asked of global memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GlobalTraffic {
    /// Bytes loaded.
    pub read_bytes: u64,
    /// Bytes stored, or changed atomically.
    pub written_bytes: u64,
    /// Bytes prefetched.
    pub prefetched_bytes: u64,
    /// The lines of 64 bytes that each load or store touched, summed.
    pub cache_lines: u64,
    /// The bytes of all those lines, each line counted once.
    pub distinct_bytes: u64,
}

/// What messages asked of local memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LocalTraffic {
    /// Bytes loaded.
    pub read_bytes: u64,
    /// Bytes stored, or changed atomically.
    pub written_bytes: u64,
    /// Passes over the banks, each of which gives one word in a pass.
    pub bank_passes: u64,
    /// The passes if no two words of a message had shared a bank.
    pub ideal_bank_passes: u64,
}

impl Cost {
    pub(crate) fn new(
        dispatch: &Dispatch,
        sample: &Sample,
        measurement: &Measurement,
        is_cooperative: bool,
    ) -> Self {
        let kernel = dispatch.kernel;
        let executions: Vec<u64> =
            measurement.executions.iter().map(|&n| n.round() as u64).collect();
        let mut pipes = BTreeMap::new();
        let (mut dpas, mut dpasw) = (0, 0);
        for (instruction, &count) in kernel.instructions.iter().zip(&executions) {
            *pipes.entry(instruction.pipe).or_default() += count;
            if let Operation::Dpas(matrix) = &instruction.operation {
                dpas += count;
                dpasw += if matrix.is_shared { count } else { 0 };
            }
        }
        let total = |event| measurement.total(event).round() as u64;
        let distinct_bytes = measurement.footprint.bytes(dispatch, sample.scale());
        let occupancy = Occupancy::new(dispatch);
        Self {
            version: 1,
            kernel: kernel.info.name.clone(),
            gpu: kernel.gpu.name.to_owned(),
            groups: dispatch.groups(),
            groups_run: sample.len() as u64,
            is_exact: sample.len() as u64 == dispatch.groups() && !is_cooperative,
            instructions: executions.iter().sum(),
            dpas,
            dpasw,
            pipes,
            main_loop: main_loop(kernel, &executions),
            global: GlobalTraffic {
                read_bytes: total(Event::GlobalRead),
                written_bytes: total(Event::GlobalWritten),
                prefetched_bytes: total(Event::GlobalPrefetched),
                cache_lines: total(Event::CacheLine),
                distinct_bytes,
            },
            local: LocalTraffic {
                read_bytes: total(Event::LocalRead),
                written_bytes: total(Event::LocalWritten),
                bank_passes: total(Event::BankPass),
                ideal_bank_passes: total(Event::IdealBankPass),
            },
            occupancy,
            spill_size: kernel.info.execution_env.spill_size as u64,
            scratch_bytes: total(Event::Scratch),
            eu_fusion: (kernel.gpu.generation == Generation::XeHpg).then(|| kernel.is_fused()),
            idle_instructions: total(Event::Idle),
            bound: Bound::new(dispatch, measurement, distinct_bytes),
        }
    }
}

fn main_loop(kernel: &Kernel, executions: &[u64]) -> Option<Loop> {
    let code = &kernel.instructions;
    let mut loops = Vec::new();
    for (end, instruction) in code.iter().enumerate() {
        if let Operation::Branch(
            Branch::Repeat { to: start, .. }
            | Branch::Jump(start)
            | Branch::Leave { until: start, .. },
        ) = instruction.operation
            && start <= end
        {
            let is_dpas = |&index: &usize| matches!(code[index].operation, Operation::Dpas(_));
            let dpas = (start..=end).filter(is_dpas).map(|index| executions[index]).sum();
            let instructions = executions[start..=end].iter().sum();
            loops.extend((dpas > 0).then_some((start..=end, Loop { instructions, dpas })));
        }
    }
    let innermost = loops.iter().filter(|(outer, _)| {
        let nests = |(inner, _): &(std::ops::RangeInclusive<usize>, Loop)| {
            inner != outer && outer.contains(inner.start()) && outer.contains(inner.end())
        };
        !loops.iter().any(nests)
    });
    innermost.map(|&(_, counts)| counts).max_by_key(|counts| counts.dpas)
}
