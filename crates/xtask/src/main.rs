//! The project's own commands, run as `cargo xtask COMMAND`.

mod lint;

use std::process::{Command, ExitCode};

const USAGE: &str = "usage: cargo xtask COMMAND

  install          install the test rigs
  test [ARGS...]   install the test rigs and run every test; ARGS go to `cargo test`
  lint [CHECK...]  run every check, or those named: fmt, clippy, windows, macos, doc, python, shell
  bindings         regenerate the Level Zero bindings from Intel's headers";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("install", [])) => {
            install();
            Ok(())
        }
        Some(("test", rest)) => test(rest),
        Some(("lint", checks)) => lint::lint(checks),
        Some(("bindings", [])) => {
            run(cargo("run --package zelith-bindgen --").arg(zelith_rigs::level_zero_headers()))
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |message| {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn install() {
    eprintln!(
        "Test rigs are kept in {}; the first use installs them.",
        zelith_rigs::cache_dir().display()
    );
    zelith_rigs::install_all();
}

fn test(arguments: &[String]) -> Result<(), String> {
    // Downloading waits on the network and compiling on the processor, so they overlap.
    let installing = std::thread::spawn(install);
    let built = run(&mut cargo("test --workspace --no-run"));
    installing.join().map_err(|_| "a test rig could not be installed")?;
    built?;
    // That build made the bridge too. Naming it saves each test program from asking cargo again.
    let xtask = std::env::current_exe().map_err(|error| error.to_string())?;
    let bridge = xtask.with_file_name("deps").join("libzelith_bridge.so");
    run(cargo("test --workspace --no-fail-fast").args(arguments).env("ZELITH_TEST_BRIDGE", bridge))
}

fn cargo(words: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(words.split(' '));
    cargo
}

fn run(command: &mut Command) -> Result<(), String> {
    match command.current_dir(zelith_rigs::workspace_root()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} ended with {status}")),
        Err(error) => Err(format!("{command:?} did not start: {error}")),
    }
}
