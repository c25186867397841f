//! Python, and what PyPI ships.

use crate::cache::installed;
use crate::system::{Outcome, capture, env_path, files_named};
use std::path::{Path, PathBuf};
use std::process::Command;

const REQUIREMENTS: &str = include_str!("../requirements.txt");
const PIP_INSTALL: [&str; 5] = ["-m", "pip", "install", "--quiet", "--no-compile"];

/// Python with the pinned numpy, onnx, onnxruntime, tokenizers and huggingface_hub, or `ZELITH_TEST_PYTHON`.
pub fn python() -> Command {
    env_path("ZELITH_TEST_PYTHON").map_or_else(|| python_tool("python"), Command::new)
}

/// A program of the pinned Python environment: `ruff`, `mypy` or `shellcheck`.
pub fn python_tool(name: &str) -> Command {
    let environment = installed("python", REQUIREMENTS, |folder| {
        capture(Command::new("python3").args(["-m", "venv"]).arg(folder)).map_err(|error| {
            format!("it needs Python 3.11 or later with its venv module: {error}")
        })?;
        capture(
            Command::new(folder.join("bin/python")).args(PIP_INSTALL).args(REQUIREMENTS.lines()),
        )
        .map(drop)
    });
    Command::new(environment.join("bin").join(name))
}

/// Python with PyTorch and transformers.
///
/// PyTorch comes from conda-forge, because PyPI's build brings gigabytes of CUDA libraries.
pub fn python_with_pytorch() -> PathBuf {
    let base = crate::conda(&["pytorch=2.10.0=cpu_mkl*", "torchvision", "python=3.12"]);
    let packages = [
        "onnx==1.23.1",
        "onnxruntime==1.30.0",
        "onnxscript==0.7.2",
        "sentencepiece==0.2.3",
        "timm",
        "transformers==5.17.0",
    ];
    let environment = installed("pytorch", (&base, packages), |folder| {
        let create = ["-m", "venv", "--system-site-packages"];
        capture(Command::new(base.join("bin/python")).args(create).arg(folder))?;
        capture(Command::new(folder.join("bin/python")).args(PIP_INSTALL).args(packages)).map(drop)
    });
    environment.join("bin/python")
}

/// The `PYTHONPATH` of sentence-transformers, and of what it needs besides [`python_with_pytorch`].
pub fn sentence_transformers() -> PathBuf {
    const PACKAGES: [&str; 7] = [
        "sentence-transformers==6.3.0",
        "cloudpickle==3.1.3",
        "joblib==1.6.0",
        "narwhals==2.31.0",
        "scikit-learn==1.10.0",
        "scipy==1.18.1",
        "threadpoolctl==3.8.0",
    ];
    let python = python_with_pytorch();
    installed("sentence-transformers", (&python, PACKAGES), |folder| {
        let mut pip = Command::new(&python);
        pip.args(PIP_INSTALL).args(["--no-deps", "--target"]).arg(folder);
        capture(pip.args(PACKAGES)).map(drop)
    })
}

/// The release that [`gguf_package`] installs.
pub const GGUF_PACKAGE: &str = "gguf==0.19.0";

/// The `PYTHONPATH` of ggml's own `gguf` package.
pub fn gguf_package() -> PathBuf {
    pypi(&[GGUF_PACKAGE]).join("site")
}

/// A prefix (with `lib` and `include`) that holds exactly these PyPI packages, without their dependencies.
///
/// Each Python package's own files are in `site`.
pub fn pypi(packages: &[&str]) -> PathBuf {
    let first = packages.first().and_then(|first| first.split('=').next()).unwrap_or_default();
    installed(&format!("pypi-{first}"), packages, |folder| install_into(folder, packages))
}

pub(crate) fn install_into(folder: &Path, packages: &[&str]) -> Outcome {
    let options = ["--no-deps", "--ignore-installed", "--prefix"];
    capture(python_tool("python").args(PIP_INSTALL).args(options).arg(folder).args(packages))?;
    for version in files_named(&folder.join("lib"), "python3")? {
        std::fs::rename(version.join("site-packages"), folder.join("site"))?;
    }
    Ok(())
}

/// The path of Intel's OpenCL CPU runtime: `ZELITH_BRIDGE_OPENCL`, else PyPI's.
pub fn opencl_cpu_runtime() -> PathBuf {
    env_path("ZELITH_BRIDGE_OPENCL").unwrap_or_else(|| {
        let packages = [
            "intel-opencl-rt==2026.2.1",
            "intel-cmplr-lib-rt==2026.2.1",
            "tbb==2023.2.0",
            "tcmlib==1.6.0",
        ];
        pypi(&packages).join("lib/libintelocl.so")
    })
}
