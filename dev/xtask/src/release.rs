//! Tries the project as its users get it: packaged, installed, and as a dependency.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use zelith_rigs::{minilm, workspace_root};

use crate::{cargo, output, run, target_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_COMMAND_BYTES: u64 = 30_000_000;

/// Parts of the names of crates for HTTP, terminals and tokenizers.
const ONLY_FOR_THE_COMMAND: [&str; 11] = [
    "clap",
    "console",
    "crossterm",
    "http",
    "hyper",
    "indicatif",
    "ratatui",
    "reqwest",
    "tls",
    "tokenizers",
    "ureq",
];

/// `release [STEP...]`: every step, or those named.
pub fn check(wanted: &[String]) -> Result<(), String> {
    let outside = tempfile::tempdir().map_err(|error| error.to_string())?;
    let folder = outside.path();
    crate::run_steps(
        &[
            ("packages", &|| install_from_packages(folder)),
            ("git", &|| install_from_git(folder)),
            ("dependent", &|| build_a_dependent(folder)),
        ],
        wanted,
    )
}

/// Fails if a program that uses only the library would compile any of the command's dependencies.
pub fn library_is_light() -> Result<(), String> {
    let tree = output(&mut cargo("tree --package zelith --edges normal,build --prefix none"))?;
    let mut names = tree.lines().filter_map(|line| line.split(' ').next());
    match names.find(|name| ONLY_FOR_THE_COMMAND.iter().any(|part| name.contains(part))) {
        Some(name) => Err(format!("the zelith crate depends on {name}")),
        None => Ok(()),
    }
}

fn install_from_packages(folder: &Path) -> Result<(), String> {
    run(&mut cargo("package --workspace --quiet"))?;
    let mut install = cargo("install --debug --path");
    install.arg(unpack("zelith-cli", folder)?);
    // No registry has this version yet, so the other packages stand in for one.
    let tree = output(&mut cargo("tree --package zelith-cli --edges normal --prefix none"))?;
    let names = tree.lines().filter_map(|line| line.split(' ').next());
    let ours: std::collections::BTreeSet<_> =
        names.filter(|name| name.starts_with("zelith") && *name != "zelith-cli").collect();
    for name in ours {
        install.arg(format!("--config=patch.crates-io.{name}.path={:?}", unpack(name, folder)?));
    }
    install_and_embed(install, &folder.join("from-packages")).map(drop)
}

fn unpack(name: &str, folder: &Path) -> Result<PathBuf, String> {
    let package = target_dir().join(format!("package/{name}-{VERSION}.crate"));
    run(Command::new("tar").arg("-xzmf").arg(package).arg("-C").arg(folder))?;
    Ok(folder.join(format!("{name}-{VERSION}")))
}

/// Installs the latest commit, whatever the working tree holds.
fn install_from_git(folder: &Path) -> Result<(), String> {
    let mut install = cargo("install --locked zelith-cli --git");
    install.arg(format!("file://{}", workspace_root().display()));
    let command = install_and_embed(install, &folder.join("from-git"))?;
    let bytes = fs::metadata(command).map_err(|error| error.to_string())?.len();
    println!("the command takes {:.1} MB", bytes as f64 / 1e6);
    if bytes > MAX_COMMAND_BYTES { Err("the command is too large".to_owned()) } else { Ok(()) }
}

/// Returns the installed command.
fn install_and_embed(mut install: Command, root: &Path) -> Result<PathBuf, String> {
    run(install.arg("--root").arg(root).arg("--target-dir").arg(target_dir()))?;
    let command = root.join("bin/zelith");
    let mut embed = Command::new(&command);
    embed.args(["embed", "a cat sat", "a kitten rested", "tax law", "--model"]).arg(minilm());
    let status = embed.current_dir(root).status().map_err(|error| error.to_string())?;
    if status.success() { Ok(command) } else { Err(format!("{embed:?} ended with {status}")) }
}

/// Times the first build of a crate that depends on `zelith` alone.
fn build_a_dependent(folder: &Path) -> Result<(), String> {
    let project = folder.join("dependent");
    run(cargo("new --quiet --vcs none").arg(&project))?;
    let manifest = project.join("Cargo.toml");
    run(cargo("add --quiet --path crates/zelith --manifest-path").arg(&manifest))?;
    let program = workspace_root().join("crates/zelith/examples/minilm.rs");
    fs::copy(program, project.join("src/main.rs")).map_err(|error| error.to_string())?;
    run(cargo("fetch --quiet --manifest-path").arg(&manifest))?;
    let start = Instant::now();
    run(cargo("build --quiet --manifest-path").arg(&manifest).env_remove("CARGO_TARGET_DIR"))?;
    println!("a dependent crate builds in {:.0} s", start.elapsed().as_secs_f64());
    Ok(())
}
