//! Runs one call.

mod append;
mod attention;
mod compressed;
mod conv;
mod fold;
mod fused;
mod gemm;
mod normalize;
#[cfg(test)]
mod samples;
mod scan;
mod scatter;
mod select;
mod tiles;
mod wide;

use std::sync::OnceLock;

use rayon::prelude::*;
use zelith_ops::{Call, DType, Expr, Op};

use crate::formula::{Formula, Operands, Space};
use crate::lanes::with_types;
use crate::storage::spread;
use crate::{HostBuffer, Result};

/// About how many elements are worth handing to another thread.
const TASK_ELEMENTS: usize = 8192;

/// Runs `call` on buffers of any alignment, using every core.
///
/// Bytes of an output buffer that its layout does not cover are left as they are.
pub fn run_call(call: &Call, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result {
    call.validate()?;
    run_valid_call(call, inputs, outputs)
}

/// As [`run_call`], for a call that has passed [`Call::validate`], as the steps of a plan have.
/// Any other may panic.
pub fn run_valid_call(call: &Call, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result {
    let input_sizes: Vec<usize> = inputs.iter().map(|buffer| buffer.len()).collect();
    let output_sizes: Vec<usize> = outputs.iter().map(|buffer| buffer.len()).collect();
    call.validate_buffers(&input_sizes, &output_sizes)?;
    if call.outputs[0].elements() == 0 {
        return Ok(());
    }
    if let Some(stages) = call.stages() {
        return fused::run(&stages, inputs, outputs[0]);
    }
    // Operations write consecutive elements; an output with other strides is staged.
    let mut staged = Vec::new();
    for layout in &call.outputs {
        let bytes = layout.packed_bytes();
        staged.push((!layout.is_contiguous()).then(|| HostBuffer::zeroed(bytes)).transpose()?);
    }
    let targets = call.outputs.iter().zip(&mut *outputs).zip(&mut staged);
    let targets = targets.map(|((layout, buffer), staged)| {
        let size = layout.dtype.size();
        let bytes = match staged {
            Some(staged) => &mut **staged,
            None => &mut buffer[layout.offset * size..][..layout.elements() * size],
        };
        Target { dtype: layout.dtype, shape: &layout.shape, bytes }
    });
    let operands = Operands { layouts: &call.inputs, buffers: inputs, failure: OnceLock::new() };
    dispatch(&call.op, &operands, targets.collect())?;
    for ((layout, buffer), staged) in call.outputs.iter().zip(outputs).zip(staged) {
        staged.inspect(|elements| spread(elements, layout, buffer));
    }
    operands.failure.into_inner().map_or(Ok(()), Err)
}

/// A row-major output with at least one element.
struct Target<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a mut [u8],
}

impl Target<'_> {
    /// Pieces of `len` elements for threads to fill, each with its first flat position.
    fn tasks(&mut self, len: usize) -> impl IndexedParallelIterator<Item = (usize, &mut [u8])> {
        let pieces = self.bytes.par_chunks_mut(len * self.dtype.size());
        pieces.enumerate().map(move |(index, piece)| (index * len, piece))
    }
}

/// How many rows of `len` elements make one task.
fn rows_per_task(len: usize) -> usize {
    (TASK_ELEMENTS / len.max(1)).max(1)
}

fn dispatch(op: &Op, operands: &Operands, mut targets: Vec<Target>) -> Result {
    let target = targets.remove(0);
    match op {
        Op::Map(value) => map(value, operands, target),
        Op::Reduce(reduce) => fold::reduce(reduce, operands, target),
        Op::Normalize(normalize) => normalize::normalize(normalize, operands, target)?,
        &Op::Scan { combine, exclusive } => scan::scan(combine, exclusive, operands, target),
        &Op::TopK { largest } => select::top_k(largest, operands, target, targets.remove(0))?,
        &Op::Scatter(combine) => scatter::scatter(combine, operands, target),
        Op::Gemm(gemm) => gemm::gemm(gemm, operands, target)?,
        Op::Conv(conv) => conv::conv(conv, operands, target)?,
        Op::Append(append) => append::append(append, operands, target, targets)?,
        Op::Attention(attention) => {
            let lane = operands.layouts[0].dtype.computed_as();
            with_types!(lane, T => attention::attention::<T>(attention, operands, target); F32: f32; f64)?
        }
    }
    Ok(())
}

fn map(value: &Expr, operands: &Operands, mut target: Target) {
    let (formula, dtype) =
        (Formula::value(value, operands, &Space::row_major(target.shape)), target.dtype);
    target.tasks(TASK_ELEMENTS).for_each_init(
        || formula.evaluator(),
        |evaluator, (start, out)| evaluator.write::<f32>(start, &[], dtype, out),
    );
}
