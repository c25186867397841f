//! One benchmark's figures, as the report has them and as they are printed.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use zelith::Tuning;

use super::peers;
use super::workloads::{Measured, Workload};
use crate::console::{self, printable};

#[derive(Serialize)]
pub struct Measurement {
    name: &'static str,
    shape: String,
    median_ms: f64,
    /// The least time by the device's peak, or by what the default kernels execute.
    bound_ms: Option<f64>,
    rate: f64,
    peak: Option<f64>,
    unit: &'static str,
    tuning: Vec<Tuning>,
    peers: Vec<Comparison>,
}

/// The same work in another library: its figures, or why there are none.
#[derive(Serialize)]
struct Comparison {
    library: &'static str,
    median_ms: Option<f64>,
    rate: Option<f64>,
    /// Our rate over the library's. There is none with `--oneapi`, when ours may be the library's.
    ratio: Option<f64>,
    failure: Option<String>,
}

impl Measurement {
    /// `code_ms` is the bound from machine code. With `oneapi`, a library may have done our work.
    pub(super) fn new(
        workload: &Workload,
        Measured { time, tuning, peers }: Measured,
        peak: Option<f64>,
        code_ms: Option<f64>,
        oneapi: bool,
    ) -> Self {
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        let amount = workload.bound.in_units(workload.amount);
        let rate = |time: Duration| amount / time.as_secs_f64();
        let compare = |(library, outcome): peers::Timing| {
            let theirs = outcome.as_ref().ok().copied();
            Comparison {
                library,
                median_ms: theirs.map(milliseconds),
                rate: theirs.map(rate),
                ratio: theirs.filter(|_| !oneapi).map(|theirs| theirs.div_duration_f64(time)),
                failure: outcome.err().map(|error| error.to_string()),
            }
        };
        let peak_ms = peak.map(|peak| amount / peak * 1e3);
        Self {
            name: workload.name,
            shape: workload.shape.clone(),
            median_ms: milliseconds(time),
            bound_ms: peak_ms.into_iter().chain(code_ms).reduce(f64::max),
            rate: rate(time),
            peak,
            unit: workload.bound.unit(),
            tuning,
            peers: peers.into_iter().map(compare).collect(),
        }
    }

    pub fn print(&self) -> io::Result<()> {
        let Self { name, shape, median_ms, bound_ms, rate, peak, unit, .. } = self;
        let share = match peak {
            Some(peak) => format!("{:.0}% of the peak of {peak:.1}", 100.0 * rate / peak),
            None => "peak unknown".to_owned(),
        };
        let mut out = console::stdout();
        let bound =
            bound_ms.map(|bound| format!("; the bound is {bound:.3} ms")).unwrap_or_default();
        let figures = format!("{median_ms:10.3} ms {rate:9.3} {unit:8}");
        writeln!(out, "{name:14} {shape:18} {figures} {share}{bound}")?;
        for Comparison { library, median_ms, rate, ratio, failure } in &self.peers {
            if let (Some(median_ms), Some(rate)) = (median_ms, rate) {
                let figures = format!("{median_ms:10.3} ms {rate:9.3} {unit:8}");
                let ratio = ratio.map(|ratio| format!(" zelith is {ratio:.2}× as fast"));
                writeln!(out, "  {library:31} {figures}{}", ratio.unwrap_or_default())?;
            } else {
                let why = printable(failure.as_deref().unwrap_or(""));
                writeln!(out, "  {library:31} not measured: {why}")?;
            }
        }
        for tuning in &self.tuning {
            for kernel in &tuning.candidates {
                let mark = if kernel.name == tuning.winner { '*' } else { ' ' };
                let result = match kernel.milliseconds {
                    Some(time) => format!("{time:10.3} ms"),
                    None => {
                        format!("FAILED: {}", printable(kernel.failure.as_deref().unwrap_or("")))
                    }
                };
                writeln!(out, "  {mark} {:44} {result}", kernel.name)?;
            }
        }
        Ok(())
    }
}
