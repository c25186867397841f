//! `zelith metrics --stream`: a group's samples over time, as CSV or lines of JSON.

use std::io::Write;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use zelith_runtime::{Context, Device};
use zelith_telemetry::metrics::{Metric, Profiler, Sample};

use super::Metrics;
use crate::console::{self, printable};
use crate::interrupt;

/// How often a stream is read, and Ctrl-C noticed.
const READ_EVERY: Duration = Duration::from_millis(50);

pub fn print(
    options: &Metrics,
    device: &Device,
    profiler: &mut Profiler,
    group: &str,
) -> Result<()> {
    interrupt::deferred(|ctrl_c| {
        let mut streamer = profiler.stream(group, &Context::new(device)?, options.interval)?;
        console::note(format_args!("sampling every {:?}", streamer.period()));
        if !options.json {
            writeln!(console::stdout(), "{}", csv_header(streamer.metrics()))?;
        }
        let (start, mut has_warned) = (Instant::now(), false);
        let time_left =
            || options.duration.unwrap_or(Duration::MAX).saturating_sub(start.elapsed());
        loop {
            std::thread::sleep(READ_EVERY.min(time_left()));
            // Decided before the read, so that the samples up to the end are not left behind.
            let is_last = ctrl_c.was_pressed() || time_left().is_zero();
            let read_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
            for sample in streamer.read()? {
                let line = match options.json {
                    true => json_line(read_ms, streamer.metrics(), &sample)?,
                    false => csv_line(read_ms, &sample),
                };
                writeln!(console::stdout(), "{line}")?;
            }
            if streamer.overflows() > 0 && !std::mem::replace(&mut has_warned, true) {
                console::warning(
                    "samples came faster than they were read, and some are lost: raise --interval",
                );
            }
            if is_last {
                return Ok(());
            }
        }
    })
}

fn csv_header(metrics: &[Metric]) -> String {
    let mut header = "unix_time_ms,tile".to_owned();
    for Metric { name, unit, .. } in metrics {
        let column = if unit.is_empty() { name.clone() } else { format!("{name} [{unit}]") };
        header += &format!(",{}", printable(&column).replace([',', '"'], " "));
    }
    header
}

fn csv_line(read_ms: u64, sample: &Sample) -> String {
    let mut line = format!("{read_ms},{}", sample.tile);
    for value in &sample.values {
        line += &format!(",{}", value.map(|value| value.to_string()).unwrap_or_default());
    }
    line
}

fn json_line(read_ms: u64, metrics: &[Metric], sample: &Sample) -> serde_json::Result<String> {
    let names = metrics.iter().map(|metric| &metric.name);
    let values: std::collections::BTreeMap<_, _> = names.zip(&sample.values).collect();
    let line =
        serde_json::json!({ "unix_time_ms": read_ms, "tile": sample.tile, "values": values });
    console::json(&line, false)
}
