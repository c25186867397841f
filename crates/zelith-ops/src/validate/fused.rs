//! Checks a fused product: first as far as its stages need, and then each of those.

use crate::error::{Result, require};
use crate::{Call, DType, Encoding, Gemm, Indexing, Normalization, Others};

pub(super) fn check(call: &Call, gemm: &Gemm) -> Result {
    let (inputs, output) = (&call.inputs, &call.outputs[0]);
    require!(
        inputs.len() >= gemm.operand_count(),
        "this product has {} operands, not {}",
        gemm.operand_count(),
        inputs.len()
    );
    let (left, rank) = (&inputs[0], output.rank());
    require!(
        left.dtype.is_float_up_to_f32(),
        "a fused product takes floats up to f32, not {}",
        left.dtype
    );
    require!(left.shape.last() != Some(&0), "a fused product needs at least one input");
    let mut widths = Vec::new();
    for right in gemm.all_right_inputs() {
        let (first, encoding) = (&inputs[right.parts.start], right.operand.encoding);
        require!(
            rank >= 2 && left.rank() == rank && first.rank() == rank,
            "cannot multiply {:?} by {:?} into {:?}",
            left.shape,
            first.shape,
            output.shape
        );
        require!(
            encoding != Encoding::Sparse
                && (encoding != Encoding::Dense || first.dtype.is_float_up_to_f32())
                && matches!(right.operand.indexing, Indexing::None | Indexing::Expert),
            "a fused product takes floats up to f32 or a block format, and all of their rows"
        );
        widths.push(first.shape[rank - 1]);
    }
    let columns = output.shape[rank - 1];
    let fills = !widths.contains(&0)
        && match gemm.fusion.others {
            Others::Gate(_) => widths == [columns; 2],
            _ => widths.iter().sum::<usize>() == columns,
        };
    require!(fills, "weights of {widths:?} columns do not give {columns}");
    if let Some(scales) = gemm.scales_input().map(|input| &inputs[input]) {
        require!(
            matches!(gemm.fusion.norm, Some(Normalization::Rms { .. }))
                && scales.dtype.is_float_up_to_f32()
                && scales.shape == left.shape[rank - 1..],
            "a product's norm is an RMS norm with a float for each of {} inputs, not {} {:?}",
            left.shape[rank - 1],
            scales.dtype,
            scales.shape
        );
    }
    call.formula(&gemm.epilogue, &output.shape, Some(DType::F32))?;
    call.stages().iter().flatten().try_for_each(|stage| stage.call.validate())
}
