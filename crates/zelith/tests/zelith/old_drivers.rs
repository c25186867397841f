//! An old driver, or a compiler that dies, loses speed and never the run.

use std::{env, fs};

use zelith::DType::{BF16, F16, F32};
use zelith::{Device, Error, Gemm, Tensor, runtime};
use zelith_rigs::{Rig, counter};

use crate::support::{
    FAULTS, OPTIONS, Trace, bridge, gpu, passed_self_test, product_error, random, tensor, values,
};

/// Builds 24595, 29377 and 32224 of Intel's driver.
const RELEASE_22_43: &str = "api=1.3,driver-version=0x01036013";
const RELEASE_24_17: &str = "api=1.5,driver-version=0x010372C1";
const RELEASE_24_52: &str = "api=1.6,driver-version=0x01037DE0";

fn assert_right_products(device: &Device) {
    for dtype in [F16, BF16] {
        assert!(product_error(device, dtype, 128).unwrap() < 1e-6, "{dtype}");
    }
}

/// Whether it has cooperative matrices, Intel's matrix instructions and 2D block I/O.
fn features(device: &Device) -> [bool; 3] {
    let target = device.target().unwrap();
    [target.cooperative_matrix.is_some(), !target.matrix_formats.is_empty(), target.block_2d]
}

fn entries_in(folder: &str) -> usize {
    let entries = fs::read_dir(runtime::cache_dir().unwrap().join(folder)).into_iter().flatten();
    entries
        .filter(|entry| {
            entry.as_ref().unwrap().path().extension().is_some_and(|end| end == "zelith")
        })
        .count()
}

/// Runs `work` in a process of its own, which the driver's compiler must end. Call it before
/// anything else in the test.
#[track_caller]
fn dies(rig: &Rig, work: impl FnOnce()) {
    if env::var_os("MUST_DIE").is_some() {
        work();
        std::process::exit(0);
    }
    if env::var_os("ZE_ENABLE_ALT_DRIVERS").is_none() {
        let mut test = rig.command(env::current_exe().unwrap());
        test.args([std::thread::current().name().unwrap(), "--exact"]).env("MUST_DIE", "1");
        let ended = test.output().unwrap();
        assert!(matches!(ended.status.code(), None | Some(10)), "{ended:?}");
    }
}

#[test]
fn products_are_right_with_whatever_the_drivers_build_allows() {
    for profile in ["acm-g10", "bmg"] {
        for (release, has) in [(RELEASE_24_17, [false; 3]), (RELEASE_24_52, [true, false, false])] {
            bridge(profile).env(OPTIONS, release).run(|| {
                let (warnings, device) = (Trace::of_warnings(), gpu());
                assert_eq!(features(&device), has);
                assert_right_products(&device);
                assert_eq!(warnings.take(), [""; 0]);
            });
        }
    }
}

/// No current driver gives Xe2 these kernels.
#[test]
fn the_self_test_passes_with_cooperative_matrices_alone() {
    bridge("bmg").env(OPTIONS, RELEASE_24_52).run(|| {
        let checks = passed_self_test();
        for kernel in ["gemm_coop", "conv_coop", "attention_coop"] {
            assert!(checks.iter().any(|check| check.kernel.contains(kernel)), "no {kernel}");
        }
    });
}

#[test]
fn a_gpu_with_no_ip_version_gets_the_kernels_of_its_design() {
    for profile in ["tgllp", "acm-g10", "pvc"] {
        bridge(profile).env(OPTIONS, RELEASE_22_43).run(|| {
            let device = gpu();
            assert_eq!(runtime::Device::preferred().unwrap().info().ip_version, None);
            assert_eq!((device.target().unwrap().name, features(&device)), (profile, [false; 3]));
            assert_right_products(&device);
        });
    }
    Rig::debian_12().run(|| assert_eq!(gpu().target().unwrap().name, "acm-g10"));
    bridge("native").run(|| assert!(gpu().target().unwrap().name.starts_with("native")));
}

#[test]
fn xmx_can_be_switched_off() {
    let rig = bridge("bmg").env(FAULTS, "corrupt-matrix").env("ZELITH_SELF_CHECK", "off");
    rig.clone().env("ZELITH_XMX", "off").run(|| {
        assert_eq!(features(&gpu()), [false; 3]);
        assert_right_products(&gpu());
    });
    rig.env("ZELITH_XMX", "of").run(|| {
        let warnings = Trace::of_warnings();
        assert_eq!(features(&gpu()), [true; 3]);
        assert!(warnings.take()[0].contains("set it to on or off"));
    });
}

#[test]
fn what_is_tuned_without_xmx_does_not_win_once_it_is_back() {
    let rig = bridge("bmg");
    rig.clone().env("ZELITH_XMX", "off").run(|| {
        let device = gpu();
        let [a, c] = [F16, F32].map(|dtype| Tensor::zeros(&device, dtype, &[64, 64]).unwrap());
        let winner = Gemm::new(64, 64, 64).tune(&a, &a, &c).unwrap().unwrap().winner;
        assert!(winner.contains("shuffle") || winner.contains("fma"), "{winner}");
    });
    let rig = rig.env(FAULTS, "lose-kernel=gemm_shuffle,lose-kernel=gemm_fma");
    rig.run(|| assert!(product_error(&gpu(), F16, 64).unwrap() < 1e-6));
}

