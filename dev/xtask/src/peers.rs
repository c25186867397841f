//! Checks and timings beside PyTorch and onnxruntime: the scripts in `benchmarks`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use zelith_rigs::{
    Rig, cache_dir, host_loader, opencl_cpu_runtime, python_with_pytorch, workspace_root,
};

use crate::shell::{Profile, cargo, run, target_dir};

const EXAMPLES: [&str; 5] =
    ["measure", "measure_decode", "measure_engine", "overlap", "staged_copy"];
/// The loader needs a newer C++ library than many systems have.
const LOADER: [&str; 4] =
    ["libze_loader.so.1", "libze_validation_layer.so.1", "libstdc++.so.6", "libgcc_s.so.1"];

/// `gpu-bundle DIR [--no-command] [--debug]`: all that `benchmarks/gpu.py` needs on another machine.
pub fn bundle(folder: &Path, options: &[String]) -> Result<(), String> {
    let (profile, options) = Profile::take(options);
    if let Some(option) = options.iter().find(|&option| option != "--no-command") {
        return Err(format!("there is no option `{option}`"));
    }
    let with_command = options.is_empty();
    let built = build(with_command, profile)?;
    let loader = host_loader().ok_or("the loader comes from conda-forge: install micromamba")?;
    let examples = EXAMPLES.map(|name| format!("examples/{name}"));
    let others = ["libzelith_bridge.so"].into_iter().chain(with_command.then_some("zelith"));
    for program in examples.iter().map(String::as_str).chain(others) {
        strip_into(&built.join(program), folder)?;
    }
    for library in LOADER {
        strip_into(&loader.join(library), &folder.join("lib"))?;
    }
    let mut describe = Command::new("git");
    describe.args(["describe", "--always", "--dirty"]).current_dir(workspace_root());
    let revision = describe.output().map(|output| output.stdout).unwrap_or_default();
    fs::write(folder.join("revision.txt"), revision).map_err(|error| error.to_string())?;
    eprintln!("Next: python3 benchmarks/gpu.py --bundle {}", folder.display());
    Ok(())
}

/// `gpu-dry-run DIR [ARGS...]`: tries `benchmarks/gpu.py` and a bundle with no card.
pub fn dry_run(folder: &Path, arguments: &[String]) -> Result<(), String> {
    let folder = std::path::absolute(folder).map_err(|error| error.to_string())?;
    let mut script = Command::new(python_with_pytorch());
    script.args([
        "benchmarks/gpu.py",
        "--dry-run",
        "--json",
        "target/gpu-dry-run.json",
        "--bundle",
    ]);
    run(script.arg(folder).args(arguments).env("ZELITH_BRIDGE_OPENCL", opencl_cpu_runtime()))
}

/// `models [ARGS...]`: real models against onnxruntime, on the CPU and on the bridge.
pub fn models(arguments: &[String]) -> Result<(), String> {
    let exports = cache_dir().join("exports");
    check_command(
        &python_with_pytorch(),
        "benchmarks/models.py",
        &[("--exports", exports)],
        arguments,
    )
}

/// `speech [ARGS...]`: published speech and OCR models, checked in the same way.
pub fn speech(arguments: &[String]) -> Result<(), String> {
    let paths = [
        ("--packages", zelith_rigs::speech_packages()),
        ("--json", target_dir().join("speech.json")),
    ];
    let python = zelith_rigs::python();
    check_command(python.get_program().as_ref(), "benchmarks/speech.py", &paths, arguments)
}

/// Builds the command, and has a script check it on the bridge.
fn check_command(
    python: &Path,
    script: &str,
    paths: &[(&str, PathBuf)],
    arguments: &[String],
) -> Result<(), String> {
    let zelith = build(true, Profile::Release)?.join("zelith");
    let rig = Rig::bridge(&std::env::var("ZELITH_BRIDGE").unwrap_or_else(|_| "bmg".to_owned()));
    let mut command = rig.command(python);
    command.args([script, "--zelith"]).arg(zelith);
    for (option, path) in paths {
        command.arg(option).arg(path);
    }
    run(command.args(arguments))
}

/// Returns the folder of what was built.
pub fn build(with_command: bool, profile: Profile) -> Result<PathBuf, String> {
    // With the whole workspace named, every build shares its dependencies with the others.
    let mut build = cargo("build --workspace --lib");
    build.args(EXAMPLES.map(|name| format!("--example={name}")));
    profile.build(build.args(with_command.then_some("--bin=zelith")))
}

fn strip_into(file: &Path, folder: &Path) -> Result<(), String> {
    let copy = folder.join(file.file_name().unwrap_or_default());
    fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let copy = std::path::absolute(copy).map_err(|error| error.to_string())?;
    run(Command::new("strip").arg("-o").arg(copy).arg(file))
}
