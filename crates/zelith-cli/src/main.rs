//! The `zelith` command.

mod console;
mod manual;
mod telemetry;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::layer::SubscriberExt;

/// Run models on Intel GPUs, and watch those GPUs.
#[derive(Parser)]
#[command(name = "zelith", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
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
        let subscriber = tracing_subscriber::registry().with(console::warnings());
        tracing::subscriber::set_global_default(subscriber)?;
        match self.command {
            Command::Telemetry(command) => command.run(),
            Command::Man => manual::print_page(Self::command()),
            Command::Completions { shell } => manual::print_completions(Self::command(), shell),
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Command::Telemetry(command) = &cli.command {
        // SAFETY: no thread has been started yet.
        unsafe { command.prepare_environment() };
    }
    console::exit_code(|| cli.run())
}
