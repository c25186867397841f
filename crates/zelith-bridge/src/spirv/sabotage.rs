//! Rewrites that make kernels wrong on purpose, as a faulty compiler or a missing build flag does.

use std::collections::HashSet;

use rspirv::spirv::{Op, OpenclStd100Op, StorageClass};

use super::Result;
use super::emit::Code;
use super::module::{Id, Inst, Module};
use super::split_mma;

fn global_pointee(module: &Module, pointer: Id) -> Option<Id> {
    let (storage, pointee) = module.pointer(module.type_of(pointer))?;
    (storage == StorageClass::CrossWorkgroup).then_some(pointee)
}

/// Makes each matrix instruction of the chosen functions add its product twice.
pub fn corrupt_matrices(module: &mut Module, chosen: impl Fn(Id) -> bool) -> Result<()> {
    let split = split_mma::imports(module);
    module.rewrite(chosen, |code, _, inst| {
        let accumulator = match inst.op {
            Op::FunctionCall if split.contains_key(&inst.args[0]) => 3,
            Op::SubgroupMatrixMultiplyAccumulateINTEL => 3,
            Op::CooperativeMatrixMulAddKHR => 2,
            _ => return Ok(false),
        };
        if code.module.type_of(inst.args[accumulator]) == inst.ty {
            inst.args[accumulator] = code.op(inst.op, inst.ty, &inst.args);
        }
        Ok(false)
    })
}

/// Makes the given functions take a sine for each hyperbolic tangent.
pub fn corrupt_tangents(module: &mut Module, functions: &HashSet<Id>) -> Result<()> {
    module.rewrite(
        |function| functions.contains(&function),
        |_, _, inst| {
            if inst.op == Op::ExtInst && inst.args[1] == OpenclStd100Op::tanh as u32 {
                inst.args[1] = OpenclStd100Op::sin as u32;
            }
            Ok(false)
        },
    )
}

/// Alters every number that the given functions write to global memory.
pub fn corrupt_stores(module: &mut Module, functions: &HashSet<Id>) -> Result<()> {
    module.rewrite(
        |function| functions.contains(&function),
        |code, _, inst| {
            if let Some((pointer, value)) = store_operands(inst)
                && global_pointee(code.module, inst.args[pointer]).is_some()
                && let Ok(altered) = alter(code, inst.args[value])
            {
                inst.args[value] = altered;
            }
            Ok(false)
        },
    )
}

/// The positions of the pointer and the value among the operands of an instruction that writes.
fn store_operands(inst: &Inst) -> Option<(usize, usize)> {
    let vector_stores = [
        OpenclStd100Op::vstoren,
        OpenclStd100Op::vstore_half,
        OpenclStd100Op::vstore_half_r,
        OpenclStd100Op::vstore_halfn,
        OpenclStd100Op::vstore_halfn_r,
    ];
    match inst.op {
        Op::Store | Op::SubgroupBlockWriteINTEL => Some((0, 1)),
        Op::AtomicFAddEXT | Op::AtomicIAdd => Some((0, 3)),
        Op::ExtInst
            if inst.args.len() > 4
                && vector_stores.iter().any(|&store| store as u32 == inst.args[1]) =>
        {
            Some((4, 2))
        }
        _ => None,
    }
}

fn alter(code: &mut Code, value: Id) -> Result<Id> {
    let ty = code.module.type_of(value);
    let (is_float, bits) = code.module.scalar(code.module.components(ty)?.0)?;
    code.map(ty, value, |code, number| match (is_float, bits) {
        (true, _) => {
            let one = match bits {
                16 => 0x3C00,
                32 => 1f32.to_bits().into(),
                _ => 1f64.to_bits(),
            };
            let doubled = code.binary(Op::FAdd, number, number);
            code.with(Op::FAdd, doubled, one)
        }
        // An integer may hold the bits of floats: these reach the top of their mantissas.
        (false, 8) => code.with(Op::BitwiseXor, number, 0x05),
        (false, 16) => code.with(Op::BitwiseXor, number, 0x0241),
        (false, _) => code.with(Op::BitwiseXor, number, 0x0241_0241),
    })
}

/// Makes byte offsets into global memory wrap at 2³², as they do without the large-buffer flag.
pub fn wrap_offsets(module: &mut Module) -> Result<()> {
    module.rewrite(
        |_| true,
        |code, _, inst| {
            if matches!(inst.op, Op::PtrAccessChain | Op::InBoundsPtrAccessChain)
                && let Some(pointee) = global_pointee(code.module, inst.args[0])
            {
                let elements = (1u64 << 32) / code.module.size_of(pointee)?.clamp(1, 1 << 32);
                let index = code.resize(64, inst.args[1]);
                inst.args[1] = code.with(Op::UMod, index, elements);
            }
            Ok(false)
        },
    )
}
