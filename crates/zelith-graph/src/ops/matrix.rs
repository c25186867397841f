//! Matrix products.

use zelith_ops::{DType, Encoding, Expr, Gemm, Op};

use super::broadcast_shape;
use crate::error::invalid;
use crate::{Graph, Result, Value};

/// The type of a product: bytes give `i32`, and floats keep theirs.
pub(super) fn product_type(operand: DType) -> DType {
    if operand.is_float() { operand } else { operand.accumulated_as() }
}

impl Graph {
    /// The matrix product, as NumPy's: leading axes broadcast, and a vector counts as one row on
    /// the left or one column on the right.
    ///
    /// Floats are summed in at least `f32`. `i8` and `u8` may be mixed, and give `i32`.
    pub fn matmul(&self, a: &Value, b: &Value) -> Result<Value> {
        let mismatch = || invalid!("cannot multiply {:?} by {:?}", a.shape(), b.shape());
        let depth = b.shape().get(b.rank().saturating_sub(2));
        if a.rank() == 0 || a.shape().last() != depth {
            return Err(mismatch());
        }
        if b.rank() == 1 {
            return self.squeeze(&self.matmul(a, &self.unsqueeze(b, &[1])?)?, &[-1]);
        }
        if a.rank() == 1 {
            return self.squeeze(&self.matmul(&self.unsqueeze(a, &[0])?, b)?, &[-2]);
        }
        let ((left, &[m, k]), (right, &[_, n])) = (matrix_axes(a)?, matrix_axes(b)?);
        let batch = broadcast_shape(&[left, right]).map_err(|_| mismatch())?;
        let is_byte = |x: &Value| matches!(x.dtype(), DType::I8 | DType::U8);
        if !(a.dtype().is_float() || is_byte(a) && is_byte(b)) {
            // No matrix engine takes wide integers.
            let (rows, columns) =
                (self.unsqueeze(a, &[-2])?, self.unsqueeze(&self.transpose(b, -1, -2)?, &[-3])?);
            return self.squeeze(&self.sum(&self.mul(&rows, &columns)?, &[-1])?, &[-1]);
        }
        let shape = [&batch[..], &[m, n]].concat();
        if b.rank() == 2 {
            return self.product_by_matrix(Encoding::Dense, a, &[b], n);
        }
        let a = self.broadcast(a, &[&batch[..], &[m, k]].concat())?;
        let b = self.broadcast(b, &[&batch[..], &[k, n]].concat())?;
        let node = self.node(Op::Gemm(Gemm::new(Expr::default())), &[&a, &b], None)?;
        self.add_one(node, product_type(a.dtype()), &shape)
    }

    /// `[.., k]` times one matrix of `n` columns, as a single product over all the rows.
    pub(super) fn product_by_matrix(
        &self,
        encoding: Encoding,
        a: &Value,
        right: &[&Value],
        n: usize,
    ) -> Result<Value> {
        let mut gemm = Gemm::new(Expr::default());
        gemm.right.encoding = encoding;
        self.product_as(gemm, a, right, n)
    }

    /// As [`Graph::product_by_matrix`], for any `gemm` that has no index.
    pub(super) fn product_as(
        &self,
        gemm: Gemm,
        a: &Value,
        right: &[&Value],
        n: usize,
    ) -> Result<Value> {
        let (&k, rows) =
            a.shape().split_last().ok_or_else(|| invalid!("a scalar is not a matrix"))?;
        let flat = self.reshape(a, &[rows.iter().product(), k])?;
        let node = self.node(Op::Gemm(gemm), &[&[&flat], right].concat(), None)?;
        let product = self.add_one(node, product_type(a.dtype()), &[flat.shape()[0], n])?;
        self.reshape(&product, &[rows, &[n]].concat())
    }

    /// `x · weightsᵀ + bias`, for weights stored `[outputs, inputs]` as PyTorch stores them.
    pub fn linear(&self, x: &Value, weights: &Value, bias: Option<&Value>) -> Result<Value> {
        let product = self.matmul(x, &self.transpose(weights, -1, -2)?)?;
        bias.map_or_else(|| Ok(product.clone()), |bias| self.add(&product, bias))
    }
}

/// The batch axes, and the last two.
fn matrix_axes(x: &Value) -> Result<(&[usize], &[usize; 2])> {
    x.shape().split_last_chunk().ok_or_else(|| invalid!("{:?} is not a matrix", x.shape()))
}
