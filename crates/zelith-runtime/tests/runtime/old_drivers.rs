//! What follows from the age of the driver and of its compiler.

use zelith_rigs::Rig;
use zelith_runtime::*;

use crate::support::*;

const COOPERATIVE: &str = "SPV_KHR_cooperative_matrix";
const MULTIPLY: &str = "SPV_INTEL_subgroup_matrix_multiply_accumulate";
const BLOCKS: &str = "SPV_INTEL_2d_block_io";

fn with_build(api: &str, build: u32) -> Rig {
    bridge("bmg@interpreter", &format!("api={api},driver-version={}", 0x0103_0000 + build))
}

fn fixes(device: &Device) -> String {
    device.limitations().iter().map(|finding| format!("{}\n", finding.fix)).collect()
}

/// The builds are those in the tags of Intel's compute runtime.
#[test]
fn extensions_follow_the_drivers_build() {
    for (api, build, present, restored_by) in [
        ("1.5", 29377, [false, false, false], &["24.22", "25.18"][..]),
        ("1.5", 29735, [true, false, false], &["25.18"]),
        ("1.6", 33276, [true, false, false], &["25.18"]),
        ("1.6", 33578, [true, true, true], &[]),
        // A driver that was compiled with no build number is dated by its API.
        ("1.6", 0, [false, false, false], &["25.18"]),
        ("1.13", 0, [true, true, true], &[]),
    ] {
        with_build(api, build).run(|| {
            let context = bare_context();
            let device = context.device();
            assert_eq!(device.driver_info().build(), (build != 0).then_some(build));
            for (extension, present) in [COOPERATIVE, MULTIPLY, BLOCKS].into_iter().zip(present) {
                let built = context.module(&kernel_declaring(&[extension]));
                match present {
                    true => _ = built.unwrap(),
                    false => _ = assert_says(built, &[extension, "zelith doctor"]),
                }
            }
            let fixes = fixes(device);
            assert_eq!(fixes.is_empty(), restored_by.is_empty(), "{fixes}");
            assert!(restored_by.iter().all(|release| fixes.contains(release)), "{fixes}");
        });
    }
}

#[test]
fn debian_12s_driver_takes_every_extension_that_we_list() {
    Rig::debian_12().run(|| {
        let context = bare_context();
        let device = context.device();
        assert_eq!((device.driver_info().build(), device.info().ip_version), (Some(24595), None));
        context.module(&kernel_declaring(&device.info().spirv_extensions)).unwrap();
        let fixes = fixes(device);
        assert!(["24.22", "24.52", "25.18"].iter().all(|name| fixes.contains(name)), "{fixes}");
    });
}

#[test]
fn in_order_lists_are_used_from_the_build_that_honours_them() {
    for (build, in_order) in [(31907, false), (32224, true)] {
        with_build("1.6", build).run(|| {
            let (gpu, values) = (Gpu::open(), random(64));
            let buffer = gpu.stream.to_device(&values).unwrap();
            let before = counter("zeCommandListAppendBarrier");
            let factors = 2..22;
            for factor in factors.clone() {
                affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), factor).unwrap();
            }
            let barriers = counter("zeCommandListAppendBarrier") - before;
            assert_eq!(barriers < 10, in_order, "{barriers} barriers");
            let want = factors.fold(values, |values, factor| affine_of(&values, factor));
            gpu.assert_holds(&buffer, &want);
            assert_eq!(fixes(gpu.context.device()).contains("24.52"), !in_order);
        });
    }
}

#[test]
fn a_binary_does_not_outlive_its_compiler() {
    let rig = Rig::simulated("bmg");
    for (rig, modules) in [(rig.clone(), 1), (rig.clone().old_compiler(), 1), (rig, 0)] {
        rig.run(|| {
            Gpu::open();
            assert_eq!(modules_compiled(), modules);
        });
    }
}
