//! These tests live inside the crate because they check its private declarations against C
//! headers, and run its very descriptors on the CPU, which the public API does not offer.

mod abi;
mod installation;
mod numbers;
mod simulated;
mod spy;
mod tensors;

use std::ffi::c_void;

use zelith_rigs::{Rig, cache_dir, onednn, onemkl};

use crate::dnnl::engine::{Engine, Loaded};
use crate::dnnl::primitive::Operation;
use crate::mkl::Blas;
use crate::shim::{self, Sycl, sys::MklApi};
use crate::{Installation, Result};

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

fn onednn_on_cpu() -> Engine {
    let loaded = Loaded::new(&installation()).unwrap();
    Engine::on_sycl(&loaded, Sycl::on_cpu(loaded.shim.unwrap()).unwrap()).unwrap()
}

fn onemkl_on_cpu() -> Blas {
    let shim = shim::load(&installation()).unwrap();
    Blas { api: MklApi::of(shim).unwrap(), sycl: Sycl::on_cpu(shim).unwrap() }
}

/// Runs `operation` on oneDNN's CPU engine, and waits for it.
///
/// # Safety
/// The addresses are of the host's memory, and have the operation's sizes.
unsafe fn run_on_cpu(
    engine: &Engine,
    operation: Operation,
    addresses: &[*mut c_void],
) -> Result<()> {
    let primitive = engine.primitive(operation)?;
    let mut scratch = vec![0u8; primitive.scratch_bytes];
    let address = (!scratch.is_empty()).then(|| scratch.as_mut_ptr().cast());
    // SAFETY: the caller vouches for the operands, and the scratch outlives the wait.
    unsafe { engine.execute(&primitive, addresses, address) }?;
    engine.wait()
}
