//! Packages from conda-forge.

use crate::cache::{installed, try_installed};
use crate::system::{Outcome, capture, env_path};
use std::path::{Path, PathBuf};
use std::process::Command;

const NEEDS_MICROMAMBA: &str = "it comes from conda-forge: put micromamba on the PATH";

/// A prefix (with `bin` and `lib`) that holds these conda-forge packages, as in `conda(&["llama.cpp"])`.
pub fn conda(packages: &[&str]) -> PathBuf {
    prefix(packages, &[])
}

/// The folder of a current Level Zero loader that runs on the host's C library: `ZELITH_TEST_LOADER`, else
/// conda-forge's. `None` where there is no micromamba to install it with.
pub fn host_loader() -> Option<PathBuf> {
    let packages = ["level-zero=1.33"].as_slice();
    env_path("ZELITH_TEST_LOADER").or_else(|| {
        match try_installed(&name(packages), packages, |folder| create(folder, packages, &[])) {
            Ok(prefix) => Some(prefix.join("lib")),
            Err(_) if !has_micromamba() => None,
            Err(error) => panic!("cannot install the Level Zero loader: {error}"),
        }
    })
}

/// The folder of `onnxruntime_c_api.h`, from the oldest release that the execution provider serves.
pub fn onnxruntime_headers() -> PathBuf {
    prefix(&["onnxruntime-cpp=1.24.2=*_cpu"], &["--no-deps"])
        .join("include/onnxruntime/core/session")
}

/// A `--sysroot` with the Windows standard library for the `rustc` in use.
pub fn windows_sysroot() -> PathBuf {
    let banner = capture(Command::new("rustc").arg("--version")).expect("rustc runs");
    let version = banner.split_whitespace().nth(1).expect("rustc prints its version");
    prefix(&[&format!("rust-std-x86_64-pc-windows-msvc={version}")], &["--no-deps"])
}

/// A prefix whose `bin/rustc` has the macOS standard library.
pub fn macos_toolchain() -> PathBuf {
    let packages = [
        "rust=1.96.0",
        "rust-std-x86_64-unknown-linux-gnu=1.96.0",
        "rust-std-aarch64-apple-darwin=1.96.0",
    ];
    prefix(&packages, &["--no-deps"])
}

fn prefix(packages: &[&str], options: &[&str]) -> PathBuf {
    installed(&name(packages), packages, |folder| create(folder, packages, options))
}

fn name(packages: &[&str]) -> String {
    format!(
        "conda-{}",
        packages.first().and_then(|first| first.split(['=', '<', '>']).next()).unwrap_or_default()
    )
}

fn has_micromamba() -> bool {
    capture(Command::new("micromamba").arg("--version")).is_ok()
}

fn create(folder: &Path, packages: &[&str], options: &[&str]) -> Outcome {
    if !has_micromamba() {
        return Err(NEEDS_MICROMAMBA.into());
    }
    // micromamba refuses a folder that exists.
    std::fs::remove_dir(folder)?;
    let mut micromamba = Command::new("micromamba");
    micromamba
        .args(["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p"])
        .arg(folder);
    capture(micromamba.args(options).args(packages)).map(drop)
}
