//! A product as the kernel for one row takes it.

use zelith_ops::{DType, Encoding, Gemm, Indexing, Normalization, Others};

use crate::axes::Axes;
use crate::formula::Formula;
use crate::matrix::source::{DEPTH, Source};
use crate::program::Tensor;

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
    /// For any fused product, and for one row of a block format whose columns are contiguous.
    pub fn of(gemm: &Gemm, inputs: &[Tensor], output: &Tensor) -> Option<Self> {
        let (left, rank) = (&inputs[0], output.shape().len());
        let turned = Axes::keeping((0..rank - 2).chain([rank - 1, rank - 2]));
        let rights = gemm.all_right_inputs();
        let source = |right| Source::of(right, inputs, |part| turned.tensor(part));
        let weights: Vec<Source> = rights.iter().map(source).collect();
        let suits = matches!(gemm.right.encoding, Encoding::Blocks(_))
            && matches!(gemm.right.indexing, Indexing::None | Indexing::Expert)
            && left.dtype().computed_as() == DType::F32
            && matches!(left.shape(), [.., 1, (1..)])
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

    /// The result's columns that each stacked operand gives.
    pub(super) fn widths(&self) -> &[usize] {
        if self.is_gated { &self.columns[..1] } else { &self.columns }
    }

    /// Whether the plain GEMV, which has less to set up, is expected to be as fast.
    pub fn is_simple(&self) -> bool {
        matches!(self.weights[0].stored(), Source::Blocks(it) if it.is_symmetric())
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
        let (batch, last) = self.output.shape().split_at(self.output.shape().len() - 2);
        [batch.iter().product(), last[0], last[1], self.depth()]
    }
}
