//! Lowers the instructions that a few plain ones can stand for, with no helper function.

use rspirv::spirv::{BuiltIn, MemorySemantics, Op, StorageClass};

use super::Result;
use super::emit::Code;
use super::formats::round_off;
use super::module::{Id, Module};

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

/// Lowers split barriers, prefetch hints, rounding to tf32, and if asked, block reads and writes of
/// local memory.
pub fn lower(module: &mut Module, lowers_local_blocks: bool) -> Result<()> {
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
                    if lowers_local_blocks
                        && is_local(code.module, code.module.type_of(inst.args[0])) =>
                {
                    let (component, count) = code.module.components(inst.ty)?;
                    let addresses = strided_addresses(code, inst.args[0], component, count);
                    let parts: Vec<Id> =
                        addresses.iter().map(|&at| code.op(Op::Load, component, &[at])).collect();
                    let value = code.join(inst.ty, &parts);
                    code.stand_in(inst, value);
                }
                Op::SubgroupBlockWriteINTEL
                    if lowers_local_blocks
                        && is_local(code.module, code.module.type_of(inst.args[0])) =>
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
