//! `zelith doctor`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use zelith_runtime::{Context, ContextOptions, Device};

use crate::{compiler, console::printable, devices::headline};

/// Find out why a GPU cannot be used or is slow, and how to fix it
#[derive(clap::Args)]
pub struct Doctor {
    /// Read DIR/sys, DIR/dev, DIR/etc and DIR/usr in place of this machine's
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        ensure!(self.root.is_dir(), "--root {} is not a folder", self.root.display());
        compiler::try_all_extensions();
        let mut problems = Vec::new();
        let mut out = crate::console::stdout();
        for (index, device) in zelith_runtime::devices().unwrap_or_default().iter().enumerate() {
            match copy_there_and_back(device) {
                Ok(()) => print_working(&mut out, index, device)?,
                Err(error) => problems.push((
                    format!("{} fails a small copy: {error}", headline(index, device)),
                    "look for GPU errors in dmesg, and update the kernel and the GPU driver".into(),
                )),
            }
        }
        let findings = zelith_runtime::diagnose(&self.root);
        problems.extend(findings.into_iter().map(|finding| (finding.summary, finding.fix)));
        for (summary, fix) in &problems {
            writeln!(out, "problem  {}\n    fix  {}", printable(summary), printable(fix))?;
        }
        let plural = if problems.len() == 1 { "" } else { "s" };
        ensure!(problems.is_empty(), "found {} problem{plural}", problems.len());
        Ok(())
    }
}

fn print_working(out: &mut impl Write, index: usize, device: &Device) -> io::Result<()> {
    let limitations = device.limitations();
    let label = if limitations.is_empty() { "ok" } else { "slow" };
    writeln!(out, "{label:9}{}", headline(index, device))?;
    for lost in limitations {
        let (summary, fix) = (printable(&lost.summary), printable(&lost.fix));
        writeln!(out, "warning  gpu:{index} {summary}\n    fix  {fix}")?;
    }
    Ok(())
}

fn copy_there_and_back(device: &Device) -> Result<()> {
    let options = ContextOptions::default().timeout(Duration::from_secs(10));
    let stream = Context::with_options(device, options)?.stream()?;
    let sent: Vec<u32> = (1..=1024).collect();
    ensure!(stream.to_vec(&stream.to_device(&sent)?)? == sent, "other bytes came back");
    Ok(())
}
