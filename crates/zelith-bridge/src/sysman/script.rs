//! `ZELITH_BRIDGE_SYSMAN`: what the scripted devices report.
//!
//! An item is `NAME=V1/V2/...`, the values of successive reads. `NAME.time` scripts a counter's clock.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::settings::{items, number, variable};

const COUNTERS: [&str; 5] = ["energy", "engine", "traffic", "pcie", "errors"];
const OTHERS: [&str; 10] = [
    "temperature",
    "used",
    "resets",
    "aggregates-only",
    "burst-only",
    "half-written",
    "tuned",
    "rated-only",
    "windows-limits",
    "legacy",
];

/// Each read of a counter is a second after the one before, so that every rate is exact.
const MICROS_PER_READ: u64 = 1_000_000;

pub static SCRIPT: LazyLock<Result<HashMap<String, Vec<u64>>, String>> = LazyLock::new(|| {
    let parse = |item: &str| {
        let (name, values) = item.split_once('=').unwrap_or((item, "1"));
        let is_known = COUNTERS.contains(&name.trim_end_matches(".time")) || OTHERS.contains(&name);
        let values = values.split('/').map(number).collect::<Option<_>>().filter(|_| is_known);
        let problem =
            || format!("ZELITH_BRIDGE_SYSMAN: `{item}` is not an item; docs/bridge.md lists them");
        Ok((name.to_owned(), values.ok_or_else(problem)?))
    };
    items(&variable("ZELITH_BRIDGE_SYSMAN")).map(parse).collect()
});

fn values(name: &str) -> &'static [u64] {
    SCRIPT.as_ref().ok().and_then(|script| script.get(name)).map_or(&[], Vec::as_slice)
}

pub fn is_set(name: &str) -> bool {
    !values(name).is_empty()
}

/// A value that does not change from read to read.
pub fn constant(name: &str, usual: u64) -> u64 {
    Read(0).gauge(name, usual)
}

/// Counts the reads of one part.
#[derive(Default)]
pub struct Reads(AtomicU64);

/// One read, by its number.
#[derive(Clone, Copy)]
pub struct Read(u64);

impl Reads {
    pub fn next(&self) -> Read {
        Read(self.0.fetch_add(1, SeqCst))
    }
}

impl Read {
    /// The script's value, and past its end `step` more for each read. Without one it starts at `start`.
    fn scripted(self, name: &str, start: u64, step: u64) -> u64 {
        let script = values(name);
        let index = self.0.min(script.len().saturating_sub(1) as u64);
        script.get(index as usize).unwrap_or(&start).wrapping_add((self.0 - index) * step)
    }

    pub fn gauge(self, name: &str, usual: u64) -> u64 {
        self.scripted(name, usual, 0)
    }

    pub fn counter(self, name: &str, per_second: u64) -> u64 {
        self.scripted(name, 100 * per_second, per_second)
    }

    pub fn micros(self, name: &str) -> u64 {
        self.counter(&format!("{name}.time"), MICROS_PER_READ)
    }
}
