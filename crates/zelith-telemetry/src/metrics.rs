//! Hardware counters, measured around the work that is queued on a stream, or
//! [sampled over time](Profiler::stream).
//!
//! ```no_run
//! use zelith_runtime::{Commands, Context, Device};
//! use zelith_telemetry::metrics::Profiler;
//!
//! let device = Device::preferred()?;
//! let mut profiler = Profiler::new(&device)?;
//! let stream = Context::new(&device)?.stream()?;
//! let buffer = stream.alloc::<f32>(1 << 24)?;
//!
//! let (filled, counters) = profiler.measure("ComputeBasic", &stream, || stream.fill(&buffer, 1.0))?;
//! filled?;
//! for counter in counters {
//!     println!("{} = {} {}", counter.metric.name, counter.value, counter.metric.unit);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod claim;
mod query;
mod streamer;
mod values;

use std::fmt;

use serde::Serialize;
use zelith_runtime::{Device, Stream};
use zelith_sys::*;

use crate::reading::Outcome;
use crate::sysman::calls::{check, get, list};
use crate::{Error, Missing};
use claim::{SYSCTL, claimed};
use query::Query;
pub use streamer::{Sample, Streamer};

/// One counter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Metric {
    /// Its name, such as `GpuTime`.
    pub name: String,
    /// What it counts.
    pub description: String,
    /// Its unit; empty if it has none.
    pub unit: String,
}

/// Counters that the hardware can collect together.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// Its name, such as `ComputeBasic`.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// Whether it can be measured around work. Some groups can only be sampled over time.
    pub measurable: bool,
    /// Whether it can be sampled over time.
    pub streamable: bool,
    /// Its counters. Those that a [`Streamer`] gives may differ a little.
    pub metrics: Vec<Metric>,
    #[serde(skip)]
    handle: zet_metric_group_handle_t,
    /// The driver's other group of this name, if sampling over time takes one.
    #[serde(skip)]
    over_time: Option<Box<Group>>,
}

/// The value of a counter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Value {
    /// A count or a time.
    Integer(u64),
    /// A ratio or a rate.
    Float(f64),
    /// A condition.
    Flag(bool),
}

impl Value {
    fn new(typed: zet_typed_value_t) -> Option<Self> {
        // SAFETY: the tag says which member the driver wrote, and any bits are a value of each.
        unsafe {
            Some(match typed.r#type {
                ZET_VALUE_TYPE_UINT32 => Self::Integer(typed.value.ui32.into()),
                ZET_VALUE_TYPE_UINT64 => Self::Integer(typed.value.ui64),
                ZET_VALUE_TYPE_FLOAT32 => Self::Float(typed.value.fp32.into()),
                ZET_VALUE_TYPE_FLOAT64 => Self::Float(typed.value.fp64),
                ZET_VALUE_TYPE_BOOL8 => Self::Flag(typed.value.b8 != 0),
                _ => return None,
            })
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:.2}"),
            Self::Flag(value) => value.fmt(f),
        }
    }
}

/// One counter's result on one tile.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The tile within the device; 0 unless the device spans several.
    pub tile: u32,
    /// The counter.
    #[serde(flatten)]
    pub metric: Metric,
    /// What it counted.
    pub value: Value,
}

/// The hardware counters of one device.
pub struct Profiler {
    api: &'static Api,
    device: Device,
    groups: Vec<Group>,
}

impl Profiler {
    /// Enables the device's counters, which stay enabled, and lists them. Do this before creating
    /// the stream that is to be measured.
    ///
    /// # Errors
    /// If they cannot be enabled; the error says how to.
    pub fn new(device: &Device) -> Result<Self, Error> {
        let open = || {
            let api = Api::get().map_err(|error| Missing::unsupported(error.to_string()))?;
            Ok(Self { api, device: device.clone(), groups: groups(api, device.as_raw())? })
        };
        open().map_err(|why| Error::Driver {
            action: format!("use the hardware counters of {}", device.info().name),
            why,
        })
    }

