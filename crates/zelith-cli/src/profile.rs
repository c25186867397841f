//! `--profile` and `--counters`: the time of each node, and its hardware counters.

use anyhow::{Result, ensure};
use serde::Serialize;
use zelith::runtime::{self, Stream};
use zelith::{Array, Device, DeviceChoice, Executable, NodeTime};
use zelith_llm::LanguageModel;
use zelith_telemetry::metrics::{Measurement, Profiler};

use crate::console::{self, printable};
use crate::gpus;
use crate::words::wrap_items;

/// Counters fill lines of this many characters.
const LINE_WIDTH: usize = 100;
const INDENT: &str = "              ";

#[derive(clap::Args)]
pub struct ProfileOptions {
    /// Print the time that each node takes, on standard error
    #[arg(long)]
    profile: bool,
    /// As --profile, with this group of hardware counters for each node; `zelith metrics` lists them
    #[arg(long, value_name = "GROUP")]
    counters: Option<String>,
}

/// What is profiled.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Run(&'a Executable, &'a [(&'a str, Array)]),
    Token(&'a LanguageModel),
}

#[derive(Serialize)]
pub struct Node {
    #[serde(flatten)]
    time: NodeTime,
    #[serde(skip_serializing_if = "Option::is_none")]
    counters: Option<Vec<Measurement>>,
}

impl ProfileOptions {
    /// Enables the counters, which must come before the device has a stream, and checks the group.
    pub fn prepare(&self, choice: DeviceChoice) -> Result<()> {
        let Some(name) = &self.counters else { return Ok(()) };
        for (_, gpu) in gpus::chosen_by(choice) {
            let is_measurable = Profiler::new(&gpu)?.group(name)?.measurable;
            ensure!(
                is_measurable,
                "{name} can only be sampled over time: see `zelith metrics --stream`"
            );
        }
        Ok(())
    }

    pub fn check(&self, device: &Device) -> Result<()> {
        ensure!(
            self.counters.is_none() || device.is_gpu(),
            "--counters needs a GPU, but this is the CPU: {}",
            device.reason()
        );
        Ok(())
    }

    /// Takes and prints the profile, if one was asked for.
    pub fn run(&self, subject: Subject<'_>) -> Result<Option<Vec<Node>>> {
        let nodes = match &self.counters {
            Some(group) => with_counters(subject, group)?,
            None if self.profile => {
                let times = match subject {
                    Subject::Run(executable, inputs) => executable.profile(inputs)?,
                    Subject::Token(model) => model.profile()?,
                };
                times.into_iter().map(|time| Node { time, counters: None }).collect()
            }
            None => return Ok(None),
        };
        print(&nodes);
        Ok(Some(nodes))
    }
}

fn with_counters(subject: Subject<'_>, group: &str) -> Result<Vec<Node>> {
    let external = |error: zelith_telemetry::Error| zelith::Error::External {
        kind: error.kind(),
        cause: Box::new(error),
    };
    let mut profilers: Vec<(runtime::Device, Profiler)> = Vec::new();
    let measure = |stream: &Stream, queue: &mut dyn FnMut() -> zelith::Result<()>| {
        let gpu = stream.context().device();
        let place = profilers.iter().position(|(known, _)| known == gpu).unwrap_or(profilers.len());
        if place == profilers.len() {
            profilers.push((gpu.clone(), Profiler::new(gpu).map_err(external)?));
        }
        let (queued, counters) =
            profilers[place].1.measure(group, stream, queue).map_err(external)?;
        queued.map(|()| counters)
    };
    let nodes = match subject {
        Subject::Run(executable, inputs) => {
            executable.profile_around::<&str, _>(inputs, &[], measure)?
        }
        Subject::Token(model) => model.profile_around(measure)?,
    };
    Ok(nodes.into_iter().map(|(time, counters)| Node { time, counters }).collect())
}

fn print(nodes: &[Node]) {
    let total: f64 = nodes.iter().map(|node| node.time.milliseconds).sum();
    console::line("        ms   share  launches  operation     node");
    for Node { time: node, counters } in nodes {
        let share = 100.0 * node.milliseconds / total.max(f64::MIN_POSITIVE);
        let launches = if node.on_host { "host".to_owned() } else { node.launches.to_string() };
        console::line(format_args!(
            "{:10.4}  {share:5.1}%  {launches:>8}  {:12}  {}",
            node.milliseconds,
            printable(&node.operation),
            printable(&node.name),
        ));
        print_counters(counters.as_deref().unwrap_or_default());
    }
    console::line(format_args!("{total:10.4}  in all"));
}

fn print_counters(counters: &[Measurement]) {
    let has_tiles = counters.iter().any(|counter| counter.tile > 0);
    for of_tile in counters.chunk_by(|a, b| a.tile == b.tile) {
        let tile = has_tiles.then(|| format!("tile {}:", of_tile[0].tile));
        let entries = of_tile.iter().map(|Measurement { metric, value, .. }| {
            printable(format!("{}={value} {}", metric.name, metric.unit).trim_end())
        });
        for line in wrap_items(tile.into_iter().chain(entries), "  ", LINE_WIDTH - INDENT.len()) {
            console::line(format_args!("{INDENT}{line}"));
        }
    }
}
