//! `zelith metrics`: lists hardware counters, measures them around a launch, or streams them.

mod stream;

use std::io::Write;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use zelith_ir::{Kernel, Target};
use zelith_runtime::user_timeout::seconds;
use zelith_runtime::{Arg, Commands, Context, ContextOptions, Device, Grid, ModuleOptions};
use zelith_telemetry::metrics::{Group, Measurement, Profiler};

use super::table::table;
use crate::console::{self, printable};

/// The launch takes milliseconds, so a GPU that needs longer than this is stuck.
const TIMEOUT: Duration = Duration::from_secs(60);
const ELEMENTS: usize = 1 << 22;
const GROUP_SIZE: usize = 256;

#[derive(Args)]
pub struct Metrics {
    /// The group whose counters to list; without it, list the groups
    group: Option<String>,
    /// Measure the group around one launch of a kernel that scales 16 MiB of floats
    #[arg(long, requires = "group")]
    measure: bool,
    /// Sample the group over time, whatever the GPU runs, and print CSV or lines of JSON
    #[arg(long, requires = "group", conflicts_with = "measure")]
    stream: bool,
    /// The time between samples, which the hardware rounds
    #[arg(long, value_name = "SECONDS", requires = "stream", default_value = "0.1", value_parser = seconds)]
    interval: Duration,
    /// Stop streaming after this long [default: at Ctrl-C]
    #[arg(long, value_name = "SECONDS", requires = "stream", value_parser = seconds)]
    duration: Option<Duration>,
    /// The GPU, by its number in `zelith devices` [default: the preferred one]
    #[arg(long, value_name = "N")]
    gpu: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Metrics {
    pub fn run(self) -> Result<()> {
        let device = match self.gpu {
            None => Device::preferred()?,
            Some(index) => (zelith_runtime::devices()?.into_iter().nth(index))
                .with_context(|| format!("there is no GPU {index}: `zelith devices` lists them"))?,
        };
        let mut profiler = Profiler::new(&device)?;
        let (json, lines) = match &self.group {
            None => (console::json(&profiler.groups(), true)?, group_table(profiler.groups())),
            Some(name) if self.stream => {
                return stream::print(&self, &device, &mut profiler, name);
            }
            Some(name) if self.measure => {
                let counters = measure_a_launch(&device, &mut profiler, name)?;
                (console::json(&counters, true)?, result_table(&counters))
            }
            Some(name) => {
                let group = profiler.group(name)?;
                let rows = group
                    .metrics
                    .iter()
                    .map(|m| [&m.name, &m.unit, &m.description].map(|text| printable(text)));
                (
                    console::json(group, true)?,
                    table(["Counter", "Unit", "Description"], rows, &[0, 1, 2]),
                )
            }
        };
        Ok(writeln!(console::stdout(), "{}", if self.json { json } else { lines.join("\n") })?)
    }
}

fn group_table(groups: &[Group]) -> Vec<String> {
    let rows = groups.iter().map(|group| {
        let [measurable, streamable] =
            [group.measurable, group.streamable].map(|is| if is { "yes" } else { "no" });
        let count = group.metrics.len().to_string();
        [&group.name, &count, measurable, streamable, &group.description].map(printable)
    });
    table(["Group", "Counters", "Measurable", "Streamable", "Description"], rows, &[0, 2, 3, 4])
}

fn result_table(counters: &[Measurement]) -> Vec<String> {
    let rows = counters.iter().map(|c| {
        [
            c.tile.to_string(),
            printable(&c.metric.name),
            c.value.to_string(),
            printable(&c.metric.unit),
        ]
    });
    table(["Tile", "Counter", "Value", "Unit"], rows, &[1, 3])
}

fn measure_a_launch(
    device: &Device,
    profiler: &mut Profiler,
    group: &str,
) -> Result<Vec<Measurement>> {
    let target = Target::for_ip_version(device.info().ip_version.map_or(0, |version| version.0));
    let k = Kernel::new("scale", &target, [GROUP_SIZE, 1, 1], 16);
    let (x, y, i) = (k.input::<f32>(), k.output::<f32>(), k.global_id(0));
    y.at(i).store(x.at(i).load() * 2.0);
    let module = k.finish()?;

    let context = Context::with_options(device, ContextOptions::default().timeout(TIMEOUT))?;
    let options = ModuleOptions::default().flags(module.build_flags());
    let scale = context.module_with(module.spirv(), &options)?.kernel(module.name())?;
    let stream = context.stream()?;
    let (x, y) = (stream.alloc::<f32>(ELEMENTS)?, stream.alloc::<f32>(ELEMENTS)?);
    stream.fill(&x, 1.0)?;
    let grid = Grid::linear(ELEMENTS as u32, GROUP_SIZE as u32);
    // SAFETY: each work-item reads one element of `x` and writes one of `y`, and the grid has as
    // many work-items as they have elements.
    let launch = || unsafe { stream.launch(&scale, grid, &[Arg::read(&x), Arg::write(&y)]) };
    let (launched, counters) = profiler.measure(group, &stream, launch)?;
    Ok(launched.map(|()| counters)?)
}
