//! `zelith bench`: speed against the device's peak and Intel's libraries, and tuning.

mod bandwidth;
mod peak;
mod peers;
mod workloads;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use zelith::{Device, DeviceChoice, Tuning};

use crate::console::{self, printable};
use crate::evidence::{Evidence, Progress};
use peak::Bound;
use peers::Peers;
use workloads::{Measured, Workload};

#[derive(clap::Args)]
pub struct Args {
    /// What to measure: auto, cpu, gpu or gpu:N
    #[arg(long, default_value_t)]
    device: DeviceChoice,
    #[command(flatten)]
    gpus: crate::gpus::GpuOptions,
    /// First time every kernel that gives right answers, and store the fastest for this GPU
    #[arg(long)]
    tune: bool,
    /// Let oneDNN and oneMKL compete in --tune, and use them where they have won
    #[arg(long)]
    oneapi: bool,
    /// The memory's rated bandwidth, where it is not the product's usual one [default: the product's]
    #[arg(long, value_name = "GB/S", value_parser = gigabytes_per_second)]
    bandwidth: Option<f64>,
    /// The side of the matrices; all else scales with it [default: 4096, or 1024 on the CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(16..=16384))]
    size: Option<u16>,
    /// Run only the benchmarks whose names hold this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Where to write the report
    #[arg(long, value_name = "FILE.json", default_value = "zelith-bench.json")]
    report: PathBuf,
}

fn gigabytes_per_second(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (1.0..=1e6).contains(rate));
    rate.ok_or("give a number of GB/s, such as 89.6")
}

#[derive(Serialize)]
struct Measurement {
    name: &'static str,
    shape: String,
    median_ms: f64,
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

impl Args {
    pub fn run(self) -> Result<()> {
        let evidence = Evidence::begin(&self.report)?;
        let device = self.gpus.open(self.device)?;
        ensure!(
            device.members().len() == 1,
            "one GPU is measured at a time: choose one with gpu:N"
        );
        console::note(format_args!("measuring {}: {}", device.name(), device.reason()));
        ensure!(device.is_gpu() || !self.tune, "only a GPU has kernels to tune: leave out --tune");
        let workloads = self.workloads(&device)?;
        if self.oneapi {
            crate::oneapi::add_to(&device)?;
        }
        let mut peers = Peers::open(&device);

        let progress = Progress::new(if self.tune { "tuning" } else { "measuring" }.to_owned())?;
        let (mut measurements, mut failure) = (Vec::new(), None);
        for workload in &workloads {
            progress.show(measurements.len(), workloads.len());
            match self.measure(&device, workload, &mut peers) {
                Ok(measurement) => {
                    progress.above(|| measurement.print())?;
                    measurements.push(measurement);
                }
                Err(error) => {
                    failure = Some((workload, error));
                    break;
                }
            }
        }
        drop(progress);
        evidence.write(&device, &measurements, failure.as_ref().map(|(_, error)| error))?;
        failure.map_or(Ok(()), |(Workload { name, shape, .. }, error)| {
            Err(anyhow::Error::new(error).context(format!("cannot measure {name} at {shape}")))
        })
    }

    fn workloads(&self, device: &Device) -> Result<Vec<Workload>> {
        let size = self.size.map_or(if device.is_gpu() { 4096 } else { 1024 }, usize::from);
        let mut workloads = workloads::all(size);
        if let Some(text) = &self.only {
            let names: Vec<_> = workloads.iter().map(|workload| workload.name).collect();
            workloads.retain(|workload| workload.name.contains(text));
            ensure!(
                !workloads.is_empty(),
                "no benchmark is named {text:?}: choose from {}",
                names.join(", ")
            );
        }
        Ok(workloads)
    }

    fn measure(
        &self,
        device: &Device,
        workload: &Workload,
        peers: &mut Peers,
    ) -> zelith::Result<Measurement> {
        let Measured { time, tuning, peers } = workload.measure(device, self.tune, peers)?;
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        let rate = |time: Duration| workload.bound.in_units(workload.amount / time.as_secs_f64());
        let compare = |(library, outcome): peers::Timing| {
            let theirs = outcome.as_ref().ok().copied();
            Comparison {
                library,
                median_ms: theirs.map(milliseconds),
                rate: theirs.map(rate),
                ratio: theirs.filter(|_| !self.oneapi).map(|theirs| theirs.div_duration_f64(time)),
                failure: outcome.err().map(|error| error.to_string()),
            }
        };
        let given_peak = self.bandwidth.filter(|_| matches!(workload.bound, Bound::Memory));
        Ok(Measurement {
            name: workload.name,
            shape: workload.shape.clone(),
            median_ms: milliseconds(time),
            rate: rate(time),
            peak: given_peak.or_else(|| workload.bound.peak(device)),
            unit: workload.bound.unit(),
            tuning,
            peers: peers.into_iter().map(compare).collect(),
        })
    }
}

impl Measurement {
    fn print(&self) -> io::Result<()> {
        let Self { name, shape, median_ms, rate, peak, unit, .. } = self;
        let share = match peak {
            Some(peak) => format!("{:.0}% of the peak of {peak:.1}", 100.0 * rate / peak),
            None => "peak unknown".to_owned(),
        };
        let mut out = console::stdout();
        writeln!(out, "{name:14} {shape:18} {median_ms:10.3} ms {rate:9.3} {unit:8} {share}")?;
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
