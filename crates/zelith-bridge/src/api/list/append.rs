//! The commands of a command list.
#![expect(clippy::too_many_arguments, reason = "these are the specification's signatures")]

use std::ffi::c_void;
use std::sync::{Arc, LazyLock};

use zelith_sys::*;

use super::{CommandList, Events};
use crate::abi::{Items, Status, demand, ensure};
use crate::api::event::Event;
use crate::api::kernel::Kernel;
use crate::device::Device;
use crate::engine::{Command, MemoryKind, Transfer};
use crate::faults::{self, PeerFault};
use crate::queue::{Action, Entry, Step, Work};

type List = Arc<CommandList>;
type Signal = Option<Arc<Event>>;
type Waits = Items<ze_event_handle_t>;

/// The smallest copy that the `peer=large` fault garbles.
const LARGE_COPY: usize = 1 << 20;

/// The largest copies to and from the device that Intel's driver may do on the host.
const SMALL_UPLOAD: usize = 64 << 10;
const SMALL_DOWNLOAD: usize = 4 << 10;

/// What a garbled peer copy starts with.
static GARBAGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (1..=4096u32).map(|index| (index.wrapping_mul(0x9E37_79B9) >> 24) as u8).collect()
});

pub fn launch(
    list: List,
    kernel: Arc<Kernel>,
    groups: &ze_group_count_t,
    signal: Signal,
    count: u32,
    waits: Waits,
) -> Status {
    demand(list.group.computes, "a copy engine cannot run kernels")?;
    list.context.expect(&kernel.module.context, "kernel")?;
    demand(
        kernel.module.device.card.index == list.device.card.index,
        "the kernel was built for another device",
    )?;
    let work = kernel.launch([groups.groupCountX, groups.groupCountY, groups.groupCountZ])?;
    list.append(Action::Work(work), Events(signal, count, waits))
}

fn add_transfer(list: &CommandList, work: &mut Work, transfer: Transfer) -> Status {
    let Transfer { destination, destination_pitch, source, source_pitch, width, rows } = transfer;
    if width == 0 || rows == 0 {
        return Ok(());
    }
    let resolve = |address, pitch: usize| list.context.resolve(address, (rows - 1) * pitch + width);
    let (written, read) =
        (resolve(destination, destination_pitch)?, resolve(source, source_pitch)?);
    ensure(rows > 1 || destination.abs_diff(source) >= width, ZE_RESULT_ERROR_OVERLAPPING_REGIONS)?;
    let is_garbled =
        written.iter().chain(&read).filter(|allocation| allocation.is_peer_of(&list.device)).any(
            |peer| match faults::current().peer {
                Some(PeerFault::FirstAllocation) => peer.is_compressed,
                Some(PeerFault::PooledAllocations) => peer.is_pooled,
                Some(PeerFault::LargeCopies) => width * rows >= LARGE_COPY,
                _ => false,
            },
        );
    work.commands.push(Command::Copy(transfer));
    if is_garbled {
        let garbage =
            Transfer::contiguous(destination, GARBAGE.as_ptr() as usize, width.min(GARBAGE.len()));
        work.commands.push(Command::Copy(garbage));
    }
    work.allocations.extend(written.into_iter().chain(read));
    Ok(())
}

pub fn copy(
    list: List,
    destination: *mut c_void,
    source: *const c_void,
    size: usize,
    signal: Signal,
    count: u32,
    waits: Waits,
) -> Status {
    let mut work = Work::default();
    add_transfer(
        &list,
        &mut work,
        Transfer::contiguous(destination as usize, source as usize, size),
    )?;
    if let [to, from] = &work.allocations[..] {
        let limit = match (to.kind, from.kind) {
            (MemoryKind::Device, MemoryKind::Host) => SMALL_UPLOAD,
            (MemoryKind::Host, MemoryKind::Device) => SMALL_DOWNLOAD,
            _ => 0,
        };
        if size <= limit && count == 0 {
            list.before_small_copy()?;
        }
    }
    list.append(Action::Work(work), Events(signal, count, waits))
}