    /// The groups, by name.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The group called `name`.
    ///
    /// # Errors
    /// If there is none; the error lists those that there are.
    pub fn group(&self, name: &str) -> Result<&Group, Error> {
        self.groups.iter().find(|group| group.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = self.groups.iter().map(|group| group.name.as_str()).collect();
            let why = Missing::unsupported(format!("the device has {}", names.join(", ")));
            Error::Driver { action: format!("find the counter group {name:?}"), why }
        })
    }

    /// Counts `group` over what `work` queues on `stream`, and waits for it to finish.
    ///
    /// # Errors
    /// If the group is unknown or not measurable, the stream is another device's or a copy engine's,
    /// another measurement of the device is under way, or the driver fails.
    pub fn measure<R>(
        &mut self,
        group: &str,
        stream: &Stream,
        work: impl FnOnce() -> R,
    ) -> Result<(R, Vec<Measurement>), Error> {
        let group = self.group(group)?;
        let measure = || {
            if !group.measurable {
                return Err(Missing::unsupported("it can only be sampled over time"));
            }
            if stream.context().device().as_raw() != self.device.as_raw() {
                return Err(Missing::mistake("the stream is on another device"));
            }
            if !stream.queue_group().compute {
                return Err(Missing::mistake(
                    "a copy engine has no counters: use a compute stream",
                ));
            }
            let mut query = Query::begin(self.api, stream, group.handle)?;
            let result = work();
            Ok((result, measurements(self.api, group, &query.finish()?)?))
        };
        measure().map_err(|why| Error::Driver { action: format!("measure {}", group.name), why })
    }
}

fn groups(api: &Api, device: ze_device_handle_t) -> Outcome<Vec<Group>> {
    let enabled = {
        let _alone = claimed();
        // SAFETY: the device is the driver's own, and the lock keeps other profilers out of the call.
        check("zetDeviceEnableMetricsExp", unsafe { api.zetDeviceEnableMetricsExp(device) })
    };
    // The variable may have enabled them although the call is missing.
    let handles = list!(api, zetMetricGroupGet(device)).and_then(|handles| match handles.len() {
        0 => Err(Missing::unsupported("the driver lists no counter groups")),
        _ => Ok(handles),
    });
    let handles = handles.map_err(|unlisted| {
        let why = enabled.err().unwrap_or(unlisted);
        let has_variable = std::env::var_os("ZET_ENABLE_METRICS").is_some_and(|value| value == "1");
        let start = if has_variable { "" } else { "start the program with ZET_ENABLE_METRICS=1; " };
        why.with_fix(format!(
            "{start}the driver needs Intel's metrics-discovery and metrics-library, and on Linux root or the \
             sysctl {SYSCTL}"
        ))
    })?;
    let mut groups: Vec<_> =
        handles.into_iter().map(|handle| group(api, handle)).collect::<Outcome<_>>()?;
    // The driver lists a group once for each way of sampling it.
    groups.sort_by(|a, b| (&a.name, b.measurable).cmp(&(&b.name, a.measurable)));
    groups.dedup_by(|later, earlier| {
        let is_same = later.name == earlier.name;
        if is_same && later.streamable && !earlier.streamable {
            (earlier.streamable, earlier.over_time) = (true, Some(Box::new(later.clone())));
        }
        is_same
    });
    Ok(groups)
}

fn group(api: &Api, handle: zet_metric_group_handle_t) -> Outcome<Group> {
    let metric = |metric| {
        let about: zet_metric_properties_t = get!(api, zetMetricGetProperties(metric))?;
        let unit =
            Some(text(&about.resultUnits)).filter(|unit| unit != "(null)").unwrap_or_default();
        Ok(Metric { name: text(&about.name), description: text(&about.description), unit })
    };
    let about: zet_metric_group_properties_t = get!(api, zetMetricGroupGetProperties(handle))?;
    Ok(Group {
        name: text(&about.name),
        description: text(&about.description),
        measurable: about.samplingType & ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED != 0,
        streamable: about.samplingType & ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED != 0,
        metrics: list!(api, zetMetricGet(handle))?
            .into_iter()
            .map(metric)
            .collect::<Outcome<_>>()?,
        handle,
        over_time: None,
    })
}

fn measurements(api: &Api, group: &Group, raw: &[u8]) -> Outcome<Vec<Measurement>> {
    let mut all = Vec::new();
    for (tile, values) in (0..).zip(values::calculate(api, group.handle, raw)?.tiles) {
        let known = group
            .metrics
            .iter()
            .zip(values)
            .filter_map(|(metric, value)| Some((metric.clone(), Value::new(value)?)));
        all.extend(known.map(|(metric, value)| Measurement { tile, metric, value }));
    }
    if all.is_empty() {
        Err(Missing::invalid("the driver gave no counter values"))
    } else {
        Ok(all)
    }
}
