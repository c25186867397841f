//! Events and their pools.

use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_sys::*;

use super::context::Context;
use crate::abi::{Items, Status, demand, ensure, handles};
use crate::device::{Card, wait_for};
use crate::queue::Flag;

struct EventPool {
    context: Arc<Context>,
    capacity: u32,
    is_timed: bool,
}

pub struct Event {
    context: Arc<Context>,
    flag: Arc<Flag>,
    /// The card that was last told to signal it. Losing another card does not concern it.
    signaller: Mutex<Option<Arc<Card>>>,
}

handle!(ze_event_pool_handle_t => EventPool);
handle!(ze_event_handle_t => Event);

impl Event {
    /// The event's state, for use by work of `context`.
    pub fn flag_in(&self, context: &Context) -> Status<Arc<Flag>> {
        context.expect(&self.context, "event")?;
        Ok(self.flag.clone())
    }

    /// The event's state, for work of `context` on `card` to signal.
    pub fn signalled_by(&self, context: &Context, card: &Arc<Card>) -> Status<Arc<Flag>> {
        let flag = self.flag_in(context)?;
        *lock(&self.signaller) = Some(card.clone());
        Ok(flag)
    }
}

fn create_pool(
    context: Arc<Context>,
    desc: &ze_event_pool_desc_t,
    count: u32,
    devices: Items<ze_device_handle_t>,
    pool: &mut ze_event_pool_handle_t,
) -> Status {
    ensure(desc.count > 0, ZE_RESULT_ERROR_INVALID_SIZE)?;
    ensure(desc.flags & ZE_EVENT_POOL_FLAG_IPC == 0, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?;
    for device in devices.get(count as usize)? {
        context.admit(&*handles::find(device.0)?)?;
    }
    let is_timed = desc.flags
        & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP)
        != 0;
    pool.0 = handles::create(EventPool { context, capacity: desc.count, is_timed });
    Ok(())
}

fn create(pool: Arc<EventPool>, desc: &ze_event_desc_t, event: &mut ze_event_handle_t) -> Status {
    demand(desc.index < pool.capacity, "the index is outside the event pool")?;
    event.0 = handles::create(Event {
        context: pool.context.clone(),
        flag: Flag::new(pool.is_timed),
        signaller: Mutex::default(),
    });
    Ok(())
}

fn set(event: &Event, is_set: bool) -> Status {
    event.flag.set(is_set);
    Ok(())
}

fn synchronize(event: Arc<Event>, nanoseconds: u64) -> Status {
    let signaller = lock(&event.signaller).clone();
    let cards = signaller.as_ref().map_or(&event.context.cards[..], std::slice::from_ref);
    wait_for(cards, nanoseconds, || event.flag.is_set())
}

fn kernel_timestamp(event: Arc<Event>, result: &mut ze_kernel_timestamp_result_t) -> Status {
    synchronize(event.clone(), 0)?;
    let times = *lock(
        event.flag.timestamps.as_ref().ok_or(ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT)?,
    );
    *result = ze_kernel_timestamp_result_t { global: times, context: times };
    Ok(())
}

table! {
    zeGetEventPoolProcAddrTable: ze_event_pool_dditable_t {
        pfnCreate: zeEventPoolCreate = create_pool,
        pfnDestroy: zeEventPoolDestroy = |pool: ze_event_pool_handle_t| handles::destroy::<EventPool>(pool.0).map(drop),
    }
}

table! {
    zeGetEventProcAddrTable: ze_event_dditable_t {
        pfnCreate: zeEventCreate = create,
        pfnDestroy: zeEventDestroy = |event: ze_event_handle_t| handles::destroy::<Event>(event.0).map(drop),
        pfnHostSignal: zeEventHostSignal = |event: Arc<Event>| set(&event, true),
        pfnHostSynchronize: zeEventHostSynchronize = synchronize,
        pfnQueryStatus: zeEventQueryStatus = |event| synchronize(event, 0),
        pfnHostReset: zeEventHostReset = |event: Arc<Event>| set(&event, false),
        pfnQueryKernelTimestamp: zeEventQueryKernelTimestamp = kernel_timestamp,
    }
}
