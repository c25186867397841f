//! onnxruntime's execution provider: its wheel, its slow checks and its benchmark.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use zelith_rigs::{Rig, build_wheel, install_wheel, minilm, rapidocr, workspace_root};

use crate::shell::{Profile, cargo, output, run, target_dir};
use crate::steps::run_steps;

const MAX_WHEEL_BYTES: u64 = 15_000_000;

/// What a build leaves.
struct Built {
    wheel: PathBuf,
    /// Cargo's folder for the profile.
    folder: PathBuf,
}

/// `wheel [--debug]`.
pub fn wheel(arguments: &[String]) -> Result<(), String> {
    let (profile, others) = Profile::take(arguments);
    match others.first() {
        None => build(profile).map(drop),
        Some(option) => Err(format!("there is no option `{option}`")),
    }
}

/// `ort-check [--debug] [STEP...]`: the wheel on the bridge, in what is too slow for every change.
pub fn check(arguments: &[String]) -> Result<(), String> {
    let (profile, steps) = Profile::take(arguments);
    with_wheel(profile, |python, _| {
        let rig = Rig::bridge("bmg");
        let ocr = || {
            let mut script = rig.command(python);
            script.args(["-B", "crates/zelith-ort/tests/provider/models.py", "rapidocr", "gpu"]);
            run(script.env("PYTHONPATH", rapidocr()))
        };
        run_steps(&[("rapidocr", &ocr), ("ort-crate", &|| run_example(&rig, python))], &steps)
    })
}

/// The wheel that users get, in a fresh environment, against onnxruntime's own provider.
pub fn try_wheel() -> Result<(), String> {
    with_wheel(Profile::Release, |python, _| {
        let mut script = Rig::bridge("bmg").command(python);
        script.args(["-B", "crates/zelith-ort/tests/provider/models.py", "minilm"]);
        run(script.arg(minilm().join("onnx/model.onnx")))
    })
}

/// `ort-bench [--debug] [ARGS...]`: ARGS go to `benchmarks/provider.py`.
pub fn bench(arguments: &[String]) -> Result<(), String> {
    let (profile, rest) = Profile::take(arguments);
    with_wheel(profile, |python, built| {
        let direct = built.folder.join("examples/time_executable");
        run(Command::new(python).arg("benchmarks/provider.py").arg(direct).args(rest))
    })
}

fn build(profile: Profile) -> Result<Built, String> {
    let release = profile == Profile::Release;
    // With the whole workspace named, a debug build shares its dependencies with the tests.
    let scope = if release { "--package zelith-ort" } else { "--workspace" };
    let folder =
        profile.build(&mut cargo(&format!("build {scope} --lib --example time_executable")))?;
    let wheels = if release { target_dir().join("wheels") } else { folder.join("wheels") };
    let wheel = build_wheel(&folder.join("libzelith_ort.so"), &wheels)?;
    let bytes = fs::metadata(&wheel).map_err(|error| error.to_string())?.len();
    println!("{} takes {:.1} MB", wheel.display(), bytes as f64 / 1e6);
    if release && bytes > MAX_WHEEL_BYTES {
        return Err("the wheel is too large".to_owned());
    }
    Ok(Built { wheel, folder })
}

/// Gives `work` the Python of a fresh environment outside the checkout that has the wheel.
fn with_wheel(
    profile: Profile,
    work: impl FnOnce(&Path, &Built) -> Result<(), String>,
) -> Result<(), String> {
    let built = build(profile)?;
    let outside = tempfile::tempdir().map_err(|error| error.to_string())?;
    work(&install_wheel(&built.wheel, outside.path())?, &built)
}

/// Runs the example for the `ort` crate, on the libraries of the two wheels.
fn run_example(rig: &Rig, python: &Path) -> Result<(), String> {
    const LIBRARIES: &str = "import pathlib, onnxruntime, onnxruntime_ep_zelith
print(*pathlib.Path(onnxruntime.__file__).parent.glob('capi/libonnxruntime.so*'))
print(onnxruntime_ep_zelith.get_library_path())";
    let libraries = output(Command::new(python).args(["-c", LIBRARIES]))?;
    let manifest = workspace_root().join("crates/zelith-ort/examples/ort-crate/Cargo.toml");
    let built = target_dir().join("ort-crate");
    run(cargo("build --locked --manifest-path").arg(manifest).arg("--target-dir").arg(&built))?;
    let mut example = rig.command(built.join("debug/ort-crate"));
    run(example.args(libraries.lines()).arg(minilm().join("onnx/model.onnx")).arg("gpu"))
}
