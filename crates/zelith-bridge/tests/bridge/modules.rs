//! Building modules, and the limits of kernels.

use std::ptr::{from_ref, null, null_mut};

use zelith_rigs::{Rig, assert_refused, opencl_c};
use zelith_sys::*;

use crate::client::{Gpu, counter, on_each_engine, pointer};
use crate::spirv::{assemble_for, samples};

#[test]
fn a_gpu_refuses_what_it_lacks() {
    Rig::bridge("tgllp").run(|| {
        let gpu = Gpu::open(0);
        let kernel = |attributes: &str, body: &str| opencl_c(&format!("{attributes} kernel void k(global float *x) {{ {body} }}"), "pvc");
        let local = "local float y[20000]; y[get_local_id(0)] = *x; barrier(CLK_LOCAL_MEM_FENCE); x[0] = y[(int)x[1]];";
        for (spirv, reason) in [
            (kernel("", "*x = sqrt(*x + 0.1);"), "Float64"),
            (kernel("", local), "80000 bytes of local memory"),
            (kernel("__attribute__((reqd_work_group_size(1024, 1, 1)))", "*x = 1;"), "limit of 512"),
            (assemble_for(4, "", "", &[], ""), "sub-group size 4"),
            (assemble_for(16, "OpExtension \"SPV_KHR_bfloat16\"", "", &[], ""), "SPV_KHR_bfloat16"),
            (b"not SPIR-V at all".to_vec(), "32-bit words"),
        ] {
            gpu.assert_refuses(&spirv, reason);
        }
        let whole = samples();
        for length in (4..whole.len() / 2).step_by(28) {
            let refusal = gpu.try_module(&whole[..length], Default::default()).unwrap_err();
            assert!(refusal.starts_with("ZE_RESULT_ERROR_MODULE_BUILD_FAILURE"));
        }
    });
}

#[test]
fn the_large_register_file_halves_a_work_group() {
    Rig::bridge("bmg").run(|| {
        let (gpu, spirv) = (Gpu::open(0), assemble_for(16, "", "", &[], ""));
        for (flags, limit) in [(c"", 1024), (c"-ze-opt-large-register-file", 512)] {
            let kernel = gpu.kernel_of(gpu.module(&spirv, flags), "k");
            ok!(zeKernelSetGroupSize(kernel, limit, 1, 1));
            assert_eq!(
                ze!(zeKernelSetGroupSize(kernel, limit, 2, 1)),
                ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION
            );
        }
    });
}

#[test]
fn arguments_are_checked_and_may_be_local_memory() {
    on_each_engine("bmg", || {
        let gpu = Gpu::open(0);
        let (kernel, values) =
            (gpu.kernel(&samples(), "reverse"), [pointer(gpu.upload(&Vec::from_iter(0..40)))]);
        assert_eq!(gpu.run(kernel, 40, &values), ZE_RESULT_ERROR_INVALID_ARGUMENT);
        assert_eq!(
            ze!(zeKernelSetArgumentValue(kernel, 0, 4, values[0].as_ptr().cast())),
            ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE
        );
        assert_eq!(
            ze!(zeKernelSetArgumentValue(kernel, 2, 4, null())),
            ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX
        );
        ok!(zeKernelSetArgumentValue(kernel, 1, 160, null()));
        assert_eq!(gpu.results::<i32>(kernel, 40, &values, 40), Vec::from_iter((0..40).rev()));
    });
}

