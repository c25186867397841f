//! Formatters, linters and cross-platform checks.

use crate::shell::{DEVELOPMENT_CRATES, cargo, excluding, output, run, target_dir};
use crate::steps::run_steps;
use crate::{api, release};
use std::process::Command;
use zelith_rigs::{macos_toolchain, python_tool, windows_sysroot, workspace_root};

/// `lint [CHECK...]`: every check, or those named.
pub fn lint(wanted: &[String]) -> Result<(), String> {
    run_steps(
        &[
            ("fmt", &|| run(&mut cargo("fmt --all --check"))),
            ("python", &python),
            ("shell", &shell),
            ("chart", &|| run(python_tool("python").args(["benchmarks/chart.py", "--check"]))),
            ("dependencies", &release::library_is_light),
            ("clippy", &|| run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))),
            ("doc", &|| run(cargo("doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings"))),
            ("api", &api::check),
            ("windows", &windows),
            ("macos", &macos),
        ],
        wanted,
    )
}

/// A cargo command for the crates that build on any system. The test rigs, the tools around them
/// and the test driver run on Linux alone.
fn portable(subcommand: &str) -> Command {
    let mut command = cargo(&format!("{subcommand} --workspace"));
    command.args(excluding(&DEVELOPMENT_CRATES)).args(excluding(&["zelith-bridge", "zelith-xe"]));
    command
}

fn windows() -> Result<(), String> {
    let flags = format!("--sysroot\x1f{}", windows_sysroot().display());
    run(portable("clippy")
        .args(["--target", "x86_64-pc-windows-msvc", "--", "-D", "warnings"])
        .env("CARGO_ENCODED_RUSTFLAGS", flags))
}

fn macos() -> Result<(), String> {
    // The command-line tool is left out because its TLS library compiles C, which takes Apple's SDK.
    run(portable("check")
        .args(["--exclude", "zelith-cli", "--target", "aarch64-apple-darwin"])
        .arg("--target-dir")
        .arg(target_dir().join("macos"))
        .env("RUSTC", macos_toolchain().join("bin/rustc")))
}

fn python() -> Result<(), String> {
    let scripts = scripts(".py", "python")?;
    if scripts.is_empty() {
        return Ok(());
    }
    run(python_tool("ruff").arg("check").args(&scripts))?;
    run(python_tool("ruff").args(["format", "--check"]).args(&scripts))?;
    let source: Vec<_> = scripts.iter().filter(|path| !path.contains("/tests/")).collect();
    // Scripts in different folders may share a name, which one mypy run refuses.
    for folder in
        source.chunk_by(|a, b| a.rsplit_once('/').map(|a| a.0) == b.rsplit_once('/').map(|b| b.0))
    {
        run(python_tool("mypy").args(folder))?;
    }
    Ok(())
}

fn shell() -> Result<(), String> {
    run(python_tool("shellcheck").args(scripts(".sh", "sh")?))
}

/// The project's files that end in `extension`, or whose `#!` line names `interpreter`.
fn scripts(extension: &str, interpreter: &str) -> Result<Vec<String>, String> {
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let listing = output(Command::new("git").args(list))?;
    let is_script = |path: &&str| {
        let Ok(text) = std::fs::read_to_string(workspace_root().join(path)) else { return false };
        let first_line = text.lines().next().unwrap_or_default();
        path.ends_with(extension)
            || (first_line.starts_with("#!/") && first_line.contains(interpreter))
    };
    Ok(listing.split('\0').filter(is_script).map(str::to_owned).collect())
}
