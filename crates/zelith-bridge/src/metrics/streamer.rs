//! Streamers: a report for each tile in each period of the host's clock, kept until it is read.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use zelith_error::lock;
use zelith_sys::*;

use super::report::{self, HEADER_BYTES, REPORT_BYTES, Report};
use super::{Group, active};
use crate::abi::{Slots, Status, demand, ensure, handles};
use crate::api::Context;
use crate::device::Device;

struct Streamer {
    device: Arc<Device>,
    opened: Instant,
    period_ns: u64,
    /// How many reports of each tile the buffer holds.
    capacity: u64,
    read: Mutex<Progress>,
}

/// How far the client has read.
struct Progress {
    periods: u64,
    launches: u64,
}

handle!(zet_metric_streamer_handle_t => Streamer);

pub(super) fn is_open_on(device: &Device) -> bool {
    handles::all::<Streamer>().iter().any(|it| it.device.card.index == device.card.index)
}

/// The refusals are those of Intel's driver.
fn open(
    _: Arc<Context>,
    device: Arc<Device>,
    group: Arc<Group>,
    desc: &mut zet_metric_streamer_desc_t,
    event: ze_event_handle_t,
    handle: &mut zet_metric_streamer_handle_t,
) -> Status {
    ensure(event.0.is_null(), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?;
    ensure(!is_open_on(&device), ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE)?;
    demand(
        group.sampling == ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED,
        "a streamer needs a time-based group",
    )?;
    ensure(active::is_active(&device, &group), ZE_RESULT_NOT_READY)?;
    ensure(desc.samplingPeriod > 0 && desc.notifyEveryNReports > 0, ZE_RESULT_ERROR_UNKNOWN)?;
    // The hardware's periods are powers of two, though of its own ticks.
    desc.samplingPeriod = 1 << desc.samplingPeriod.ilog2();
    handle.0 = handles::create(Streamer {
        opened: Instant::now(),
        period_ns: desc.samplingPeriod.into(),
        capacity: 2 * u64::from(desc.notifyEveryNReports),
        read: Mutex::new(Progress { periods: 0, launches: device.card.launches.load(SeqCst) }),
        device,
    });
    Ok(())
}

/// The launches since the last read count in the newest report of the first tile.
fn read(streamer: Arc<Streamer>, most: u32, size: &mut usize, bytes: Slots<u8>) -> Status {
    let Streamer { device, opened, period_ns, capacity, read } = &*streamer;
    let tiles = device.tile_count();
    let period_bytes = tiles as usize * REPORT_BYTES;
    if *size == 0 {
        *size = HEADER_BYTES + (*capacity).min(most.into()) as usize * period_bytes;
        return Ok(());
    }
    let mut read = lock(read);
    let due = opened.elapsed().as_nanos() as u64 / period_ns;
    let first = read.periods.max(due.saturating_sub(*capacity));
    let room = (size.saturating_sub(HEADER_BYTES) / period_bytes).min(most as usize);
    let end = due.min(first + room as u64);
    let has_dropped = first > read.periods;

    let mut reports = Vec::new();
    for period in first..end {
        for tile in 0..tiles.into() {
            let (begin, is_baseline) = (period * period_ns, period == 0);
            let mut report =
                Report { tile, launches: 0, begin, nanoseconds: *period_ns, is_baseline };
            if tile == 0 && period > 0 && period + 1 == end {
                let launches = device.card.launches.load(SeqCst);
                report.launches = launches - std::mem::replace(&mut read.launches, launches);
            }
            reports.push(report);
        }
    }
    read.periods = end;
    let raw =
        if reports.is_empty() && tiles == 1 { Vec::new() } else { report::encode(tiles, reports) };
    bytes.fill_bytes(size, &raw)?;
    ensure(!has_dropped, ZE_RESULT_WARNING_DROPPED_DATA)
}

table! {
    zetGetMetricStreamerProcAddrTable: zet_metric_streamer_dditable_t {
        pfnOpen: zetMetricStreamerOpen = open,
        pfnClose: zetMetricStreamerClose = |streamer: zet_metric_streamer_handle_t| handles::destroy::<Streamer>(streamer.0).map(drop),
        pfnReadData: zetMetricStreamerReadData = read,
    }
}
