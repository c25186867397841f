//! Scripted hardware counters. They count the launches between a query's begin and end, and make
//! the rest up from that number.

mod query;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};

use zelith_sys::*;

use crate::abi::{Items, Slots, Status, demand, ensure, handles, set_text};
use crate::device::Device;
use crate::settings::variable;
use crate::sync::lock;

#[derive(Clone, Copy)]
struct Metric {
    name: &'static str,
    description: &'static str,
    unit: &'static str,
    /// Its value after that many launches.
    value: fn(u64) -> zet_typed_value_t,
}

const fn typed(kind: zet_value_type_t, value: zet_value_t) -> zet_typed_value_t {
    zet_typed_value_t { r#type: kind, value }
}

const METRICS: [Metric; 4] = [
    Metric {
        name: "GpuTime",
        description: "Time elapsed on the GPU.",
        unit: "ns",
        value: |launches| {
            typed(ZET_VALUE_TYPE_UINT64, zet_value_t { ui64: launches * 5_000_000_000 })
        },
    },
    Metric {
        name: "Launches",
        description: "Kernels launched.",
        unit: "events",
        value: |launches| typed(ZET_VALUE_TYPE_UINT32, zet_value_t { ui32: launches as u32 }),
    },
    Metric {
        name: "XveActive",
        description: "Share of time in which the vector engines ran.",
        unit: "percent",
        value: |launches| {
            typed(ZET_VALUE_TYPE_FLOAT32, zet_value_t { fp32: launches.min(1) as f32 * 62.5 })
        },
    },
    Metric {
        name: "Overrun",
        description: "Whether reports were lost.",
        unit: "",
        value: |_| typed(ZET_VALUE_TYPE_BOOL8, zet_value_t { b8: 0 }),
    },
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
        ("ComputeBasic", ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED, &METRICS[..1]),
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
    properties.resultType = (metric.value)(0).r#type;
    Ok(())
}

/// Raw data is the number of launches, once for each tile.
fn values(group: &Group, raw: &[u8]) -> Vec<zet_typed_value_t> {
    let tiles = raw.as_chunks().0.iter().map(|&launches| u64::from_ne_bytes(launches));
    tiles
        .flat_map(|launches| group.metrics.iter().map(move |metric| (metric.value)(launches)))
        .collect()
}

fn calculate(
    group: Arc<Group>,
    _: zet_metric_group_calculation_type_t,
    size: usize,
    raw: Items<u8>,
    count: &mut u32,
    slots: Slots<zet_typed_value_t>,
) -> Status {
    demand(
        size == size_of::<u64>(),
        "the data of several tiles needs the call for multiple values",
    )?;
    slots.fill(count, values(&group, raw.get(size)?))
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
    set_sizes.fill(set_count, vec![group.metrics.len() as u32; size / size_of::<u64>()])?;
    slots.fill(total_count, values(&group, raw.get(size)?))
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
