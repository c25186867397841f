//! `zelith selftest`: every family of kernels against the CPU, and products against oneMKL.

mod accuracy;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use zelith::{Check, Device, DeviceChoice};

use crate::console::{self, printable};
use crate::evidence::Evidence;
use crate::gpus::GpuOptions;
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Args {
    /// Which GPU to check: gpu or gpu:N
    #[arg(long, default_value_t = DeviceChoice::Gpu)]
    device: DeviceChoice,
    #[command(flatten)]
    gpus: GpuOptions,
    /// Where to write the report
    #[arg(long, value_name = "FILE.json", default_value = "zelith-selftest.json")]
    report: PathBuf,
}

/// One check, whatever it was held against.
#[derive(Serialize)]
pub struct Row {
    family: &'static str,
    case: String,
    kernel: String,
    failure: Option<String>,
}

impl Row {
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }
}

impl From<Check> for Row {
    fn from(Check { family, case, kernel, failure, .. }: Check) -> Self {
        Self { family, case, kernel, failure }
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let evidence = Evidence::begin(&self.report)?;
        let device = open(&self.gpus, self.device)?;
        let mut checks = Vec::new();
        let outcome = check(&device, &mut checks);
        evidence.write(Some(&device), &checks, outcome.as_ref().err())?;
        outcome?;

        crate::failure::allow_closed_pipe(print(&checks))?;
        let failed = checks.iter().filter(|check| check.has_failed()).count();
        ensure!(
            failed == 0,
            "{failed} of {} checks failed on {}: update the driver, and if they still fail, attach \
             {} to a bug report",
            checks.len(),
            device.name(),
            self.report.display()
        );
        Ok(())
    }
}

/// The one GPU that `choice` names.
pub fn open(gpus: &GpuOptions, choice: DeviceChoice) -> Result<Device> {
    let device = gpus.open(match choice {
        DeviceChoice::Auto => DeviceChoice::Gpu,
        choice => choice,
    })?;
    ensure!(device.is_gpu(), "the self-test compares a GPU with the CPU: choose a GPU");
    ensure!(device.members().len() == 1, "one GPU is checked at a time: choose one with gpu:N");
    Ok(device)
}

/// Adds to `checks` as it goes, so that a failure loses none.
pub fn check(device: &Device, checks: &mut Vec<Row>) -> Result<()> {
    let progress = Progress::new(format!("checking {}", printable(device.name())))?;
    let own = device.self_test(|done, total| progress.show(done, total))?;
    drop(progress);
    checks.extend(own.into_iter().map(Row::from));
    checks.extend(accuracy::against_onemkl(device)?);
    Ok(())
}

pub fn print(checks: &[Row]) -> io::Result<()> {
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