#[test]
fn specialization_survives_in_a_native_binary_and_damage_does_not() {
    let header = "OpDecorate %answer SpecId 5";
    let declarations =
        "%words = OpTypePointer CrossWorkgroup %i32\n%answer = OpSpecConstant %i32 1";
    on_each_engine("bmg", || {
        let (gpu, spirv) = (
            Gpu::open(0),
            assemble_for(16, header, declarations, &["%words"], "OpStore %p0 %answer"),
        );
        let answer = |module| {
            gpu.results::<u32>(gpu.kernel_of(module, "k"), 1, &[pointer(gpu.allocate(4))], 1)[0]
        };
        assert_eq!(answer(gpu.try_module(&spirv, Default::default()).unwrap()), 1);
        let mut values = [from_ref(&42u32).cast()];
        let constants = ze_module_constants_t {
            numConstants: 1,
            pConstantIds: &5,
            pConstantValues: values.as_mut_ptr(),
        };
        let module = gpu
            .try_module(&spirv, ze_module_desc_t { pConstants: &constants, ..Default::default() })
            .unwrap();

        let mut size = 0;
        ok!(zeModuleGetNativeBinary(module, &mut size, null_mut()));
        let mut binary = vec![0; size];
        ok!(zeModuleGetNativeBinary(module, &mut size, binary.as_mut_ptr()));
        assert_eq!([module, gpu.try_native(&binary).unwrap()].map(answer), [42; 2]);
        binary[size / 2] ^= 1;
        assert_refused(gpu.try_native(&binary), &["INVALID_NATIVE_BINARY"]);
        assert_eq!((counter("compiles"), counter("bad_binaries")), (2, 1));
    });
}

#[test]
fn the_build_cache_is_reused_and_mended() {
    let folder = tempfile::tempdir().unwrap();
    Rig::bridge("bmg@cpu").env("ZELITH_BRIDGE_CACHE", folder.path()).run(|| {
        let gpu = Gpu::open(0);
        let build = || {
            assert_eq!(
                gpu.results::<i32>(
                    gpu.kernel(&samples(), "triple"),
                    1,
                    &[pointer(gpu.upload(&[2]))],
                    1
                ),
                [6]
            );
            let entries: Vec<_> =
                std::fs::read_dir(std::env::var_os("ZELITH_BRIDGE_CACHE").unwrap())
                    .unwrap()
                    .flatten()
                    .collect();
            assert_eq!(entries.len(), 1);
            (entries[0].path(), std::os::unix::fs::DirEntryExt::ino(&entries[0]))
        };
        let first = build();
        assert_eq!(build(), first);
        std::fs::write(&first.0, "damaged").unwrap();
        assert_ne!(build(), first);
    });
}

#[test]
fn a_required_size_that_cannot_run_fails_in_kernel_creation_as_on_intels_driver() {
    let large_registers = c"-ze-opt-large-register-file";
    for rig in [Rig::simulated("bmg"), Rig::bridge("bmg@interpreter")] {
        rig.run(|| {
            let gpu = Gpu::open(0);
            let source =
                "__attribute__((reqd_work_group_size(1024, 1, 1), intel_reqd_sub_group_size(16)))
                kernel void k(global float *x) { *x = 1; }";
            let module = gpu.module(&opencl_c(source, "bmg"), large_registers);
            let desc = ze_kernel_desc_t { pKernelName: c"k".as_ptr(), ..Default::default() };
            assert_eq!(
                ze!(zeKernelCreate(module, &desc, &mut Default::default())),
                ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION
            );
        });
    }
}

#[test]
fn an_extension_that_the_compiler_does_not_know_ends_the_process_as_on_intels_driver() {
    const THIS_TEST: &str = "modules::an_extension_that_the_compiler_does_not_know_ends_the_process_as_on_intels_driver";
    if std::env::var_os("BUILD_IT").is_some() {
        let spirv = assemble_for(16, "OpExtension \"SPV_INTEL_2d_block_io\"", "", &[], "");
        Gpu::open(0).try_module(&spirv, Default::default()).unwrap();
        return;
    }
    let bridge = |options| Rig::bridge("bmg@interpreter").env("ZELITH_BRIDGE_OPTIONS", options);
    for (rig, status) in [
        (Rig::simulated("bmg").old_compiler(), 10),
        (bridge("compiler-lacks=SPV_INTEL_2d_block_io"), 10),
        // Builds 33276 and 33578.
        (bridge("driver-version=0x010381FC"), 10),
        (bridge("driver-version=0x0103832A"), 0),
    ] {
        let mut test = rig.command(std::env::current_exe().unwrap());
        let ended = test.args([THIS_TEST, "--exact"]).env("BUILD_IT", "1").output().unwrap();
        assert_eq!(ended.status.code(), Some(status), "{rig:?}: {ended:?}");
    }
}
