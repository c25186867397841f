//! Finds Intel's libraries.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Error, Result, ffi};

/// Each names a prefix: a Python or conda environment, or a part of the oneAPI toolkit.
const PREFIX_VARIABLES: [&str; 5] =
    ["VIRTUAL_ENV", "CONDA_PREFIX", "DNNLROOT", "MKLROOT", "CMPLR_ROOT"];

/// What the libraries link to, each after what it needs itself. oneDNN has no search path of its
/// own, so without these it would load only under `LD_LIBRARY_PATH`.
const SUPPORT: [&str; 6] =
    ["libintlc.so.5", "libimf.so", "libsvml.so", "libirng.so", "libtbb.so.12", "libhwloc.so.15"];

/// The places where oneDNN, oneMKL and the SYCL runtime may be. Making one loads nothing.
///
/// A process can use only one version of each library: the first that it loads. Like a folder in
/// `LD_LIBRARY_PATH`, a prefix is trusted to hold the libraries that its files are named after.
///
/// ```
/// let installation = zelith_oneapi::Installation::at(["/nowhere"]);
/// assert!(installation.onednn().is_err());
/// ```
#[derive(Clone, Debug)]
pub struct Installation {
    prefixes: Vec<PathBuf>,
}

impl Installation {
    /// The prefixes that `ZELITH_ONEAPI` lists as `PATH` does, or none if it is `off`. Without it:
    /// the active Python and conda environments, the oneAPI toolkit that `setvars.sh` chose,
    /// `~/.local` and `/usr/local`.
    pub fn find() -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        match variable("ZELITH_ONEAPI") {
            Some(word) if word == "off" => Self { prefixes: Vec::new() },
            Some(list) => Self::at(env::split_paths(&list)),
            None => {
                let active = PREFIX_VARIABLES.into_iter().filter_map(variable).map(PathBuf::from);
                let user = env::home_dir().map(|home| home.join(".local"));
                Self::at(active.chain(user).chain(["/usr/local".into()]))
            }
        }
    }

    /// These prefixes, each with a `lib` or an `include` folder. A file is taken from the first
    /// that has it.
    pub fn at(prefixes: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        // An empty entry is dropped, and does not stand for the current folder.
        let absolute = prefixes.into_iter().filter_map(|prefix| std::path::absolute(prefix).ok());
        Self { prefixes: absolute.collect() }
    }

    /// The file of oneDNN 3.
    pub fn onednn(&self) -> Result<PathBuf> {
        required(self.library("libdnnl.so.3"), "oneDNN", "onednn")
    }

    /// The file of oneMKL's BLAS, if its headers are there too.
    pub fn onemkl(&self) -> Result<PathBuf> {
        self.mkl_parts().map(|mut parts| parts.libraries.swap_remove(0))
    }

    pub(crate) fn sycl_parts(&self) -> Result<Parts> {
        let parts = self.parts(&["libsycl"], &["sycl/sycl.hpp"]);
        required(parts, "the SYCL runtime", "intel-sycl-rt")
    }

    pub(crate) fn mkl_parts(&self) -> Result<Parts> {
        let libraries =
            ["libmkl_sycl_blas", "libmkl_intel_ilp64", "libmkl_sequential", "libmkl_core"];
        required(self.parts(&libraries, &[]), "oneMKL", "onemkl-sycl-blas onemkl-sycl-include")?;
        let parts = self.parts(&libraries, &["oneapi/mkl/blas.hpp", "mkl_service.h"]);
        required(parts, "oneMKL's set of headers", "onemkl-sycl-include")
    }

    /// Loads what the libraries link to. What is absent may yet be on the linker's own path, and
    /// if not, loading the library that needs it says so.
    pub(crate) fn load_support(&self) {
        let support = SUPPORT.iter().filter_map(|name| self.library(name));
        for path in support.chain(self.versioned("libsycl")) {
            // SAFETY: these are Intel's runtime libraries, which ask nothing of who loads them.
            let _ = unsafe { ffi::load(&path) };
        }
    }

    fn parts(&self, stems: &[&str], headers: &[&str]) -> Option<Parts> {
        let folder_of = |header| {
            let mut folders = self.prefixes.iter().map(|prefix| prefix.join("include"));
            folders.find(|folder| folder.join(header).is_file())
        };
        Some(Parts {
            libraries: stems.iter().map(|stem| self.versioned(stem)).collect::<Option<_>>()?,
            includes: headers.iter().map(folder_of).collect::<Option<_>>()?,
        })
    }

    fn library_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.prefixes.iter().flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")])
    }

    fn library(&self, name: &str) -> Option<PathBuf> {
        self.library_folders().map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    /// `stem.so.N` with the highest N. PyPI's packages have no plain `stem.so`.
    fn versioned(&self, stem: &str) -> Option<PathBuf> {
        self.library_folders().find_map(|folder| {
            let versions = fs::read_dir(folder).ok()?.filter_map(|entry| {
                let path = entry.ok()?.path();
                let version =
                    path.file_name()?.to_str()?.strip_prefix(stem)?.strip_prefix(".so.")?;
                Some((version.parse::<u32>().ok()?, path))
            });
            versions.max().map(|(_, path)| path)
        })
    }
}

/// What the shim is compiled and linked against.
pub(crate) struct Parts {
    pub libraries: Vec<PathBuf>,
    pub includes: Vec<PathBuf>,
}

fn required<T>(found: Option<T>, what: &'static str, packages: &'static str) -> Result<T> {
    if !cfg!(target_os = "linux") {
        return Err(Error::UnsupportedPlatform);
    }
    found.ok_or(Error::NotInstalled { what, packages })
}
