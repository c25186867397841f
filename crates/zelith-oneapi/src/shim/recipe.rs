//! Compiles the shim, on request.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;
use std::{env, fs, io};

use sha2::{Digest, Sha256};

use crate::{Error, Installation, Result};

const SOURCES: [(&str, &str); 2] =
    [("shim.cpp", include_str!("shim.cpp")), ("shim.h", include_str!("shim.h"))];

/// oneMKL's parts need each other but do not say so, and the shim must get the very libraries
/// whose headers it saw, whatever `LD_LIBRARY_PATH` holds.
const OPTIONS: [&str; 5] =
    ["-std=c++17", "-w", "-shared", "-fPIC", "-Wl,--no-as-needed,--disable-new-dtags"];

/// How much of a failed compiler's output is quoted.
const QUOTED_LINES: usize = 20;

/// How the shim is built for an installation, and where it is kept.
pub(crate) struct Recipe {
    arguments: Vec<OsString>,
    /// Named after the sources and the libraries, so that a stale shim is never loaded.
    pub output: PathBuf,
}

impl Recipe {
    pub fn new(installation: &Installation) -> Result<Self> {
        let (sycl, mkl) = (installation.sycl_parts()?, installation.mkl_parts().ok());
        let mut arguments: Vec<OsString> = OPTIONS.map(Into::into).into();
        arguments.extend(mkl.is_some().then(|| "-DZELITH_MKL".into()));
        let mut key = Sha256::new();
        for parts in mkl.into_iter().chain([sycl]) {
            for folder in parts.includes {
                arguments.extend(["-I".into(), folder.into()]);
            }
            for library in parts.libraries {
                key.update(format!("{:?}", size_and_age(&library)));
                let folder = library.parent().unwrap_or(&library).into();
                arguments.extend(["-Xlinker", "-rpath", "-Xlinker"].map(Into::into));
                arguments.extend([folder, library.into()]);
            }
        }
        key.update(format!("{SOURCES:?}{arguments:?}"));
        let cache = zelith_runtime::cache_dir().ok_or_else(|| {
            Error::Build("there is no cache folder: set ZELITH_CACHE_DIR".to_owned())
        })?;
        let output = cache.join("oneapi").join(format!("shim-{:.16x}.so", key.finalize()));
        Ok(Self { arguments, output })
    }

    /// The file appears whole or not at all, so processes may build and load it at the same time.
    pub fn build(self) -> Result<PathBuf> {
        let folder = self.output.parent().unwrap_or(&self.output);
        let unwritable = |error: io::Error| {
            Error::Build(format!(
                "{}: {error}; set ZELITH_CACHE_DIR to a folder that you can write",
                folder.display()
            ))
        };
        fs::create_dir_all(folder).map_err(unwritable)?;
        let scratch = tempfile::tempdir_in(folder).map_err(unwritable)?;
        for (name, text) in SOURCES {
            fs::write(scratch.path().join(name), text).map_err(unwritable)?;
        }
        let built = scratch.path().join("shim.so");
        self.compile(&scratch.path().join(SOURCES[0].0), &built)?;
        fs::rename(built, &self.output).map_err(unwritable)?;
        Ok(self.output)
    }

    fn compile(&self, source: &Path, output: &Path) -> Result<()> {
        // As in make, `CXX` may hold a wrapper or options too.
        let setting = env::var("CXX").unwrap_or_default();
        let mut words = setting.split_whitespace();
        let compiler = words.next().unwrap_or("c++");
        let mut command = Command::new(compiler);
        command.args(words).arg(source).args(&self.arguments).arg("-o").arg(output);
        let ended = command.stdin(Stdio::null()).output().map_err(|error| {
            Error::Build(format!("`{compiler}` did not start ({error}): install g++, or set CXX"))
        })?;
        if ended.status.success() && output.is_file() {
            return Ok(());
        }
        let printed = String::from_utf8_lossy(&ended.stderr);
        let quoted: Vec<_> = printed.lines().take(QUOTED_LINES).collect();
        let (status, quoted) = (ended.status, quoted.join("\n"));
        Err(Error::Build(format!("`{compiler}` made no library ({status})\n{quoted}")))
    }
}

fn size_and_age(file: &Path) -> Option<(u64, u64)> {
    let metadata = fs::metadata(file).ok()?;
    Some((metadata.len(), metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs()))
}
