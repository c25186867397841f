//! The command on old drivers, and on compilers that die.

use std::fs;
use std::process::Stdio;

use zelith_rigs::Rig;

use crate::bridge::FAULTS;
use crate::process::eventually;
use crate::support::{Folder, exits_with, succeeds};

const RUN: &str = "run m.onnx --input in.npz --output out.npz --device gpu";

/// A product, its inputs, and its result in f64.
fn product() -> Folder {
    Folder::made_by(
        "model('m.onnx', 'g (float[128, 128] a, float[128, 128] b) => (float[128, 128] c) { c = MatMul(a, b) }')
a, b = np.random.default_rng(0).standard_normal((2, 128, 128), dtype='f4')
np.savez('in', a=a, b=b); np.save('want', (a.astype('f8') @ b).astype('f4'))",
    )
}

fn assert_right(folder: &Folder, tolerance: f64) {
    folder.python(&format!(
        "assert error(np.load('out.npz')['c'], np.load('want.npy')) < {tolerance}"
    ));
}

#[track_caller]
fn assert_quiet(stderr: &str) {
    assert!(!stderr.contains("warning: ") && !stderr.contains("note: "), "{stderr}");
}

fn doctor(folder: &Folder, rig: &Rig) -> String {
    succeeds(&mut folder.zelith_on(rig, "doctor --root .")).stdout
}

/// The names of the launches and the other spans in a trace.
fn traced(folder: &Folder) -> String {
    fs::read_to_string(folder.join("t.json")).unwrap()
}

#[test]
fn the_very_first_f16_product_survives_an_old_compiler() {
    let folder = product();
    let line = format!("{RUN} --precision f16 --trace t.json");
    for (target, lost) in [("acm-g10", 1), ("bmg", 2)] {
        let current = Rig::simulated(target);
        let rig = current.clone().old_compiler();
        let first = succeeds(&mut folder.zelith_on(&rig, &line)).stderr;
        assert!(first.contains("compiler fails on SPV_INTEL_subgroup_matrix"), "{first}");
        assert!(
            traced(&folder).contains("try_extensions") && traced(&folder).contains("gemm_coop")
        );

        assert_quiet(&succeeds(&mut folder.zelith_on(&rig, &line)).stderr);
        assert!(!traced(&folder).contains("try_extensions"), "the verdicts were stored");

        let report = doctor(&folder, &rig);
        assert!(report.starts_with("slow     gpu:0"), "{report}");
        assert_eq!(report.matches("warning  gpu:0 runs without").count(), lost, "{report}");
        assert_eq!(report.matches("(IGC) 2.11").count(), lost, "{report}");

        // An update of the compiler alone brings the instructions back.
        assert_quiet(&succeeds(&mut folder.zelith_on(&current, &line)).stderr);
        assert!(!traced(&folder).contains("gemm_coop"));
    }
}

#[test]
fn the_verdicts_hold_where_the_cache_cannot_be_written() {
    let rig = Rig::simulated("acm-g10").old_compiler().env("ZELITH_CACHE_DIR", "/dev/null");
    succeeds(&mut product().zelith_on(&rig, &format!("{RUN} --precision f16")));
}

#[test]
fn a_program_that_uses_the_library_reads_the_commands_verdicts() {
    let rig = Rig::interpreted("bmg")
        .env("ZELITH_BRIDGE_OPTIONS", "compiler-lacks=SPV_INTEL_2d_block_io");
    if std::env::var_os("ZELITH_BRIDGE").is_none() {
        let report = doctor(&Folder::new(), &rig);
        assert!(report.contains("without 2D block I/O") && !report.contains("XMX"), "{report}");
    }
    rig.run(|| {
        let device = zelith::Device::gpu(0).unwrap();
        let target = device.target().unwrap();
        assert!(!target.block_2d && !target.matrix_formats.is_empty());
    });
}

