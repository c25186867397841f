//! `zelith smi`: one reading, or one every few seconds.

mod query;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::Value;
use zelith_telemetry::{Device, Snapshot, State};

use self::query::{Format, Query};
use super::{GpuId, NO_GPU, Sources, parse_interval, text};
use crate::console::{self, printable};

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

#[derive(Args)]
pub struct Smi {
    #[command(flatten)]
    pub(super) sources: Sources,
    /// Show only these GPUs: numbers or PCI addresses
    #[arg(short, long, value_name = "ID,...", value_delimiter = ',')]
    id: Vec<GpuId>,
    /// Print every value as JSON; with --loop, one line for each reading
    #[arg(long, group = "view")]
    json: bool,
    /// Print every value with its source, or the reason why it is missing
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
        Ok(match (self.repeat, self.milliseconds) {
            (None, _) => self.loop_ms,
            (Some(Loop::Every(period)), None) | (Some(Loop::MillisecondsFollow), Some(period)) => {
                Some(period)
            }
            _ => bail!("give one period: -l SECONDS or -lms MILLISECONDS"),
        })
    }

    pub fn run(self) -> Result<()> {
        let mut out = console::stdout();
        if self.help_query_gpu {
            return Ok(out.write_all(query::help().as_bytes())?);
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
        if !self.list_gpus && snapshot.devices.iter().any(|device| device.state == State::Active) {
            std::thread::sleep(period.map_or(FIRST_INTERVAL, |period| period.min(FIRST_INTERVAL)));
            snapshot = sampler.sample();
        }
        if let Some(header) = query.as_ref().and_then(Query::header) {
            writeln!(out, "{header}")?;
        }
        let mut due = Instant::now();
        loop {
            let all = snapshot.devices.iter().enumerate();
            let devices: Vec<_> =
                all.filter(|(_, d)| chosen.is_empty() || chosen.contains(&d.pci)).collect();
            let lines = match &query {
                Some(query) => query.rows(&snapshot, &devices),
                None => self.lines(&snapshot, &devices, period.is_some())?,
            };
            lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
            out.flush()?;
            let Some(period) = period else { return Ok(()) };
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
            return Ok(vec![text::json(&shown, !repeats)?]);
        }
        let title = |&(index, device): &(usize, &Device)| {
            format!("GPU {index}: {} (PCI: {})", printable(&device.name), device.pci)
        };
        if self.list_gpus {
            return Ok(devices.iter().map(title).collect());
        }
        let mut lines = Vec::new();
        if repeats {
            lines.push(format!("\n{}", text::local_time(snapshot, "%F %T")));
        }
        if self.details {
            for entry in devices {
                lines.push(title(entry));
                describe(&serde_json::to_value(entry.1)?, 1, &mut lines);
            }
        } else {
            lines.extend(overview(devices));
        }
        lines.extend(snapshot.notes.iter().map(|note| printable(note)));
        Ok(lines)
    }
}

fn overview(devices: &[(usize, &Device)]) -> Vec<String> {
    let rows = devices.iter().map(|&(index, device)| text::device_row(index, device));
    let mut lines = text::table(text::DEVICE_COLUMNS, rows, &[1, 2]);
    let processes: Vec<_> = (devices.iter())
        .flat_map(|&(index, device)| {
            device
                .processes
                .value()
                .into_iter()
                .flatten()
                .map(move |process| text::process_row(index, process))
        })
        .collect();
    if !processes.is_empty() {
        lines.push(String::new());
        lines.extend(text::table(text::PROCESS_COLUMNS, processes.into_iter(), &[5]));
    } else if devices.iter().any(|(_, device)| device.processes.value().is_some()) {
        lines.push("\nNo process was found using a GPU.".into());
    }
    let caveats = devices.iter().flat_map(|&(index, device)| {
        text::caveats(device).into_iter().map(move |caveat| format!("GPU {index} {caveat}"))
    });
    let caveats: Vec<_> = caveats.collect();
    if !caveats.is_empty() {
        lines.push(String::new());
    }
    lines.extend(caveats);
    lines
}

/// One line for each field of a stored record, and a block for each record in a list.
fn describe(record: &Value, depth: usize, lines: &mut Vec<String>) {
    let fields = record.as_object().into_iter().flatten();
    for (name, value) in fields.filter(|(name, _)| !["sources", "missing"].contains(&name.as_str()))
    {
        let parts = value.as_array().filter(|parts| parts.first().is_some_and(Value::is_object));
        let shown = match value {
            _ if parts.is_some() => String::new(),
            Value::Null => record["missing"][name].as_str().unwrap_or_default().to_owned(),
            Value::String(text) => text.clone(),
            Value::Number(number) if number.is_f64() => {
                format!("{:.2}", number.as_f64().unwrap_or_default())
            }
            other => other.to_string(),
        };
        let source = record["sources"][name]
            .as_str()
            .map(|source| format!(" ({source})"))
            .unwrap_or_default();
        let label = format!("{}{name}", "  ".repeat(depth));
        lines.push(printable(format!("{label:30}{shown}{source}").trim_end()));
        for (position, part) in parts.into_iter().flatten().enumerate() {
            lines.push(format!("{}[{position}]", "  ".repeat(depth + 1)));
            describe(part, depth + 2, lines);
        }
    }
}
