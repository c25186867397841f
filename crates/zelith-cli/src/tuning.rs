//! `--tune` and `--oneapi` for `bench` and the commands that run a model.

use anyhow::{Result, ensure};
use zelith::{Device, Tuning};

use crate::console;
use crate::profile::Subject;
use crate::progress::Progress;

#[derive(Default, clap::Args)]
pub struct TuneOptions {
    /// First time every kernel that gives right answers, and store the fastest for this GPU
    #[arg(long)]
    pub tune: bool,
    /// Let oneDNN and oneMKL compete in --tune, and use them where they have won
    #[arg(long)]
    pub oneapi: bool,
}

impl TuneOptions {
    pub fn prepare(&self, device: &Device) -> Result<()> {
        ensure!(device.is_gpu() || !self.tune, "only a GPU has kernels to tune: leave out --tune");
        if self.oneapi { crate::libraries::add_to(device) } else { Ok(()) }
    }

    /// Tunes, if that was asked for, and names each winner.
    pub fn run(&self, subject: Subject<'_>) -> Result<()> {
        if !self.tune {
            return Ok(());
        }
        let progress = Progress::new("tuning".to_owned())?;
        let show = |done, total| progress.show(done, total);
        let results = match subject {
            Subject::Run(executable, inputs) => executable.tune(inputs, show)?,
            Subject::Token(model) => model.tune(show)?,
        };
        drop(progress);
        for Tuning { name, winner, candidates, .. } in results {
            let right = candidates.iter().filter(|timing| timing.failure.is_none()).count();
            console::note(format_args!("{name}: {winner} is the fastest of {right}"));
            for timing in &candidates {
                if let Some(why) = &timing.failure {
                    console::warning(format_args!("{name}: {} failed: {why}", timing.name));
                }
            }
        }
        Ok(())
    }
}
