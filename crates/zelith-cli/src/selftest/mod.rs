//! `zelith selftest`: every family of kernels against the CPU, and products against oneMKL.

mod accuracy;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use zelith::{Check, DeviceChoice};

use crate::console::{self, printable};
use crate::evidence::{Evidence, Progress};

#[derive(clap::Args)]
pub struct Args {
    /// Which GPU to check: gpu or gpu:N
    #[arg(long, default_value_t = DeviceChoice::Gpu)]
    device: DeviceChoice,
    #[command(flatten)]
    gpus: crate::gpus::GpuOptions,
    /// Where to write the report
    #[arg(long, value_name = "FILE.json", default_value = "zelith-selftest.json")]
    report: PathBuf,
}

/// One check, whatever it was held against.
#[derive(Serialize)]
struct Row {
    family: &'static str,
    case: String,
    kernel: String,
    failure: Option<String>,
}

impl From<Check> for Row {
    fn from(Check { family, case, kernel, failure, .. }: Check) -> Self {
        Self { family, case, kernel, failure }
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let evidence = Evidence::begin(&self.report)?;
        let device = self.gpus.open(match self.device {
            DeviceChoice::Auto => DeviceChoice::Gpu,
            choice => choice,
        })?;
        ensure!(device.is_gpu(), "the self-test compares a GPU with the CPU: choose a GPU");
        ensure!(device.members().len() == 1, "one GPU is checked at a time: choose one with gpu:N");
        let progress = Progress::new(format!("checking {}", printable(device.name())))?;
        let outcome = device.self_test(|done, total| progress.show(done, total));
        drop(progress);
        let mut checks = Vec::new();
        let outcome = outcome.and_then(|own| {
            checks.extend(own.into_iter().map(Row::from));
            checks.extend(accuracy::against_onemkl(&device)?);
            Ok(())
        });
        evidence.write(&device, &checks, outcome.as_ref().err())?;
        outcome?;

        // A reader that has gone must not turn a failed test into a success.
        let printed = print(&checks);
        let failed = checks.iter().filter(|check| check.failure.is_some()).count();
        ensure!(
            failed == 0,
            "{failed} of {} checks failed on {}: update the driver, and if they still fail, attach \
             {} to a bug report",
            checks.len(),
            device.name(),
            self.report.display()
        );
        Ok(printed?)
    }
}

fn print(checks: &[Row]) -> io::Result<()> {
    let mut out = console::stdout();
    for family in checks.chunk_by(|a, b| a.family == b.family) {
        let passed = family.iter().filter(|check| check.failure.is_none()).count();
        writeln!(out, "{:10} {passed:3} of {:3} passed", family[0].family, family.len())?;
        for Row { case, kernel, failure, .. } in family {
            if let Some(why) = failure {
                writeln!(out, "  FAILED {case} with {kernel}: {}", printable(why))?;
            }
        }
    }
    Ok(())
}
