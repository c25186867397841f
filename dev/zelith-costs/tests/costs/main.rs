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
    on_rig(gpu, sample, || check(&Device::gpu(0).unwrap()));
}

/// As [`on`], for a test that opens the GPU by itself.
fn on_rig(gpu: &str, sample: Option<usize>, test: impl FnOnce()) {
    let log = tempfile::NamedTempFile::new().unwrap();
    zelith_costs::rig(gpu, sample, log.path()).run(test);
}