pub fn copy_region(
    list: List,
    destination: *mut c_void,
    to: &ze_copy_region_t,
    destination_pitch: u32,
    destination_slice_pitch: u32,
    source: *const c_void,
    from: &ze_copy_region_t,
    source_pitch: u32,
    source_slice_pitch: u32,
    signal: Signal,
    count: u32,
    waits: Waits,
) -> Status {
    demand(
        (to.width, to.height, to.depth) == (from.width, from.height, from.depth),
        "the regions differ in size",
    )?;
    demand(
        to.height <= 1 || to.width <= destination_pitch.min(source_pitch),
        "the region is wider than its pitch",
    )?;
    let mut work = Work::default();
    for slice in 0..to.depth.max(1) as usize {
        let start = |region: &ze_copy_region_t, pitch: u32, slice_pitch: u32| {
            let slices = if region.depth == 0 { 0 } else { region.originZ as usize + slice };
            region.originX as usize
                + region.originY as usize * pitch as usize
                + slices * slice_pitch as usize
        };
        let mut transfer = Transfer::contiguous(
            destination as usize + start(to, destination_pitch, destination_slice_pitch),
            source as usize + start(from, source_pitch, source_slice_pitch),
            to.width as usize,
        );
        if to.height != 1 {
            transfer.rows = to.height as usize;
            (transfer.destination_pitch, transfer.source_pitch) =
                (destination_pitch as usize, source_pitch as usize);
        }
        add_transfer(&list, &mut work, transfer)?;
    }
    list.append(Action::Work(work), Events(signal, count, waits))
}

pub fn fill(
    list: List,
    destination: *mut c_void,
    pattern: Items<u8>,
    pattern_size: usize,
    size: usize,
    signal: Signal,
    count: u32,
    waits: Waits,
) -> Status {
    let pattern_fits =
        pattern_size.is_power_of_two() && pattern_size <= list.group.max_fill_pattern;
    ensure(pattern_fits && size.is_multiple_of(pattern_size), ZE_RESULT_ERROR_INVALID_SIZE)?;
    let (mut work, destination) = (Work::default(), destination as usize);
    if size > 0 {
        work.allocations.push(list.context.resolve_allocated(destination, size)?);
        work.commands.push(Command::Fill {
            destination,
            pattern: pattern.get(pattern_size)?.into(),
            size,
        });
    }
    list.append(Action::Work(work), Events(signal, count, waits))
}

pub fn barrier(list: List, signal: Signal, count: u32, waits: Waits) -> Status {
    list.append(Action::Barrier, Events(signal, count, waits))
}

pub fn ranges_barrier(
    list: List,
    _: u32,
    _: *const usize,
    _: *mut *const c_void,
    signal: Signal,
    count: u32,
    waits: Waits,
) -> Status {
    barrier(list, signal, count, waits)
}

pub fn signal(list: List, event: Arc<Event>) -> Status {
    list.push(Entry {
        waits: Vec::new(),
        action: Action::Barrier,
        signal: Some(event.signalled_by(&list.context, &list.device.card)?),
    })
}

pub fn wait(list: List, count: u32, waits: Waits) -> Status {
    barrier(list, None, count, waits)
}

pub fn reset_event(list: List, event: Arc<Event>) -> Status {
    list.push(Entry {
        waits: Vec::new(),
        action: Action::Other(Step::Reset(event.flag_in(&list.context)?)),
        signal: None,
    })
}

/// Memory moves at no cost, so only the range is checked.
pub fn prefetch(list: List, memory: *const c_void, size: usize) -> Status {
    list.context.resolve_allocated(memory.addr(), size).map(drop)
}

pub fn advise(
    list: List,
    device: Arc<Device>,
    memory: *const c_void,
    size: usize,
    advice: ze_memory_advice_t,
) -> Status {
    list.context.admit(&device)?;
    if let Some(migration) = &list.context.resolve_allocated(memory.addr(), size)?.migration {
        migration.advise(advice);
    }
    Ok(())
}

pub fn global_timestamp(
    list: List,
    destination: *mut u64,
    signal: Signal,
    count: u32,
    waits: Waits,
) -> Status {
    list.context.resolve(destination.addr(), size_of::<u64>())?;
    list.append(
        Action::Other(Step::WriteGlobalTimestamp(destination as usize)),
        Events(signal, count, waits),
    )
}

pub fn kernel_timestamps(
    list: List,
    event_count: u32,
    events: Waits,
    destination: *mut c_void,
    offsets: Items<usize>,
    signal: Signal,
    count: u32,
    waits: Waits,
) -> Status {
    const RESULT: usize = size_of::<ze_kernel_timestamp_result_t>();
    let mut writes = Vec::new();
    for (index, flag) in list.flags(event_count, &events)?.into_iter().enumerate() {
        let offset = if offsets.is_null() {
            index * RESULT
        } else {
            offsets.get(event_count as usize)?[index]
        };
        let address = (destination as usize).saturating_add(offset);
        list.context.resolve(address, RESULT)?;
        writes.push((flag, address));
    }
    list.append(Action::Other(Step::WriteKernelTimestamps(writes)), Events(signal, count, waits))
}
