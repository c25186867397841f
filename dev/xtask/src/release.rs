//! Tries the project as its users get it: packaged, installed, and as a dependency.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use zelith_rigs::{minilm, openai_clients, python, smollm2, workspace_root};

use crate::provider;
use crate::shell::{DEVELOPMENT_CRATES, cargo, excluding, output, run, run_in_place};
use crate::steps::run_steps;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_COMMAND_BYTES: u64 = 35_000_000;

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
    run_steps(
        &[
            ("packages", &|| install_from_packages(folder)),
            ("git", &|| install_from_git(folder)),
            ("wheel", &provider::try_wheel),
            ("dependent", &|| build_a_dependent(folder)),
        ],
        wanted,
    )
}

/// Fails if a program that uses only the library would compile any of the command's dependencies.
pub fn library_is_light() -> Result<(), String> {
    let names = crates_under("zelith", "normal,build")?;
    match names.iter().find(|name| ONLY_FOR_THE_COMMAND.iter().any(|part| name.contains(part))) {
        Some(name) => Err(format!("the zelith crate depends on {name}")),
        None => Ok(()),
    }
}

/// A package's name, and those of all that it reaches by these kinds of dependency.
fn crates_under(package: &str, edges: &str) -> Result<BTreeSet<String>, String> {
    let tree = output(cargo("tree --prefix none").args(["--package", package, "--edges", edges]))?;
    Ok(tree.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
}

/// Not the workspace's own: cargo takes a package that it has built at this version for unchanged.
fn builds_in(folder: &Path) -> PathBuf {
    folder.join("target")
}

fn install_from_packages(folder: &Path) -> Result<(), String> {
    let mut package = cargo("package --workspace --quiet --target-dir");
    run(package.arg(builds_in(folder)).args(excluding(&DEVELOPMENT_CRATES)))?;
    let mut install = cargo("install --debug --path");
    install.arg(unpack("zelith-cli", folder)?);
    // No registry has this version yet, so the other packages stand in for one.
    let names = crates_under("zelith-cli", "normal")?;
    for name in names.iter().filter(|name| name.starts_with("zelith") && *name != "zelith-cli") {
        install.arg(format!("--config=patch.crates-io.{name}.path={:?}", unpack(name, folder)?));
    }
    install_and_embed(install, folder, "from-packages").map(drop)
}

fn unpack(name: &str, folder: &Path) -> Result<PathBuf, String> {
    let package = builds_in(folder).join(format!("package/{name}-{VERSION}.crate"));
    run(Command::new("tar").arg("-xzmf").arg(package).arg("-C").arg(folder))?;
    Ok(folder.join(format!("{name}-{VERSION}")))
}

/// Installs the latest commit, whatever the working tree holds, and tries its server.
fn install_from_git(folder: &Path) -> Result<(), String> {
    let mut install = cargo("install --locked zelith-cli --git");
    install.arg(format!("file://{}", workspace_root().display()));
    let command = install_and_embed(install, folder, "from-git")?;
    serve_a_chat(&command)?;
    let bytes = fs::metadata(command).map_err(|error| error.to_string())?.len();
    println!("the command takes {:.1} MB", bytes as f64 / 1e6);
    if bytes > MAX_COMMAND_BYTES { Err("the command is too large".to_owned()) } else { Ok(()) }
}

/// Has OpenAI's client ask the installed server a question.
fn serve_a_chat(command: &Path) -> Result<(), String> {
    const CLIENT: &str = "import sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key='none')
question = {'role': 'user', 'content': 'What is the capital of France?'}
answer = client.chat.completions.create(model=sys.argv[2], messages=[question], temperature=0)
print(answer.choices[0].message.content)
assert 'Paris' in answer.choices[0].message.content";
    let mut serve = Command::new(command);
    serve.args(["serve", "--listen", "0", "--model"]).arg(smollm2()).stderr(Stdio::piped());
    let mut server = serve.spawn().map_err(|error| error.to_string())?;
    let log = BufReader::new(server.stderr.take().ok_or("the server has no log")?);
    let mut lines = log.lines().map_while(Result::ok);
    let answered = match lines.find_map(|line| Some(line.split_once("serving ")?.1.to_owned())) {
        Some(url) => run(python()
            .env("PYTHONPATH", openai_clients())
            .args(["-c", CLIENT, &url])
            .arg(smollm2())),
        None => Err(format!("{serve:?} did not serve")),
    };
    server.kill().and_then(|()| server.wait()).map_err(|error| error.to_string())?;
    answered
}

/// Returns the installed command.
fn install_and_embed(mut install: Command, folder: &Path, name: &str) -> Result<PathBuf, String> {
    let root = &folder.join(name);
    run(install.arg("--root").arg(root).arg("--target-dir").arg(builds_in(folder)))?;
    let command = root.join("bin/zelith");
    let mut embed = Command::new(&command);
    embed.args(["embed", "a cat sat", "a kitten rested", "tax law", "--model"]).arg(minilm());
    run_in_place(embed.current_dir(root))?;
    Ok(command)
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
