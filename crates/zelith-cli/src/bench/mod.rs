//! `zelith bench`: speed against the device's peak and Intel's libraries, and tuning.

mod bandwidth;
mod machine_code;
mod measurement;
mod peak;
mod peers;
mod workloads;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use zelith::{Device, DeviceChoice};

use crate::console;
use crate::evidence::Evidence;
use crate::progress::Progress;
use crate::tuning::TuneOptions;
pub use measurement::Measurement;
use peers::Peers;
use workloads::Workload;

/// The side of the matrices, unless `--size` gives one.
const GPU_SIZE: usize = 4096;
const CPU_SIZE: usize = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure: auto, cpu, gpu or gpu:N
    #[arg(long, default_value_t)]
    device: DeviceChoice,
    #[command(flatten)]
    gpus: crate::gpus::GpuOptions,
    #[command(flatten)]
    tuning: TuneOptions,
    #[command(flatten)]
    suite: Suite,
    /// Where to write the report
    #[arg(long, value_name = "FILE.json", default_value = "zelith-bench.json")]
    report: PathBuf,
}

/// Which benchmarks run, and how large they are.
#[derive(clap::Args)]
pub struct Suite {
    /// The memory's rated bandwidth, where it is not the product's usual one [default: the product's]
    #[arg(long, value_name = "GB/S", value_parser = gigabytes_per_second)]
    bandwidth: Option<f64>,
    /// The side of the matrices; all else scales with it [default: 4096, or 1024 on the CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(16..=16384))]
    size: Option<u16>,
    /// Run only the benchmarks whose names hold this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

fn gigabytes_per_second(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (1.0..=1e6).contains(rate));
    rate.ok_or("give a number of GB/s, such as 89.6")
}

impl Args {
    pub fn run(self) -> Result<()> {
        let evidence = Evidence::begin(&self.report)?;
        self.suite.check()?;
        let device = self.gpus.open(self.device)?;
        ensure!(
            device.members().len() == 1,
            "one GPU is measured at a time: choose one with gpu:N"
        );
        console::note(format_args!("measuring {}: {}", device.name(), device.reason()));
        self.tuning.prepare(&device)?;
        let mut measurements = Vec::new();
        let outcome = self.suite.measure(&device, &self.tuning, &mut measurements);
        evidence.write(Some(&device), &measurements, outcome.as_ref().err())?;
        outcome
    }
}

impl Suite {
    /// Fails if `--only` matches nothing.
    pub fn check(&self) -> Result<()> {
        let names: Vec<_> = workloads::all(GPU_SIZE).iter().map(|workload| workload.name).collect();
        ensure!(
            names.iter().any(|name| self.wants(name)),
            "no benchmark is named {:?}: choose from {}",
            self.only.as_deref().unwrap_or_default(),
            names.join(", ")
        );
        Ok(())
    }

    fn wants(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|text| name.contains(text))
    }

    /// Prints each measurement and adds it to `measurements`, so that a failure loses none.
    pub fn measure(
        &self,
        device: &Device,
        tuning: &TuneOptions,
        measurements: &mut Vec<Measurement>,
    ) -> Result<()> {
        let size = self.size.map_or(if device.is_gpu() { GPU_SIZE } else { CPU_SIZE }, usize::from);
        let mut workloads = workloads::all(size);
        workloads.retain(|workload| self.wants(workload.name));
        let runs_defaults = size == GPU_SIZE && !tuning.tune && !tuning.oneapi;
        let mut peers = Peers::open(device);
        let progress = Progress::new(if tuning.tune { "tuning" } else { "measuring" }.to_owned())?;
        for (done, workload @ Workload { name, shape, .. }) in workloads.iter().enumerate() {
            progress.show(done, workloads.len());
            let measured = workload
                .measure(device, tuning.tune, &mut peers)
                .with_context(|| format!("cannot measure {name} at {shape}"))?;
            let peak = match workload.bound {
                peak::Bound::Memory if self.bandwidth.is_some() => self.bandwidth,
                bound => bound.peak(device),
            };
            let code_ms = machine_code::least_ms(device, name).filter(|_| runs_defaults);
            let measurement = Measurement::new(workload, measured, peak, code_ms, tuning.oneapi);
            progress.above(|| measurement.print())?;
            measurements.push(measurement);
        }
        Ok(())
    }
}
