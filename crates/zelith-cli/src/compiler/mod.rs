//! Keeps the GPU driver's compiler from ending the command, or at least from doing so unannounced.

mod child;
#[cfg(target_os = "linux")]
mod crash;
mod samples;

use zelith_runtime::Device;

pub use child::serve_if_asked;
use child::{Outcome, try_in_child};
#[cfg(target_os = "linux")]
pub use crash::announce_fatal_builds;

use crate::console;

/// Tries Intel's compiler on each risky extension that has no verdict yet. Each GPU comes with its
/// number. Call it before they are opened.
pub fn try_new_extensions(gpus: &[(usize, Device)]) {
    for (index, device) in gpus {
        let compiler = device.compiler();
        if !compiler.is_intels() {
            continue;
        }
        let is_new = |extension: &&str| compiler.verdict(extension).is_none();
        let new: Vec<&str> = compiler.risky_extensions().filter(is_new).collect();
        let failed = try_extensions(*index, device, &new);
        if !failed.is_empty() {
            console::note(format_args!(
                "the driver's compiler fails on {}, so {} runs more slowly: see `zelith doctor`",
                failed.join(" and "),
                device.info().name
            ));
        }
    }
}

/// Tries every risky extension of every GPU, whatever earlier trials found.
pub fn try_all_extensions() {
    for (index, device) in zelith_runtime::devices().unwrap_or_default().iter().enumerate() {
        try_extensions(index, device, &device.compiler().risky_extensions().collect::<Vec<_>>());
    }
}

/// Stores the verdicts, and returns the extensions that failed. One process settles a healthy
/// compiler; only if that fails does each extension get its own.
fn try_extensions<'a>(index: usize, device: &Device, extensions: &[&'a str]) -> Vec<&'a str> {
    if extensions.is_empty() {
        return Vec::new();
    }
    let compiler = device.compiler();
    match (try_in_child(index, extensions), extensions) {
        (Outcome::Built, _) => {
            extensions.iter().for_each(|extension| compiler.set_verdict(extension, Ok(())));
            Vec::new()
        }
        (Outcome::Failed(how), [extension]) => {
            compiler.set_verdict(extension, Err(&how));
            vec![extension]
        }
        (Outcome::Failed(_), _) => {
            extensions.iter().flat_map(|&one| try_extensions(index, device, &[one])).collect()
        }
        (Outcome::Unknown(why), _) => {
            tracing::debug!("the compiler of gpu:{index} could not be tried: {why}");
            Vec::new()
        }
    }
}
