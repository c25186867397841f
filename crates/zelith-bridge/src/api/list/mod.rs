//! Command lists, regular and immediate.

mod append;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_sys::*;

use super::context::Context;
use super::event::Event;
use crate::abi::{Items, Status, handles, misuse};
use crate::counters;
use crate::device::Device;
use crate::engine::Command;
use crate::profile::QueueGroup;
use crate::queue::{Action, Entry, Flag, Job, Queue, Step, Work, honours_in_order, schedule};

pub struct CommandList {
    pub context: Arc<Context>,
    pub device: Arc<Device>,
    pub ordinal: u32,
    pub group: QueueGroup,
    /// How many launches have been appended, for metric queries.
    pub launches: AtomicU64,
    kind: Kind,
    /// Whether it has had a barrier with an event. In order, Intel's driver skips any other.
    has_dependencies: AtomicBool,
    leftovers: Leftovers,
}

/// What Intel's driver keeps for an immediate list until the host has waited for the list itself.
#[derive(Default)]
struct Leftovers {
    fill_patterns: AtomicU64,
    /// Launches whose `printf` would not have been printed.
    launches: AtomicU64,
}

impl Leftovers {
    fn add(&self, work: &Work) {
        let has_pattern = |command: &&Command| matches!(command, Command::Fill { pattern, .. } if pattern.len() > 1);
        let (patterns, launches) =
            (work.commands.iter().filter(has_pattern).count(), work.kernels.len());
        self.fill_patterns.fetch_add(patterns as u64, SeqCst);
        self.launches.fetch_add(launches as u64, SeqCst);
        counters::adjust("held_fill_patterns", patterns as i64);
        counters::adjust("unflushed_launches", launches as i64);
    }

    fn clear(&self) {
        counters::adjust("held_fill_patterns", -(self.fill_patterns.swap(0, SeqCst) as i64));
        counters::adjust("unflushed_launches", -(self.launches.swap(0, SeqCst) as i64));
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        self.clear();
    }
}

enum Kind {
    Immediate(Queue),
    Regular { is_in_order: bool, recording: Mutex<Recording> },
}

enum Recording {
    Open(Vec<Entry>),
    Closed(Arc<[Step]>),
}

handle!(ze_command_list_handle_t => CommandList);

/// The last three arguments of an append call: the event to signal, and those to wait for.
pub struct Events(pub Option<Arc<Event>>, pub u32, pub Items<ze_event_handle_t>);

impl CommandList {
    pub fn flags(&self, count: u32, events: &Items<ze_event_handle_t>) -> Status<Vec<Arc<Flag>>> {
        events
            .get(count as usize)?
            .iter()
            .map(|event| handles::find::<Event>(event.0)?.flag_in(&self.context))
            .collect()
    }

    pub fn append(&self, mut action: Action, Events(signal, count, waits): Events) -> Status {
        if let Action::Work(work) = &mut action {
            self.launches.fetch_add(work.kernels.len() as u64, SeqCst);
            work.peer_accesses = work
                .allocations
                .iter()
                .filter(|allocation| allocation.is_peer_of(&self.device))
                .count() as u64;
            if let Kind::Immediate(_) = self.kind {
                self.leftovers.add(work);
            }
        }
        if matches!(action, Action::Barrier) && (signal.is_some() || count > 0) {
            self.has_dependencies.store(true, SeqCst);
        }
        let signal =
            signal.map(|event| event.signalled_by(&self.context, &self.device.card)).transpose()?;
        self.push(Entry { waits: self.flags(count, &waits)?, action, signal })
    }

    /// Intel's driver does a small copy between pinned and device memory on the host, after an
    /// endless wait for the list's earlier commands, until the list has had a barrier.
    pub fn before_small_copy(&self) -> Status {
        match &self.kind {
            Kind::Immediate(queue)
                if queue.is_in_order()
                    && self.device.card.is_discrete_intel()
                    && !self.has_dependencies.load(SeqCst) =>
            {
                queue.synchronize(u64::MAX)
            }
            _ => Ok(()),
        }
    }

    pub fn push(&self, entry: Entry) -> Status {
        match &self.kind {
            Kind::Immediate(queue) => return queue.submit([Job::Entry(entry)]),
            Kind::Regular { recording, .. } => match &mut *lock(recording) {
                Recording::Open(entries) => entries.push(entry),
                Recording::Closed(_) => return Err(misuse("the command list is closed")),
            },
        }
        Ok(())
    }

