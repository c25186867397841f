//! The wheel of onnxruntime's execution provider.

use crate::system::{Outcome, capture};
use crate::{pypi, python_tool, workspace_root};
use std::path::{Path, PathBuf};
use std::process::Command;

const HATCHLING: [&str; 6] = [
    "hatchling==1.33.0",
    "packaging==26.4",
    "pathspec==1.1.1",
    "pluggy==1.7.0",
    "tomlkit==0.15.3",
    "trove-classifiers==2026.9.21.13",
];

/// Packs `library`, a build of `libzelith_ort.so`, into a wheel in `folder`. Returns the wheel's path.
pub fn build_wheel(library: &Path, folder: &Path) -> Result<PathBuf, String> {
    let mut build = python_tool("python");
    build.args(["-B", "-m", "hatchling", "build", "--target", "wheel", "--directory"]).arg(folder);
    build.current_dir(workspace_root().join("crates/zelith-ort"));
    build.env("PYTHONPATH", pypi(&HATCHLING).join("site")).env("ZELITH_ORT_LIBRARY", library);
    let printed = capture(&mut build).map_err(|error| error.to_string())?;
    let wheel = printed.lines().find(|line| line.ends_with(".whl"));
    wheel.map(PathBuf::from).ok_or_else(|| format!("no wheel was built: {printed}"))
}

/// Makes a fresh virtual environment in `folder`, and installs `wheel` there. Returns its Python,
/// which also finds the pinned numpy, onnx and onnxruntime.
pub fn install_wheel(wheel: &Path, folder: &Path) -> Result<PathBuf, String> {
    const SITE: &str = "import sysconfig; print(sysconfig.get_path('purelib'))";
    let python = folder.join("bin/python");
    let install = || -> Outcome {
        capture(
            python_tool("python").args(["-m", "venv", "--clear", "--without-pip"]).arg(folder),
        )?;
        let mut pip = python_tool("python");
        pip.args(["-m", "pip", "--python"]).arg(&python).args(["install", "--no-index"]);
        capture(pip.arg(wheel))?;
        let own = capture(Command::new(&python).args(["-c", SITE]))?;
        let pinned = capture(python_tool("python").args(["-c", SITE]))?;
        Ok(std::fs::write(Path::new(own.trim()).join("pinned.pth"), pinned)?)
    };
    install().map_err(|error| error.to_string())?;
    Ok(python)
}
