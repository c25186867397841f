//! What executes the work. An engine knows nothing of Level Zero: the driver checks every call,
//! rewrites the SPIR-V, orders the commands and keeps the events.

mod cache;
mod cpu;
pub mod cuda;
mod interpreter;
pub(crate) mod xe;

use std::any::Any;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use cpu::Kernels;

/// The name of the engine that interprets SPIR-V.
pub(crate) const INTERPRETER: &str = "interpreter";

/// Fills fresh device memory. It reads as NaN in every float type and as -1 in every integer.
pub const POISON: u8 = 0xFF;

/// Why an engine could not do something.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The engine cannot start on this machine, or lacks the feature.
    #[error("{0}")]
    Unavailable(String),
    /// An allocation failed.
    #[error("out of memory")]
    OutOfMemory,
    /// A module did not build. Holds the build log.
    #[error("{0}")]
    Build(String),
    /// Work failed. The driver prints the message and treats the device as lost from then on.
    #[error("{0}")]
    Failed(String),
}

/// The result of an engine call.
pub type Result<T> = std::result::Result<T, Error>;

/// Starts the engine that `ZELITH_BRIDGE` calls `name`.
pub fn open(name: &str) -> Result<Arc<dyn Engine>> {
    match name {
        "cpu" => Ok(Arc::new(cpu::Cpu::new(Kernels::Compiled, POISON)?)),
        INTERPRETER => Ok(Arc::new(cpu::Cpu::new(Kernels::Interpreted, POISON)?)),
        xe::NAME => xe::open(),
        cuda::NAME => cuda::open(),
        _ => Err(Error::Unavailable(format!(
            "there is no engine `{name}`; the engines are cpu, interpreter, xe and cuda"
        ))),
    }
}

/// The engine as it is: what the `native` profile reports.
#[derive(Clone, Debug)]
pub struct Description {
    /// The processor's or card's own name.
    pub name: String,
    /// PCI vendor id.
    pub vendor_id: u32,
    /// Cores or multiprocessors.
    pub compute_units: u32,
    /// Highest clock rate.
    pub clock_mhz: u32,
    /// Size of device memory.
    pub memory_bytes: u64,
    /// Size of the last-level cache.
    pub cache_bytes: u64,
    /// Most local memory that one work-group may use.
    pub local_memory_bytes: u32,
    /// Most work-items in one work-group.
    pub max_group_size: u32,
    /// Sub-group sizes, smallest first.
    pub subgroup_sizes: Vec<u32>,
    /// The engine itself runs 16×16×16 cooperative matrices in sub-groups of 32, so the driver
    /// leaves those in the SPIR-V.
    pub cooperative_matrices: bool,
}

/// Who can reach an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// The device alone. Starts filled with [`POISON`].
    Device,
    /// Pinned host memory, which kernels reach at the same address.
    Host,
    /// Migrates between the two.
    Shared,
}

/// One per process and engine name, shared by every device that names it. Any thread may call it.
pub trait Engine: Send + Sync {
    /// The engine's own limits.
    fn description(&self) -> &Description;

    /// Allocates `size` bytes (never 0), aligned to at least 256.
    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Box<dyn Memory>>;

    /// Makes the caller's pages usable as [`MemoryKind::Host`], at the same address. The driver
    /// pins a region once, however many contexts map it.
    fn pin(&self, address: usize, size: usize) -> Result<Box<dyn Memory>>;

    /// Maps device memory that another process gave out with [`Memory::export`].
    fn import(&self, _file: BorrowedFd<'_>, _offset: u64, _size: usize) -> Result<Box<dyn Memory>> {
        Err(no_sharing())
    }

    /// Whether only device memory, allocated or not, can have this address.
    fn is_device_address(&self, _address: usize) -> bool {
        false
    }

    /// Builds rewritten SPIR-V, whose specialization constants are already plain constants.
    fn build(&self, spirv: &[u32]) -> Result<Box<dyn Program>>;

    /// Loads what [`Program::binary`] gave for the same `spirv`. The driver has checksummed it.
    fn load(&self, spirv: &[u32], binary: &[u8]) -> Result<Box<dyn Program>>;

    /// A stream for one queue or immediate list. Streams run independently of each other.
    fn stream(&self) -> Result<Box<dyn Stream>>;
}

fn no_sharing() -> Error {
    Error::Unavailable("this engine cannot share memory between processes".into())
}

/// An allocation, freed on drop.
pub trait Memory: Send + Sync {
    /// The address that the client sees, and that commands name.
    fn address(&self) -> usize;

    /// The file and offset that hold these bytes. The descriptor stays the engine's.
    fn export(&self) -> Result<(RawFd, u64)> {
        Err(no_sharing())
    }
}

