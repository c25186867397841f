//! The commands that streams and recorders share.

use std::{ptr, sync::Arc};

use bytemuck::Pod;
use zelith_sys::*;

use super::{Arg, Grid, launch::Launch};
use crate::{
    Buffer, Kernel, PitchedBuffer, QueueGroup, Result, SharedBuffer,
    error::{invalid, require},
    ffi::{Caller, call},
    handles::RawContext,
    kind::Kind,
    memory::{Allocation, Region},
    pool::Access,
};

/// A hint about how shared memory will be used. It never changes a result.
///
/// Setting [`ReadMostly`](Self::ReadMostly) clears [`PreferDevice`](Self::PreferDevice), and the
/// other way round: with both, Intel's driver stops moving the memory, and each side reads stale data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Whether the memory is seldom written.
    ReadMostly(bool),
    /// Whether the memory should stay on the device.
    PreferDevice(bool),
    /// Whether the device should cache the memory.
    Cached(bool),
}

impl Advice {
    /// What must be cleared before this is set.
    fn rival(self) -> Option<Self> {
        match self {
            Self::ReadMostly(true) => Some(Self::PreferDevice(false)),
            Self::PreferDevice(true) => Some(Self::ReadMostly(false)),
            _ => None,
        }
    }

    fn as_raw(self) -> ze_memory_advice_t {
        match self {
            Self::ReadMostly(true) => ZE_MEMORY_ADVICE_SET_READ_MOSTLY,
            Self::ReadMostly(false) => ZE_MEMORY_ADVICE_CLEAR_READ_MOSTLY,
            Self::PreferDevice(true) => ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION,
            Self::PreferDevice(false) => ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION,
            Self::Cached(true) => ZE_MEMORY_ADVICE_BIAS_CACHED,
            Self::Cached(false) => ZE_MEMORY_ADVICE_BIAS_UNCACHED,
        }
    }
}

/// A command whose sizes have been checked.
pub struct Command<'a>(pub(super) Operation<'a>);

