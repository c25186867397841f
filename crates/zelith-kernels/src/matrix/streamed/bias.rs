//! A bias as the sums' first value, which spares an addition for each element of the result.

use zelith_ir::Value;
use zelith_ops::{BinaryOp, Term};

use crate::matrix::assignment::Assignment;
use crate::matrix::product::Product;
use crate::recorder::{Index, Recorder};
use crate::tensor::Tensor;

/// An input of the epilogue with one value for each column.
pub(super) struct Bias(Tensor);

impl Bias {
    /// If all that the epilogue does with a sum is to add a bias first, takes that addition out.
    pub fn take(product: &mut Product) -> Option<Self> {
        let (epilogue, rows_axis) = (&mut product.sink.epilogue, product.batch.len());
        let terms = &epilogue.expr.terms;
        let uses_sum = |term: &Term| term.operands().any(|id| terms[id.index()] == Term::Computed);
        let users: Vec<usize> = (0..terms.len()).filter(|&i| uses_sum(&terms[i])).collect();
        let &[user] = users.as_slice() else { return None };
        let Term::Binary(BinaryOp::Add, a, b) = terms[user] else { return None };
        let ((Term::Computed, &Term::Input(input)) | (&Term::Input(input), Term::Computed)) =
            (&terms[a.index()], &terms[b.index()])
        else {
            return None;
        };
        let (bias, is_last) = (&epilogue.tensors[input], terms.last() == Some(&Term::Computed));
        if is_last || bias.shape().len() != rows_axis + 2 || bias.layout.strides[rows_axis] != 0 {
            return None;
        }
        epilogue.expr.terms[user] = Term::Computed;
        Some(Self(bias.clone()))
    }

    /// Its value for each of `columns`, which may lie past the last.
    pub fn read<'k>(
        &self,
        k: &'k Recorder,
        tile: &Assignment<'k>,
        columns: &[Index<'k>],
    ) -> Vec<Value<'k>> {
        let (view, last) = (k.reading(&self.0), k.size(self.0.shape()[tile.batch.len() + 1] - 1));
        let read = |column: &Index<'k>| {
            view.load(&[tile.batch.as_slice(), &[k.fixed(0), column.min(last)]].concat(), 1)[0]
        };
        columns.iter().map(read).collect()
    }
}
