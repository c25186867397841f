//! Options that several commands share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use zelith::{
    Array, Device, DeviceChoice, Executable, NodeTime, Options, Precision, Report, Sharing, Split,
};

use crate::console;
use crate::gpus::GpuOptions;
use crate::output::{Destination, Staged};

/// `--precision`.
#[derive(clap::Args)]
pub struct CompileOptions {
    /// Narrow the weights and matrix operands; sums stay f32 [default: the model's own types]
    #[arg(long, value_parser = precision())]
    pub precision: Option<Precision>,
}

impl CompileOptions {
    pub fn options(&self) -> Options {
        Options::default().precision(self.precision)
    }
}

fn precision() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(["f32", "f16", "bf16"]).map(|name| match name.as_str() {
        "f16" => Precision::F16,
        "bf16" => Precision::BF16,
        _ => Precision::F32,
    })
}

const REPORT_FORMAT: u32 = 1;

#[derive(serde::Serialize)]
struct StoredReport<'a> {
    format: u32,
    #[serde(flatten)]
    report: &'a Report,
}

/// `--device`, `--split`, `--timeout`, `--precision`, `--report` and `--profile`.
#[derive(clap::Args)]
#[command(next_help_heading = "Running")]
pub struct RunOptions {
    /// Where to run: auto, cpu, gpu, gpu:N or gpu:all
    #[arg(long, default_value_t)]
    device: DeviceChoice,
    /// How gpu:all divides rows: even, speed, rows:N for each, or auto (by speed if the GPUs differ)
    #[arg(long, value_name = "HOW", default_value_t)]
    split: Split,
    /// Where gpu:all cannot split the batch, it shares operations of this much arithmetic [default: 1000000000]
    #[arg(long, value_name = "OPERATIONS")]
    split_threshold: Option<u64>,
    #[command(flatten)]
    gpus: GpuOptions,
    #[command(flatten)]
    pub compile: CompileOptions,
    /// Write the device, launches, host operations, memory and time as JSON
    #[arg(long, value_name = "FILE.json")]
    report: Option<PathBuf>,
    /// Print the time that each node takes, on standard error
    #[arg(long)]
    profile: bool,
}

impl RunOptions {
    /// Opens the device, and says which it is unless the user chose it.
    pub fn device(&self) -> Result<Device> {
        let splits = self.split != Split::Auto || self.split_threshold.is_some();
        ensure!(
            !splits || self.device == DeviceChoice::AllGpus,
            "--split and --split-threshold divide work among GPUs: add --device gpu:all"
        );
        let mut device = self.gpus.open(self.device)?.with_split(self.split);
        if let Some(operations) = self.split_threshold {
            device = device.with_split_threshold(operations);
        }
        if self.device == DeviceChoice::Auto {
            console::note(format_args!("running on {}: {}", device.name(), device.reason()));
        }
        Ok(device)
    }

    /// Where the report goes, checked against the command's other files.
    pub fn report_destination(&self) -> Result<Option<Destination>> {
        self.report.as_deref().map(Destination::new).transpose()
    }

    /// After the last run: names host operations, stages the report and profiles `inputs`.
    pub fn review<'a>(
        &self,
        executable: &Executable,
        inputs: &[(&str, Array)],
        destination: Option<&'a Destination>,
    ) -> Result<Option<Staged<'a>>> {
        self.review_with(&executable.report(), || Ok(executable.profile(inputs)?), destination)
    }

    /// As [`review`](Self::review), for what is no single executable.
    pub fn review_with<'a>(
        &self,
        report: &Report,
        profile: impl FnOnce() -> Result<Vec<NodeTime>>,
        destination: Option<&'a Destination>,
    ) -> Result<Option<Staged<'a>>> {
        if !report.host_ops.is_empty() {
            console::note(format_args!("these ran on the host: {}", report.host_ops.join(", ")));
        }
        // An earlier batch may have been split although the last was not.
        if let (Sharing::None, Some(why), [_]) =
            (report.split, &report.not_by_batch, &report.shares[..])
        {
            let why = console::printable(why);
            console::note(format_args!(
                "only the first GPU worked, as the batch cannot be split: {why}"
            ));
        }
        if self.profile {
            print_profile(&profile()?);
        }
        let stored = StoredReport { format: REPORT_FORMAT, report };
        destination.map(|destination| destination.stage_json(&stored)).transpose()
    }
}

fn print_profile(nodes: &[NodeTime]) {
    let total: f64 = nodes.iter().map(|node| node.milliseconds).sum();
    console::line("        ms   share  launches  operation     node");
    for node in nodes {
        let share = 100.0 * node.milliseconds / total.max(f64::MIN_POSITIVE);
        let launches = if node.on_host { "host".to_owned() } else { node.launches.to_string() };
        console::line(format_args!(
            "{:10.4}  {share:5.1}%  {launches:>8}  {:12}  {}",
            node.milliseconds,
            console::printable(&node.operation),
            console::printable(&node.name),
        ));
    }
    console::line(format_args!("{total:10.4}  in all"));
}
