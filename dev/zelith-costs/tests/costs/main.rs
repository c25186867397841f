//! Tests on Intel's machine code.

mod attention;
mod baseline;
mod command;
mod onednn;
mod products;
mod transposition;

use zelith::Device;

/// Runs `check` on the machine code of `gpu`, with so many work-groups of each launch or all.
fn on(gpu: &str, sample: Option<usize>, check: impl Fn(&Device)) {
    let log = tempfile::NamedTempFile::new().unwrap();
    zelith_costs::rig(gpu, sample, log.path()).run(|| check(&Device::gpu(0).unwrap()));
}
