//! Which SPIR-V extensions each device takes. Level Zero has no query for this, and Intel's
//! compiler ends the process when it meets one that it does not know.

use crate::IpVersion;

const NVIDIA: u32 = 0x10de;

/// Taken by every device, whatever its IP version.
const EVERYWHERE: &[&str] = &[
    "SPV_EXT_shader_atomic_float_add",
    "SPV_EXT_shader_atomic_float_min_max",
    "SPV_INTEL_subgroups",
    "SPV_KHR_bit_instructions",
    "SPV_KHR_expect_assume",
    "SPV_KHR_linkonce_odr",
    "SPV_KHR_no_integer_wrap_decoration",
];

/// Taken by every Intel GPU. Most are hints that clang and DPC++ emit unasked.
const INTEL: &[&str] = &[
    "SPV_EXT_relaxed_printf_string_address_space",
    "SPV_INTEL_arbitrary_precision_integers",
    "SPV_INTEL_fp_fast_math_mode",
    "SPV_INTEL_function_pointers",
    "SPV_INTEL_global_variable_decorations",
    "SPV_INTEL_inline_assembly",
    "SPV_INTEL_kernel_attributes",
    "SPV_INTEL_memory_access_aliasing",
    "SPV_INTEL_optnone",
    "SPV_INTEL_split_barrier",
    "SPV_INTEL_unstructured_loop_controls",
    "SPV_INTEL_variable_length_array",
    "SPV_KHR_float_controls",
    "SPV_KHR_integer_dot_product",
    "SPV_KHR_non_semantic_info",
];

const BF16_CONVERSION: &str = "SPV_INTEL_bfloat16_conversion";
const COOPERATIVE_MATRIX: &str = "SPV_KHR_cooperative_matrix";
const JOINT_MATRIX: &str = "SPV_INTEL_joint_matrix";
const MATRIX_MULTIPLY: &str = "SPV_INTEL_subgroup_matrix_multiply_accumulate";
const MEDIA_BLOCKS: &str = "SPV_INTEL_media_block_io";

const XE_HPC_AND_LATER: &[&str] = &[
    "SPV_INTEL_2d_block_io",
    "SPV_INTEL_cache_controls",
    "SPV_INTEL_subgroup_buffer_prefetch",
    BF16_CONVERSION,
];

const XE3P: &[&str] = &[
    "SPV_EXT_float8",
    "SPV_EXT_shader_atomic_float16_add",
    "SPV_INTEL_float4",
    "SPV_INTEL_subgroup_matrix_multiply_accumulate_float4",
    "SPV_INTEL_subgroup_matrix_multiply_accumulate_float8",
];

pub(crate) fn spirv_extensions(vendor_id: u32, ip_version: Option<IpVersion>) -> Vec<&'static str> {
    const MATRICES: &[&str] = &[COOPERATIVE_MATRIX, JOINT_MATRIX, MATRIX_MULTIPLY];
    let sets: &[&[&str]] = match ip_version.map(|ip| (ip.architecture(), ip.release())) {
        // The bridge's `native` device on an NVIDIA card.
        None if vendor_id == NVIDIA => &[&[COOPERATIVE_MATRIX]],
        None => &[],
        // Alchemist.
        Some((12, 55..=57)) => {
            &[INTEL, MATRICES, &[BF16_CONVERSION, MEDIA_BLOCKS, "SPV_INTEL_cache_controls"]]
        }
        // Ponte Vecchio's variant without matrix engines.
        Some((12, 61)) => &[INTEL, XE_HPC_AND_LATER],
        // Arrow Lake H.
        Some((12, 74)) => {
            &[INTEL, &[BF16_CONVERSION, COOPERATIVE_MATRIX, JOINT_MATRIX, MEDIA_BLOCKS]]
        }
        // Ponte Vecchio, Xe2 and Xe3.
        Some((12, 60) | (20..35, _)) => &[INTEL, XE_HPC_AND_LATER, MATRICES],
        Some((35.., _)) => &[INTEL, XE_HPC_AND_LATER, MATRICES, XE3P],
        Some(_) => &[INTEL, &[MEDIA_BLOCKS]],
    };
    let mut extensions = [EVERYWHERE, &sets.concat()].concat();
    extensions.sort_unstable();
    extensions
}
