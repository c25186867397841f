//! The rigs themselves: a harness that passed by mistake would hide every other fault.

use zelith_rigs::{
    Rig, debian, matrix_loops, ocloc, opencl_c, spirv_as, spirv_dis, spirv_val, try_spirv_val,
};

#[test]
fn each_closure_runs_in_its_own_environment() {
    for target in ["tgllp", "bmg"] {
        Rig::simulated(target).env("CHOSEN", target).run(|| {
            assert_eq!(std::env::var("CHOSEN").unwrap(), target);
            assert_eq!(std::env::var("ProductFamilyOverride").unwrap(), target);
        });
    }
}

#[test]
#[should_panic(expected = "the second closure ran")]
fn a_later_closure_can_fail_the_test() {
    Rig::simulated("bmg").run(|| ());
    Rig::simulated("bmg").old_loader().run(|| panic!("the second closure ran"));
}

#[test]
#[should_panic(expected = "did not run to its end")]
fn leaving_early_fails() {
    Rig::simulated("bmg").run(|| std::process::exit(0));
}

#[test]
#[should_panic(expected = "Level Zero was misused")]
fn a_reported_leak_fails() {
    Rig::simulated("bmg")
        .run(|| eprintln!("zeContextCreate = 1 \\---> zeContextDestroy = 0 ---> LEAK = 1"));
}

#[test]
fn the_compilers_see_the_matrix_loop() {
    let spirv = opencl_c(
        "__attribute__((intel_reqd_sub_group_size(16)))
        kernel void k(global short8 *a, global int8 *b, global float8 *c, int n) {
            float8 sum = 0;
            for (int i = get_global_id(0); i < n; i += 16) sum = intel_sub_group_f16_f16_matrix_mad_k16(a[i], b[i], sum);
            c[get_global_id(0)] = sum;
        }",
        "bmg",
    );
    spirv_val(&spirv_as(&spirv_dis(&spirv)));
    let compiled = ocloc(&spirv, "bmg", "-ze-opt-large-register-file");
    assert_eq!((compiled.grf_count, compiled.simd_size, compiled.spill_size), (256, 16, 0));
    assert!(compiled.has_dpas && compiled.matrix_loops()[0].dpas > 0);
    assert!(try_spirv_val(&spirv[..spirv.len() - 4]).is_err());
}

#[test]
fn only_innermost_matrix_loops_count() {
    let loops = matrix_loops(
        "L0:\n mov (8)\nL8:\n dpas.8x8 (16) // L0\n(W&f0.0) jmpi L8\n(f1.0) while (16) L0\n",
    );
    assert_eq!(
        loops.iter().map(|found| (found.instructions, found.dpas)).collect::<Vec<_>>(),
        [(2, 1)]
    );
}

#[test]
fn an_unpacked_debian_program_runs() {
    assert!(
        debian(&["tmux"]).command("tmux").arg("-V").output().unwrap().stdout.starts_with(b"tmux 3")
    );
}
