//! Options that several commands share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use zelith::{Device, DeviceChoice, Options, Precision, Report, Sharing, Split};

use crate::gpus::{self, GpuOptions};
use crate::output::{Destination, Staged};
use crate::profile::{Node, ProfileOptions, Subject};
use crate::tuning::TuneOptions;
use crate::{console, interrupt};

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
    let names = Precision::ALL.map(|it| it.dtype().name());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Precision>())
}

const REPORT_FORMAT: u32 = 1;

#[derive(serde::Serialize)]
struct StoredReport<'a> {
    format: u32,
    #[serde(flatten)]
    report: &'a Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Vec<Node>>,
}

/// The options of every command that runs a model.
#[derive(clap::Args)]
#[command(next_help_heading = "Running")]
pub struct RunOptions {
    /// Where to run: auto, cpu, gpu, gpu:N or gpu:all
    #[arg(long, default_value_t)]
    device: DeviceChoice,
    /// How gpu:all divides rows: even, speed (which follows a card that throttles), rows:N for each, or auto (by speed if the GPUs differ)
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
    #[command(flatten)]
    profile: ProfileOptions,
    #[command(flatten)]
    pub tuning: TuneOptions,
}

impl RunOptions {
    /// Opens the device, and says which it is unless the user chose it.
    pub fn device(&self) -> Result<Device> {
        let splits = self.split != Split::Auto || self.split_threshold.is_some();
        ensure!(
            !splits || self.device == DeviceChoice::AllGpus,
            "--split and --split-threshold divide work among GPUs: add --device gpu:all"
        );
        self.profile.prepare(self.device)?;
        let mut device = self.gpus.open(self.device)?.with_split(self.split);
        if let Some(operations) = self.split_threshold {
            device = device.with_split_threshold(operations);
        }
        gpus::announce(&device, self.device);
        self.profile.check(&device)?;
        self.tuning.prepare(&device)?;
        Ok(device)
    }

    /// Where the report goes, checked against the command's other files.
    pub fn report_destination(&self) -> Result<Option<Destination>> {
        self.report.as_deref().map(Destination::new).transpose()
    }

    /// After the last run: names host operations, profiles `subject` and stages the report.
    pub fn review<'a>(
        &self,
        subject: Subject<'_>,
        destination: Option<&'a Destination>,
    ) -> Result<Option<Staged<'a>>> {
        let report = &match subject {
            Subject::Run(executable, _) => executable.report(),
            Subject::Token(model) => model.report(),
        };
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
        let profile = self.profile.run(subject)?;
        let stored = StoredReport { format: REPORT_FORMAT, report, profile };
        destination.map(|destination| destination.stage_json(&stored)).transpose()
    }

    /// As [`review`](Self::review), for a command whose only file is the report. Ctrl-C leaves no
    /// part of it behind.
    pub fn finish(&self, subject: Subject<'_>, destination: Option<&Destination>) -> Result<()> {
        interrupt::deferred(|_| self.review(subject, destination)?.map_or(Ok(()), Staged::commit))
    }
}
