//! The commands that watch and tune GPUs.

mod control;
mod gpu_id;
mod metrics;
mod serve;
mod smi;
mod sources;
mod table;
mod text;
mod top;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Show each GPU's load, memory, power, temperature and processes
    Smi(smi::Smi),
    /// Watch the GPUs live, with history graphs
    Top(top::Top),
    /// Serve GPU metrics to Prometheus and, with --model, models through OpenAI's API
    Serve(serve::Serve),
    /// Show, set or reset power limits, frequency ranges and performance factors
    Control(control::Control),
    /// List hardware counters, measure them around a launch, or stream them
    Metrics(metrics::Metrics),
}

impl Command {
    pub fn uses_sysman(&self) -> bool {
        match self {
            Self::Smi(smi) => smi.sources.use_sysman(),
            Self::Top(top) => top.replay.is_none() && top.sources.use_sysman(),
            Self::Serve(serve) => serve.sources.use_sysman(),
            Self::Control(_) => true,
            Self::Metrics(_) => false,
        }
    }

    pub fn run(self) -> Result<()> {
        match self {
            Self::Smi(smi) => smi.run(),
            Self::Top(top) => top.run(),
            Self::Serve(serve) => serve.run(),
            Self::Control(control) => control.run(),
            Self::Metrics(metrics) => metrics.run(),
        }
    }
}
