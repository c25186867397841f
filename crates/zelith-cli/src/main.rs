//! The `zelith` command.

mod bench;
mod chat;
mod compiler;
mod console;
mod devices;
mod doctor;
mod embed;
mod ending;
mod evidence;
mod failure;
mod generate;
mod gpus;
mod hub;
mod in_use;
mod info;
mod interrupt;
mod kernels;
mod language_model;
mod libraries;
mod manual;
mod oneapi;
mod options;
mod output;
mod power_limit;
mod profile;
mod progress;
mod prove;
mod random;
mod run;
mod selftest;
mod serving;
mod telemetry;
mod trace;
mod tuning;
mod words;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::layer::SubscriberExt;

/// Run models on Intel GPUs, and watch those GPUs.
#[derive(Parser)]
#[command(name = "zelith", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Write a timeline of calls and kernels to this JSON file, for ui.perfetto.dev
    #[arg(long, global = true, value_name = "FILE")]
    trace: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Embed texts with a sentence model, and print their similarities
    Embed(embed::Args),
    /// Put texts in the order of how well they answer a query, with a cross-encoder
    Rerank(embed::rerank::Args),
    /// Generate text with a language model
    Generate(generate::Args),
    /// Talk with a language model in the terminal
    Chat(chat::Args),
    /// Run an ONNX model on arrays from NumPy files
    Run(run::Args),
    /// Show an ONNX or GGUF model's contents and size, and what in it is unsupported
    Info(info::Args),
    /// Write the SPIR-V that a model would launch on a kind of GPU
    Kernels(kernels::Args),
    Devices(devices::Devices),
    Doctor(doctor::Doctor),
    /// Check every family of kernels on a GPU against the CPU
    Selftest(selftest::Args),
    /// Measure TFLOP/s and GB/s against the device's peak, and tune its kernels
    Bench(bench::Args),
    /// Run doctor, selftest and bench on a GPU, and write one report that is safe to share
    Prove(prove::Args),
    /// Show where Intel's oneDNN and oneMKL are, and prepare them for use
    Oneapi(oneapi::Args),
    #[command(flatten)]
    Telemetry(telemetry::Command),
    /// Print the manual page
    Man,
    /// Print completions for a shell
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
}

impl Cli {
    fn run(self) -> Result<()> {
        let trace = self.trace.as_deref().map(trace::Trace::create).transpose()?;
        let subscriber = tracing_subscriber::registry().with(console::warnings());
        tracing::subscriber::set_global_default(
            subscriber.with(trace.as_ref().map(trace::Trace::layer)),
        )?;
        // The trace of a failed command is the one most worth having.
        let result = gpus::close(self.dispatch());
        let result = result.and_then(|()| power_limit::restore());
        result.and(trace.map_or(Ok(()), |trace| trace.finish()))
    }

    fn dispatch(self) -> Result<()> {
        match self.command {
            Command::Embed(command) => command.run(),
            Command::Rerank(command) => command.run(),
            Command::Generate(command) => command.run(),
            Command::Chat(command) => command.run(),
            Command::Run(command) => command.run(),
            Command::Info(command) => command.run(),
            Command::Kernels(command) => command.run(),
            Command::Devices(command) => command.run(),
            Command::Doctor(command) => command.run(),
            Command::Selftest(command) => command.run(),
            Command::Bench(command) => command.run(),
            Command::Prove(command) => command.run(),
            Command::Oneapi(command) => command.run(),
            Command::Telemetry(command) => command.run(),
            Command::Man => manual::print_page(Self::command()),
            Command::Completions { shell } => manual::print_completions(Self::command(), shell),
        }
    }
}

fn main() -> ExitCode {
    if let Some(status) = compiler::serve_if_asked() {
        return status;
    }
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    #[cfg(target_os = "linux")]
    compiler::announce_fatal_builds();
    let uses_sysman = matches!(&cli.command, Command::Telemetry(command) if command.uses_sysman());
    let limits_power = matches
        .subcommand()
        .is_some_and(|(_, options)| options.try_contains_id("power_limit").unwrap_or(false));
    // A loader that is too old starts Sysman in no other way.
    if (uses_sysman || limits_power) && zelith_telemetry::needs_sysman_variable() {
        // SAFETY: no thread has been started yet.
        unsafe { std::env::set_var("ZES_ENABLE_SYSMAN", "1") };
    }
    let status = failure::exit_code(|| cli.run());
    let is_restored = power_limit::restore_or_warn();
    ending::obey_pending_signal();
    if is_restored { status } else { ExitCode::FAILURE }
}