#[test]
fn a_kernel_that_cannot_be_created_gives_way_to_the_next() {
    for (limit, why, is_stored) in [
        ("kernel-group-size=64", "INVALID_GROUP_SIZE_DIMENSION", true),
        ("kernel-local-memory=9000", "local memory", false),
    ] {
        for self_check in ["on", "off"] {
            let rig = bridge("tgllp").env("ZELITH_SELF_CHECK", self_check);
            let warned = || {
                let warnings = Trace::of_warnings();
                let device = gpu();
                assert!(product_error(&device, F32, 128).unwrap() < 1e-6);
                warnings.take().iter().any(|warning| warning.contains(why))
            };
            rig.clone().env(OPTIONS, limit).run(|| assert!(warned()));
            // A device that was only full gets its fastest kernel back.
            rig.run(|| assert_eq!(warned(), is_stored && self_check == "on"));
        }
    }
}

#[test]
fn a_device_with_no_room_for_any_kernel_is_out_of_memory() {
    bridge("tgllp").env(FAULTS, "zeKernelCreate=fail:0x70000003").run(|| {
        let error = product_error(&gpu(), F32, 16).unwrap_err();
        assert!(matches!(error, Error::Runtime(runtime::Error::OutOfMemory { .. })), "{error}");
    });
}

#[test]
fn a_verdict_does_not_outlive_its_compiler() {
    // Nothing runs in simulation, so every kernel fails its check, and each gets a verdict.
    let rig = Rig::simulated("tgllp").env("ZELITH_SELF_CHECK", "on");
    for (rig, is_new) in [(rig.clone(), true), (rig.clone(), false), (rig.old_compiler(), true)] {
        rig.run(|| {
            let (device, before) = (gpu(), entries_in("verdicts"));
            let [a, b] = [[1, 64], [64, 64]].map(|shape| tensor(&device, &random(1, F32, &shape)));
            let mut c = tensor(&device, &random(1, F32, &[1, 64]));
            Gemm::new(1, 64, 64).run(&a, &b, &mut c).unwrap_err();
            assert_eq!(entries_in("verdicts") > before, is_new);
        });
    }
}

#[test]
fn after_a_death_in_a_build_the_next_process_avoids_that_kernel() {
    let rig = bridge("tgllp");
    dies(&rig.clone().env(FAULTS, "zeModuleCreate=abort"), || _ = product_error(&gpu(), F32, 96));
    rig.run(|| {
        let warnings = Trace::of_warnings();
        assert!(product_error(&gpu(), F32, 96).unwrap() < 1e-6);
        let [warning] = warnings.take().try_into().unwrap();
        assert!(warning.starts_with("kernel gemm_") && warning.contains("died"), "{warning}");

        let record = warning.split_once("delete ").unwrap().1.split_once(" to try").unwrap().0;
        fs::remove_file(record).unwrap();
        assert!(product_error(&gpu(), F32, 96).unwrap() < 1e-6);
        assert_eq!(warnings.take(), [""; 0]);
    });
}

#[test]
fn an_operation_whose_only_kernel_was_fatal_runs_on_the_host() {
    let doubled = |device: &Device| {
        let x = Tensor::from_slice(device, &[3], &[1.0f32, 2.0, 3.0]).unwrap();
        values(&x.add(&x).unwrap())
    };
    let rig = bridge("bmg").env(FAULTS, "zeModuleCreate=abort");
    dies(&rig, || _ = doubled(&gpu()));
    rig.run(|| {
        let (warnings, device) = (Trace::of_warnings(), gpu());
        assert_eq!(doubled(&device), [2.0, 4.0, 6.0]);
        assert_eq!((device.host_ops().len(), counter("zeModuleCreate")), (1, 0));
        assert!(warnings.take()[0].contains("died"));
    });
}

#[test]
fn one_death_is_enough_where_the_compiler_lacks_an_extension() {
    let rig = Rig::simulated("bmg").old_compiler();
    dies(&rig, || _ = product_error(&gpu(), F16, 128));
    rig.run(|| {
        let (warnings, device) = (Trace::of_warnings(), gpu());
        assert!(device.target().unwrap().matrix_formats.is_empty());
        product_error(&device, F16, 128).unwrap();
        let warnings = warnings.take();
        assert!(
            warnings[0].contains("is not used") && warnings[0].contains("`gemm_"),
            "{warnings:?}"
        );
    });
}

#[test]
fn your_own_kernel_is_tried_again_after_a_death() {
    let build = |device: &Device| {
        let k = zelith::ir::Kernel::new("mine", device.target().unwrap(), [32, 1, 1], 32);
        k.output::<i32>().at(k.global_id(0)).store(1);
        device.build(&k.finish().unwrap()).unwrap();
    };
    let rig = bridge("bmg");
    dies(&rig.clone().env(FAULTS, "zeModuleCreate=abort"), || build(&gpu()));
    for expected in [1, 0] {
        rig.run(|| {
            let warnings = Trace::of_warnings();
            build(&gpu());
            let warnings = warnings.take();
            assert_eq!(warnings.iter().filter(|it| it.contains("`mine`")).count(), expected);
        });
    }
}
