//! The `cpu` engine: Intel's OpenCL CPU runtime runs the kernels. A stream does each command at
//! once, on its queue's thread.

mod arena;
mod opencl;

use std::alloc::Layout;
use std::any::Any;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use arena::Arena;
use zelith_lanes::Machine;

use super::{
    Command, Description, Engine, Error, Marker, Memory, MemoryKind, Program, Result, Stream,
    Transfer, cache, interpreter,
};

/// What runs the kernels: the OpenCL runtime, or the interpreter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kernels {
    Compiled,
    Interpreted,
}

pub struct Cpu {
    kernels: Kernels,
    /// What fresh device memory holds.
    fresh_byte: u8,
    description: Description,
    arena: Arc<Arena>,
}

/// A field of the first processor in `/proc/cpuinfo`, or nothing.
fn processor(field: &str) -> &'static str {
    static INFO: LazyLock<String> =
        LazyLock::new(|| std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default());
    let mut fields = INFO.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(name, _)| name.trim() == field).map_or("", |(_, value)| value.trim())
}

fn describe() -> Description {
    // SAFETY: `sysconf` only reads the system's settings.
    let setting = |name| unsafe { libc::sysconf(name) }.max(0) as u64;
    Description {
        name: processor("model name").into(),
        vendor_id: if processor("vendor_id") == "AuthenticAMD" { 0x1022 } else { 0x8086 },
        compute_units: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        clock_mhz: processor("cpu MHz").parse().unwrap_or(0.0) as u32,
        memory_bytes: setting(libc::_SC_PHYS_PAGES) * setting(libc::_SC_PAGESIZE),
        cache_bytes: processor("cache size").trim_end_matches(" KB").parse::<u64>().unwrap_or(0)
            << 10,
        local_memory_bytes: 256 << 10,
        max_group_size: 1024,
        subgroup_sizes: vec![8, 16, 32],
        cooperative_matrices: false,
    }
}

impl Cpu {
    pub fn new(kernels: Kernels, fresh_byte: u8) -> Result<Self> {
        Ok(Self { kernels, fresh_byte, description: describe(), arena: Arena::new()? })
    }

    /// Where the CPU can reach what a client's address names.
    pub fn reach(&self, address: usize) -> *mut u8 {
        self.arena.reach(address)
    }
}

fn compile(spirv: &[u32]) -> Result<opencl::Program> {
    // A binary holds machine code, made by one runtime for one kind of processor.
    let runtime = opencl::library_path();
    let key = [
        runtime.as_encoded_bytes(),
        processor("model name").as_bytes(),
        bytemuck::cast_slice(spirv),
    ];
    cache::load_or_build(&key, opencl::Program::from_binary, || opencl::Program::from_spirv(spirv))
}

impl Engine for Cpu {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Box<dyn Memory>> {
        if kind == MemoryKind::Device {
            return self.arena.allocate(size, self.fresh_byte);
        }
        let layout = Layout::from_size_align(size, 4096).map_err(|_| Error::OutOfMemory)?;
        // SAFETY: the size is never 0.
        match unsafe { std::alloc::alloc(layout) } as usize {
            0 => Err(Error::OutOfMemory),
            address => Ok(Box::new(HostMemory { address, owned: Some(layout) })),
        }
    }

    fn pin(&self, address: usize, _: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HostMemory { address, owned: None }))
    }

    fn import(&self, file: BorrowedFd<'_>, offset: u64, size: usize) -> Result<Box<dyn Memory>> {
        self.arena.import(file, offset, size)
    }

    fn is_device_address(&self, address: usize) -> bool {
        self.arena.contains(address)
    }

    fn build(&self, spirv: &[u32]) -> Result<Box<dyn Program>> {
        if self.kernels == Kernels::Interpreted {
            return Ok(Box::new(interpreter::Program::new(spirv)?));
        }
        Ok(Box::new(compile(&crate::spirv::cpu_runtime::adapt(spirv).map_err(Error::Build)?)?))
    }

    fn load(&self, spirv: &[u32], binary: &[u8]) -> Result<Box<dyn Program>> {
        if self.kernels == Kernels::Interpreted {
            return self.build(spirv);
        }
        Ok(Box::new(opencl::Program::from_binary(binary)?))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CpuStream {
            arena: self.arena.clone(),
            queue: None,
            machine: Machine::default(),
        }))
    }
}

struct HostMemory {
    address: usize,
    /// `None` for the client's own pages.
    owned: Option<Layout>,
}

impl Memory for HostMemory {
    fn address(&self) -> usize {
        self.address
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Some(layout) = self.owned {
            // SAFETY: `allocate` got this address for this layout.
            unsafe { std::alloc::dealloc(self.address as *mut u8, layout) };
        }
    }
}

struct CpuStream {
    arena: Arc<Arena>,
    /// Made by the first launch.
    queue: Option<opencl::Queue>,
    machine: Machine,
}

impl Stream for CpuStream {
    fn enqueue(&mut self, command: &Command) -> Result<()> {
        let reach = |address| self.arena.reach(address);
        match command {
            Command::Launch(launch) => {
                let kernel: &dyn Any = &*launch.kernel;
                let mut run =
                    || match (kernel.downcast_ref::<interpreter::Kernel>(), &mut self.queue) {
                        (Some(kernel), _) => kernel.run(&mut self.machine, launch, reach),
                        (None, Some(queue)) => queue.run(launch, reach),
                        (None, absent) => absent.insert(opencl::Queue::new()?).run(launch, reach),
                    };
                return if launch.indirect_access { self.arena.unguarded(run) } else { run() };
            }
            &Command::Copy(Transfer {
                destination,
                destination_pitch,
                source,
                source_pitch,
                width,
                rows,
            }) => {
                for row in 0..rows {
                    // SAFETY: the driver checked the rows that lie in its allocations, and the
                    // client vouches for its own memory.
                    unsafe {
                        reach(destination + row * destination_pitch)
                            .copy_from(reach(source + row * source_pitch), width)
                    };
                }
            }
            Command::Fill { destination, pattern, size } => {
                let page = pattern.repeat(4096 / pattern.len());
                for done in (0..*size).step_by(page.len()) {
                    // SAFETY: the driver checked that the range lies in an allocation.
                    unsafe {
                        reach(destination + done)
                            .copy_from(page.as_ptr(), page.len().min(size - done))
                    };
                }
            }
        }
        Ok(())
    }

    fn mark(&mut self, _: bool) -> Result<Box<dyn Marker>> {
        Ok(Box::new(Passed(Instant::now())))
    }
}

struct Passed(Instant);

impl Marker for Passed {
    fn is_reached(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn time(&self) -> Result<Instant> {
        Ok(self.0)
    }
}
