//! The `xe` engine: Intel's compiler builds each module, and [`zelith_xe`] executes the machine
//! code. Memory and copies are those of the `cpu` engine.

mod program;

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_xe::{Allocation, Gpu};

use super::cpu::{Cpu, Kernels};
use super::{
    Argument, Command, Description, Engine, Error, Launch, Marker, Memory, MemoryKind, POISON,
    Result, Stream,
};
use crate::settings::{number, variable};
pub(crate) use program::Program;

pub(crate) const NAME: &str = "xe";

/// The exact extent of everything that is allocated, by address.
type Allocations = Arc<Mutex<BTreeMap<usize, Allocation>>>;

struct Xe {
    host: Cpu,
    allocations: Allocations,
    sample: Option<usize>,
}

pub(super) fn open() -> Result<Arc<dyn Engine>> {
    let sample = match variable("ZELITH_BRIDGE_SAMPLE").as_str() {
        "" => None,
        text => Some(number(text).ok_or_else(|| {
            Error::Unavailable(format!(
                "ZELITH_BRIDGE_SAMPLE: `{text}` is no number of work-groups"
            ))
        })?),
    };
    // Intel's driver loads its compiler as it starts too, and clients look there for its version.
    zelith_xe::compiler_identity().map_err(|error| Error::Unavailable(error.to_string()))?;
    // Groups that are left out write nothing, and poison in their place would send the next
    // kernels down their paths for NaN.
    let host = Cpu::new(Kernels::Interpreted, if sample.is_some() { 0 } else { POISON })?;
    Ok(Arc::new(Xe { host, allocations: Allocations::default(), sample }))
}

/// The GPU behind a profile.
pub(crate) fn gpu(profile: &str) -> Result<&'static Gpu> {
    Gpu::named(profile).ok_or_else(|| {
        let names: Vec<&str> = Gpu::ALL.iter().map(|gpu| gpu.name).collect();
        Error::Unavailable(format!("the engine xe runs only the profiles {}", names.join(", ")))
    })
}

impl Xe {
    fn track(&self, memory: Box<dyn Memory>, bytes: usize) -> Box<dyn Memory> {
        let address = memory.address();
        let host = self.host.reach(address) as usize;
        lock(&self.allocations)
            .insert(address, Allocation { address: address as u64, bytes, host });
        Box::new(Tracked { memory, allocations: self.allocations.clone() })
    }
}

fn needs_target<T>() -> Result<T> {
    Err(Error::Unavailable("the engine xe builds only for a profile".into()))
}

impl Engine for Xe {
    fn description(&self) -> &Description {
        self.host.description()
    }

    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Box<dyn Memory>> {
        Ok(self.track(self.host.allocate(kind, size)?, size))
    }

    fn pin(&self, address: usize, size: usize) -> Result<Box<dyn Memory>> {
        Ok(self.track(self.host.pin(address, size)?, size))
    }

    fn import(&self, file: BorrowedFd<'_>, offset: u64, size: usize) -> Result<Box<dyn Memory>> {
        Ok(self.track(self.host.import(file, offset, size)?, size))
    }

    fn is_device_address(&self, address: usize) -> bool {
        self.host.is_device_address(address)
    }

    fn build(&self, _: &[u32]) -> Result<Box<dyn super::Program>> {
        needs_target()
    }

    fn load(&self, _: &[u32], _: &[u8]) -> Result<Box<dyn super::Program>> {
        needs_target()
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        let (host, allocations) = (self.host.stream()?, self.allocations.clone());
        Ok(Box::new(XeStream { host, allocations, sample: self.sample }))
    }
}

struct Tracked {
    memory: Box<dyn Memory>,
    allocations: Allocations,
}

impl Memory for Tracked {
    fn address(&self) -> usize {
        self.memory.address()
    }

    fn export(&self) -> Result<(RawFd, u64)> {
        self.memory.export()
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        lock(&self.allocations).remove(&self.address());
    }
}

struct XeStream {
    host: Box<dyn Stream>,
    allocations: Allocations,
    sample: Option<usize>,
}

impl XeStream {
    /// The allocations that the arguments point into, or all if the kernel may follow pointers.
    fn reachable(&self, launch: &Launch) -> Vec<Allocation> {
        let allocations = lock(&self.allocations);
        if launch.indirect_access {
            return allocations.values().copied().collect();
        }
        let holding = |argument: &Argument| match *argument {
            Argument::Pointer(address @ 1..) => Some(*allocations.range(..=address).next_back()?.1),
            _ => None,
        };
        launch.arguments.iter().filter_map(holding).collect()
    }
}

impl Stream for XeStream {
    fn enqueue(&mut self, command: &Command) -> Result<()> {
        let Command::Launch(launch) = command else { return self.host.enqueue(command) };
        let kernel: &program::Kernel = launch.kernel_as()?;
        kernel.run(launch, &self.reachable(launch), self.sample)
    }

    fn mark(&mut self, timed: bool) -> Result<Box<dyn Marker>> {
        self.host.mark(timed)
    }
}
