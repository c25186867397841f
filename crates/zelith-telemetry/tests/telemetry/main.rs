//! The monitor on made-up trees, and on the bridge's scripted devices.
#![cfg(target_os = "linux")]

mod clients;
#[cfg(feature = "sysman")]
mod control;
mod faults;
#[cfg(feature = "metrics")]
mod metrics;
mod sensors;
mod sleep;
#[cfg(feature = "sysman")]
mod sysman;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use zelith_rigs::FakeLinux;
use zelith_telemetry::{Cause, Device, Monitor, Options, Process, Reading, Snapshot};

const PCI: &str = "0000:03:00.0";

/// A monitor on a tree, with a clock that the test moves.
struct Watch {
    monitor: Monitor,
    second: Arc<AtomicU64>,
}

impl Watch {
    fn new(tree: &FakeLinux) -> Self {
        Self::with(tree, Options::default())
    }

    fn with(tree: &FakeLinux, options: Options) -> Self {
        let second = Arc::new(AtomicU64::new(1000));
        let clock = second.clone();
        let options =
            options.root(tree.root()).clock(move || Duration::from_secs(clock.load(Relaxed)));
        Self { monitor: Monitor::open(options).unwrap(), second }
    }

    fn after(&mut self, seconds: i64) -> Snapshot {
        self.second.fetch_add(seconds as u64, Relaxed);
        self.monitor.sample()
    }

    /// The first card, a second later.
    fn next(&mut self) -> Device {
        self.after(1).devices.remove(0)
    }
}

/// The fdinfo of a client of xe that holds 1 MiB, and has used these cycles of the compute engine.
fn compute(cycles: u64, total: u64) -> String {
    format!("drm-cycles-ccs:\t{cycles}\ndrm-total-cycles-ccs:\t{total}\ndrm-resident-vram0:\t1 MiB")
}

#[track_caller]
fn cause<T>(reading: &Reading<T>) -> Cause {
    reading.missing().expect("a missing value").cause()
}

#[track_caller]
fn process(device: &Device, pid: u32) -> &Process {
    device.processes.value().unwrap().iter().find(|process| process.pid == pid).unwrap()
}

/// Each class with its number of engines and its load.
#[track_caller]
fn classes(engines: &Reading<Vec<zelith_telemetry::Engine>>) -> Vec<(&str, u32, f64)> {
    let engines = engines.value().unwrap().iter();
    engines
        .map(|e| (e.class.as_str(), e.count, (e.utilization_percent * 1e6).round() / 1e6))
        .collect()
}
