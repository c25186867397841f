//! The ratings by which `zelith-kernels` ranks the tiles of a matrix product.
//!
//! A loop's rating is the multiply-adds that it does in a clock of one core, over the 128 that
//! the core's vector engines could do. Its clocks are the root of the sum of the squares of the
//! bounds that the core's resources set, and of the instructions that each of its units issues.
//! So the busiest resource decides, and of two loops that both saturate the matrix engines, the one
//! that leaves more of the rest free comes first.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use zelith::DType;
use zelith_ir::Target;
use zelith_kernels::{Bindings, Candidate, candidates};
use zelith_ops::{Blocks, Call, Conv, ConvAxis, Encoding, Expr, Gemm, Layout, Op};
use zelith_runtime::Context;
use zelith_xe::cost::Cost;

use crate::launch::launch;
use crate::launches_of;
use crate::operations::INT4_GROUP;

/// The side of the result: a multiple of every tile's.
const SIDE: usize = 2560;
/// The difference between two depths leaves out what starting and finishing a tile cost.
const DEPTHS: [usize; 2] = [1024, 2048];
const VECTOR_FMAS_PER_CLOCK: f64 = 128.0;
/// The resources that are not a core's. The tile model counts memory by itself.
const LEFT_OUT: [&str; 2] = ["memory", "longest thread"];

/// The operands with which a loop is rated: the first of these that it takes.
#[derive(Clone, Copy)]
enum Form {
    RowMajor,
    /// Each column of the right operand is contiguous, as a linear layer's weights are.
    Linear,
    Int4,
    Convolution,
}

impl Form {
    const ALL: [Self; 4] = [Self::RowMajor, Self::Linear, Self::Int4, Self::Convolution];

    /// A call with `SIDE²` results, each a sum over `depth`.
    fn call(self, dtype: DType, depth: usize) -> Result<Call> {
        let by_row = |shape: [usize; 2]| Layout::contiguous(dtype, &shape);
        let by_column = |dtype, rows| Layout::contiguous(dtype, &[SIDE, rows]).permuted(&[1, 0]);
        let (mut gemm, mut inputs) = (Gemm::new(Expr::computed()), vec![by_row([SIDE, depth])]);
        match self {
            Self::RowMajor => inputs.push(by_row([depth, SIDE])),
            Self::Linear => inputs.push(by_column(dtype, depth)),
            Self::Int4 => {
                let blocks = Blocks::symmetric(4, INT4_GROUP).context("there is no int4")?;
                gemm.right.encoding = Encoding::Blocks(blocks);
                let scales = by_column(DType::F16, depth / INT4_GROUP);
                inputs.extend([by_column(DType::U8, depth / 2), scales]);
            }
            Self::Convolution => return Ok(convolution(dtype, depth / 4)),
        }
        Ok(Call { op: Op::Gemm(gemm), inputs, outputs: vec![by_row([SIDE, SIDE])] })
    }
}

/// A channels-last image, and filters of 2 × 2 taps.
fn convolution(dtype: DType, channels: usize) -> Call {
    let image = |len| Layout::contiguous(dtype, &[1, SIDE / 64, 64, len]).permuted(&[0, 3, 1, 2]);
    let filters = Layout::contiguous(dtype, &[2, 2, channels, SIDE]).permuted(&[3, 2, 0, 1]);
    let conv = Conv { axes: vec![ConvAxis::PLAIN; 2], groups: 1, epilogue: Expr::computed() };
    Call { op: Op::Conv(conv), inputs: vec![image(channels), filters], outputs: vec![image(SIDE)] }
}

/// The launches of one candidate, whether or not it is the default.
fn launches(
    context: &Context,
    target: &Target,
    call: &Call,
    candidate: &Candidate,
) -> Result<Vec<Cost>> {
    let (program, stream) = (candidate.generate(call, target)?, context.stream()?);
    let mut sizes = Vec::new();
    for layout in call.inputs.iter().chain(&call.outputs) {
        sizes.push(layout.required_bytes().context("an operand is too large")?);
    }
    let allocate = |&bytes: &usize| context.alloc_device::<u8>(bytes);
    let buffers =
        sizes.iter().chain(&program.scratch).map(allocate).collect::<Result<Vec<_>, _>>()?;
    let ((operands, scratch), status) = (buffers.split_at(sizes.len()), allocate(&4)?);
    let (inputs, outputs) = operands.split_at(call.inputs.len());
    let bindings = Bindings { inputs, outputs, scratch, status: Some((&status, 1)) };
    launches_of(|| {
        // SAFETY: the buffers hold the call's layouts, which is all that its kernels touch.
        unsafe { launch(context, &stream, &program, bindings) }?;
        Ok(stream.synchronize()?)
    })
}

/// The rating of each loop whose name is `wanted`. Those of the matrix engines are for `f16`, and
/// the others for `f32`.
pub fn measure(
    context: &Context,
    target: &Target,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<(String, f64)>> {
    let (mut ratings, mut seen) = (Vec::new(), BTreeSet::new());
    for (form, dtype) in Form::ALL.into_iter().flat_map(|it| [(it, DType::F16), (it, DType::F32)]) {
        let calls = [form.call(dtype, DEPTHS[0])?, form.call(dtype, DEPTHS[1])?];
        for candidate in candidates(&calls[0], target) {
            let name = candidate.name();
            // Only `block2d` has other code for a convolution than for a product.
            let key = if name.contains("block2d") { &name } else { &name["gemm".len()..] };
            let is_typical = candidate.uses_matrix_engines() == (dtype == DType::F16);
            let is_tiled = !name.contains("split") && !name.contains("windowed");
            if is_typical && is_tiled && wanted(&name) && seen.insert(key.to_owned()) {
                ratings.push((name, rate(context, target, &calls, &candidate)?));
            }
        }
    }
    Ok(ratings)
}

fn rate(
    context: &Context,
    target: &Target,
    calls: &[Call; 2],
    candidate: &Candidate,
) -> Result<f64> {
    let [shallow, deep] = calls.each_ref().map(|call| launches(context, target, call, candidate));
    let (shallow, deep) = (&shallow?[0], &deep?[0]);
    let info = context.device().info();
    let share = deep.groups.div_ceil(deep.occupancy.cores) as f64 / deep.groups as f64;
    let issued = share * (deep.instructions - shallow.instructions) as f64;
    let mut squares = (issued / f64::from(info.eus_per_core)).powi(2);
    for (resource, microseconds) in &deep.bound.resources {
        if !LEFT_OUT.contains(&resource.as_str()) {
            let added = microseconds - shallow.bound.resources[resource];
            squares += (added * f64::from(info.clock_mhz)).powi(2);
        }
    }
    let work = share * (SIDE * SIDE * (DEPTHS[1] - DEPTHS[0])) as f64;
    Ok(work / squares.sqrt() / VECTOR_FMAS_PER_CLOCK)
}