/// A built module.
pub trait Program: Send + Sync {
    /// Bytes from which [`Engine::load`] makes the same program without compiling SPIR-V.
    fn binary(&self) -> Result<Vec<u8>>;

    /// The entry point of that name. It stays usable after the program is dropped.
    fn kernel(&self, name: &str) -> Result<Arc<dyn Kernel>>;
}

/// An entry point. Its engine gets its own type back by upcasting to [`Any`].
pub trait Kernel: Any + Send + Sync {}

/// The value of one kernel parameter.
#[derive(Clone, Debug)]
pub enum Argument {
    /// An address in global memory, or 0.
    Pointer(usize),
    /// A scalar, vector or structure, by value.
    Value(Box<[u8]>),
    /// That many bytes of local memory, for a `Workgroup` pointer.
    Local(usize),
}

/// One run of a kernel.
#[derive(Clone)]
pub struct Launch {
    /// What to run.
    pub kernel: Arc<dyn Kernel>,
    /// Work-groups in each dimension; none is 0.
    pub group_count: [u32; 3],
    /// Work-items in each dimension of a work-group.
    pub group_size: [u32; 3],
    /// One for each parameter of the rewritten kernel, already checked against its type.
    pub arguments: Vec<Argument>,
    /// The kernel may follow pointers that it reads from memory.
    pub indirect_access: bool,
}

impl Launch {
    /// The kernel as its engine's own type.
    fn kernel_as<T: Kernel>(&self) -> Result<&T> {
        downcast(&*self.kernel, "kernel")
    }
}

fn downcast<'a, T: Any>(object: &'a dyn Any, what: &str) -> Result<&'a T> {
    object
        .downcast_ref()
        .ok_or_else(|| Error::Failed(format!("this {what} belongs to another engine")))
}

/// A copy of `rows` rows of `width` bytes. Either side may be any kind of memory, or pageable
/// host memory. The pitches of a single row equal its width.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Where the first row goes.
    pub destination: usize,
    /// Bytes from one destination row to the next.
    pub destination_pitch: usize,
    /// Where the first row comes from.
    pub source: usize,
    /// Bytes from one source row to the next.
    pub source_pitch: usize,
    /// Bytes in a row; never 0.
    pub width: usize,
    /// Number of rows; never 0.
    pub rows: usize,
}

impl Transfer {
    /// A copy of one row.
    pub fn contiguous(destination: usize, source: usize, size: usize) -> Self {
        Self {
            destination,
            destination_pitch: size,
            source,
            source_pitch: size,
            width: size,
            rows: 1,
        }
    }
}

/// Work for a stream.
#[derive(Clone)]
pub enum Command {
    /// Runs a kernel.
    Launch(Launch),
    /// Copies memory.
    Copy(Transfer),
    /// Repeats a pattern over memory that the engine allocated.
    Fill {
        /// The first byte; it need not be aligned.
        destination: usize,
        /// 1 to 128 bytes, a power of two.
        pattern: Box<[u8]>,
        /// A multiple of the pattern's length; never 0.
        size: usize,
    },
}

/// Runs commands in order. It is made on a client's thread and then used by one worker thread of
/// the driver, so any method may block, and none needs to.
pub trait Stream: Send {
    /// Starts a command after all earlier ones.
    fn enqueue(&mut self, command: &Command) -> Result<()>;

    /// Prepares commands of a closed list for [`Stream::replay`] on any stream of this engine.
    /// `None` has the driver enqueue them one by one.
    fn prepare(&mut self, _commands: &[Command]) -> Result<Option<Box<dyn Batch>>> {
        Ok(None)
    }

    /// Starts a prepared batch after all earlier commands; its own commands run in order.
    fn replay(&mut self, _batch: &dyn Batch) -> Result<()> {
        Err(Error::Failed("this engine prepares no batches".into()))
    }

    /// Marks the point that the stream has reached once all earlier commands are done.
    /// [`Marker::time`] is asked only of a `timed` marker.
    fn mark(&mut self, timed: bool) -> Result<Box<dyn Marker>>;
}

/// What [`Stream::prepare`] made. Its engine gets its own type back by upcasting to [`Any`].
pub trait Batch: Any + Send + Sync {}

/// A point in a stream. A command that failed before it makes every method fail.
pub trait Marker: Send {
    /// Whether the stream has passed this point. Does not block.
    fn is_reached(&self) -> Result<bool>;

    /// Blocks until the stream has passed this point, and its writes are visible to the host.
    fn wait(&self) -> Result<()>;

    /// When the device passed this point. Differences must be as exact as the device's clock.
    fn time(&self) -> Result<Instant>;
}
