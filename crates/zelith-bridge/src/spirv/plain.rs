//! The small rewrites: specialization constants, split barriers, hints, and the declarations of
//! whatever has been lowered.

use std::collections::HashMap;

use rspirv::spirv::{BuiltIn, Capability, Decoration, MemorySemantics, Op, StorageClass};

use super::Result;
use super::emit::Code;
use super::module::{Id, Module, string};
use super::multiply::round_off;

/// Makes every specialization constant a plain one. `value(id, size)` gives the client's value for
/// a constant of that many bytes, if there is one.
pub fn specialize(module: &mut Module, value: impl Fn(u32, usize) -> Option<u64>) -> Result<()> {
    let mut ids = HashMap::new();
    module.preamble.retain(|inst| match (inst.op, &inst.args[..]) {
        (Op::Decorate, &[target, decoration, id]) if decoration == Decoration::SpecId as u32 => {
            ids.insert(target, id);
            false
        }
        _ => true,
    });
    for index in 0..module.globals.len() {
        let mut inst = module.globals[index].clone();
        let given = |size: u64| ids.get(&inst.id).and_then(|&id| value(id, size as usize));
        inst.op = match inst.op {
            Op::SpecConstantTrue | Op::SpecConstantFalse => {
                match given(1).map_or(inst.op == Op::SpecConstantTrue, |byte| byte != 0) {
                    true => Op::ConstantTrue,
                    false => Op::ConstantFalse,
                }
            }
            Op::SpecConstant => {
                if let Some(bits) = given(module.size_of(inst.ty)?.min(8)) {
                    inst.args
                        .iter_mut()
                        .zip([bits as u32, (bits >> 32) as u32])
                        .for_each(|(word, new)| *word = new);
                }
                Op::Constant
            }
            Op::SpecConstantComposite => Op::ConstantComposite,
            _ => continue,
        };
        module.globals[index] = inst;
    }
    module.reindex();
    Ok(())
}

fn is_local(module: &Module, pointer_type: Id) -> bool {
    module.pointer(pointer_type).is_some_and(|(storage, _)| storage == StorageClass::Workgroup)
}

/// Where a lane's components of a block read or write lie: one sub-group apart.
fn strided_addresses(code: &mut Code, pointer: Id, component: Id, count: u32) -> Vec<Id> {
    let base = code.cast(pointer, StorageClass::Workgroup, component);
    let (lane, lanes) =
        (code.builtin(BuiltIn::SubgroupLocalInvocationId), code.builtin(BuiltIn::SubgroupMaxSize));
    let own = code.offset(base, lane);
    let address = |index: u32| {
        let distance = code.with(Op::IMul, lanes, index.into());
        code.offset(own, distance)
    };
    (0..count).map(address).collect()
}

/// Lowers split barriers, prefetch hints, block reads and writes of local memory, and rounding to tf32.
pub fn lower(module: &mut Module) -> Result<()> {
    let mut fenced = MemorySemantics::CROSS_WORKGROUP_MEMORY;
    fenced.set(
        MemorySemantics::WORKGROUP_MEMORY,
        module.globals.iter().any(|inst| is_local(module, inst.id)),
    );
    module.rewrite(
        |_| true,
        |code, _, inst| {
            match inst.op {
                // A whole barrier at the arrival orders no more than the pair does: what comes
                // between the two halves stays unordered. One that fences nothing only paces.
                Op::ControlBarrierArriveINTEL => {
                    let memory = code.module.constant(inst.args[2])? & fenced.bits();
                    if memory != 0 {
                        let semantics =
                            code.module.word(memory | MemorySemantics::ACQUIRE_RELEASE.bits());
                        code.statement(
                            Op::ControlBarrier,
                            &[inst.args[0], inst.args[1], semantics],
                        );
                    }
                }
                Op::ControlBarrierWaitINTEL | Op::SubgroupBlockPrefetchINTEL => {}
                Op::SubgroupBlockReadINTEL
                    if is_local(code.module, code.module.type_of(inst.args[0])) =>
                {
                    let (component, count) = code.module.components(inst.ty)?;
                    let addresses = strided_addresses(code, inst.args[0], component, count);
                    let parts: Vec<Id> =
                        addresses.iter().map(|&at| code.op(Op::Load, component, &[at])).collect();
                    let value = code.join(inst.ty, &parts);
                    code.stand_in(inst, value);
                }
                Op::SubgroupBlockWriteINTEL
                    if is_local(code.module, code.module.type_of(inst.args[0])) =>
                {
                    let (component, count) =
                        code.module.components(code.module.type_of(inst.args[1]))?;
                    let addresses = strided_addresses(code, inst.args[0], component, count);
                    for (address, part) in addresses.into_iter().zip(code.split(inst.args[1])?) {
                        code.statement(Op::Store, &[address, part]);
                    }
                }
                Op::RoundFToTF32INTEL => {
                    let single = code.module.float(32);
                    let rounded = code.map(inst.ty, inst.args[0], |code, number| {
                        let bits = round_off(code, number, 13);
                        let bits = code.with(Op::BitwiseAnd, bits, 0xFFFF_E000);
                        code.op(Op::Bitcast, single, &[bits])
                    })?;
                    code.stand_in(inst, rounded);
                }
                _ => return Ok(false),
            }
            Ok(true)
        },
    )
}

/// Removes the extensions and capabilities that no instruction needs any more.
pub fn drop_declarations(module: &mut Module, keep_cooperative: bool) {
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
