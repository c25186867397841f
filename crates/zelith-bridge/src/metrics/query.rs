//! Queries: a group is activated, a pool made for it, and a query begun and ended on a list.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_sys::*;

use super::report::{self, Report};
use super::{Group, active};
use crate::abi::{Items, Slots, Status, demand, ensure, handles};
use crate::api::{CommandList, Context};
use crate::device::Device;
use crate::queue::{Action, Entry, Flag};

struct Pool {
    device: Arc<Device>,
    group: Arc<Group>,
    count: u32,
}

struct Query {
    pool: Arc<Pool>,
    /// The list's count of launches at the begin, and then how many came before the end.
    launches: Mutex<Option<u64>>,
    /// Set once the device has passed the end.
    done: Arc<Flag>,
}

handle!(zet_metric_query_pool_handle_t => Pool);
handle!(zet_metric_query_handle_t => Query);

fn activate(
    _: Arc<Context>,
    device: Arc<Device>,
    count: u32,
    groups: Items<zet_metric_group_handle_t>,
) -> Status {
    demand(count <= 1, "the groups share one domain, so only one can be active")?;
    demand(
        !super::streamer::is_open_on(&device),
        "validation error: a group was deactivated while it was streamed",
    )?;
    let group =
        groups.get(count as usize)?.first().map(|group| handles::find(group.0)).transpose()?;
    active::set(&device, group);
    Ok(())
}

impl Pool {
    fn check_active(&self) -> Status {
        demand(
            active::is_active(&self.device, &self.group),
            "validation error: the metric group is not active",
        )
    }
}

fn create_pool(
    _: Arc<Context>,
    device: Arc<Device>,
    group: Arc<Group>,
    desc: &zet_metric_query_pool_desc_t,
    handle: &mut zet_metric_query_pool_handle_t,
) -> Status {
    demand(
        group.sampling == ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED,
        "a query needs an event-based group",
    )?;
    let pool = Pool { device, group, count: desc.count };
    pool.check_active()?;
    handle.0 = handles::create(pool);
    Ok(())
}

fn create(pool: Arc<Pool>, index: u32, handle: &mut zet_metric_query_handle_t) -> Status {
    demand(index < pool.count, "the pool has no query of that index")?;
    handle.0 = handles::create(Query { pool, launches: Mutex::default(), done: Flag::new(false) });
    Ok(())
}

fn destroy(handle: zet_metric_query_handle_t) -> Status {
    let query = handles::destroy::<Query>(handle.0)?;
    let is_idle = lock(&query.launches).is_none() || query.done.is_set();
    demand(is_idle, "validation error: the query was destroyed while the device used it")
}

fn begin(list: Arc<CommandList>, query: Arc<Query>) -> Status {
    query.pool.check_active()?;
    *lock(&query.launches) = Some(list.launches.load(SeqCst));
    Ok(())
}

fn end(
    list: Arc<CommandList>,
    query: Arc<Query>,
    signal: ze_event_handle_t,
    waits: u32,
    _: Items<ze_event_handle_t>,
) -> Status {
    ensure(signal.0.is_null() && waits == 0, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?;
    let mut launches = lock(&query.launches);
    demand(launches.is_some(), "validation error: the query was not begun")?;
    *launches = launches.map(|at_begin| list.launches.load(SeqCst) - at_begin);
    list.push(Entry {
        waits: Vec::new(),
        action: Action::Barrier,
        signal: Some(query.done.clone()),
    })
}

/// The launches all count on the first tile.
fn data(query: Arc<Query>, size: &mut usize, bytes: Slots<u8>) -> Status {
    ensure(query.done.is_set(), ZE_RESULT_NOT_READY)?;
    let (tiles, launches) = (query.pool.device.tile_count(), lock(&query.launches).unwrap_or(0));
    let of_tile = |tile: u32| {
        let launches = if tile == 0 { launches } else { 0 };
        Report {
            tile: tile.into(),
            launches,
            nanoseconds: launches * 5_000_000_000,
            ..Report::default()
        }
    };
    bytes.fill_bytes(size, &report::encode(tiles, (0..tiles).map(of_tile)))
}

table! {
    zetGetContextProcAddrTable: zet_context_dditable_t {
        pfnActivateMetricGroups: zetContextActivateMetricGroups = activate,
    }
}

table! {
    zetGetMetricQueryPoolProcAddrTable: zet_metric_query_pool_dditable_t {
        pfnCreate: zetMetricQueryPoolCreate = create_pool,
        pfnDestroy: zetMetricQueryPoolDestroy = |pool: zet_metric_query_pool_handle_t| handles::destroy::<Pool>(pool.0).map(drop),
    }
}

table! {
    zetGetMetricQueryProcAddrTable: zet_metric_query_dditable_t {
        pfnCreate: zetMetricQueryCreate = create,
        pfnDestroy: zetMetricQueryDestroy = destroy,
        pfnGetData: zetMetricQueryGetData = data,
    }
}

table! {
    zetGetCommandListProcAddrTable: zet_command_list_dditable_t {
        pfnAppendMetricQueryBegin: zetCommandListAppendMetricQueryBegin = begin,
        pfnAppendMetricQueryEnd: zetCommandListAppendMetricQueryEnd = end,
    }
}
