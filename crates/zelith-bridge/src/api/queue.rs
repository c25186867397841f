//! Command queues and their fences.

use std::sync::{Arc, Weak};

use zelith_sys::*;

use super::context::Context;
use super::list::CommandList;
use crate::abi::{Items, Status, demand, ensure, handles};
use crate::device::{Card, Device, wait_for};
use crate::queue::{Flag, Job, Queue};

struct CommandQueue {
    context: Arc<Context>,
    device: Arc<Device>,
    ordinal: u32,
    queue: Queue,
}

struct Fence {
    queue: Weak<CommandQueue>,
    card: Arc<Card>,
    flag: Arc<Flag>,
}

handle!(ze_command_queue_handle_t => CommandQueue);
handle!(ze_fence_handle_t => Fence);

fn create(
    context: Arc<Context>,
    device: Arc<Device>,
    desc: &ze_command_queue_desc_t,
    queue: &mut ze_command_queue_handle_t,
) -> Status {
    context.admit(&device)?;
    queue.0 = handles::create(CommandQueue {
        queue: Queue::new(&device, desc)?,
        context,
        device,
        ordinal: desc.ordinal,
    });
    Ok(())
}

fn execute(
    queue: Arc<CommandQueue>,
    count: u32,
    lists: Items<ze_command_list_handle_t>,
    fence: Option<Arc<Fence>>,
) -> Status {
    ensure(count > 0, ZE_RESULT_ERROR_INVALID_SIZE)?;
    let mut jobs = Vec::new();
    for list in lists.get(count as usize)? {
        let list = handles::find::<CommandList>(list.0)?;
        queue.context.expect(&list.context, "command list")?;
        demand(Arc::ptr_eq(&list.device, &queue.device), "the command list is for another device")?;
        ensure(list.ordinal == queue.ordinal, ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE)?;
        jobs.push(Job::List(list.closed_steps()?));
    }
    if let Some(fence) = fence {
        ensure(
            fence.queue.as_ptr() == Arc::as_ptr(&queue),
            ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
        )?;
        // As with Intel's driver, a fence stands for its latest submission.
        fence.flag.set(false);
        jobs.push(Job::Fence(fence.flag.clone()));
    }
    queue.queue.submit(jobs)
}

fn create_fence(
    queue: Arc<CommandQueue>,
    desc: &ze_fence_desc_t,
    fence: &mut ze_fence_handle_t,
) -> Status {
    let flag = Flag::new(false);
    flag.set(desc.flags & ZE_FENCE_FLAG_SIGNALED != 0);
    fence.0 = handles::create(Fence {
        queue: Arc::downgrade(&queue),
        card: queue.device.card.clone(),
        flag,
    });
    Ok(())
}

fn synchronize_fence(fence: Arc<Fence>, nanoseconds: u64) -> Status {
    wait_for(std::slice::from_ref(&fence.card), nanoseconds, || fence.flag.is_set())
}

fn reset_fence(fence: Arc<Fence>) -> Status {
    fence.flag.set(false);
    Ok(())
}

table! {
    zeGetCommandQueueProcAddrTable: ze_command_queue_dditable_t {
        pfnCreate: zeCommandQueueCreate = create,
        pfnDestroy: zeCommandQueueDestroy = |queue: ze_command_queue_handle_t| handles::destroy::<CommandQueue>(queue.0).map(drop),
        pfnExecuteCommandLists: zeCommandQueueExecuteCommandLists = execute,
        pfnSynchronize: zeCommandQueueSynchronize = |queue: Arc<CommandQueue>, timeout| queue.queue.synchronize(timeout),
    }
}

table! {
    zeGetFenceProcAddrTable: ze_fence_dditable_t {
        pfnCreate: zeFenceCreate = create_fence,
        pfnDestroy: zeFenceDestroy = |fence: ze_fence_handle_t| handles::destroy::<Fence>(fence.0).map(drop),
        pfnHostSynchronize: zeFenceHostSynchronize = synchronize_fence,
        pfnQueryStatus: zeFenceQueryStatus = |fence| synchronize_fence(fence, 0),
        pfnReset: zeFenceReset = reset_fence,
    }
}
