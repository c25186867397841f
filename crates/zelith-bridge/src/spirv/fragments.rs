//! Single elements of a 16×16 cooperative matrix, numbered as on the cuda engine.
//!
//! There, element `e` of lane `l` lies in row `l / 4 + 8 (e / 2 % 2)` and column
//! `2 (l % 4) + e % 2 + 8 (e / 4)`. A lowered matrix has a column in each lane instead, so the
//! elements are shuffled across.

use rspirv::spirv::{BuiltIn, Op};

use super::Result;
use super::emit::Code;
use super::module::{Id, Inst};

const ELEMENTS: u32 = 8;

/// Which 8 rows an element lies in, and the column that it has in lane 0.
fn corner(element: u32) -> Result<(u32, u32)> {
    match element {
        0..ELEMENTS => Ok((element / 2 % 2 * 8, element % 2 + element / 4 * 8)),
        _ => Err(format!("a lane has no element {element} of a cooperative matrix")),
    }
}

fn shuffle(code: &mut Code, value: Id, lane: Id) -> Id {
    code.binary(Op::SubgroupShuffleINTEL, value, lane)
}

/// Stands for `OpCompositeExtract`.
pub fn extract(code: &mut Code, inst: &Inst) -> Result<Id> {
    let (matrix, (first_row, column)) = (inst.args[0], corner(inst.args[1])?);
    let lane = code.builtin(BuiltIn::SubgroupLocalInvocationId);
    let (my_row, sharer) = (code.with(Op::UDiv, lane, 4), code.with(Op::UMod, lane, 4));
    let source = code.with(Op::IMul, sharer, 2);
    let source = code.with(Op::IAdd, source, column.into());
    let mut result = code.module.literal(inst.ty, 0);
    for row in 0..8 {
        let theirs = code.op(Op::CompositeExtract, inst.ty, &[matrix, first_row + row]);
        let theirs = shuffle(code, theirs, source);
        let is_mine = code.test(Op::IEqual, my_row, row.into());
        result = code.select(is_mine, theirs, result);
    }
    Ok(result)
}

/// Stands for `OpCompositeInsert`.
pub fn insert(code: &mut Code, inst: &Inst) -> Result<Id> {
    let (first_row, column) = corner(inst.args[2])?;
    let lane = code.builtin(BuiltIn::SubgroupLocalInvocationId);
    let my_kind = code.with(Op::BitwiseAnd, lane, 0b1001);
    let is_mine = code.test(Op::IEqual, my_kind, column.into());
    let pair = code.with(Op::UDiv, lane, 2);
    let sharer = code.with(Op::UMod, pair, 4);
    let moves = (0..8).map(|row| (first_row + row, 4 * row));
    replace_rows(code, inst, is_mine, sharer, moves)
}

/// As [`insert`] for a right operand. Its element `e` of lane `l` lies in column `l / 4 + 8 (e / 4)`
/// and row `2 (l % 4) + e % 2 + 8 (e / 2 % 2)`.
pub fn insert_right(code: &mut Code, inst: &Inst) -> Result<Id> {
    let (first_row, column) = corner(inst.args[2])?;
    let (first_row, first_column) = (first_row + column % 2, column / 8 * 8);
    let lane = code.builtin(BuiltIn::SubgroupLocalInvocationId);
    let my_half = code.with(Op::BitwiseAnd, lane, 8);
    let is_mine = code.test(Op::IEqual, my_half, first_column.into());
    let line = code.with(Op::UMod, lane, 8);
    let first_sharer = code.with(Op::IMul, line, 4);
    let moves = (0..4).map(|sharer| (first_row + 2 * sharer, sharer));
    replace_rows(code, inst, is_mine, first_sharer, moves)
}

/// The matrix after an insertion. Where `is_mine` holds, each `(row, distance)` of `moves` gives that
/// row the value that lane `first_source + distance` inserts.
fn replace_rows(
    code: &mut Code,
    inst: &Inst,
    is_mine: Id,
    first_source: Id,
    moves: impl Iterator<Item = (u32, u32)>,
) -> Result<Id> {
    let (value, mut rows) = (inst.args[0], code.split(inst.args[1])?);
    for (row, distance) in moves {
        let source = code.with(Op::IAdd, first_source, distance.into());
        let (theirs, old) = (shuffle(code, value, source), &mut rows[row as usize]);
        *old = code.select(is_mine, theirs, *old);
    }
    Ok(code.join(inst.ty, &rows))
}
