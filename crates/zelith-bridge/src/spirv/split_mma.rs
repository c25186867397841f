//! Lowers the functions of `cl_intel_subgroup_split_matrix_multiply_accumulate`, which a module
//! imports by name.
//!
//! Sub-groups `2k` and `2k + 1` each pass half of the rows of A, the even one the first half. Here they
//! exchange them through local memory, so the whole work-group must make each call together.

use std::collections::HashMap;

use rspirv::spirv::{BuiltIn, Capability, Decoration, MemorySemantics, Op, Scope, StorageClass};

use super::emit::Code;
use super::module::{Id, Inst, Module, string};
use super::{Abilities, Result};

const LANES: u32 = 8;
/// The rows of A that one sub-group passes. Fewer than 8 in all are not supported.
const HALF: u32 = 4;

/// Part of each function's name, with its K and the operand bits of the same plain instruction.
const FUNCTIONS: [(&str, u32, u32); 6] = [
    ("intel_sub_group_f16_f16_split_matrix_mad_k16", 16, 0xC00),
    ("intel_sub_group_bf16_bf16_split_matrix_mad_k16", 16, 0x3000),
    ("intel_sub_group_u8_u8_split_matrix_mad_k32", 32, 0x30),
    ("intel_sub_group_i8_u8_split_matrix_mad_k32", 32, 0x31),
    ("intel_sub_group_u8_i8_split_matrix_mad_k32", 32, 0x32),
    ("intel_sub_group_i8_i8_split_matrix_mad_k32", 32, 0x33),
];

fn is_linkage(inst: &Inst) -> bool {
    inst.op == Op::Decorate && inst.args[1] == Decoration::LinkageAttributes as u32
}

/// The K and the operand bits of each of those functions that `module` imports.
pub fn imports(module: &Module) -> HashMap<Id, (u32, u32)> {
    let import = |inst: &Inst| {
        let name = string(&inst.args[2..]);
        let &(_, depth, bits) = FUNCTIONS.iter().find(|function| name.contains(function.0))?;
        Some((inst.args[0], (depth, bits)))
    };
    module.preamble.iter().filter(|inst| is_linkage(inst)).filter_map(import).collect()
}

pub fn check(module: &Module, abilities: &Abilities) -> Result<()> {
    let has_them = abilities.matrices.is_some_and(|unit| unit.is_intel && unit.lanes == LANES);
    if has_them || imports(module).is_empty() {
        return Ok(());
    }
    Err("this device has no split matrix multiply-accumulate".into())
}

/// Leaves a plain multiply-accumulate in place of each call.
pub fn lower(module: &mut Module, max_group_size: u32) -> Result<()> {
    let imports = imports(module);
    if imports.is_empty() {
        return Ok(());
    }
    let (word, len) = (module.int(32), module.word(max_group_size * HALF));
    let array = module.intern(Op::TypeArray, 0, &[word, len]);
    let pointer = module.pointer_to(StorageClass::Workgroup, array);
    let exchange = module.declare(Op::Variable, pointer, &[StorageClass::Workgroup as u32]);

    module.functions.retain(|function| !imports.contains_key(&function.header.id));
    module.preamble.retain(|inst| !(is_linkage(inst) && imports.contains_key(&inst.args[0])));
    if !module.preamble.iter().any(is_linkage) {
        let linkage = [Capability::Linkage as u32];
        module.preamble.retain(|inst| inst.op != Op::Capability || inst.args != linkage);
    }
    module.rewrite(
        |_| true,
        |code, _, inst| {
            let callee = inst.args.first().filter(|_| inst.op == Op::FunctionCall);
            let Some(&(depth, bits)) = callee.and_then(|id| imports.get(id)) else {
                return Ok(false);
            };
            let &[_, half, b, c] = inst.args.as_slice() else {
                return Err("a split multiply-accumulate takes A, B and C".into());
            };
            let (a, depth) = (both_halves(code, exchange, half)?, code.module.word(depth));
            inst.op = Op::SubgroupMatrixMultiplyAccumulateINTEL;
            inst.args = vec![depth, a, b, c, bits];
            Ok(false)
        },
    )
}

fn both_halves(code: &mut Code, exchange: Id, half: Id) -> Result<Id> {
    let (rows, word) = (code.split(half)?, code.module.int(32));
    if rows.len() != HALF as usize || code.module.type_of(rows[0]) != word {
        return Err(format!("each lane must pass A as {HALF} 32-bit integers"));
    }
    let memory = code.cast(exchange, StorageClass::Workgroup, word);
    let subgroup = code.builtin(BuiltIn::SubgroupId);
    let lane = code.builtin(BuiltIn::SubgroupLocalInvocationId);
    let place_of = |code: &mut Code, subgroup| {
        let first = code.with(Op::IMul, subgroup, LANES.into());
        let item = code.binary(Op::IAdd, first, lane);
        let index = code.with(Op::IMul, item, HALF.into());
        code.offset(memory, index)
    };

    let mine = place_of(code, subgroup);
    for (index, &row) in (0..).zip(&rows) {
        let index = code.module.word(index);
        code.write(mine, index, row);
    }
    barrier(code);
    let pair = [
        code.with(Op::BitwiseAnd, subgroup, (!1u32).into()),
        code.with(Op::BitwiseOr, subgroup, 1),
    ];
    let mut all = Vec::new();
    for member in pair {
        let place = place_of(code, member);
        all.extend(code.read_all(place, HALF));
    }
    barrier(code);
    let ty = code.module.intern(Op::TypeVector, 0, &[word, 2 * HALF]);
    Ok(code.join(ty, &all))
}

fn barrier(code: &mut Code) {
    let order = MemorySemantics::SEQUENTIALLY_CONSISTENT | MemorySemantics::WORKGROUP_MEMORY;
    let [scope, order] = [Scope::Workgroup as u32, order.bits()].map(|it| code.module.word(it));
    code.statement(Op::ControlBarrier, &[scope, scope, order]);
}
