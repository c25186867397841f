//! `zelith doctor`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use zelith_runtime::{Context, ContextOptions, Device, Problem};

use crate::{compiler, console::printable, devices::headline};

/// Find out why a GPU cannot be used or is slow, and how to fix it
#[derive(clap::Args)]
pub struct Doctor {
    /// Read DIR/sys, DIR/dev, DIR/etc and DIR/usr in place of this machine's
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

/// What was found, without the paths and addresses that the printed advice may hold.
#[derive(Default, Serialize)]
pub struct Diagnosis {
    /// The kind of each.
    pub problems: Vec<String>,
    /// What slows a GPU that works.
    warnings: Vec<String>,
    /// Each GPU that works, and each problem with its fix.
    #[serde(skip)]
    advice: Vec<u8>,
}

impl Diagnosis {
    pub fn print(&self) -> io::Result<()> {
        crate::console::stdout().write_all(&self.advice)
    }
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        ensure!(self.root.is_dir(), "--root {} is not a folder", self.root.display());
        let diagnosis = examine(&self.root)?;
        crate::failure::allow_closed_pipe(diagnosis.print())?;
        let problems = diagnosis.problems.len();
        ensure!(problems == 0, "found {problems} problem{}", if problems == 1 { "" } else { "s" });
        Ok(())
    }
}

pub fn examine(root: &Path) -> io::Result<Diagnosis> {
    compiler::try_all_extensions();
    let (mut problems, mut warnings) = (Vec::new(), Vec::new());
    let mut out = Vec::new();
    for (index, device) in zelith_runtime::devices().unwrap_or_default().iter().enumerate() {
        match copy_there_and_back(device) {
            Ok(()) => warnings.extend(print_working(&mut out, index, device)?),
            Err(error) => problems.push((
                Problem::DriverFailure,
                format!("{} fails a small copy: {error}", headline(index, device)),
                "look for GPU errors in dmesg, and update the kernel and the GPU driver".into(),
            )),
        }
    }
    let findings = zelith_runtime::diagnose(root);
    problems.extend(findings.into_iter().map(|found| (found.problem, found.summary, found.fix)));
    for (_, summary, fix) in &problems {
        writeln!(out, "problem  {}\n    fix  {}", printable(summary), printable(fix))?;
    }
    let problems = problems.iter().map(|(kind, ..)| format!("{kind:?}")).collect();
    Ok(Diagnosis { problems, warnings, advice: out })
}

/// Returns the warnings.
fn print_working(out: &mut impl Write, index: usize, device: &Device) -> io::Result<Vec<String>> {
    let limitations = device.limitations();
    let label = if limitations.is_empty() { "ok" } else { "slow" };
    writeln!(out, "{label:9}{}", headline(index, device))?;
    let mut warnings = Vec::new();
    for lost in limitations {
        let warning = format!("gpu:{index} {}", printable(&lost.summary));
        writeln!(out, "warning  {warning}\n    fix  {}", printable(&lost.fix))?;
        warnings.push(warning);
    }
    Ok(warnings)
}

fn copy_there_and_back(device: &Device) -> Result<()> {
    let options = ContextOptions::default().timeout(Duration::from_secs(10));
    let stream = Context::with_options(device, options)?.stream()?;
    let sent: Vec<u32> = (1..=1024).collect();
    ensure!(stream.to_vec(&stream.to_device(&sent)?)? == sent, "other bytes came back");
    Ok(())
}