#[test]
fn every_precision_and_the_self_test_run_on_debian_12() {
    let (folder, rig) = (product(), Rig::debian_12());
    for precision in ["f32", "f16", "bf16"] {
        let line = format!("{RUN} --precision {precision}");
        assert_quiet(&succeeds(&mut folder.zelith_on(&rig, &line)).stderr);
    }
    let report = doctor(&folder, &rig);
    assert!(
        ["build 24595", "24.22", "24.52", "25.18"].iter().all(|word| report.contains(word)),
        "{report}"
    );

    // Nothing runs in simulation, so the checks fail, but only by their numbers.
    let printed = exits_with(1, &mut folder.zelith_on(&rig, "selftest"));
    assert!(printed.stderr.contains("checks failed"), "{}", printed.stderr);
    let report = folder.json("zelith-selftest.json");
    assert_eq!(report["device"]["target"], "acm-g10");
    for check in report["results"].as_array().unwrap() {
        assert!(check["failure"].as_str().unwrap().contains("differ from the CPU"), "{check}");
    }
}

#[test]
fn a_compiler_that_crashes_or_exits_is_announced_and_the_next_run_is_right() {
    let folder = product();
    let healthy = || Rig::interpreted("bmg");
    let crashes = healthy().env(FAULTS, "zeModuleCreate#1=abort");
    let lacking = "compiler-lacks=SPV_INTEL_subgroup_matrix_multiply_accumulate";
    let exits = healthy().env("ZELITH_BRIDGE_OPTIONS", lacking);
    for (rig, precision, tolerance) in [(crashes, "f32", 1e-6), (exits, "f16", 1e-3)] {
        let line = format!("{RUN} --precision {precision}");
        let first = exits_with(1, &mut folder.zelith_on(&rig, &line)).stderr;
        assert!(first.contains("error: the GPU driver's compiler ended the process"), "{first}");
        let kernel = first.split('`').nth(1).unwrap();
        assert!(kernel.starts_with("gemm_"), "{first}");

        let rig = rig.env(FAULTS, "");
        let second = succeeds(&mut folder.zelith_on(&rig, &line)).stderr;
        assert!(second.contains("an earlier process died") && second.contains(kernel), "{second}");
        assert_right(&folder, tolerance);
        assert!(doctor(&folder, &rig).contains(&format!("avoids the kernel `{kernel}`")));
    }
}

#[test]
fn a_crash_outside_the_compiler_is_left_alone() {
    let rig = Rig::interpreted("bmg").env(FAULTS, "zeKernelCreate=abort");
    let ended = product().zelith_on(&rig, RUN).output().unwrap();
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&ended.status), Some(6), "{ended:?}");
}

#[test]
fn a_build_that_is_under_way_or_was_killed_is_not_blamed() {
    let folder = product();
    let rig = Rig::interpreted("bmg").env("ZELITH_CACHE_DIR", folder.join("cache"));
    let mut stuck = folder.zelith_on(&rig, RUN);
    stuck.env(FAULTS, "zeModuleCreate=block").stdout(Stdio::null()).stderr(Stdio::null());
    let mut stuck = stuck.spawn().unwrap();
    let is_building = || {
        let mut owners = fs::read_dir(folder.join("cache/builds")).into_iter().flatten();
        owners.any(|owner| fs::read_dir(owner.unwrap().path()).unwrap().count() > 0)
    };
    eventually(|| {
        assert!(stuck.try_wait().unwrap().is_none());
        if is_building() { Ok(()) } else { Err("no build has begun".to_owned()) }
    });
    let meanwhile = folder.zelith_on(&rig, RUN).output().unwrap();
    stuck.kill().unwrap();
    stuck.wait().unwrap();
    assert!(meanwhile.status.success(), "{meanwhile:?}");
    assert_quiet(&String::from_utf8_lossy(&meanwhile.stderr));
    assert_quiet(&succeeds(&mut folder.zelith_on(&rig, RUN)).stderr);
    assert!(!is_building());
}
