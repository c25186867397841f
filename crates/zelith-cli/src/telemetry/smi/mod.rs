//! `zelith smi`: one reading, or one every few seconds.

mod dmon;
mod fields;
mod overview;
mod query;
mod report;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use zelith_telemetry::{Device, Snapshot, State};

use self::dmon::Dmon;
use self::query::{Format, Query};
use super::gpu_id::GpuId;
use super::sources::{NO_GPU, Sources, SysmanUse, parse_interval};
use super::text;
use crate::console::{self, printable};
use crate::in_use;
use crate::output::cannot_write;

/// The time over which a single reading's rates are taken.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Loop {
    Every(Duration),
    /// nvidia-smi's `-lms 500`, which reads as `-l ms` and a number.
    MillisecondsFollow,
}

fn parse_loop(text: &str) -> Result<Loop, &'static str> {
    match text.strip_prefix("ms") {
        Some("") => Ok(Loop::MillisecondsFollow),
        Some(rest) => parse_milliseconds(rest.trim_start_matches('=')).map(Loop::Every),
        None => parse_interval(text).map(Loop::Every),
    }
}

fn parse_milliseconds(text: &str) -> Result<Duration, &'static str> {
    let milliseconds = text.parse().ok().filter(|&ms| (1..=86_400_000).contains(&ms));
    milliseconds.map(Duration::from_millis).ok_or("give a whole number of milliseconds, from 1")
}

#[derive(Subcommand)]
enum View {
    /// Print a line for each GPU every second, as `nvidia-smi dmon` does
    Dmon(Dmon),
}

#[derive(Args)]
#[command(disable_help_subcommand = true)]
pub struct Smi {
    #[command(subcommand)]
    view: Option<View>,
    #[command(flatten)]
    pub(super) sources: Sources,
    /// Show only these GPUs: numbers, PCI addresses or UUIDs
    #[arg(short, long, global = true, value_name = "ID,...", value_delimiter = ',')]
    id: Vec<GpuId>,
    /// Write to this file, replacing it, in place of standard output
    #[arg(short, long, global = true, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// Print every value as JSON; with --loop, one line for each reading
    #[arg(long, group = "view")]
    json: bool,
    /// Print a full report: each value with its source, or the reason why it is missing
    #[arg(short = 'q', long = "query", group = "view")]
    details: bool,
    /// List the GPUs, one to a line
    #[arg(short = 'L', long, group = "view")]
    list_gpus: bool,
    /// Print these fields of each GPU as CSV
    #[arg(long, value_name = "FIELD,...", group = "view", group = "csv")]
    query_gpu: Option<String>,
    /// Print these fields of each process as CSV
    #[arg(long, value_name = "FIELD,...", group = "view", group = "csv")]
    query_compute_apps: Option<String>,
    /// List the fields that can be queried
    #[arg(long, group = "view", alias = "help-query-compute-apps")]
    help_query_gpu: bool,
    /// How to write a query's results
    #[arg(long, value_name = "csv,...", value_delimiter = ',', requires = "csv")]
    format: Vec<Format>,
    /// Repeat until interrupted, every 5 seconds unless told otherwise
    #[arg(short = 'l', long = "loop", value_name = "SECONDS", num_args = 0..=1)]
    #[arg(default_missing_value = "5", value_parser = parse_loop)]
    repeat: Option<Loop>,
    /// Repeat until interrupted (also -lms MS)
    #[arg(long, value_name = "MS", conflicts_with = "repeat", value_parser = parse_milliseconds)]
    loop_ms: Option<Duration>,
    #[arg(hide = true, value_name = "MS", requires = "repeat", value_parser = parse_milliseconds)]
    milliseconds: Option<Duration>,
}

impl Smi {
    fn period(&self) -> Result<Option<Duration>> {
        if let Some(View::Dmon(dmon)) = &self.view {
            let has_query = self.query_gpu.is_some() || self.query_compute_apps.is_some();
            let has_view = self.json || self.details || self.list_gpus || has_query;
            ensure!(
                !has_view && self.repeat.is_none() && self.loop_ms.is_none(),
                "dmon has its own columns and period: `zelith smi dmon --help` lists its options"
            );
            return Ok(Some(dmon.delay));
        }
        Ok(match (self.repeat, self.milliseconds) {
            (None, _) => self.loop_ms,
            (Some(Loop::Every(period)), None) | (Some(Loop::MillisecondsFollow), Some(period)) => {
                Some(period)
            }
            _ => bail!("give one period: -l SECONDS or -lms MILLISECONDS"),
        })
    }

