//! These tests live inside the crate because they check its private declarations against C
//! headers, and run its very descriptors on the CPU, which the public API does not offer.

mod abi;
mod installation;
mod numbers;
mod simulated;
mod spy;
mod tensors;

use zelith_rigs::{Rig, cache_dir, onednn, onemkl};

use crate::Installation;

/// `rig` with both libraries, and a cache folder that keeps the shim from run to run.
fn with_libraries(rig: Rig) -> Rig {
    rig.with_oneapi(&[onednn(), onemkl()]).env("ZELITH_CACHE_DIR", cache_dir().join("oneapi-shims"))
}

/// What a closure on such a rig finds, with the shim built.
fn installation() -> Installation {
    let installation = Installation::find();
    let lock = std::fs::File::create(cache_dir().join("oneapi-shims.lock")).unwrap();
    lock.lock().unwrap();
    if installation.shim().is_none() {
        installation.build_shim().unwrap();
    }
    installation
}

#[track_caller]
fn assert_fails<T, E: ToString>(result: Result<T, E>, words: &str) {
    let message = result.err().unwrap_or_else(|| panic!("no error about `{words}`")).to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}
