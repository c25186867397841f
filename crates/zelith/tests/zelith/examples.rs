//! The examples compute what they say.
#![allow(dead_code, reason = "their `main` only prints")]

#[path = "../../examples/thread_pool.rs"]
mod thread_pool;
#[path = "../../examples/xmx_kernel.rs"]
mod xmx_kernel;

use zelith::{Device, Target, ir};
use zelith_rigs::Rig;

use crate::support::{assert_refused, bridge, gpu, matmul};

fn matrix() -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..64 * 64).map(|_| f32::from(random.i8(-8..8))).collect()
}

#[test]
fn the_xmx_kernel_multiplies_and_intels_driver_takes_it() {
    let x = matrix();
    let wide: Vec<f64> = x.iter().copied().map(f64::from).collect();
    let want: Vec<f32> =
        matmul(&wide, &wide, [64; 3]).iter().map(|sum| sum.max(0.0) as f32).collect();
    for profile in ["acm-g10", "bmg"] {
        bridge(profile).run(|| assert_eq!(xmx_kernel::rectified_square(&gpu(), &x).unwrap(), want));
        Rig::simulated(profile).run(|| drop(xmx_kernel::rectified_square(&gpu(), &x).unwrap()));
    }
}

#[test]
fn a_custom_kernel_needs_a_gpu() {
    let k = ir::Kernel::new("idle", &Target::named("bmg").unwrap(), [16, 1, 1], 16);
    assert_refused(Device::cpu().build(&k.finish().unwrap()), &["needs a GPU"]);
}

/// `minilm::matches_onnxruntime_on_the_cpu` checks what one thread gets.
#[test]
fn a_pool_of_threads_gets_what_one_thread_gets() {
    let model = crate::minilm::compile(&Device::cpu(), None);
    let requests = thread_pool::REQUESTS.repeat(3);
    let together = thread_pool::serve(&model, &requests).unwrap();
    for (request, states) in requests.iter().zip(together) {
        assert_eq!(states.len(), request.len() * 384);
        assert_eq!(thread_pool::serve(&model, &[request]).unwrap(), [states]);
    }
}
