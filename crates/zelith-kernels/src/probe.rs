//! Small stand-ins for real calls, which reach the same code on a new device.

use zelith_ops::{Attention, BinaryOp, Call, Conv, DType, Expr, Gemm, Layout, Op, Term, Weights};

/// Sizes that agree modulo this have the same alignments.
const PERIOD: usize = 64;

/// A length just past `least` that is as divisible as `len`, with `unit` still dividing it.
fn shortened(len: usize, least: usize, unit: usize) -> usize {
    least.next_multiple_of(unit.max(PERIOD)) + if unit > PERIOD { 0 } else { len % PERIOD }
}

/// A layout of another shape, with its axes in the same order and its lines aligned as they were.
fn resized(old: &Layout, shape: &[usize]) -> Layout {
    let mut order: Vec<usize> = (0..shape.len()).rev().collect();
    order.sort_by_key(|&axis| (old.shape[axis] == 1, old.strides[axis].unsigned_abs()));
    let (mut strides, mut extent) = (vec![0; shape.len()], 1);
    for axis in order {
        let stride = old.strides[axis].unsigned_abs();
        if stride > 0 || old.shape[axis] == 1 {
            let padded = extent + (stride % PERIOD + PERIOD - extent % PERIOD) % PERIOD;
            strides[axis] = padded as isize;
            extent = padded * shape[axis];
        }
    }
    Layout { dtype: old.dtype, shape: shape.to_vec(), strides, offset: old.offset % PERIOD }
}

/// A call that stores its sums whole, with a bias added along `axis`.
fn with_bias(
    mut inputs: Vec<Layout>,
    output: Layout,
    axis: usize,
    op: impl FnOnce(Expr) -> Op,
) -> Call {
    let dtype = inputs[0].dtype.accumulated_as();
    let strides = (0..output.rank()).map(|other| isize::from(other == axis)).collect();
    let mut epilogue = Expr::default();
    let (sum, bias) = (epilogue.push(Term::Computed), epilogue.push(Term::Input(inputs.len())));
    epilogue.push(Term::Binary(BinaryOp::Add, sum, bias));
    inputs.push(Layout { dtype, shape: output.shape.clone(), strides, offset: 0 });
    Call { op: op(epilogue), inputs, outputs: vec![Layout { dtype, ..output }] }
}

/// `rows` is `None` where the short side of the result must stay as it is.
pub(crate) fn gemm(
    call: &Call,
    gemm: &Gemm,
    (rows, columns, depth): (Option<usize>, usize, usize),
) -> Call {
    let (shape, first) = (&call.outputs[0].shape, call.outputs[0].rank() - 2);
    let (shorter, longest) = (shape[first].min(shape[first + 1]), rows.unwrap_or(0).max(columns));
    let [m, n] = [shape[first], shape[first + 1]].map(|len| match rows {
        None if len == shorter => len,
        _ => shortened(len, longest, 1),
    });
    let (unit, stored) = match gemm.weights {
        Weights::Dense => (1, vec![1]),
        Weights::Sparse => (4, vec![2, 8]),
        Weights::Quantized { bits, group } => {
            (group.next_multiple_of(PERIOD).max(2 * group), vec![8 / bits, group])
        }
    };
    let group = stored.last().copied().unwrap_or(1);
    let k = shortened(call.inputs[0].shape[first + 1], depth, unit);
    let k = if matches!(gemm.weights, Weights::Quantized { .. }) {
        k.next_multiple_of(group)
    } else {
        k
    };
    let matrix = |layout: &Layout, rows, columns| {
        resized(layout, &[vec![1; first], vec![rows, columns]].concat())
    };
    let mut inputs = vec![matrix(&call.inputs[0], m, k)];
    inputs.extend(
        stored
            .iter()
            .zip(&call.inputs[1..])
            .map(|(&per_row, layout)| matrix(layout, k.div_ceil(per_row), n)),
    );
    with_bias(inputs, matrix(&call.outputs[0], m, n), first + 1, |epilogue| {
        let mut gemm = gemm.clone();
        gemm.epilogue = epilogue;
        Op::Gemm(gemm)
    })
}

pub(crate) fn conv(call: &Call, conv: &Conv, filters: usize, depth: usize) -> Call {
    let (images, filter) = (&call.inputs[0], &call.inputs[1]);
    let [height, width] = [filter.shape[2], filter.shape[3]].map(|len| len.clamp(1, 7));
    let channels = shortened(filter.shape[1], depth / (height * width), 1) % (4 * PERIOD) + 8;
    let [y, x] = [0, 1].map(|axis| 12 * conv.stride[axis].min(4));
    let inputs = vec![
        Layout::contiguous(images.dtype, &[2, channels, y, x]),
        Layout::contiguous(filter.dtype, &[filters, channels, height, width]),
    ];
    let output = Layout::contiguous(DType::F32, &[2, filters, 11, 12]);
    with_bias(inputs, output, 1, |epilogue| Op::Conv(Conv { groups: 1, epilogue, ..conv.clone() }))
}

/// `rows` is `None` where the queries must stay as few as they are.
pub(crate) fn attention(call: &Call, op: &Attention, rows: Option<usize>) -> Call {
    let [queries, keys] = [0, 1].map(|i| call.inputs[i].shape[2]);
    let (queries, keys) =
        (rows.map_or(queries, |rows| shortened(queries, rows, 1)), shortened(keys, 128, 1));
    let [depth, columns] = [0, 2].map(|i| call.inputs[i].shape[3].min(256));
    let shapes =
        [[1, 2, queries, depth], [1, 1, keys, depth], [1, 1, keys, columns], [1, 2, queries, keys]];
    let inputs =
        call.inputs.iter().zip(shapes).map(|(layout, shape)| resized(layout, &shape)).collect();
    let op = Attention {
        scale: (depth as f32).sqrt().recip(),
        causal: op.causal.map(|_| (keys / 2) as isize),
        ..*op
    };
    let output = Layout::contiguous(DType::F32, &[1, 2, queries, columns]);
    Call { op: Op::Attention(op), inputs, outputs: vec![output] }
}