    fn output(&self) -> Result<Box<dyn Write>> {
        let Some(path) = &self.filename else { return Ok(Box::new(console::stdout())) };
        let file = in_use::writes(path).and_then(|()| Ok(File::create(path)?));
        let file = file.with_context(|| cannot_write(path))?;
        Ok(Box::new(BufWriter::new(file)))
    }

    fn print(&self, out: &mut dyn Write, lines: &[String]) -> Result<()> {
        let printed = lines.iter().try_for_each(|line| writeln!(out, "{line}"));
        let printed = printed.and_then(|()| out.flush());
        match &self.filename {
            Some(path) => printed.with_context(|| cannot_write(path)),
            None => Ok(printed?),
        }
    }

    pub fn run(self) -> Result<()> {
        if self.help_query_gpu {
            return self.print(&mut self.output()?, &[query::help()]);
        }
        let query = match (&self.query_gpu, &self.query_compute_apps) {
            (Some(fields), _) => Some(Query::of_gpus(fields, &self.format)?),
            (_, Some(fields)) => Some(Query::of_processes(fields, &self.format)?),
            _ => None,
        };
        let period = self.period()?;
        let mut sampler = self.sources.open()?;
        let mut snapshot = sampler.sample();
        ensure!(self.json || !snapshot.devices.is_empty(), NO_GPU);
        // By address, as numbers shift when a card goes.
        let chosen = self.id.iter().map(|id| Ok(snapshot.devices[id.find(&snapshot)?].pci));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        let mut out = self.output()?;
        if !self.list_gpus && snapshot.devices.iter().any(|device| device.state == State::Active) {
            std::thread::sleep(period.map_or(FIRST_INTERVAL, |period| period.min(FIRST_INTERVAL)));
            snapshot = sampler.sample();
        }
        let dmon = self.view.as_ref().map(|View::Dmon(dmon)| dmon);
        let header = query.as_ref().and_then(Query::header).or(dmon.map(Dmon::header));
        self.print(&mut out, header.as_slice())?;
        let (mut due, mut printed) = (Instant::now(), 0);
        loop {
            let all = snapshot.devices.iter().enumerate();
            let devices: Vec<_> =
                all.filter(|(_, d)| chosen.is_empty() || chosen.contains(&d.pci)).collect();
            let lines = match (&query, dmon) {
                (Some(query), _) => query.rows(&snapshot, &devices),
                (_, Some(dmon)) => dmon.rows(&snapshot, &devices),
                _ => self.lines(&snapshot, &devices, period.is_some())?,
            };
            self.print(&mut out, &lines)?;
            printed += 1;
            let is_done = dmon.is_some_and(|dmon| dmon.count == Some(printed));
            let Some(period) = period.filter(|_| !is_done) else { return Ok(()) };
            due = (due + period).max(Instant::now());
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            snapshot = sampler.sample();
        }
    }

    fn lines(
        &self,
        snapshot: &Snapshot,
        devices: &[(usize, &Device)],
        repeats: bool,
    ) -> Result<Vec<String>> {
        if self.json {
            let mut shown = snapshot.clone();
            shown.devices = devices.iter().map(|&(_, device)| device.clone()).collect();
            return Ok(vec![console::json(&shown, !repeats)?]);
        }
        if self.list_gpus {
            return Ok(devices.iter().map(|&(index, device)| listing(index, device)).collect());
        }
        let mut lines = Vec::new();
        if repeats {
            lines.push(format!("\n{}", text::local_time(snapshot, "%F %T")));
        }
        if self.details {
            lines.extend(report::lines(snapshot, devices));
            return Ok(lines);
        }
        lines.extend(overview::lines(devices));
        // A source that is always absent is news only to one who asked for it.
        if matches!(self.sources.sysman, SysmanUse::On) {
            lines.extend(snapshot.notes.iter().map(|note| printable(note)));
        }
        Ok(lines)
    }
}

fn listing(index: usize, device: &Device) -> String {
    let uuid = device.uuid.value().map(|uuid| format!(" (UUID: {uuid})")).unwrap_or_default();
    printable(&format!("GPU {index}: {} (PCI: {}){uuid}", device.name, device.pci))
}
