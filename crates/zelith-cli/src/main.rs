//! The `zelith` command.

use clap::Parser;

/// Run models on Intel GPUs, and watch those GPUs.
#[derive(Parser)]
#[command(name = "zelith", version, arg_required_else_help = true)]
struct Cli {}

fn main() {
    Cli::parse();
}
