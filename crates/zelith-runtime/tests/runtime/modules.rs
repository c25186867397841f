//! Users' own kernels, and modules that a device must never see.

use zelith_rigs::{Rig, opencl_c, spirv_as};
use zelith_runtime::*;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    opencl_c_takes_structures_local_memory_and_null,
    specialization_constants_take_effect,
    a_table_reaches_many_buffers,
    wrong_arguments_are_named,
    damaged_modules_are_refused,
];

fn opencl_c_takes_structures_local_memory_and_null(gpu: &Gpu) {
    let source = "typedef struct { uint scale, shift; } Line;
        kernel void reverse(global uint* x, local uint* tile, Line line, global uint* absent) {
            size_t i = get_local_id(0);
            tile[i] = x[i];
            barrier(CLK_LOCAL_MEM_FENCE);
            x[i] = tile[get_local_size(0) - 1 - i] * line.scale + (absent ? 0 : line.shift);
        }";
    let kernel = gpu.context.module(&opencl_c(source, "tgllp")).unwrap().kernel("reverse").unwrap();
    let x = gpu.stream.to_device(&[1u32, 2, 3, 4]).unwrap();
    let args =
        |local_bytes| [(&x).into(), Arg::local(local_bytes), Arg::value(&[10u32, 7]), Arg::null()];
    // SAFETY: four work-items touch four elements of `x` and of the tile.
    let launch =
        |local_bytes| unsafe { gpu.stream.launch(&kernel, Grid::linear(4, 4), &args(local_bytes)) };
    launch(16).unwrap();
    gpu.assert_holds(&x, &[47, 37, 27, 17]);
    let limit = gpu.context.device().info().local_memory_bytes.to_string();
    assert_says(launch(1 << 20), &["local memory", &limit]);
}

fn specialization_constants_take_effect(gpu: &Gpu) {
    let k = kernel_source("constant");
    k.output::<u32>().at(k.global_id(0)).store(k.specialization_constant(7, 11u32));
    let source = k.finish().unwrap();
    let build = |options: &ModuleOptions| gpu.context.module_with(source.spirv(), options);
    let (output, plain) = (gpu.context.alloc_device::<u32>(32).unwrap(), ModuleOptions::default());
    for (options, want) in
        [(plain.clone(), 11), (plain.clone().constant(7, 0x0102_0304u32), 0x0102_0304)]
    {
        let kernel = build(&options).unwrap().kernel("constant").unwrap();
        // SAFETY: 32 work-items write 32 elements.
        unsafe { gpu.stream.launch(&kernel, Grid::linear(32, 32), &[(&output).into()]) }.unwrap();
        drop(kernel);
        gpu.assert_holds(&output, &[want; 32]);
    }
    assert_says(build(&plain.clone().constant(8, 1u32)), &["no specialization constant 8"]);
    assert_says(build(&plain.constant(7, 1u64)), &["4 bytes, not 8"]);
}

fn a_table_reaches_many_buffers(gpu: &Gpu) {
    let k = kernel_source("number");
    let row = k.pointer_at::<i32>(k.input::<u64>().at(k.group_id(0)).load());
    row.at(k.local_id(0)).store(k.group_id(0));
    let kernel = gpu.context.module(k.finish().unwrap().spirv()).unwrap().kernel("number").unwrap();

    let rows: Vec<_> = (0..300).map(|_| gpu.context.alloc_device::<i32>(32).unwrap()).collect();
    let table = gpu.stream.table(&rows).unwrap();
    let other = gpu.context.stream().unwrap();
    // SAFETY: each of 300 work-groups writes the 32 elements of its own row.
    unsafe { other.launch(&kernel, Grid::new([300, 1, 1], [32, 1, 1]), &[(&table).into()]) }
        .unwrap();
    for index in [299, 0, 123] {
        gpu.assert_holds(&rows[index], &[index as i32; 32]);
    }
}

