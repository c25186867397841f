//! Refuses what the GPU's own compiler would refuse, crash on, or miscompile.

use rspirv::spirv::{AddressingModel, BuiltIn, Capability, Decoration, Op};

use super::module::{Inst, Module, string};
use super::{Abilities, Result, Signature, block_io};
use crate::settings::SETTINGS;

/// The newest SPIR-V that Intel's driver reports: 1.5.
const NEWEST_VERSION: u32 = 0x0001_0500;

/// What Intel's compiler exits with when it meets an extension that it does not know.
const UNKNOWN_EXTENSION_STATUS: i32 = 10;

const COMMON_EXTENSIONS: [&str; 20] = [
    "SPV_EXT_optnone",
    "SPV_EXT_relaxed_printf_string_address_space",
    "SPV_EXT_shader_atomic_float_add",
    "SPV_EXT_shader_atomic_float_min_max",
    "SPV_INTEL_bfloat16_conversion",
    "SPV_INTEL_cache_controls",
    "SPV_INTEL_fp_fast_math_mode",
    "SPV_INTEL_kernel_attributes",
    "SPV_INTEL_optnone",
    "SPV_INTEL_split_barrier",
    "SPV_INTEL_subgroups",
    "SPV_INTEL_unstructured_loop_controls",
    "SPV_KHR_bit_instructions",
    "SPV_KHR_expect_assume",
    "SPV_KHR_integer_dot_product",
    "SPV_KHR_linkonce_odr",
    "SPV_KHR_no_integer_wrap_decoration",
    "SPV_KHR_non_semantic_info",
    "SPV_KHR_subgroup_rotate",
    "SPV_KHR_uniform_group_instructions",
];

fn has_extension(abilities: &Abilities, name: &str) -> bool {
    use super::Format::{E2M1, E4M3, Tf32};
    let multiplies = |format| abilities.matrices.is_some_and(|unit| unit.formats.contains(&format));
    match name {
        "SPV_INTEL_2d_block_io" | "SPV_INTEL_subgroup_buffer_prefetch" => abilities.block_io,
        "SPV_KHR_cooperative_matrix" | "SPV_INTEL_joint_matrix" => abilities.matrices.is_some(),
        "SPV_INTEL_subgroup_matrix_multiply_accumulate" => {
            abilities.matrices.is_some_and(|unit| unit.is_intel)
        }
        "SPV_INTEL_subgroup_matrix_multiply_accumulate_float8" => multiplies(E4M3),
        "SPV_INTEL_subgroup_matrix_multiply_accumulate_float4" => multiplies(E2M1),
        "SPV_INTEL_tensor_float32_conversion" | "SPV_INTEL_tensor_float32_rounding" => {
            multiplies(Tf32)
        }
        _ => COMMON_EXTENSIONS.contains(&name),
    }
}

/// The extension without which an instruction may not appear.
fn needed_extension(op: Op) -> Option<&'static str> {
    match op {
        Op::SubgroupMatrixMultiplyAccumulateINTEL => {
            Some("SPV_INTEL_subgroup_matrix_multiply_accumulate")
        }
        Op::TypeCooperativeMatrixKHR => Some("SPV_KHR_cooperative_matrix"),
        Op::ControlBarrierArriveINTEL | Op::ControlBarrierWaitINTEL => {
            Some("SPV_INTEL_split_barrier")
        }
        _ => block_io::is_block_io(op).then_some("SPV_INTEL_2d_block_io"),
    }
}

pub fn module(module: &Module, abilities: &Abilities) -> Result<()> {
    if module.version > NEWEST_VERSION {
        return Err(format!("SPIR-V 1.{} is newer than 1.5", module.version >> 8 & 0xFF));
    }
    if !module
        .declared(Op::MemoryModel)
        .any(|inst| inst.args[0] == AddressingModel::Physical64 as u32)
    {
        return Err("the addressing model must be Physical64".into());
    }
    let extensions: Vec<String> =
        module.declared(Op::Extension).map(|inst| string(&inst.args)).collect();
    if let Some(name) = extensions.iter().find(|name| !SETTINGS.compiler_knows(name)) {
        eprintln!("zelith-bridge: the compiler does not know the extension {name}");
        std::process::exit(UNKNOWN_EXTENSION_STATUS);
    }
    if let Some(name) = extensions.iter().find(|name| !has_extension(abilities, name)) {
        return Err(format!("the extension {name} is not supported"));
    }
    for inst in
        module.globals.iter().chain(module.functions.iter().flat_map(|function| &function.body))
    {
        if let Some(name) = needed_extension(inst.op)
            .filter(|name| !extensions.iter().any(|declared| declared == name))
        {
            return Err(format!("Op{:?} needs the extension {name} to be declared", inst.op));
        }
    }
    let has_doubles =
        module.declared(Op::Capability).any(|inst| inst.args[0] == Capability::Float64 as u32)
            || module.globals.iter().any(|inst| inst.op == Op::TypeFloat && inst.args[0] == 64);
    if has_doubles && !abilities.fp64 {
        return Err("Float64 is not supported: this device has no fp64".into());
    }
    module.declared(Op::Decorate).try_for_each(|decoration| builtin_width(module, decoration))
}

fn builtin_width(module: &Module, decoration: &Inst) -> Result<()> {
    use BuiltIn::*;
    if let &[variable, kind, builtin] = &decoration.args[..]
        && kind == Decoration::BuiltIn as u32
        && let Some(
            builtin @ (GlobalInvocationId | LocalInvocationId | WorkgroupId | WorkgroupSize
            | NumWorkgroups | GlobalSize),
        ) = BuiltIn::from_u32(builtin)
        && let Some((_, pointee)) = module.pointer(module.type_of(variable))
        && module.scalar(module.components(pointee)?.0)? != (false, 64)
    {
        return Err(format!("the built-in {builtin:?} must be 64-bit under Physical64"));
    }
    Ok(())
}

pub fn kernel(kernel: &Signature, abilities: &Abilities) -> Result<()> {
    let Abilities { subgroup_sizes, max_group_size, local_memory_bytes, .. } = abilities;
    let work_items =
        kernel.group_size.map_or(1, |sizes| sizes.into_iter().fold(1, u32::saturating_mul));
    let matrix_lanes = abilities.matrices.filter(|_| kernel.uses_matrices).map(|unit| unit.lanes);
    let needed_lanes = matrix_lanes.or(kernel.reports_status.then_some(block_io::LANES));
    let problem = if let Some(size) =
        kernel.subgroup_size.filter(|size| !subgroup_sizes.contains(size))
    {
        format!("sub-group size {size} is not one of {subgroup_sizes:?}")
    } else if let Some(lanes) = needed_lanes.filter(|&lanes| kernel.subgroup_size != Some(lanes)) {
        format!("its matrix or 2D block instructions need the execution mode SubgroupSize {lanes}")
    } else if !(1..=*max_group_size).contains(&work_items) {
        format!("a work-group of {work_items} is outside the limit of {max_group_size}")
    } else if kernel.local_bytes > u64::from(*local_memory_bytes) {
        format!(
            "{} bytes of local memory exceed the limit of {local_memory_bytes}",
            kernel.local_bytes
        )
    } else {
        return Ok(());
    };
    Err(format!("kernel {}: {problem}", kernel.name))
}
