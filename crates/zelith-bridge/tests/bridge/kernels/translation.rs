//! The PTX itself: the forms that its speed depends on, and what it refuses.

use super::{compile, translate};
use crate::spirv::assemble;
use zelith_rigs::{assert_refused, ptxas};

#[test]
fn memory_access_is_wide_direct_and_out_of_local_memory() {
    let spirv = assemble(
        "OpExecutionMode %k LocalSize 128 1 1\nOpDecorate %p0 FuncParamAttr NoWrite",
        "%pointer = OpTypePointer CrossWorkgroup %f16\n%row = OpTypeVector %f16 8\n%rows = OpTypePointer CrossWorkgroup %row
        %n3 = OpConstant %i32 3\n%n64 = OpConstant %i32 64\n%cursor = OpTypePointer Function %rows
        %tile = OpTypeArray %row %n64\n%tile_pointer = OpTypePointer Workgroup %tile\n%slot = OpTypePointer Workgroup %row
        %staged = OpVariable %tile_pointer Workgroup",
        &["%pointer", "%rows"],
        "%held = OpVariable %cursor Function\n%cast = OpBitcast %rows %p0
        %own = OpInBoundsPtrAccessChain %rows %cast %item\nOpStore %held %own\n%back = OpLoad %rows %held
        %later = OpInBoundsPtrAccessChain %rows %back %n3\n%value = OpLoad %row %later Aligned 16
        %third = OpInBoundsAccessChain %slot %staged %n3\nOpStore %third %value\nOpStore %p1 %value Aligned 4",
    );
    let ptx = translate(&spirv).unwrap();
    let count = |start: &str, part: &str| {
        ptx.lines().filter(|line| line.trim().starts_with(start) && line.contains(part)).count()
    };
    assert_eq!(count("ld.global.nc.v4.b32", "+48]"), 1, "{ptx}");
    assert_eq!(count("st.shared.v4.b32 [%b32", "+48]"), 1, "{ptx}");
    assert_eq!(count("st.global.b32", ""), 4, "{ptx}");
    assert_eq!(count(".reqntid 128, 1, 1", ""), 1, "{ptx}");
    assert!(ptxas(&ptx).contains(" 0 bytes stack frame"));
}

#[test]
fn what_is_unknown_is_named() {
    let instruction = assemble("", "", &[], "%reversed = OpBitReverse %i64 %item");
    assert_eq!(
        translate(&instruction).unwrap_err(),
        "kernel `k`: OpBitReverse is not supported by the cuda engine"
    );
    let function = compile("kernel void k(global float *x) { *x = tgamma(*x); }");
    assert_refused(translate(&function), &["OpenCL.std tgamma is not supported"]);
}

#[test]
fn a_damaged_module_is_refused_without_a_panic() {
    let spirv = compile(
        "kernel void k(global half4 *x, local int *y) {
            int table[3] = {1, 2, y[0]};
            for (int i = 0; i < y[1]; i++) x[i].yx = exp(x[table[i]].zw) + sub_group_reduce_add(x[i].x);
        }",
    );
    let mut random = fastrand::Rng::with_seed(11);
    let damage = |_: &u32| {
        let mut damaged = spirv.clone();
        damaged[random.usize(5..spirv.len() / 4) * 4] = random.u8(..100);
        translate(&damaged).is_err()
    };
    assert!((0..500).filter(damage).count() > 100);
}
