//! The table of targets against what Intel's driver and compiler say of each.

use zelith_ir::{Block, Kernel, MatrixFormat, Target};
use zelith_rigs::{Rig, ocloc, spirv_val};
use zelith_runtime::Device;

#[test]
fn limits_are_those_of_intel_s_driver() {
    for name in ["tgllp", "acm-g10", "pvc", "bmg", "cri"] {
        Rig::simulated(name).run(|| {
            let device = Device::preferred().unwrap();
            let info = device.info();
            let target = Target::for_ip_version(info.ip_version.unwrap().0);
            assert_eq!(target, Target::named(name).unwrap());
            let sizes: Vec<usize> =
                info.sub_group_sizes.iter().map(|&size| size as usize).collect();
            assert_eq!((target.subgroup_sizes, target.fp64), (sizes, info.fp64));
            assert!(target.local_memory <= info.local_memory_bytes as usize);
        });
    }
}

#[test]
fn unknown_hardware_gets_no_matrix_extension() {
    for (architecture, release) in
        [(9, 0), (12, 58), (12, 61), (12, 62), (12, 71), (12, 75), (15, 0), (40, 0)]
    {
        let target = Target::for_ip_version(architecture << 22 | release << 14);
        assert!(
            target.matrix_formats.is_empty()
                && target.cooperative_matrix.is_none()
                && !target.block_2d
        );
    }
}

#[test]
fn a_tile_from_block_loads_to_a_block_store_runs_on_xmx() {
    for name in ["pvc", "bmg", "ptl"] {
        let k = Kernel::new("tile", &Target::named(name).unwrap(), [16, 1, 1], 16);
        let [a, b] = [(); 2].map(|()| k.input::<u16>().surface(32, 32, 32));
        let (c, corner) = (k.output::<f32>().surface(32, 32, 32), [k.constant(0); 2]);
        let a = a.load(Block { width: 16, height: 8, count: 1 }, corner)[0];
        let b = b.load_packed(Block { width: 16, height: 16, count: 1 }, corner)[0];
        c.store(
            k.multiply_accumulate([MatrixFormat::BF16; 2], a, b, k.constant(0f32).splat(8))
                .dynamic(),
            corner,
        );
        let module = k.finish().unwrap();
        spirv_val(module.spirv());
        assert!(ocloc(module.spirv(), name, module.build_flags()).assembly.contains("dpas.8x8"));
    }
}
