//! Scripted hardware counters. They count the launches between a query's begin and end, or in a
//! streamer's period, and make the rest up from that number.

mod active;
mod query;
mod report;
mod streamer;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};

use zelith_error::lock;
use zelith_sys::*;

use crate::abi::{Items, Slots, Status, demand, ensure, handles, set_text};
use crate::device::Device;
use crate::settings::variable;
use report::Report;

#[derive(Clone, Copy)]
struct Metric {
    name: &'static str,
    description: &'static str,
    unit: &'static str,
    value: fn(Report) -> zet_typed_value_t,
}

const fn typed(kind: zet_value_type_t, value: zet_value_t) -> zet_typed_value_t {
    zet_typed_value_t { r#type: kind, value }
}

const METRICS: [Metric; 4] = [
    Metric {
        name: "GpuTime",
        description: "Time elapsed on the GPU.",
        unit: "ns",
        value: |report| typed(ZET_VALUE_TYPE_UINT64, zet_value_t { ui64: report.nanoseconds }),
    },
    Metric {
        name: "Launches",
        description: "Kernels launched.",
        unit: "events",
        value: |report| typed(ZET_VALUE_TYPE_UINT32, zet_value_t { ui32: report.launches as u32 }),
    },
    Metric {
        name: "XveActive",
        description: "Share of time in which the vector engines ran.",
        unit: "percent",
        value: |report| {
            typed(
                ZET_VALUE_TYPE_FLOAT32,
                zet_value_t { fp32: report.launches.min(1) as f32 * 62.5 },
            )
        },
    },
    Metric {
        name: "Overrun",
        description: "Whether reports were lost.",
        unit: "",
        value: |_| typed(ZET_VALUE_TYPE_BOOL8, zet_value_t { b8: 0 }),
    },
];

const SAMPLED_METRICS: [Metric; 4] = [
    METRICS[0],
    Metric {
        name: "QueryBeginTime",
        description: "When the period began.",
        unit: "ns",
        value: |report| typed(ZET_VALUE_TYPE_UINT64, zet_value_t { ui64: report.begin }),
    },
    METRICS[1],
    METRICS[2],
];

struct Group {
    name: &'static str,
    sampling: zet_metric_group_sampling_type_flags_t,
    metrics: &'static [Metric],
    handles: Vec<zet_metric_handle_t>,
}

handle!(zet_metric_group_handle_t => Group);
handle!(zet_metric_handle_t => Metric);

/// As on Intel's driver, a group is listed once for each way in which it can be sampled.
static GROUPS: LazyLock<[zet_metric_group_handle_t; 3]> = LazyLock::new(|| {
    [
        ("ComputeBasic", ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED, &SAMPLED_METRICS[..]),
        ("ComputeBasic", ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED, &METRICS[..]),
        ("EuStallSampling", ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED, &METRICS[2..3]),
    ]
    .map(|(name, sampling, metrics): (_, _, &'static [Metric])| {
        let handles = metrics
            .iter()
            .map(|metric| zet_metric_handle_t(handles::publish(Arc::new(*metric))))
            .collect();
        zet_metric_group_handle_t(handles::publish(Arc::new(Group {
            name,
            sampling,
            metrics,
            handles,
        })))
    })
});

/// The cards on which metrics were enabled by a call.
static ENABLED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

fn enable(device: Arc<Device>) -> Status {
    lock(&ENABLED).insert(device.card.index);
    Ok(())
}

fn groups(
    device: Arc<Device>,
    count: &mut u32,
    groups: Slots<zet_metric_group_handle_t>,
) -> Status {
    let is_enabled =
        variable("ZET_ENABLE_METRICS") == "1" || lock(&ENABLED).contains(&device.card.index);
    ensure(is_enabled, ZE_RESULT_ERROR_UNINITIALIZED)?;
    groups.fill(count, *GROUPS)
}

fn group_properties(group: Arc<Group>, properties: &mut zet_metric_group_properties_t) -> Status {
    set_text(&mut properties.name, group.name);
    set_text(&mut properties.description, "Scripted by the bridge");
    (properties.samplingType, properties.metricCount) =
        (group.sampling, group.metrics.len() as u32);
    Ok(())
}

fn metric_properties(metric: Arc<Metric>, properties: &mut zet_metric_properties_t) -> Status {
    set_text(&mut properties.name, metric.name);
    set_text(&mut properties.description, metric.description);
    set_text(&mut properties.resultUnits, metric.unit);
    properties.resultType = (metric.value)(Report::default()).r#type;
    Ok(())
}

fn values(group: &Group, reports: &[Report]) -> impl Iterator<Item = zet_typed_value_t> {
    let reports = reports.iter().filter(|report| !report.is_baseline);
    reports.flat_map(|&report| group.metrics.iter().map(move |metric| (metric.value)(report)))
}

/// As on Intel's driver, the count that is asked for first includes reports that give no values.
fn fill_values(
    group: &Group,
    tiles: &[Vec<Report>],
    count: &mut u32,
    slots: Slots<zet_typed_value_t>,
) -> Status {
    let is_counting = *count == 0;
    slots.fill(count, tiles.iter().flat_map(|reports| values(group, reports)))?;
    if is_counting {
        let baselines = tiles.iter().flatten().filter(|report| report.is_baseline).count();
        *count += (baselines * group.metrics.len()) as u32;
    }
    Ok(())
}

fn calculate(
    group: Arc<Group>,
    _: zet_metric_group_calculation_type_t,
    size: usize,
    raw: Items<u8>,
    count: &mut u32,
    slots: Slots<zet_typed_value_t>,
) -> Status {
    let tiles = report::decode(raw.get(size)?)?;
    demand(tiles.len() == 1, "the data of several tiles needs the call for multiple values")?;
    fill_values(&group, &tiles, count, slots)
}

#[expect(clippy::too_many_arguments, reason = "the C function has them")]
fn calculate_sets(
    group: Arc<Group>,
    _: zet_metric_group_calculation_type_t,
    size: usize,
    raw: Items<u8>,
    set_count: &mut u32,
    total_count: &mut u32,
    set_sizes: Slots<u32>,
    slots: Slots<zet_typed_value_t>,
) -> Status {
    let tiles = report::decode(raw.get(size)?)?;
    set_sizes
        .fill(set_count, tiles.iter().map(|reports| values(&group, reports).count() as u32))?;
    fill_values(&group, &tiles, total_count, slots)
}

table! {
    zetGetDeviceExpProcAddrTable: zet_device_exp_dditable_t {
        pfnEnableMetricsExp: zetDeviceEnableMetricsExp since 13 = enable,
    }
}

table! {
    zetGetMetricGroupProcAddrTable: zet_metric_group_dditable_t {
        pfnGet: zetMetricGroupGet = groups,
        pfnGetProperties: zetMetricGroupGetProperties = group_properties,
        pfnCalculateMetricValues: zetMetricGroupCalculateMetricValues = calculate,
    }
}

table! {
    zetGetMetricGroupExpProcAddrTable: zet_metric_group_exp_dditable_t {
        pfnCalculateMultipleMetricValuesExp: zetMetricGroupCalculateMultipleMetricValuesExp since 2 = calculate_sets,
    }
}

table! {
    zetGetMetricProcAddrTable: zet_metric_dditable_t {
        pfnGet: zetMetricGet = |group: Arc<Group>, count: &mut u32, slots: Slots<_>| slots.fill(count, group.handles.iter().copied()),
        pfnGetProperties: zetMetricGetProperties = metric_properties,
    }
}
