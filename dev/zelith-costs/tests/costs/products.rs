//! The main loops of products and convolutions stay near oneDNN's.

use zelith::DType::{BF16, F16};
use zelith::Device;
use zelith_costs::operations::Operation::{self, Conv, Int4Matmul, Matmul};
use zelith_costs::rig;
use zelith_xe::cost::Cost;

/// The main launch of `operation`, and its loop's instructions for each useful `dpas`.
fn main_loop(operation: Operation, device: &Device) -> (Cost, f64) {
    let main = operation.launches(device).unwrap().swap_remove(0);
    let in_loop = main.main_loop.map(|it| it.instructions as f64 / it.dpas as f64).unwrap();
    let useful = operation.matrix_work().unwrap() as u64 / (8 * 16 * main.occupancy.simd);
    let per_useful = in_loop * main.dpas as f64 / useful as f64;
    println!("{operation}: {} takes {per_useful:.2}", main.kernel);
    (main, per_useful)
}

fn on(gpu: &str, check: impl Fn(&Device)) {
    let log = tempfile::NamedTempFile::new().unwrap();
    rig(gpu, Some(3), log.path()).run(|| check(&Device::gpu(0).unwrap()));
}

#[test]
fn a_3x3_convolution_takes_few_instructions() {
    for (gpu, limit) in [("bmg", 4.5), ("acm-g10", 5.0)] {
        on(gpu, |device| {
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
    on("acm-g10", |device| {
        for dtype in [F16, BF16] {
            let (main, per_useful) =
                main_loop(Matmul { dtype, shape: [4096; 3], bias: false }, device);
            assert!(per_useful <= 1.15 * 2.38, "{dtype}");
            assert!(main.local.read_bytes + main.local.written_bytes <= 96 * main.dpas, "{dtype}");
        }
    });
}

/// The figures are those of oneDNN 2026.1's loops.
#[test]
fn short_dense_products_are_near_onednn_s() {
    for (gpu, rows, onednn) in [("bmg", 8, 8.5), ("bmg", 64, 3.46), ("acm-g10", 64, 11.25)] {
        on(gpu, |device| {
            let product = Matmul { dtype: F16, shape: [rows, 3072, 8192], bias: false };
            let (main, per_useful) = main_loop(product, device);
            assert!(per_useful <= 1.25 * onednn, "{product} on {gpu}");
            assert_eq!(main.occupancy.cores_used, main.occupancy.cores, "{product} on {gpu}");
        });
    }
}

/// The figures are those of oneDNN 2026.1's loops.
#[test]
fn int4_products_are_near_onednn_s_and_use_every_core() {
    let bmg = [(8, 49.12), (16, 26.25), (32, 25.75), (64, 13.44), (256, 12.72)];
    let arc_a = [(8, 41.5), (16, 28.2), (32, 14.1), (256, 7.17)];
    for (gpu, rows) in [("bmg", &bmg[..]), ("acm-g10", &arc_a)] {
        on(gpu, |device| {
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
