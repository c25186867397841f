//! A product as the kernel for a few rows takes it.

use zelith_ir::{Family, Target};
use zelith_ops::{Encoding, Gemm, Indexing, Normalization, Others};

use crate::axes::Axes;
use crate::formula::Formula;
use crate::matrix::product::FEW_ROWS;
use crate::matrix::source::{DEPTH, Source};
use crate::tensor::Tensor;

/// Up to how many rows one fused product is faster on `target` than the plain calls that it stands
/// for. It runs on the vector engines, so with XMX that is a single row.
pub fn fused_rows(target: &Target) -> usize {
    let has_engines = !target.matrix_formats.is_empty() || target.cooperative_matrix.is_some();
    if has_engines && target.family != Family::Nvidia { 1 } else { FEW_ROWS }
}

pub(crate) struct RowProduct {
    /// `[batch.., row, depth]`.
    pub(super) left: Tensor,
    /// The scales and the epsilon of its RMS norm.
    pub(super) norm: Option<(Tensor, f32)>,
    /// Each is `[batch.., column, depth]`. They are stacked, unless the second is a gate.
    pub(super) weights: Vec<Source>,
    pub(super) is_gated: bool,
    columns: Vec<usize>,
    pub(super) epilogue: Formula,
    pub(super) output: Tensor,
}

impl RowProduct {
    /// For any fused product, and for a few rows of a block format whose columns are contiguous.
    pub fn of(gemm: &Gemm, inputs: &[Tensor], output: &Tensor) -> Option<Self> {
        let (left, rank) = (&inputs[0], output.shape().len());
        let turned = Axes::keeping((0..rank - 2).chain([rank - 1, rank - 2]));
        let rights = gemm.all_right_inputs();
        let source = |right| Source::of(right, inputs, |part| turned.tensor(part));
        let weights: Vec<Source> = rights.iter().map(source).collect();
        let suits = matches!(gemm.right.encoding, Encoding::Blocks(_))
            && matches!(gemm.right.indexing, Indexing::None | Indexing::Expert)
            && left.dtype().is_float_up_to_f32()
            && matches!(left.shape(), [.., (1..=FEW_ROWS), (1..)])
            && weights[0].grain().axis == DEPTH;
        let norm = match (gemm.scales_input(), gemm.fusion.norm) {
            (Some(input), Some(Normalization::Rms { epsilon })) => {
                Some((inputs[input].clone(), epsilon))
            }
            _ => None,
        };
        (suits || gemm.is_fused()).then(|| Self {
            left: left.clone(),
            norm,
            weights,
            is_gated: matches!(gemm.fusion.others, Others::Gate(_)),
            columns: rights.iter().map(|it| inputs[it.parts.start].shape()[rank - 1]).collect(),
            epilogue: Formula::new(&gemm.epilogue, inputs),
            output: output.clone(),
        })
    }

    pub(super) fn depth(&self) -> usize {
        self.left.shape()[self.left.shape().len() - 1]
    }

    pub(super) fn batch(&self) -> &[usize] {
        &self.output.shape()[..self.output.shape().len() - 2]
    }

    pub(super) fn rows(&self) -> usize {
        self.output.shape()[self.batch().len()]
    }

    /// The rows of one work-group.
    pub(super) fn tile_rows(&self) -> usize {
        self.rows().min(FEW_ROWS)
    }

    /// How many sums each result has: the right operand's, and any gate's.
    pub(super) fn sides(&self) -> usize {
        1 + usize::from(self.is_gated)
    }

    /// The result's columns that each stacked operand gives.
    pub(super) fn widths(&self) -> &[usize] {
        if self.is_gated { &self.columns[..1] } else { &self.columns }
    }

    /// Whether this kernel is expected to beat those for plain products.
    pub fn is_preferred(&self, target: &Target) -> bool {
        // On Intel, GEMV's sweep takes such codes in as few instructions, and no local memory.
        let is_symmetric = matches!(&self.weights[0], Source::Blocks(it) if it.is_symmetric());
        self.rows() <= fused_rows(target) && (target.family == Family::Nvidia || !is_symmetric)
    }

    /// The operands' types and layouts, as far as they change the generated code.
    pub fn describe(&self) -> String {
        let weights: Vec<String> = self.weights.iter().map(Source::describe).collect();
        let norm = if self.norm.is_some() { "norm-" } else { "" };
        let joined = weights.join(if self.is_gated { "*" } else { "+" });
        format!("{norm}{} {joined}", self.left.dtype())
    }

    /// The batch, rows, columns and depth.
    pub fn extent(&self) -> [usize; 4] {
        [self.batch().iter().product(), self.rows(), self.widths().iter().sum(), self.depth()]
    }
}
