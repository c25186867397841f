//! `cargo xtask costs`.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use zelith::Device;
use zelith_costs::baseline::Baseline;
use zelith_costs::onednn::{Capture, Replay};
use zelith_costs::table::Table;
use zelith_costs::{SAMPLE, models, operations, ratings, read_log, rig};
use zelith_xe::Gpu;

/// Executes Intel's machine code for zelith's kernels and oneDNN's, and prints what it costs
#[derive(Parser)]
#[command(name = "cargo xtask costs")]
struct Args {
    /// Only the operations and models whose names contain one of these
    names: Vec<String>,
    /// bmg, lnl-m, acm-g10 or mtl; may be repeated [default: bmg and acm-g10]
    #[arg(long)]
    gpu: Vec<String>,
    /// How many work-groups of each launch to run [default: 12, or all for a PROGRAM]
    #[arg(long)]
    sample: Option<usize>,
    /// Total a file that ZELITH_BRIDGE_COSTS named, and run nothing
    #[arg(long, value_name = "FILE", exclusive = true)]
    log: Option<PathBuf>,
    /// Replace the committed counts that the tests compare with: all, or those of NAMES
    #[arg(long, conflicts_with = "sample")]
    commit: bool,
    /// Print the rating of each tile of a matrix product; NAMES then select among kernels
    #[arg(long, conflicts_with_all = ["commit", "program"])]
    ratings: bool,
    /// Run this program, with its arguments, and total its launches
    #[arg(last = true, conflicts_with_all = ["names", "commit"])]
    program: Vec<OsString>,
    /// This process is on the rig of that GPU
    #[arg(long, hide = true)]
    on: Option<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(log) = &args.log {
        return print_log(log);
    }
    match &args.on {
        Some(gpu) if args.commit && args.names.is_empty() => Baseline::measure()?.commit(gpu),
        Some(gpu) if args.commit => {
            Baseline::committed(gpu)?.measured_again(|name| args.wants(name))?.commit(gpu)
        }
        Some(gpu) if args.ratings => args.print_ratings(gpu),
        Some(gpu) => args.print_table(gpu),
        None => args.start_on_each_gpu(),
    }
}

fn print_log(log: &Path) -> Result<()> {
    let (launches, mut table) = (read_log(log)?, Table::default());
    let gpu = &launches.first().context("no kernel was launched")?.gpu;
    table.add_run("", &launches);
    print(gpu, &table)
}

fn print(gpu: &str, table: &Table) -> Result<()> {
    let caption = "executed counts, and lower bounds on time. None of this is a timing.";
    Ok(writeln!(std::io::stdout(), "\n{gpu}: {caption}\n{table}")?)
}

impl Args {
    fn wants(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|part| name.contains(part))
    }

    fn start_on_each_gpu(&self) -> Result<()> {
        let mut names = operations::ALL.map(|operation| operation.to_string()).to_vec();
        names.extend(models::ALL.map(|(name, _)| name.to_owned()));
        let is_known = self.ratings || names.iter().any(|name| self.wants(name));
        ensure!(is_known, "choose among:\n{}", names.join("\n"));
        let all: Vec<&str> = Gpu::ALL.iter().map(|gpu| gpu.name).collect();
        let gpus = match self.gpu.is_empty() {
            true if self.commit => all.clone(),
            true => vec!["bmg", "acm-g10"],
            false => self.gpu.iter().map(String::as_str).collect(),
        };
        for gpu in gpus {
            ensure!(all.contains(&gpu), "there is no GPU `{gpu}`: choose from {}", all.join(", "));
            let log = tempfile::NamedTempFile::new()?;
            let sample = self.sample.or(self.program.is_empty().then_some(SAMPLE));
            let rig = rig(gpu, sample, log.path()).without_checks();
            let status = match self.program.split_first() {
                Some((program, arguments)) => rig.command(program).args(arguments).status()?,
                None => {
                    let mut itself = rig.command(std::env::current_exe()?);
                    itself.args(["--on", gpu]).args(std::env::args_os().skip(1)).status()?
                }
            };
            ensure!(status.success(), "on {gpu}, the run ended with {status}");
            if !self.program.is_empty() {
                print_log(log.path())?;
            }
        }
        Ok(())
    }

    fn print_ratings(&self, gpu: &str) -> Result<()> {
        let context = zelith_runtime::Context::new(&zelith_runtime::Device::preferred()?)?;
        let target = zelith_ir::Target::named(gpu)?;
        for (name, rating) in ratings::measure(&context, &target, |name| self.wants(name))? {
            writeln!(std::io::stdout(), "{gpu}  {name:<34}{rating:.2}")?;
        }
        Ok(())
    }

    fn print_table(&self, gpu: &str) -> Result<()> {
        let (device, mut table) = (Device::gpu(0)?, Table::default());
        let lanes = device.target().context("no GPU")?.matrix_subgroup_size();
        for operation in operations::ALL.into_iter().filter(|it| self.wants(&it.to_string())) {
            eprintln!("{gpu}: {operation}");
            let useful_dpas = operation.useful_dpas(lanes);
            let ours = operation.launches(&device)?;
            table.add([&operation.to_string(), "zelith"], &Vec::from_iter(&ours), useful_dpas);
            if let Some(capture) = Capture::of(operation, gpu)? {
                let theirs = Replay::new(&capture)?.run()?;
                table.add(["", "oneDNN"], &Vec::from_iter(&theirs), useful_dpas);
            }
        }
        drop(device);
        for (model, runs) in models::ALL.into_iter().filter(|(name, _)| self.wants(name)) {
            eprintln!("{gpu}: {model}");
            // A device of its own, so that each model's memory is given back.
            for (run, launches) in runs(&Device::gpu(0)?)? {
                table.add_run(&format!("{model}, {run}"), &launches);
            }
        }
        print(gpu, &table)
    }
}
