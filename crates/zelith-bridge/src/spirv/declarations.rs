//! Takes what has been lowered out of a module's preamble.

use rspirv::spirv::{Capability, Decoration, Op};

use super::module::{Module, string};

/// Removes the extensions and capabilities that no instruction needs any more.
pub fn drop_lowered(module: &mut Module, keep_cooperative: bool) {
    const EXTENSIONS: [&str; 7] = [
        "SPV_INTEL_2d_block_io",
        "SPV_INTEL_cache_controls",
        "SPV_INTEL_split_barrier",
        "SPV_INTEL_subgroup_buffer_prefetch",
        "SPV_INTEL_subgroup_matrix_multiply_accumulate",
        "SPV_INTEL_tensor_float32_conversion",
        "SPV_INTEL_tensor_float32_rounding",
    ];
    /// The capabilities of SPV_INTEL_joint_matrix, which the Khronos grammar lacks.
    const JOINT_MATRIX: std::ops::RangeInclusive<u32> = 6434..=6439;
    use Capability::*;
    module.preamble.retain(|inst| match inst.op {
        Op::Extension => match string(&inst.args).as_str() {
            "SPV_KHR_cooperative_matrix" | "SPV_INTEL_joint_matrix" => keep_cooperative,
            name => !EXTENSIONS.iter().any(|lowered| name.starts_with(lowered)),
        },
        Op::Capability => match Capability::from_u32(inst.args[0]) {
            Some(CooperativeMatrixKHR) => keep_cooperative,
            None if JOINT_MATRIX.contains(&inst.args[0]) => keep_cooperative,
            capability => !matches!(
                capability,
                Some(
                    Subgroup2DBlockIOINTEL
                        | Subgroup2DBlockTransformINTEL
                        | Subgroup2DBlockTransposeINTEL
                        | CacheControlsINTEL
                        | SplitBarrierINTEL
                        | SubgroupBufferPrefetchINTEL
                        | SubgroupMatrixMultiplyAccumulateINTEL
                        | TensorFloat32RoundingINTEL
                )
            ),
        },
        Op::Decorate => !matches!(
            Decoration::from_u32(inst.args[1]),
            Some(Decoration::CacheControlLoadINTEL | Decoration::CacheControlStoreINTEL)
        ),
        _ => true,
    });
}
