//! The matrix product across a sub-group that both matrix extensions come down to.

use rspirv::spirv::{Capability, Op, OpenclStd100Op, Scope};

use super::emit::Code;
use super::module::Id;

/// Adds A·B to `sums`, which are this lane's columns of the result, row after row.
///
/// A row of A lies in `min(depth, lanes)` neighbouring lanes, each with the same number of its
/// elements, and the next row follows in the next lanes or at the next indices of `a`. The loop
/// visits those lanes in turn. `rows_of_b(code, turn)` gives this lane's columns of the rows of B
/// that go with the elements of that turn, row after row.
pub fn multiply(
    code: &mut Code,
    depth: u32,
    lanes: u32,
    a: &[Id],
    sums: &mut [Id],
    rows_of_b: impl FnOnce(&mut Code, Id) -> Vec<Id>,
) {
    code.module.require(Capability::Groups);
    let ty = code.module.type_of(sums[0]);
    let is_float = ty == code.module.float(32);
    let (library, scope) =
        (code.module.standard_library(), code.module.word(Scope::Subgroup as u32));
    let turns = depth.min(lanes);
    code.repeat(turns, sums, |code, turn, sums| {
        let b = rows_of_b(code, turn);
        let columns = b.len() / (depth / turns) as usize;
        for (row, sums) in (0..).zip(sums.chunks_mut(columns)) {
            let lane = code.with(Op::IAdd, turn, (row * depth % lanes).into());
            for (&element, b_row) in
                a[(row * depth / lanes) as usize..].iter().zip(b.chunks(columns))
            {
                let left = code.op(Op::GroupBroadcast, ty, &[scope, element, lane]);
                for (sum, &right) in sums.iter_mut().zip(b_row) {
                    *sum = if is_float {
                        code.op(
                            Op::ExtInst,
                            ty,
                            &[library, OpenclStd100Op::fma as u32, left, right, *sum],
                        )
                    } else {
                        let product = code.binary(Op::IMul, left, right);
                        code.binary(Op::IAdd, *sum, product)
                    };
                }
            }
        }
    });
}
