//! Debian packages unpacked into folders of their own. The system is untouched, and root is not needed.

use crate::cache::installed;
use crate::system::{Outcome, capture, env_path, files_named, search_path};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Packages and all that they depend on, down to the C library.
#[derive(Clone, Debug)]
pub struct DebianTree {
    root: PathBuf,
}

impl DebianTree {
    /// The folder that stands for `/`: headers are in its `usr/include`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of its shared libraries.
    pub fn libraries(&self) -> PathBuf {
        self.root.join(LIBRARIES)
    }

    /// Runs one of the tree's programs by name, or any program by path, under the tree's own dynamic linker.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        self.command_preferring(&[], program.as_ref())
    }

    pub(crate) fn command_preferring(&self, libraries: &[PathBuf], program: &Path) -> Command {
        let own = [
            self.libraries(),
            self.libraries().join("intel-opencl"),
            self.root.join("lib/x86_64-linux-gnu"),
        ];
        let linker =
            own.iter().map(|folder| folder.join("ld-linux-x86-64.so.2")).find(|path| path.exists());
        let mut command =
            Command::new(linker.expect("these packages do not depend on the C library"));
        let search = search_path(libraries.iter().chain(&own));
        let is_name = program.components().count() == 1;
        let program =
            if is_name { self.root.join("usr/bin").join(program) } else { program.to_owned() };
        command.arg("--library-path").arg(search).arg(program);
        command
    }
}

/// Debian 12 packages by name, as in `debian(&["tmux"]).command("tmux")`.
pub fn debian(packages: &[&str]) -> DebianTree {
    let name = format!("debian-{}", packages.join("-"));
    DebianTree { root: installed(&name, packages, |root| unpack("bookworm", packages, root)) }
}

/// Intel's GPU software from Debian testing: loader, driver, headers, `ocloc`, `iga64` and the SPIR-V tools.
pub fn intel_stack() -> DebianTree {
    let packages = [
        "intel-ocloc",
        "libze-intel-gpu1",
        "intel-opencl-icd",
        "libze1",
        "libze-dev",
        "libigc2-tools",
        "spirv-tools",
    ];
    let root = installed("intel-stack", packages, |root| {
        unpack("forky", &packages, root)?;
        let programs = root.join("usr/bin");
        let versioned =
            files_named(&programs, "ocloc-")?.pop().ok_or("intel-ocloc holds no ocloc program")?;
        Ok(fs::hard_link(versioned, programs.join("ocloc"))?)
    });
    DebianTree { root }
}

/// The folder that holds `ze_api.h`.
pub fn level_zero_headers() -> PathBuf {
    intel_stack().root.join("usr/include/level_zero")
}

/// A folder that holds only Level Zero loader 1.8, which has neither `zeInitDrivers` nor `zesInit`.
pub fn old_loader() -> PathBuf {
    env_path("ZELITH_TEST_OLD_LOADER").unwrap_or_else(|| {
        installed("old-loader", (), |folder| {
            let tree = tempfile::tempdir_in(folder)?;
            unpack("bookworm", &["libze1"], tree.path())?;
            for library in files_named(&tree.path().join(LIBRARIES), "libze_")? {
                fs::copy(&library, folder.join(library.file_name().unwrap_or_default()))?;
            }
            Ok(())
        })
    })
}

fn mirror() -> Outcome<String> {
    if let Ok(mirror) = std::env::var("ZELITH_DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let known = capture(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
    ]))?;
    let mirror = known.lines().find(|address| address.ends_with("/debian/"));
    Ok(mirror
        .ok_or("apt knows no Debian mirror: set ZELITH_DEBIAN_MIRROR to the address of one")?
        .to_owned())
}

fn unpack(suite: &str, packages: &[&str], root: &Path) -> Outcome {
    if !Path::new(KEYRING).exists() {
        return Err(
            "it needs apt and Debian's signing keys: install the package debian-archive-keyring"
                .into(),
        );
    }
    let scratch = tempfile::tempdir_in(root)?;
    let state = scratch.path();
    for folder in ["lists/partial", "archives/partial", "empty"] {
        fs::create_dir_all(state.join(folder))?;
    }
    fs::write(state.join("status"), "")?;
    fs::write(
        state.join("sources.list"),
        format!("deb [signed-by={KEYRING}] {} {suite} main\n", mirror()?),
    )?;
    let user = capture(Command::new("id").arg("-un"))?;
    let apt = || {
        let mut apt = Command::new("apt-get");
        for (option, path) in [
            ("State", ""),
            ("Cache", ""),
            ("State::status", "status"),
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "empty"),
            ("Etc::PreferencesParts", "empty"),
        ] {
            apt.arg(format!("-oDir::{option}={}", state.join(path).display()));
        }
        apt.args(["-qq", "-oAcquire::Retries=3"])
            .arg(format!("-oAPT::Sandbox::User={}", user.trim()));
        apt
    };
    capture(apt().args(["update", "--error-on=any"]))?;
    capture(
        apt().args(["install", "-y", "--download-only", "--no-install-recommends"]).args(packages),
    )?;
    for archive in files_named(&state.join("archives"), "")? {
        if archive.extension().is_some_and(|extension| extension == "deb") {
            capture(Command::new("dpkg-deb").arg("-x").arg(archive).arg(root))?;
        }
    }
    Ok(())
}
