//! The first-use check and the self-test, on devices that get things wrong.

use zelith::DType::{F16, F32, I32};
use zelith::graph::Value;
use zelith::{Array, Device, Error, Graph, Options};
use zelith_rigs::Rig;

use crate::support::{
    FAULTS, OPTIONS, Trace, assert_refused, bridge, gpu, matmul, passed_self_test, product_error,
    random, relative_error,
};

/// The warnings of an `f16` product, which must come out right.
fn warnings_of_a_right_product() -> Vec<String> {
    let (warnings, device) = (Trace::of_warnings(), gpu());
    for _ in 0..2 {
        assert!(product_error(&device, F16, 128).unwrap() < 1e-6);
    }
    warnings.take()
}

#[test]
fn wrong_matrix_kernels_are_dropped_with_a_warning_and_the_verdict_is_stored() {
    let healthy = bridge("bmg");
    let assert_warned = || {
        let warnings = warnings_of_a_right_product();
        assert!(!warnings.is_empty());
        for (index, warning) in warnings.iter().enumerate() {
            assert!(warning.starts_with("kernel gemm_") && warning.contains("differ from the CPU"));
            assert!(!warnings[..index].contains(warning), "{warning} came twice");
        }
    };
    healthy.clone().env(FAULTS, "corrupt-matrix").run(assert_warned);
    // The fault is gone, so only a stored verdict can warn now. A new driver is asked afresh.
    healthy.run(assert_warned);
    let updated = healthy.env(OPTIONS, "driver-version=99");
    updated.run(|| assert_eq!(warnings_of_a_right_product(), [""; 0]));
}

/// A product of 400 rows, its sums in `f64`, and what the GPU gives for `epilogue` of it.
fn fused_product(epilogue: impl Fn(&Graph, &Value) -> Value) -> (Vec<f64>, Vec<f64>) {
    let [m, n, k] = [400, 400, 32];
    let (a, b) = (random(1, F16, &[m, k]), random(2, F16, &[k, n]));
    let graph = Graph::new();
    let (x, weights) =
        (graph.input("x", F16, &[m, k]).unwrap(), graph.constant(b.clone()).unwrap());
    let product = graph.matmul(&x, &weights).unwrap();
    let result = epilogue(&graph, &product);
    graph.output("y", &result).unwrap();
    let executable = gpu().compile(graph, &Options::default()).unwrap();
    let got = executable.run(&[("x", a.clone())]).unwrap()[0].to_f64_vec();
    assert_eq!(executable.report().launches, 1);
    (matmul(&a.to_f64_vec(), &b.to_f64_vec(), [m, n, k]), got)
}

#[test]
fn a_kernel_that_is_wrong_only_in_its_epilogue_is_dropped() {
    let error = || {
        let (sums, got) = fused_product(|graph, sums| graph.tanh(sums).unwrap());
        relative_error(&got, &Vec::from_iter(sums.into_iter().map(f64::tanh)))
    };
    let rig = bridge("bmg").env(FAULTS, "corrupt-tanh=block2d");
    rig.clone().env("ZELITH_SELF_CHECK", "off").run(|| assert!(error() > 0.1));
    rig.run(|| {
        let warnings = Trace::of_warnings();
        assert!(error() < 2e-3);
        assert!(warnings.take()[0].starts_with("kernel gemm_block2d"));
    });
}

#[test]
fn an_epilogue_that_fails_on_made_up_data_drops_no_kernel() {
    // A sixteenth of a sum is an index into two rows. The check's sums overflow it; these do not.
    bridge("bmg").run(|| {
        let warnings = Trace::of_warnings();
        let (sums, got) = fused_product(|graph, sums| {
            let table = graph.constant(Array::from_vec(&[2], vec![5f32, 7.0]).unwrap()).unwrap();
            let index = graph.cast(&graph.scale(sums, 0.0625).unwrap(), I32);
            graph.gather(&table, &index.unwrap(), 0).unwrap()
        });
        assert!(sums.iter().all(|sum| sum.abs() < 16.0) && got.iter().all(|&value| value == 5.0));
        assert_eq!(warnings.take(), [""; 0]);
    });
}

#[test]
fn a_stored_pass_is_not_checked_again() {
    let rig = bridge("bmg");
    rig.run(|| assert_eq!(warnings_of_a_right_product(), [""; 0]));
    // Each of the two products is one launch, and a check would be a third.
    let counted = rig.env(FAULTS, "zeCommandListAppendLaunchKernel#3=lose");
    counted.run(|| assert_eq!(warnings_of_a_right_product(), [""; 0]));
}

#[test]
fn with_the_check_off_the_fault_reaches_the_result() {
    bridge("bmg").env(FAULTS, "corrupt-matrix").env("ZELITH_SELF_CHECK", "off").run(|| {
        assert!(product_error(&gpu(), F16, 128).unwrap() > 1e-3);
    });
}

#[test]
fn a_driver_that_computes_nothing_is_caught() {
    Rig::simulated("tgllp").env("ZELITH_SELF_CHECK", "on").run(|| {
        let error = product_error(&gpu(), F32, 16).unwrap_err();
        assert!(matches!(&error, Error::NoWorkingKernel { operation: "gemm", .. }), "{error}");
    });
}

#[test]
fn a_kernel_that_the_compiler_refuses_is_dropped() {
    bridge("tgllp").env(FAULTS, "zeModuleCreate#1=fail:0x70000004").run(|| {
        let warnings = warnings_of_a_right_product();
        assert!(warnings[0].contains("MODULE_BUILD_FAILURE"), "{warnings:?}");
    });
}

#[test]
fn the_self_test_passes_on_every_profile() {
    for profile in ["tgllp", "acm-g10", "bmg", "pvc", "cri"] {
        bridge(profile).run(|| {
            let checks = passed_self_test();
            let families = "map reduce normalize scan top_k scatter gemm conv attention";
            for family in families.split(' ') {
                assert!(checks.iter().any(|check| check.family == family), "no {family}");
            }
        });
    }
    assert_refused(Device::cpu().self_test(|_, _| ()), &["choose a GPU"]);
}
