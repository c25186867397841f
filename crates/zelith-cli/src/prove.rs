//! `zelith prove`: `doctor`, `selftest` and `bench` on one GPU, with one report.

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};
use serde::Serialize;
use zelith::{Device, DeviceChoice};

use crate::evidence::Evidence;
use crate::tuning::TuneOptions;
use crate::{bench, doctor, failure, selftest};

#[derive(clap::Args)]
pub struct Args {
    /// Which GPU to prove: gpu or gpu:N
    #[arg(long, default_value_t = DeviceChoice::Gpu)]
    device: DeviceChoice,
    #[command(flatten)]
    gpus: crate::gpus::GpuOptions,
    #[command(flatten)]
    suite: bench::Suite,
    /// Where to write the report
    #[arg(long, value_name = "FILE.json", default_value = "zelith-proof.json")]
    report: PathBuf,
}

#[derive(Default, Serialize)]
struct Results {
    doctor: doctor::Diagnosis,
    selftest: Vec<selftest::Row>,
    bench: Vec<bench::Measurement>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let evidence = Evidence::begin(&self.report)?;
        self.suite.check()?;
        let mut results =
            Results { doctor: doctor::examine(Path::new("/"))?, ..Results::default() };
        let printed = results.doctor.print();
        // The report of a GPU that does not even open is worth having too.
        let (device, outcome) = match selftest::open(&self.gpus, self.device) {
            Ok(device) => (Some(device.clone()), self.try_out(&device, &mut results)),
            Err(error) => (None, Err(error)),
        };
        let outcome = outcome.and(printed.map_err(Error::from)).map_err(as_reported);
        evidence.write(device.as_ref(), &results, outcome.as_ref().err())?;
        outcome?;

        let failed = results.selftest.iter().filter(|check| check.has_failed()).count();
        let problems = results.doctor.problems.len();
        ensure!(
            failed + problems == 0,
            "the GPU is not proved (failed checks: {failed}, problems that doctor found: \
             {problems}): attach {} to a bug report",
            self.report.display()
        );
        Ok(())
    }

    fn try_out(&self, device: &Device, results: &mut Results) -> Result<()> {
        selftest::check(device, &mut results.selftest)?;
        selftest::print(&results.selftest)?;
        self.suite.measure(device, &TuneOptions::default(), &mut results.bench)
    }
}

fn as_reported(error: Error) -> Error {
    match error.downcast_ref() {
        // Its text repeats doctor's advice, with the addresses that a report leaves out.
        Some(zelith::Error::Runtime(zelith_runtime::Error::NoGpu(_))) => anyhow!("no usable GPU"),
        // A closed pipe would otherwise count as success.
        _ if failure::is_closed_pipe(&error) => anyhow!("stopped, because the output was closed"),
        _ => error,
    }
}
