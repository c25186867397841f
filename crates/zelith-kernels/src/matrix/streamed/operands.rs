//! The pairs of operands that 2D block loads can feed to matrix instructions.

use zelith_ir::{MatrixFormat, Target};
use zelith_ops::DType;

use super::matrix::{LINE_BYTES, Matrix};
use crate::matrix::engine::{LEFT, RIGHT, format_of};
use crate::matrix::product::Product;
use crate::matrix::source::{BlockSource, DEPTH, Source, UpperPlanes};
use crate::recorder::Index;

/// Which matrix of its tensor each side is.
pub(super) type Batches<'k> = [Vec<Index<'k>>; 2];

pub(super) struct Operands<'a> {
    /// For weights in a block format, the right one holds their first plane.
    pub matrices: [Matrix<'a>; 2],
    pub formats: [MatrixFormat; 2],
    pub weights: Option<&'a BlockSource>,
}

impl<'a> Operands<'a> {
    pub fn of(product: &'a Product, target: &Target) -> Option<Self> {
        let Source::Dense(left) = &product.sources[LEFT] else { return None };
        let (right, weights) = match product.sources[RIGHT].without_experts() {
            Source::Dense(right) => (right, None),
            Source::Blocks(weights) => {
                let suits = left.dtype().size() == 2 && weights.bits() > 1;
                (suits && UpperPlanes::suit(weights))
                    .then_some((&weights.planes[0], Some(weights)))?
            }
            _ => return None,
        };
        let [left_format, right_format] = product.dtypes().map(|dtype| {
            let tf32 = (dtype == DType::F32 && product.tf32).then_some(MatrixFormat::TF32);
            tf32.or(format_of(dtype)).filter(|format| target.matrix_formats.contains(format))
        });
        let right_axis = product.sources[RIGHT].grain().axis;
        Some(Self {
            matrices: [Matrix::of(left, DEPTH)?, Matrix::of(right, right_axis)?],
            formats: [left_format?, right_format?],
            weights,
        })
    }

    /// The depth of one step: a cache line of each column of the right operand.
    pub fn step(&self) -> usize {
        match self.weights {
            Some(weights) => 8 * LINE_BYTES / weights.bits(),
            None => self.stored_step(RIGHT),
        }
    }

    /// The same, in elements of one side's tensor.
    pub fn stored_step(&self, side: usize) -> usize {
        if side == LEFT { self.step() } else { LINE_BYTES / self.matrices[RIGHT].size() }
    }
}