    pub fn closed_steps(&self) -> Status<Arc<[Step]>> {
        if let Kind::Regular { recording, .. } = &self.kind
            && let Recording::Closed(steps) = &*lock(recording)
        {
            return Ok(steps.clone());
        }
        Err(misuse("a queue executes only regular command lists that are closed"))
    }
}

fn publish(
    context: Arc<Context>,
    device: Arc<Device>,
    ordinal: u32,
    kind: Kind,
    list: &mut ze_command_list_handle_t,
) -> Status {
    context.admit(&device)?;
    list.0 = handles::create(CommandList {
        group: device.queue_group(ordinal)?,
        context,
        device,
        ordinal,
        launches: AtomicU64::new(0),
        kind,
        has_dependencies: AtomicBool::new(false),
        leftovers: Leftovers::default(),
    });
    Ok(())
}

fn create(
    context: Arc<Context>,
    device: Arc<Device>,
    desc: &ze_command_list_desc_t,
    list: &mut ze_command_list_handle_t,
) -> Status {
    let is_in_order = honours_in_order(desc.flags & ZE_COMMAND_LIST_FLAG_IN_ORDER);
    let kind = Kind::Regular { is_in_order, recording: Mutex::new(Recording::Open(Vec::new())) };
    publish(context, device, desc.commandQueueGroupOrdinal, kind, list)
}

fn create_immediate(
    context: Arc<Context>,
    device: Arc<Device>,
    desc: &ze_command_queue_desc_t,
    list: &mut ze_command_list_handle_t,
) -> Status {
    let kind = Kind::Immediate(Queue::new(&device, desc)?);
    publish(context, device, desc.ordinal, kind, list)
}

fn close(list: Arc<CommandList>) -> Status {
    if let Kind::Regular { is_in_order, recording } = &list.kind {
        let mut recording = lock(recording);
        if let Recording::Open(entries) = &mut *recording {
            *recording = Recording::Closed(schedule(std::mem::take(entries), *is_in_order).into());
        }
    }
    Ok(())
}

fn reset(list: Arc<CommandList>) -> Status {
    if let Kind::Regular { recording, .. } = &list.kind {
        *lock(recording) = Recording::Open(Vec::new());
    }
    Ok(())
}

fn synchronize(list: Arc<CommandList>, nanoseconds: u64) -> Status {
    match &list.kind {
        Kind::Immediate(queue) => queue.synchronize(nanoseconds).map(|()| list.leftovers.clear()),
        Kind::Regular { .. } => Err(misuse("only an immediate command list can be waited for")),
    }
}

table! {
    zeGetCommandListProcAddrTable: ze_command_list_dditable_t {
        pfnCreate: zeCommandListCreate = create,
        pfnCreateImmediate: zeCommandListCreateImmediate = create_immediate,
        pfnDestroy: zeCommandListDestroy = |list: ze_command_list_handle_t| handles::destroy::<CommandList>(list.0).map(drop),
        pfnClose: zeCommandListClose = close,
        pfnReset: zeCommandListReset = reset,
        pfnAppendWriteGlobalTimestamp: zeCommandListAppendWriteGlobalTimestamp = append::global_timestamp,
        pfnAppendBarrier: zeCommandListAppendBarrier = append::barrier,
        pfnAppendMemoryRangesBarrier: zeCommandListAppendMemoryRangesBarrier = append::ranges_barrier,
        pfnAppendMemoryCopy: zeCommandListAppendMemoryCopy = append::copy,
        pfnAppendMemoryFill: zeCommandListAppendMemoryFill = append::fill,
        pfnAppendMemoryCopyRegion: zeCommandListAppendMemoryCopyRegion = append::copy_region,
        pfnAppendMemoryPrefetch: zeCommandListAppendMemoryPrefetch = append::prefetch,
        pfnAppendMemAdvise: zeCommandListAppendMemAdvise = append::advise,
        pfnAppendSignalEvent: zeCommandListAppendSignalEvent = append::signal,
        pfnAppendWaitOnEvents: zeCommandListAppendWaitOnEvents = append::wait,
        pfnAppendEventReset: zeCommandListAppendEventReset = append::reset_event,
        pfnAppendQueryKernelTimestamps: zeCommandListAppendQueryKernelTimestamps = append::kernel_timestamps,
        pfnAppendLaunchKernel: zeCommandListAppendLaunchKernel = append::launch,
        pfnHostSynchronize: zeCommandListHostSynchronize since 6 = synchronize,
    }
}
