//! A tensor of floats that is held as codes, and the operations that need not expand it.
//!
//! Blocks hold an `f32` minimum beside each scale, unless they are symmetric, of 4 or 8 bits and a
//! multiple of 32 long. `MatMulBnb4`, and `MatMulNBits` with `g_idx`, expand their weights in each
//! run.

use zelith_graph::{BinaryOp, BlockFormat, DType, Graph, Operand, Point, Value, Var};

use crate::error::{Result, invalid, require};
use crate::narrow::NarrowType;
use crate::packed::{Stored, permuted};

/// `(code - zero) · scale`. The zero points and the scales have as many axes as the codes.
pub struct Quantized {
    pub codes: Stored,
    pub scale: Value,
    pub zero: Zero,
    /// How many neighbours along each axis share a scale, where the scales vary along it.
    pub spans: Vec<usize>,
}

#[derive(Clone)]
pub enum Zero {
    Uniform(i64),
    /// In the shape of the scales.
    Table(Stored),
}

impl Quantized {
    pub fn shape(&self) -> &[usize] {
        self.codes.shape()
    }

    pub fn varies_along(&self, axis: usize) -> bool {
        self.scale.shape()[axis] != 1
    }

    /// `order` is a permutation of its axes.
    pub fn permuted(&self, g: &Graph, order: &[usize]) -> Result<Self> {
        Ok(Self {
            codes: self.codes.permuted(g, order)?,
            scale: permuted(g, &self.scale, order)?,
            zero: match &self.zero {
                Zero::Table(table) => Zero::Table(table.permuted(g, order)?),
                uniform => uniform.clone(),
            },
            spans: order.iter().map(|&axis| self.spans[axis]).collect(),
        })
    }

    fn zero_of<'p>(&self, at: &'p Point<'p>, group: &[Var<'p>]) -> Var<'p> {
        match &self.zero {
            Zero::Uniform(zero) => at.integer(DType::F32, *zero),
            Zero::Table(table) => table.get(at, group, DType::F32),
        }
    }

    /// The code at `index`, with the zero point and the scale at `group`.
    pub fn in_group<'p>(&self, at: &'p Point<'p>, index: &[Var<'p>], group: &[Var<'p>]) -> Var<'p> {
        let steps = self.codes.get(at, index, DType::F32) - self.zero_of(at, group);
        steps * at.lookup(&self.scale, group)
    }

    fn element<'p>(&self, at: &'p Point<'p>, index: &[Var<'p>]) -> Var<'p> {
        let group = (0..index.len()).map(|axis| match self.varies_along(axis) {
            true => index[axis] / self.spans[axis],
            false => at.integer(DType::I32, 0),
        });
        self.in_group(at, index, &group.collect::<Vec<_>>())
    }

    /// As [`Graph::gather`]. Only what is picked is expanded.
    pub fn gather(&self, g: &Graph, indices: &Value, axis: usize) -> Result<Value> {
        check_indices(indices)?;
        g.gather_from(self.scale.dtype(), self.shape(), indices, axis, |at, index| {
            self.element(at, index)
        })
    }

    /// As [`gather`](Self::gather), but an index out of range picks zeros.
    pub fn gather_or_zeros(&self, g: &Graph, indices: &Value, axis: usize) -> Result<Value> {
        check_indices(indices)?;
        let (len, (shape, aligned)) =
            (self.shape()[axis], g.gather_shape(self.shape(), indices, axis)?);
        g.map(self.scale.dtype(), &shape, |at| {
            let given = at.read(&aligned);
            let counted = given.less(0).select(given + len, given);
            let (mut index, is_inside) = (at.positions(), counted.is_within(len));
            let chosen = is_inside.select(counted, 0).cast(DType::I32);
            index.splice(axis..axis + indices.rank(), [chosen]);
            is_inside.select(self.element(at, &index), 0)
        })
    }

    /// How many neighbours in a row of weights `[n, k]` share a scale.
    fn group(&self) -> usize {
        if self.varies_along(1) { self.spans[1] } else { self.shape()[1] }
    }

    fn kind(&self) -> Result<NarrowType> {
        self.codes.kind().ok_or_else(|| invalid!("its codes are not integers of up to 8 bits"))
    }

    /// Whether it is weights `[n, k]` that a [`BlockFormat`] can hold.
    pub fn fits_block_format(&self) -> bool {
        let &[outputs, depth] = self.shape() else { return false };
        outputs * depth > 0
            && self.group().is_multiple_of(16)
            && depth.is_multiple_of(self.group())
            && (!self.varies_along(0) || self.spans[0] == 1)
    }

    /// The codes of weights `[n, k]` as a [`BlockFormat`] has them: unsigned, and packed along `k`.
    /// Those of a constant are packed once, when the weights are loaded.
    pub fn packed_by_rows(&self, g: &Graph) -> Result<Value> {
        let (kind, shape) = (self.kind()?, self.shape());
        g.map(DType::U8, &[shape[0], shape[1] / kind.per_byte()], |at| {
            let mut byte = at.integer(DType::I32, 0);
            for part in 0..kind.per_byte() {
                let index = [at.position(0), at.position(1) * kind.per_byte() + part];
                let code = self.codes.get(at, &index, DType::I32) - kind.least();
                byte = byte | code.binary(BinaryOp::ShiftLeft, part * kind.bits);
            }
            byte
        })
    }

    /// `x` times the transpose of weights `[n, k]`, whose [packed codes](Self::packed_by_rows) are
    /// `bytes`. The product's kernel expands them.
    pub fn linear(&self, g: &Graph, x: &Value, bytes: &Value) -> Result<Value> {
        let (kind, group) = (self.kind()?, self.group());
        let groups = [self.shape()[0], self.shape()[1] / group];
        let mut parts = vec![bytes.clone(), g.broadcast(&self.scale, &groups)?];
        let is_centred =
            matches!(self.zero, Zero::Uniform(zero) if zero - kind.least() == kind.middle());
        let format = match (kind.bits, is_centred && group.is_multiple_of(32)) {
            (4, true) => BlockFormat::int4(group),
            (8, true) => BlockFormat::int8(group),
            (bits, _) => {
                let minima = g.map(DType::F32, self.scale.shape(), |at| {
                    let zero = self.zero_of(at, &at.positions());
                    (zero.like(kind.least()) - zero) * at.read(&self.scale)
                })?;
                parts.push(g.broadcast(&minima, &groups)?);
                BlockFormat::with_minima(bits, group)?
            }
        };
        g.linear_with(x, &Operand::blocks(format, &parts))
    }
}

fn check_indices(indices: &Value) -> Result {
    require!(!indices.dtype().is_float(), "indices cannot be {}", indices.dtype());
    Ok(())
}
