//! Samples a group of counters at a steady rate, whatever the device is running.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use zelith_runtime::Context;
use zelith_sys::*;

use super::claim::{ActiveGroup, SYSCTL};
use super::values::{calculate, check_or_note};
use super::{Group, Metric, Profiler, Value};
use crate::reading::Outcome;
use crate::sysman::calls::check;
use crate::{Error, Missing};

/// Nothing waits for a notification, but Intel's driver makes its buffer twice this many reports.
const NOTIFY_EVERY: u32 = 32_768;
/// The most that one call reads. The driver gives as many whole reports as fit.
const READ_BYTES: usize = 1 << 20;
/// Enough to empty the driver's buffer, and an end where reports come faster than they are read.
const MAX_READS: usize = 64;

/// The counters of one tile over one period.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sample {
    /// The tile within the device; 0 unless the device spans several.
    pub tile: u32,
    /// One for each of [`Streamer::metrics`]. `None` where its type is unknown to this crate.
    pub values: Vec<Option<Value>>,
}

/// A group that the hardware is sampling, until this is dropped.
pub struct Streamer {
    api: &'static Api,
    group: Group,
    handle: zet_metric_streamer_handle_t,
    period: Duration,
    overflows: u64,
    _active: ActiveGroup,
}

impl Profiler {
    /// Starts to sample `group` about once in each `period`. The counters cover all that the device
    /// does, for other processes too. The driver keeps some 65,000 samples between two reads.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use zelith_runtime::{Context, Device};
    /// use zelith_telemetry::metrics::Profiler;
    ///
    /// let device = Device::preferred()?;
    /// let mut profiler = Profiler::new(&device)?;
    /// let context = Context::new(&device)?;
    /// let mut streamer = profiler.stream("ComputeBasic", &context, Duration::from_millis(10))?;
    /// std::thread::sleep(Duration::from_secs(1));
    /// for sample in streamer.read()? {
    ///     for (metric, value) in streamer.metrics().iter().zip(sample.values) {
    ///         println!("{} = {value:?}", metric.name);
    ///     }
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the group is unknown or not streamable, the period is not from 1 µs to 4 s, the context is
    /// another device's, another measurement of the device is under way, or the driver fails.
    pub fn stream(
        &mut self,
        group: &str,
        context: &Context,
        period: Duration,
    ) -> Result<Streamer, Error> {
        let group = self.group(group)?;
        let open = || {
            if !group.streamable {
                return Err(Missing::unsupported("it can only be measured around work"));
            }
            if context.device().as_raw() != self.device.as_raw() {
                return Err(Missing::mistake("the context is another device's"));
            }
            if !(Duration::from_micros(1)..=Duration::from_secs(4)).contains(&period) {
                return Err(Missing::mistake("a period is from 1 µs to 4 s"));
            }
            Streamer::open(self.api, context, group.over_time.as_deref().unwrap_or(group), period)
        };
        open().map_err(|why| Error::Driver { action: format!("stream {}", group.name), why })
    }
}

impl Streamer {
    fn open(
        api: &'static Api,
        context: &Context,
        group: &Group,
        period: Duration,
    ) -> Outcome<Self> {
        let (raw_context, device) = (context.as_raw(), context.device().as_raw());
        let mut streamer = Self {
            api,
            group: group.clone(),
            handle: Default::default(),
            period,
            overflows: 0,
            _active: ActiveGroup::new(api, context, group.handle)?,
        };
        let mut description = zet_metric_streamer_desc_t {
            notifyEveryNReports: NOTIFY_EVERY,
            samplingPeriod: period.as_nanos() as u32,
            ..Default::default()
        };
        let (no_event, mut handle) = (ze_event_handle_t::NULL, Default::default());
        // SAFETY: the context is alive, and the group is active on its device.
        let opened = unsafe {
            api.zetMetricStreamerOpen(
                raw_context,
                device,
                group.handle,
                &mut description,
                no_event,
                &mut handle,
            )
        };
        // Intel's driver gives no reason when the kernel refuses it the counters.
        if opened == ZE_RESULT_ERROR_UNKNOWN {
            let advice = format!(
                "stop any other program that reads the counters; on Linux, run as root or set \
                the sysctl {SYSCTL}"
            );
            check("zetMetricStreamerOpen", opened).map_err(|why| why.with_fix(advice))?;
        }
        check("zetMetricStreamerOpen", opened)?;
        streamer.handle = handle;
        streamer.period = Duration::from_nanos(description.samplingPeriod.into());
        Ok(streamer)
    }

    /// The counters of each sample, in order.
    pub fn metrics(&self) -> &[Metric] {
        &self.group.metrics
    }

    /// The period that the hardware uses, which has only a few.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// How many reads found that samples had been lost. Read more often, or lengthen the period.
    pub fn overflows(&self) -> u64 {
        self.overflows
    }

    /// The samples since the last read, each tile's in order of time. It does not wait for any.
    ///
    /// # Errors
    /// If the driver fails.
    pub fn read(&mut self) -> Result<Vec<Sample>, Error> {
        let (mut samples, dropped) = (Vec::new(), Cell::new(false));
        for _ in 0..MAX_READS {
            let bytes = self.read_once(&mut samples, &dropped).map_err(|why| Error::Driver {
                action: format!("read the samples of {}", self.group.name),
                why,
            })?;
            // Tiles share the room, so even a quarter may mean that one had more.
            if bytes < READ_BYTES / 4 {
                break;
            }
        }
        self.overflows += u64::from(dropped.get());
        Ok(samples)
    }

    /// Adds to `samples`, and returns how many bytes of raw data they were.
    fn read_once(&self, samples: &mut Vec<Sample>, dropped: &Cell<bool>) -> Outcome<usize> {
        // Zeroed anew, since after an overflow the driver leaves the sizes of some tiles unwritten.
        let (mut raw, mut size) = (vec![0; READ_BYTES], READ_BYTES);
        // SAFETY: the streamer is open, and `raw` holds `size` bytes.
        let result = unsafe {
            self.api.zetMetricStreamerReadData(self.handle, u32::MAX, &mut size, raw.as_mut_ptr())
        };
        check_or_note("zetMetricStreamerReadData", result, dropped)?;
        let too_much = || Missing::invalid(format!("the driver has {size} bytes of counter data"));
        let raw = raw.get(..size).ok_or_else(too_much)?;
        if raw.is_empty() || self.group.metrics.is_empty() {
            return Ok(0);
        }
        let calculated = calculate(self.api, self.group.handle, raw)?;
        dropped.set(dropped.get() || calculated.has_dropped);
        for (tile, values) in (0..).zip(calculated.tiles) {
            for report in values.chunks_exact(self.group.metrics.len()) {
                samples.push(Sample {
                    tile,
                    values: report.iter().copied().map(Value::new).collect(),
                });
            }
        }
        Ok(size)
    }
}

impl Drop for Streamer {
    fn drop(&mut self) {
        if !self.handle.0.is_null() {
            // SAFETY: the handle is open, and its group is still active.
            unsafe { self.api.zetMetricStreamerClose(self.handle) };
        }
    }
}

impl fmt::Debug for Streamer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Streamer").field(&self.group.name).field(&self.period).finish()
    }
}
