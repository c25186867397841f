//! Which SPIR-V extensions each device takes. Level Zero has no query for this, and Intel's
//! compiler ends the process when it meets one that the device lacks.
//!
//! The Intel rows are those that IGC 2.40 accepts, less the matrix extensions on parts that have
//! no matrix engines. [`Compiler`](crate::compiler::Compiler) takes away what an older one lacks.

use zelith_hardware::{Architecture, Design, NVIDIA_VENDOR, Xmx};

use crate::IpVersion;

/// Taken by every device, even one that reports no IP version.
const EVERYWHERE: &[&str] = &[
    "SPV_EXT_shader_atomic_float_add",
    "SPV_EXT_shader_atomic_float_min_max",
    "SPV_INTEL_bfloat16_conversion",
    "SPV_INTEL_split_barrier",
    "SPV_INTEL_subgroups",
    "SPV_KHR_bit_instructions",
    "SPV_KHR_expect_assume",
    "SPV_KHR_linkonce_odr",
    "SPV_KHR_no_integer_wrap_decoration",
];

/// Taken by every Intel GPU. Many are hints that clang and DPC++ emit unasked.
const INTEL: &[&str] = &[
    "SPV_EXT_long_vector",
    "SPV_EXT_optnone",
    "SPV_EXT_relaxed_printf_string_address_space",
    "SPV_INTEL_arbitrary_precision_integers",
    "SPV_INTEL_cache_controls",
    "SPV_INTEL_debug_module",
    "SPV_INTEL_device_barrier",
    "SPV_INTEL_fp_fast_math_mode",
    "SPV_INTEL_fp_max_error",
    "SPV_INTEL_function_pointers",
    "SPV_INTEL_global_variable_decorations",
    "SPV_INTEL_global_variable_host_access",
    "SPV_INTEL_inline_assembly",
    "SPV_INTEL_kernel_attributes",
    "SPV_INTEL_long_composites",
    "SPV_INTEL_memory_access_aliasing",
    "SPV_INTEL_optnone",
    "SPV_INTEL_predicated_io",
    "SPV_INTEL_sigmoid",
    "SPV_INTEL_subgroup_buffer_prefetch",
    "SPV_INTEL_unstructured_loop_controls",
    "SPV_INTEL_variable_length_array",
    "SPV_INTEL_vector_compute",
    "SPV_KHR_integer_dot_product",
    "SPV_KHR_non_semantic_info",
    "SPV_KHR_shader_clock",
    "SPV_KHR_subgroup_rotate",
    "SPV_KHR_uniform_group_instructions",
];

const MEDIA: &[&str] = &["SPV_INTEL_media_block_io"];
const COOPERATIVE_MATRIX: &[&str] = &["SPV_INTEL_joint_matrix", "SPV_KHR_cooperative_matrix"];
const MATRIX_MULTIPLY: &[&str] = &["SPV_INTEL_subgroup_matrix_multiply_accumulate"];
const XE_HPG: &[&str] =
    &["SPV_INTEL_bfloat16_arithmetic", "SPV_INTEL_rounded_divide_sqrt", "SPV_KHR_bfloat16"];
const XE_HPC: &[&str] = &["SPV_INTEL_2d_block_io", "SPV_INTEL_tensor_float32_conversion"];
const XE3P: &[&str] = &[
    "SPV_EXT_float8",
    "SPV_EXT_ocp_microscaling_types",
    "SPV_EXT_shader_atomic_float16_add",
    "SPV_INTEL_16bit_atomics",
    "SPV_INTEL_float4",
    "SPV_INTEL_fp_conversions",
    "SPV_INTEL_int4",
    "SPV_INTEL_subgroup_matrix_multiply_accumulate_float4",
    "SPV_INTEL_subgroup_matrix_multiply_accumulate_float8",
    "SPV_INTEL_subgroup_scaled_matrix_multiply_accumulate",
];

pub(crate) fn spirv_extensions(vendor_id: u32, ip_version: Option<IpVersion>) -> Vec<&'static str> {
    let sets = match ip_version {
        Some(version) => intel_sets(version),
        // The bridge's `native` device on an NVIDIA card.
        None if vendor_id == u32::from(NVIDIA_VENDOR) => {
            vec![COOPERATIVE_MATRIX, &["SPV_KHR_integer_dot_product"]]
        }
        None => Vec::new(),
    };
    let mut extensions = [EVERYWHERE, &sets.concat()].concat();
    extensions.sort_unstable();
    extensions
}

fn intel_sets(version: IpVersion) -> Vec<&'static [&'static str]> {
    let Some(design) = Design::of(version.0) else {
        // A later architecture may have dropped anything special.
        return if version.architecture() <= 12 { vec![INTEL, MEDIA] } else { vec![INTEL] };
    };
    let mut sets = match design.architecture {
        Architecture::XeLp | Architecture::XeLpg => vec![INTEL, MEDIA],
        Architecture::XeLpgPlus | Architecture::XeHpg => vec![INTEL, MEDIA, XE_HPG],
        Architecture::XeHpc | Architecture::Xe2 => vec![INTEL, XE_HPG, XE_HPC],
        Architecture::Xe3p => vec![INTEL, XE_HPG, XE_HPC, XE3P],
    };
    if design.xmx >= Xmx::Cooperative {
        sets.push(COOPERATIVE_MATRIX);
    }
    if design.xmx >= Xmx::Dpas {
        sets.push(MATRIX_MULTIPLY);
    }
    sets
}

/// The lists are held against Intel's driver by `intels_driver_takes_every_extension_that_we_list`.
#[cfg(test)]
mod tests {
    use zelith_ir::Target;
    use zelith_rigs::Rig;

    use super::{IpVersion, spirv_extensions};

    /// Each extension that only some targets have, and whether kernels for this one use it.
    fn needs(target: &Target) -> [(&'static str, bool); 3] {
        [
            ("SPV_INTEL_2d_block_io", target.block_2d),
            ("SPV_KHR_cooperative_matrix", target.cooperative_matrix.is_some()),
            ("SPV_INTEL_subgroup_matrix_multiply_accumulate", !target.matrix_formats.is_empty()),
        ]
    }

    #[test]
    fn no_version_gets_a_target_that_needs_an_extension_which_it_lacks() {
        for architecture_and_release in 0..40 << 8 {
            let version = IpVersion(architecture_and_release << 14);
            let extensions = spirv_extensions(0x8086, Some(version));
            for (name, is_needed) in needs(&Target::for_ip_version(version.0)) {
                assert!(!is_needed || extensions.contains(&name), "{version} lacks {name}");
            }
        }
    }

    #[test]
    fn each_target_uses_what_it_has_on_intels_driver() {
        for target in Target::names() {
            Rig::simulated(target).run(|| {
                let device = crate::Device::preferred().unwrap();
                for (name, is_used) in needs(&Target::named(target).unwrap()) {
                    assert_eq!(device.info().has_spirv_extension(name), is_used, "{name}");
                }
            });
        }
    }
}
