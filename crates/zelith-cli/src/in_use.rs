//! The files that this command reads and writes, so that it never writes over one of them.
//!
//! The list belongs to the process, because a trace is named before the command starts, and a model's
//! other files become known only as it is read. Whichever use of a file comes second is refused.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, bail};
use zelith_error::lock;

struct Uses {
    inputs: Vec<Place>,
    outputs: Vec<Place>,
}

static USES: Mutex<Uses> = Mutex::new(Uses { inputs: Vec::new(), outputs: Vec::new() });

const ADVICE: &str = "this command already uses that file; choose another name";

/// Notes that the command reads `path`, or would if it existed.
pub fn reads(path: &Path) -> Result<()> {
    let (place, mut uses) = (Place::of(path), uses());
    let clash = uses.outputs.iter().find(|output| output.is_same(&place));
    let clash = clash.map(|output| output.given.clone());
    uses.inputs.push(place);
    match clash {
        Some(output) => bail!("cannot write {}: {ADVICE}", output.display()),
        None => Ok(()),
    }
}

/// Notes that the command reads standard input, which a shell may have taken from a file.
pub fn reads_standard_input() -> Result<()> {
    if cfg!(unix) { reads(Path::new("/dev/stdin")) } else { Ok(()) }
}

/// Notes that the command reads an ONNX model, and the files of weights that it names.
pub fn reads_model(path: &Path) -> Result<()> {
    reads(path)?;
    let weights = zelith::onnx::external_files(path)?;
    weights.iter().try_for_each(|name| reads(&path.with_file_name(name)))
}

/// Notes that the command will replace or remove `path`.
pub fn writes(path: &Path) -> Result<()> {
    let (place, mut uses) = (Place::of(path), uses());
    if uses.inputs.iter().chain(&uses.outputs).any(|other| other.is_same(&place)) {
        bail!(ADVICE);
    }
    uses.outputs.push(place);
    Ok(())
}

pub fn is_read(path: &Path) -> bool {
    let place = Place::of(path);
    uses().inputs.iter().any(|input| input.is_same(&place))
}

fn uses() -> MutexGuard<'static, Uses> {
    lock(&USES)
}

/// A file, by whatever name. It need not exist.
struct Place {
    given: PathBuf,
    /// Absolute, and free of links.
    resolved: Option<PathBuf>,
    /// It also sees through hard links, second mounts and names that differ only in case.
    inode: Option<(u64, u64)>,
}

impl Place {
    fn of(path: &Path) -> Self {
        let resolved = resolve(path).ok();
        Self { given: path.to_owned(), resolved, inode: fs::metadata(path).ok().and_then(inode) }
    }

    fn is_same(&self, other: &Self) -> bool {
        (self.resolved.is_some() && self.resolved == other.resolved)
            || (self.inode.is_some() && self.inode == other.inode)
    }
}

/// Some network file systems give every file the number 0.
#[cfg(unix)]
fn inode(facts: fs::Metadata) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    (facts.ino() != 0).then(|| (facts.dev(), facts.ino()))
}

#[cfg(not(unix))]
fn inode(_: fs::Metadata) -> Option<(u64, u64)> {
    None
}

/// The absolute path, free of links, of a file that need not exist yet.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    path.canonicalize().or_else(|_| {
        let folder = folder_of(path);
        let name = path.file_name().context("it names no file")?;
        let found = folder.canonicalize();
        Ok(found
            .with_context(|| format!("cannot open the folder {}", folder.display()))?
            .join(name))
    })
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