pub(super) enum Operation<'a> {
    Copy { to: &'a Region, from: &'a Region },
    CopyRows { to: &'a Region, from: &'a Region, pitches: [u32; 2], extent: ze_copy_region_t },
    Fill { to: &'a Region, pattern: &'a [u8] },
    Prefetch(&'a Region),
    Advise(&'a Region, Advice),
    Launch(Launch<'a>),
}

/// Where commands go. Private, so that [`Commands`] cannot be implemented elsewhere.
pub trait Sink {
    fn submit(&self, command: Command<'_>) -> Result<()>;
}

/// What can be queued: at once on a [`Stream`](crate::Stream), or for later on a
/// [`Recorder`](crate::Recorder). Commands run in the order in which they are given.
pub trait Commands: Sink {
    /// Copies between two buffers of the same length, of any kinds, that do not overlap.
    fn copy<T: Pod>(&self, to: &Buffer<T, impl Kind>, from: &Buffer<T, impl Kind>) -> Result<()> {
        let _span = tracing::trace_span!("copy", bytes = from.region.bytes).entered();
        let (room, len) = (to.len(), from.len());
        require!(
            room == len,
            "cannot copy {len} elements into a buffer of {room}: slice one of them"
        );
        let (to, from) = (&to.region, &from.region);
        require!(!to.overlaps(from), "cannot copy between overlapping parts of a buffer");
        match len {
            0 => Ok(()),
            _ => self.submit(Command(Operation::Copy { to, from })),
        }
    }

    /// Copies between two matrices of the same shape, leaving their padding alone.
    fn copy_pitched<T: Pod>(
        &self,
        to: &PitchedBuffer<T, impl Kind>,
        from: &PitchedBuffer<T, impl Kind>,
    ) -> Result<()> {
        let (rows, columns) = (from.rows(), from.columns());
        let _span = tracing::trace_span!("copy_pitched", rows, columns).entered();
        require!(
            (to.rows(), to.columns()) == (rows, columns),
            "cannot copy a {rows}×{columns} matrix into a {}×{} one",
            to.rows(),
            to.columns()
        );
        let bytes = |elements: usize| elements.saturating_mul(size_of::<T>());
        let sizes = [bytes(to.pitch()), bytes(from.pitch()), bytes(columns), rows];
        let [Ok(to_pitch), Ok(from_pitch), Ok(width), Ok(height)] = sizes.map(u32::try_from) else {
            return Err(invalid!("a 2D copy takes a pitch and rows below 2³²"));
        };
        let (to, from) = (&to.buffer().region, &from.buffer().region);
        require!(!to.overlaps(from), "cannot copy between overlapping rows of a matrix");
        if width == 0 || height == 0 {
            return Ok(());
        }
        let extent = ze_copy_region_t { width, height, ..Default::default() };
        self.submit(Command(Operation::CopyRows {
            to,
            from,
            pitches: [to_pitch, from_pitch],
            extent,
        }))
    }

    /// Sets every element to `value`. Unless its bytes are all alike, its size must be a power of
    /// two within the queue's [`max_fill_bytes`](QueueGroup::max_fill_bytes).
    fn fill<T: Pod>(&self, buffer: &Buffer<T, impl Kind>, value: T) -> Result<()> {
        let _span = tracing::trace_span!("fill", bytes = buffer.region.bytes).entered();
        if buffer.is_empty() {
            return Ok(());
        }
        let mut pattern = bytemuck::bytes_of(&value);
        if pattern.iter().all(|&byte| byte == pattern[0]) {
            pattern = &pattern[..1];
        }
        let width = pattern.len();
        require!(
            width.is_power_of_two() && buffer.as_ptr().addr().is_multiple_of(width),
            "cannot fill with a value of {width} bytes: its size must be a power of two, and the \
             buffer aligned to it"
        );
        self.submit(Command(Operation::Fill { to: &buffer.region, pattern }))
    }

    /// Starts to move shared memory to the device, ahead of the kernel that needs it.
    fn prefetch<T: Pod>(&self, buffer: &SharedBuffer<T>) -> Result<()> {
        let _span = tracing::trace_span!("prefetch", bytes = buffer.region.bytes).entered();
        match buffer.len() {
            0 => Ok(()),
            _ => self.submit(Command(Operation::Prefetch(&buffer.region))),
        }
    }

    /// Tells the driver how shared memory will be used. The driver applies it to the whole
    /// allocation, which is then never reused for another buffer.
    fn advise<T: Pod>(&self, buffer: &SharedBuffer<T>, advice: Advice) -> Result<()> {
        let _span = tracing::trace_span!("advise", ?advice).entered();
        buffer.region.allocation.mark_advised();
        match buffer.len() {
            0 => Ok(()),
            _ => self.submit(Command(Operation::Advise(&buffer.region, advice))),
        }
    }

    /// Runs `kernel` over `grid`. A grid without work-groups runs nothing.
    ///
    /// The grid is checked against the device's limits, and the number, kinds and sizes of `args`
    /// against the kernel's parameters.
    ///
    /// # Safety
    /// With this grid and these arguments, and whatever the buffers hold when it runs, the kernel
    /// touches no global memory outside the buffers in `args`, and writes none that was passed only
    /// with [`Arg::read`].
    unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Result<()> {
        let _span = tracing::trace_span!(
            "launch",
            kernel = kernel.name(),
            global_size = ?grid.global_size(),
            group_size = ?grid.group_size,
        )
        .entered();
        let launch = Launch::checked(kernel, grid, args)?;
        match grid.groups.contains(&0) {
            true => Ok(()),
            false => self.submit(Command(Operation::Launch(launch))),
        }
    }
}

impl<'a> Operation<'a> {
    /// The allocations that the command touches.
    pub fn uses(&self) -> impl Iterator<Item = (&'a Arc<Allocation>, Access)> + Clone + use<'a> {
        let (written, read, args) = match *self {
            Self::Copy { to, from } | Self::CopyRows { to, from, .. } => {
                (Some(to), Some(from), &[][..])
            }
            // Advice counts as a write, so that two queues cannot interleave theirs.
            Self::Fill { to, .. } | Self::Advise(to, _) => (Some(to), None, &[][..]),
            Self::Prefetch(region) => (None, Some(region), &[][..]),
            Self::Launch(Launch { args, .. }) => (None, None, args),
        };
        let written = written.map(|region| (&region.allocation, Access::Write));
        let read = read.map(|region| (&region.allocation, Access::Read));
        written.into_iter().chain(read).chain(args.iter().flat_map(Arg::uses))
    }

    pub fn kernel(&self) -> Option<&'a Kernel> {
        match self {
            Self::Launch(launch) => Some(launch.kernel),
            _ => None,
        }
    }

    /// Refuses what a queue of `context` on `group` cannot run.
    pub fn check_queue(&self, context: &RawContext, group: QueueGroup) -> Result<()> {
        match self {
            Self::Launch(launch) => {
                require!(group.compute, "a copy engine cannot run kernels: use a compute stream");
                context.accept("kernel", launch.kernel.context())
            }
            Self::Fill { pattern, .. } if pattern.len() > group.max_fill_bytes.max(1) => {
                let (width, limit) = (pattern.len(), group.max_fill_bytes);
                Err(context
                    .device
                    .lacks(format!("a fill of {width} bytes on this engine, only {limit}")))
            }
            _ => Ok(()),
        }
    }

    /// Appends the command. Only a launch signals `timestamp`.
    ///
    /// # Safety
    /// `list` is an open list of `context` that no other thread is using, on which `check_queue`
    /// passed. The command's allocations, which belong to `context`, its kernel and `timestamp`
    /// are reserved for it whenever it runs.
    pub unsafe fn append(
        &self,
        context: &RawContext,
        list: ze_command_list_handle_t,
        timestamp: ze_event_handle_t,
    ) -> Result<()> {
        let (no_event, no_waits) = (ze_event_handle_t::NULL, ptr::null_mut());
        // SAFETY: the sizes were checked against the regions; the caller vouches for the rest.
        unsafe {
            match *self {
                Self::Copy { to, from } => call!(
                    context,
                    zeCommandListAppendMemoryCopy(
                        list,
                        to.address(),
                        from.address(),
                        to.bytes,
                        no_event,
                        0,
                        no_waits
                    )
                ),
                Self::CopyRows { to, from, pitches, ref extent } => call!(
                    context,
                    zeCommandListAppendMemoryCopyRegion(
                        list,
                        to.address(),
                        extent,
                        pitches[0],
                        0,
                        from.address(),
                        extent,
                        pitches[1],
                        0,
                        no_event,
                        0,
                        no_waits,
                    )
                ),
                Self::Fill { to, pattern } => call!(
                    context,
                    zeCommandListAppendMemoryFill(
                        list,
                        to.address(),
                        pattern.as_ptr().cast(),
                        pattern.len(),
                        to.bytes,
                        no_event,
                        0,
                        no_waits,
                    )
                ),
                Self::Prefetch(region) => {
                    call!(
                        context,
                        zeCommandListAppendMemoryPrefetch(list, region.address(), region.bytes)
                    )
                }
                Self::Advise(region, advice) => {
                    let (device, address) = (context.device.as_raw(), region.address());
                    advice.rival().into_iter().chain([advice]).try_for_each(|advice| {
                        let (bytes, advice) = (region.bytes, advice.as_raw());
                        call!(
                            context,
                            zeCommandListAppendMemAdvise(list, device, address, bytes, advice)
                        )
                    })
                }
                Self::Launch(ref launch) => launch.append(context, list, timestamp),
            }
        }
    }
}
