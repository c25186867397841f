//! A lower bound on a launch's time: that of its busiest resource, if all others overlap with it
//! and nothing ever waits.
//!
//! Work is spread evenly over the cores, in whole work-groups. The rates of the matrix engines, the
//! float pipe and memory are published. These are assumed:
//!
//! - The integer and 64-bit pipes take one register a clock, which is generous, and the math pipe a
//!   quarter of that.
//! - An execution unit sends one message a clock.
//! - Local memory has 16 banks of 4 bytes.
//! - No operand starts in a cache or stays there, although small ones do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tally::Event;
use super::{Measurement, Pipe};
use crate::dispatch::Dispatch;

/// Assumed: a core's first-level cache and its local memory each move 256 bytes a clock.
const LINES_PER_CLOCK: f64 = 4.0;
const BANK_PASSES_PER_CLOCK: f64 = 4.0;

/// A bound, and never a timing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bound {
    /// The largest of `resources`.
    pub microseconds: f64,
    /// Which that is.
    pub set_by: String,
    /// The microseconds that each resource needs.
    pub resources: BTreeMap<String, f64>,
}

impl Bound {
    pub(crate) fn new(dispatch: &Dispatch, measurement: &Measurement, distinct_bytes: u64) -> Self {
        let (gpu, groups) = (dispatch.kernel.gpu, dispatch.groups());
        // The busiest core has at least an even share, and a whole number of work-groups.
        let on_busiest_core = |event| {
            let even_share = measurement.total(event) / gpu.cores.min(groups) as f64;
            even_share.max(groups.div_ceil(gpu.cores) as f64 * measurement.least(event))
        };
        let threads = groups.saturating_mul(dispatch.threads_per_group() as u64);
        let on_busiest_unit = |pipe| {
            let by_core = on_busiest_core(Event::Busy(pipe)) / gpu.units_per_core as f64;
            by_core.max(measurement.total(Event::Busy(pipe)) / threads as f64)
        };

        let clocks = [
            ("float pipe", on_busiest_unit(Pipe::Float)),
            ("integer pipe", on_busiest_unit(Pipe::Integer)),
            ("64-bit pipe", on_busiest_unit(Pipe::Long)),
            ("math pipe", on_busiest_unit(Pipe::Math)),
            ("matrix engines", on_busiest_unit(Pipe::Matrix)),
            ("messages", on_busiest_unit(Pipe::Send)),
            ("cache lines", on_busiest_core(Event::CacheLine) / LINES_PER_CLOCK),
            ("local memory", on_busiest_core(Event::BankPass) / BANK_PASSES_PER_CLOCK),
            // A thread issues at most one instruction a clock.
            ("longest thread", measurement.longest_thread as f64),
        ];
        let mut resources: BTreeMap<String, f64> = clocks
            .iter()
            .map(|&(name, clocks)| (name.into(), clocks / f64::from(gpu.clock_mhz)))
            .collect();
        resources.insert("memory".into(), distinct_bytes as f64 / gpu.memory_gb_per_second / 1e3);

        let busiest = resources.iter().max_by(|a, b| a.1.total_cmp(b.1));
        let (set_by, &microseconds) = busiest.expect("there are resources");
        Self { microseconds, set_by: set_by.clone(), resources }
    }
}
