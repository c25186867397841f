//! The main loops of products and convolutions stay near oneDNN's.

use zelith::DType::{BF16, F16};
use zelith::Device;
use zelith_costs::onednn::{Capture, Replay};
use zelith_costs::operations::Operation::{self, Conv, Int4Matmul, Matmul};
use zelith_xe::cost::Cost;

use crate::on;

/// The work-groups that run of each launch.
const GROUPS: Option<usize> = Some(3);

/// The main launch of `operation`, and its loop's instructions for each useful `dpas`.
fn main_loop(operation: Operation, device: &Device) -> (Cost, f64) {
    let main = operation.launches(device).unwrap().swap_remove(0);
    let per_useful = per_useful_dpas(operation, &main).unwrap();
    println!("{operation}: {} takes {per_useful:.2}", main.kernel);
    (main, per_useful)
}

fn per_useful_dpas(operation: Operation, main: &Cost) -> Option<f64> {
    let in_loop = main.main_loop.filter(|it| it.dpas > 0)?;
    let useful = operation.useful_dpas(main.occupancy.simd as usize).unwrap();
    Some(in_loop.instructions as f64 / in_loop.dpas as f64 * main.dpas as f64 / useful)
}

#[test]
fn a_3x3_convolution_takes_few_instructions() {
    for (gpu, limit) in [("bmg", 4.5), ("acm-g10", 5.0)] {
        on(gpu, GROUPS, |device| {
            for dtype in [F16, BF16] {
                let (channels, filters) = (128, 128);
                let conv =
                    Conv { dtype, batch: 32, channels, side: 56, filters, taps: 3, groups: 1 };
                assert!(main_loop(conv, device).1 <= limit, "{conv} on {gpu}");
            }
        });
    }
}

/// oneDNN 2026.1's loop takes 2.38 instructions.
#[test]
fn a_large_product_on_arc_a_is_near_onednn_s_and_light_on_local_memory() {
    on("acm-g10", GROUPS, |device| {
        for dtype in [F16, BF16] {
            let (main, per_useful) =
                main_loop(Matmul { dtype, shape: [4096; 3], bias: false }, device);
            assert!(per_useful <= 1.15 * 2.38, "{dtype}");
            assert!(main.local.read_bytes + main.local.written_bytes <= 96 * main.dpas, "{dtype}");
        }
    });
}

#[test]
fn a_small_product_with_a_bias_is_short_as_a_whole() {
    on("bmg", GROUPS, |device| {
        for dtype in [F16, BF16] {
            let product = Matmul { dtype, shape: [320, 256, 128], bias: true };
            let executed: u64 =
                product.launches(device).unwrap().iter().map(|it| it.instructions).sum();
            assert!(executed <= 6 * (320 * 256 * 128) / (8 * 16 * 16), "{dtype}: {executed}");
        }
    });
}

/// Where oneDNN uses no `dpas`, whole kernels are compared.
#[test]
fn short_dense_products_are_near_onednn_s() {
    for gpu in ["bmg", "acm-g10"] {
        on(gpu, GROUPS, |device| {
            for (dtype, rows) in [(F16, 8), (F16, 16), (BF16, 16), (F16, 32), (F16, 64), (BF16, 64)]
            {
                let product = Matmul { dtype, shape: [rows, 3072, 8192], bias: false };
                let capture = Capture::of(product, gpu).unwrap().unwrap();
                let launches = Replay::new(&capture).unwrap().run().unwrap();
                let theirs = launches.iter().max_by_key(|it| it.instructions).unwrap();
                let main = product.launches(device).unwrap().swap_remove(0);
                let ratio = match [&main, theirs].map(|it| per_useful_dpas(product, it)) {
                    [Some(ours), Some(theirs)] => ours / theirs,
                    _ => main.instructions as f64 / theirs.instructions as f64,
                };
                println!("{product} on {gpu}: {} takes {ratio:.2} of oneDNN's", main.kernel);
                assert!(ratio <= 1.25, "{product} on {gpu}");
                assert_eq!(main.occupancy.cores_used, main.occupancy.cores, "{product} on {gpu}");
            }
        });
    }
}

/// The figures are those of oneDNN 2026.1's loops.
#[test]
fn int4_products_are_near_onednn_s_and_use_every_core() {
    let bmg = [(8, 49.12), (16, 26.25), (32, 25.75), (64, 13.44), (256, 12.72)];
    let arc_a = [(8, 41.5), (16, 28.2), (32, 14.1), (256, 7.17)];
    for (gpu, rows) in [("bmg", &bmg[..]), ("acm-g10", &arc_a)] {
        on(gpu, GROUPS, |device| {
            for &(rows, onednn) in rows {
                let product = Int4Matmul { dtype: F16, shape: [rows, 8192, 3072] };
                let (main, per_useful) = main_loop(product, device);
                let allowance = if rows <= 64 { 1.25 } else { 1.0 };
                assert!(per_useful <= allowance * onednn, "{product} on {gpu}");
                assert_eq!(main.occupancy.cores_used, main.occupancy.cores, "{product} on {gpu}");
            }
        });
    }
}
