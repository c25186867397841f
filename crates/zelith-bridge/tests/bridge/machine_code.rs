//! The engine `xe`, as a client with kernels of its own sees it.

use zelith_rigs::{Rig, assert_refused, ocloc, opencl_c};
use zelith_sys::*;

use crate::client::{Gpu, pointer, standard_error};

const SOURCE: &str = "
kernel void triple(global int *values, int unused, int first) {
    values[first + get_global_id(0)] *= 3;
}
kernel void stale(global float *values) {
    local float shared[64];
    if (get_local_id(0) < 32) shared[get_local_id(0)] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    values[get_local_id(0)] = shared[63 - get_local_id(0)];
}";

fn arguments(gpu: &Gpu, first: i32) -> [Vec<u8>; 3] {
    [pointer(gpu.upload(&[1, 2, 3, 4])), vec![0; 4], first.to_le_bytes().to_vec()]
}

#[test]
fn native_binaries_run_on_their_own_generation() {
    let spirv = opencl_c(SOURCE, "bmg");
    for (profile, other) in [("bmg", "acm-g10"), ("acm-g10", "bmg")] {
        Rig::bridge(&format!("{profile}@xe")).run(|| {
            let (gpu, binary) = (Gpu::open(0), ocloc(&spirv, profile, "").binary);
            let kernel = gpu.kernel_of(gpu.try_native(&binary).unwrap(), "triple");
            assert_eq!(gpu.results::<i32>(kernel, 3, &arguments(&gpu, 1), 4), [1, 6, 9, 12]);

            let foreign = gpu.try_native(&ocloc(&spirv, other, "").binary);
            assert_refused(foreign, &["INVALID_NATIVE_BINARY", "another GPU"]);
            for length in [4, 64, binary.len() / 2] {
                assert_refused(gpu.try_native(&binary[..length]), &["damaged"]);
            }
        });
    }
}

#[test]
fn one_element_past_an_allocation_loses_the_device() {
    let spirv = opencl_c(SOURCE, "bmg");
    for profile in ["bmg@xe", "acm-g10@xe"] {
        Rig::bridge(profile).run(|| {
            let gpu = Gpu::open(0);
            let (kernel, arguments) = (gpu.kernel(&spirv, "triple"), arguments(&gpu, 1));
            let said = standard_error(|| {
                assert_eq!(gpu.run(kernel, 4, &arguments), ZE_RESULT_ERROR_DEVICE_LOST);
            });
            for part in ["kernel triple", "byte 16 of one of 16 bytes", "load.ugm"] {
                assert!(said.contains(part), "{said}");
            }
        });
    }
}

#[test]
fn unwritten_local_memory_is_nan_and_printf_is_refused() {
    let spirv = opencl_c(SOURCE, "bmg");
    Rig::bridge("bmg@xe").run(|| {
        let gpu = Gpu::open(0);
        let values = [pointer(gpu.upload(&[0f32; 64]))];
        let got = gpu.results::<f32>(gpu.kernel(&spirv, "stale"), 64, &values, 64);
        assert!(got[..32].iter().all(|value| value.is_nan()) && got[32..] == [1.0; 32]);

        let talk = opencl_c("kernel void talk(int value) { printf(\"%d\", value); }", "bmg");
        gpu.assert_refuses(&talk, "is not modelled");
    });
}

/// Arc A has no 64-bit integers, and no GPU here divides: all this is long sequences of other things.
#[test]
fn wide_integers_multiply_and_divide() {
    let source = "kernel void divide(global long4 *values) {
        long4 v = values[get_global_id(0)];
        long narrow = (int)v.x / (int)(v.y | 1);
        values[get_global_id(0)] = (long4)(v.x / v.y, (ulong)v.z % (ulong)v.w, mul_hi(v.x, v.z), narrow);
    }";
    let (spirv, mut random) = (opencl_c(source, "bmg"), fastrand::Rng::with_seed(0));
    let mut number = || (random.i64(..) >> random.u32(..62)) | 2;
    let values: Vec<[i64; 4]> = (0..256).map(|_| std::array::from_fn(|_| number())).collect();
    let wanted = |&[x, y, z, w]: &[i64; 4]| {
        let (remainder, high) = (z as u64 % w as u64, (i128::from(x) * i128::from(z)) >> 64);
        [x / y, remainder as i64, high as i64, (x as i32 / (y as i32 | 1)).into()]
    };
    for profile in ["bmg@xe", "acm-g10@xe", "mtl@xe"] {
        Rig::bridge(profile).run(|| {
            let gpu = Gpu::open(0);
            let (kernel, arguments) =
                (gpu.kernel(&spirv, "divide"), [pointer(gpu.upload(&values))]);
            let got: Vec<[i64; 4]> = gpu.results(kernel, 256, &arguments, 256);
            assert_eq!(got, values.iter().map(wanted).collect::<Vec<_>>());
        });
    }
}