fn wrong_arguments_are_named(gpu: &Gpu) {
    let buffer = gpu.context.alloc_device::<u32>(32).unwrap();
    let (x, one, grid) = (Arg::write(&buffer), Arg::from(1u32), Grid::linear(32, 32));
    // SAFETY: every one of these is refused, and would stay within one element if it were not.
    let launch = |grid, args: &[Arg]| unsafe { gpu.stream.launch(&gpu.affine, grid, args) };
    assert_says(launch(grid, &[x, x, one]), &["`affine` takes 4", "given 3"]);
    assert_says(launch(grid, &[x, 0u64.into(), one, one]), &["argument 1", "must be a buffer"]);
    assert_says(launch(grid, &[x, x, 1.0f64.into(), one]), &["argument 2", "4 bytes", "8 bytes"]);
    assert_says(launch(Grid::linear(32, 16), &[x, x, one, one]), &["[32, 1, 1]", "[16, 1, 1]"]);
    assert_says(launch(Grid::linear(32, 0), &[x, x, one, one]), &["[0, 1, 1]"]);
    let module = gpu.context.module(&affine_spirv()).unwrap();
    assert_says(module.kernel("afine"), &["\"afine\"", "[\"affine\"]"]);
}

fn damaged_modules_are_refused(gpu: &Gpu) {
    let spirv = affine_spirv();
    assert_says(gpu.context.module(b"OpCapability Kernel"), &["not a SPIR-V binary"]);
    for len in 0..spirv.len() {
        assert!(
            matches!(gpu.context.module(&spirv[..len]), Err(Error::Invalid(_))),
            "cut at {len}"
        );
    }
    // Random damage gives an error or a summary, but never a panic. The flags stop it short of the
    // driver.
    let (mut generator, stop) = (fastrand::Rng::with_seed(1), ModuleOptions::default().flags("\0"));
    for _ in 0..300 {
        let mut damaged = spirv.clone();
        damaged[generator.usize(..spirv.len())] = generator.u8(..);
        assert!(gpu.context.module_with(&damaged, &stop).is_err());
    }
    let shader = spirv_as("OpCapability Shader\nOpMemoryModel Logical GLSL450");
    assert_says(gpu.context.module(&shader), &["Vulkan"]);
}

fn missing_capabilities_are_named() {
    let context = bare_context();
    let dead_double = "kernel void k(global float* x, int never) { if (never) x[0] = x[1] * 0.1 + sqrt((double)x[2]); }";
    assert_says(context.module(&opencl_c(dead_double, "bmg")), &["fp64", "Float64"]);
    let needs = r#"OpExtension "SPV_INTEL_2d_block_io" OpExtension "SPV_NV_ray_tracing""#;
    let modes = "OpExecutionMode %k SubgroupSize 64 OpExecutionMode %k LocalSize 64 32 1";
    let words = ["SPV_INTEL_2d_block_io", "SPV_NV_ray_tracing", "sub-group size 64", "size 2048"];
    let error = assert_says(context.module(&empty_kernel(needs, modes)), &words);
    assert!(matches!(error, Error::Unsupported { .. }));
    let mut future = empty_kernel("", "");
    future[5] = 9;
    assert_says(context.module(&future), &["SPIR-V 1.9"]);
}

#[test]
fn what_a_device_lacks_is_refused_by_name_before_the_driver_sees_it() {
    // Intel's driver would end the process.
    Rig::simulated("acm-g10").run(missing_capabilities_are_named);
    Rig::bridge("acm-g10").run(|| {
        missing_capabilities_are_named();
        assert_eq!(counter("zeModuleCreate"), 0);
    });
}

#[test]
fn intels_driver_takes_every_extension_that_we_list() {
    for target in zelith_ir::Target::names() {
        Rig::simulated(target).run(|| {
            let context = bare_context();
            let info = context.device().info();
            context.module(&kernel_declaring(&info.spirv_extensions)).unwrap();
        });
    }
}

#[test]
fn an_unlisted_extension_can_be_assumed() {
    Rig::simulated("bmg").run(|| {
        let context = Gpu::open().context;
        let spirv = kernel_declaring(&["SPV_INTEL_bindless_images"]);
        assert_says(context.module(&spirv), &["SPV_INTEL_bindless_images"]);
        let options = ModuleOptions::default().assume_extension("SPV_INTEL_bindless_images");
        context.module_with(&spirv, &options).unwrap().kernel("k").unwrap();
    });
}

#[test]
fn the_build_log_reaches_the_error() {
    Rig::simulated("bmg").run(|| {
        let source =
            r#"kernel void k(global int* x) { __asm__ volatile("no_such_opcode"); x[0] = 1; }"#;
        let error = assert_says(
            Gpu::open().context.module(&opencl_c(source, "bmg")),
            &["inline assembly failed"],
        );
        assert!(matches!(error, Error::Build { .. }));
    });
}
