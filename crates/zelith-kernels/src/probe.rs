//! Small stand-ins for real calls, which reach the same code on a new device.

use zelith_ops::{
    Attention, BinaryOp, Call, Conv, DType, Encoding, Expr, Gemm, Layout, Op, OperandInputs,
    Others, Term, TermId,
};

use crate::matrix::{ConvMethod, FEW_ROWS, LARGEST_TILE, Method, decode};

/// Sizes that agree modulo this have the same alignments.
const PERIOD: usize = 64;
/// The experts or pages of a pool.
const POOL: usize = 3;

/// A length just past `least` that is as divisible as `len`, with `unit` still dividing it.
pub(crate) fn shortened(len: usize, least: usize, unit: usize) -> usize {
    least.next_multiple_of(unit.max(PERIOD)) + if unit > PERIOD { 0 } else { len % PERIOD }
}

/// A layout of another shape, with its axes in the same order and its lines aligned as they were.
pub(crate) fn resized(old: &Layout, shape: &[usize]) -> Layout {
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

fn matrices(layout: &Layout, batch: &[usize], size: [usize; 2]) -> Layout {
    resized(layout, &[batch, &size].concat())
}

/// The inputs of a product's right operand, at another size.
fn right_operand(
    call: &Call,
    right: &OperandInputs,
    batch: &[usize],
    [depth, columns]: [usize; 2],
) -> Vec<Layout> {
    let outer = if right.index.is_some() { &[POOL] } else { batch };
    let parts = right.operand.encoding.parts().into_iter().zip(&call.inputs[right.parts.clone()]);
    let parts = parts.map(|(part, it)| matrices(it, outer, [depth.div_ceil(part.span), columns]));
    let indices = right.index.into_iter().chain(right.counts);
    parts.chain(indices.map(|input| resized(&call.inputs[input], batch))).collect()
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

/// Where the method's rows are part of its kernel, the short side of the result stays as it is.
pub(crate) fn gemm(call: &Call, gemm: &Gemm, method: &Method) -> Call {
    let ((rows, columns, depth), period) = (method.probe_size(), method.depth_period());
    let (shape, first) = (&call.outputs[0].shape, call.outputs[0].rank() - 2);
    let (shorter, longest) = (shape[first].min(shape[first + 1]), rows.unwrap_or(0).max(columns));
    let [m, n] = [shape[first], shape[first + 1]].map(|len| match rows {
        None if len == shorter => len,
        _ => shortened(len, longest, 1),
    });
    let (right, depth_now) = (gemm.right_inputs(), call.inputs[0].shape[first + 1]);
    let (encoding, block) = (gemm.right.encoding, gemm.right.encoding.block_len());
    let unit = match encoding {
        Encoding::Blocks(_) => block.next_multiple_of(PERIOD).max(2 * block),
        _ => block,
    };
    let least = shortened(depth_now, depth, unit).next_multiple_of(block);
    let mut depths = (least..).step_by(block).take(period);
    let k = depths.find(|k| k % period == depth_now % period).unwrap_or(least);
    let batch = vec![1; first];
    let mut inputs = vec![matrices(&call.inputs[0], &batch, [m, k])];
    inputs.extend(right_operand(call, &right, &batch, [k, n]));
    with_bias(inputs, matrices(&call.outputs[0], &batch, [m, n]), first + 1, |epilogue| {
        let mut gemm = gemm.clone();
        gemm.epilogue = epilogue;
        Op::Gemm(gemm)
    })
}

/// For the kernel of a few rows, whose code depends on the depth, so that stays as it is.
pub(crate) fn few_rows(call: &Call, gemm: &Gemm) -> Call {
    let first = call.outputs[0].rank() - 2;
    let (depth, rows) =
        (call.inputs[0].shape[first + 1], call.inputs[0].shape[first].min(FEW_ROWS + 1));
    // An axis of length 1 leaves no code behind.
    let batch = Vec::from_iter(call.outputs[0].shape[..first].iter().map(|&len| len.min(2)));
    let mut inputs = vec![matrices(&call.inputs[0], &batch, [rows, depth])];
    let mut widths = Vec::new();
    for right in gemm.all_right_inputs() {
        let columns = shortened(call.inputs[right.parts.start].shape[first + 1], 1, 1);
        inputs.extend(right_operand(call, &right, &batch, [depth, columns]));
        widths.push(columns);
    }
    inputs.extend(gemm.scales_input().map(|scales| call.inputs[scales].clone()));
    let is_gated = matches!(gemm.fusion.others, Others::Gate(_));
    let columns = if is_gated { widths[0] } else { widths.iter().sum() };
    with_bias(
        inputs,
        matrices(&call.outputs[0], &batch, [rows, columns]),
        first + 1,
        |mut epilogue| {
            if is_gated {
                let biased = TermId(epilogue.terms.len() as u32 - 1);
                let gate = epilogue.push(Term::Gate);
                epilogue.push(Term::Binary(BinaryOp::Sub, biased, gate));
            }
            let mut gemm = gemm.clone();
            gemm.epilogue = epilogue;
            Op::Gemm(gemm)
        },
    )
}

/// A small call like `call` that reaches all of the method's code.
pub(crate) fn conv(call: &Call, conv: &Conv, method: &ConvMethod) -> Call {
    match method {
        ConvMethod::Gathered(method) => {
            let (rows, columns, depth) = method.probe_size();
            let has_rows_of_pixels = call.outputs[0].strides[1] == 1;
            let filters = rows.map(|rows| if has_rows_of_pixels { columns } else { rows });
            one_group(call, conv, filters, depth)
        }
        ConvMethod::Depthwise => depthwise(call, conv),
        ConvMethod::Windowed => {
            let has_many_filters = call.inputs[1].shape[0] / conv.groups > FEW_ROWS;
            one_group(call, conv, has_many_filters.then_some(1), 0)
        }
    }
}

/// One group with more than `filters` filters, or as few as it has for `None`.
fn one_group(call: &Call, conv: &Conv, filters: Option<usize>, depth: usize) -> Call {
    let filter = &call.inputs[1].shape;
    let (count, taps) = (filter[0] / conv.groups, window(call).iter().product::<usize>());
    let count = match filters {
        Some(least) => shortened(count, least, 1),
        None => count.min(FEW_ROWS),
    };
    let channels = shortened(filter[1], (depth / taps).clamp(1, 4 * PERIOD), 1);
    small_conv(call, Conv { groups: 1, ..conv.clone() }, [count, channels])
}

fn depthwise(call: &Call, conv: &Conv) -> Call {
    let multiplier = (call.inputs[1].shape[0] / conv.groups).min(FEW_ROWS);
    let groups = shortened(conv.groups, 1, 1);
    small_conv(call, Conv { groups, ..conv.clone() }, [groups * multiplier, 1])
}

/// The taps along each axis of a probe's filters.
fn window(call: &Call) -> Vec<usize> {
    let taps = &call.inputs[1].shape[2..];
    taps.iter().map(|&len| len.clamp(1, if taps.len() == 2 { 7 } else { 3 })).collect()
}

/// Two images with over 256 outputs between them, and `filters` that start with these two lengths.
fn small_conv(call: &Call, conv: Conv, filters: [usize; 2]) -> Call {
    let pixels: &[usize] = if conv.axes.len() == 2 { &[11, 12] } else { &[3, 4, 12] };
    let lengths = pixels.iter().zip(&conv.axes).map(|(len, axis)| (len + 1) * axis.stride.min(4));
    let images: Vec<_> = [2, filters[1] * conv.groups].into_iter().chain(lengths).collect();
    let inputs = vec![
        dense_like(&call.inputs[0], &images),
        dense_like(&call.inputs[1], &[&filters[..], &window(call)].concat()),
    ];
    let output = dense_like(&call.outputs[0], &[&[2, filters[0]], pixels].concat());
    with_bias(inputs, output, 1, |epilogue| Op::Conv(Conv { epilogue, ..conv }))
}

/// A convolution's operand with no gaps: channels last, filters last or row-major, as `old` is.
fn dense_like(old: &Layout, shape: &[usize]) -> Layout {
    let (is_innermost, spatial) = (|axis: usize| old.strides[axis] == 1, 2..shape.len());
    let order: Vec<usize> = if is_innermost(0) && old.shape[0] > 1 {
        spatial.chain([1, 0]).collect()
    } else if is_innermost(1) {
        [0].into_iter().chain(spatial).chain([1]).collect()
    } else {
        (0..shape.len()).collect()
    };
    let (mut layout, mut stride) = (Layout::contiguous(old.dtype, shape), 1);
    for axis in order.into_iter().rev() {
        layout.strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    layout
}

/// Two heads of at least `rows` queries.
pub(crate) fn attention(call: &Call, op: &Attention, rows: usize) -> Call {
    let queries = shortened(call.inputs[0].shape[2], rows, 1);
    // Under a length the queries are the last tokens.
    small_attention(call, op, [2, queries, if op.has_lengths { queries.max(128) } else { 128 }])
}

/// As few queries as it has, and as many heads for each key.
pub(crate) fn decoding(call: &Call, op: &Attention, keys: usize) -> Call {
    let (queries, key_heads) = (&call.inputs[0].shape, call.inputs[1].shape[1]);
    small_attention(call, op, [queries[1] / key_heads, queries[2], keys])
}

/// One key head with at least so many keys. Each bound that the call has cuts through them.
fn small_attention(call: &Call, op: &Attention, [heads, queries, keys]: [usize; 3]) -> Call {
    let keys = shortened(op.key_inputs().tokens(&call.inputs), keys, 1);
    // The decoding kernel's code depends on the head's size, so any that it takes stays whole.
    let cut = |len: usize, encoding: Encoding| {
        len.min(decode::MAX_HEAD_SIZE.next_multiple_of(encoding.block_len()))
    };
    let depth = cut(call.inputs[0].shape[3], op.keys.encoding);
    let columns = cut(call.outputs[0].shape[3], op.values.encoding);
    let mut inputs = vec![resized(&call.inputs[0], &[1, heads, queries, depth])];
    inputs.extend(one_head(call, &op.key_inputs(), keys, depth));
    inputs.extend(one_head(call, &op.value_inputs(), keys, columns));
    inputs.extend(op.sinks_input().map(|sinks| resized(&call.inputs[sinks], &[1, heads])));
    inputs.extend(op.lengths_input().map(|lengths| resized(&call.inputs[lengths], &[1])));
    inputs
        .extend(call.inputs.get(op.mask_input()).map(|it| resized(it, &[1, heads, queries, keys])));
    let op = Attention {
        // Scores this far apart make the running softmax rescale its sums.
        scale: 32.0 / (depth as f32).sqrt(),
        causal: op.causal.map(|_| {
            if op.has_lengths { 0 } else { keys.saturating_sub(queries + 3).max(keys / 2) as isize }
        }),
        window: op.window.map(|_| keys * 5 / 6),
        ..*op
    };
    let output = Layout::contiguous(DType::F32, &[1, heads, queries, columns]);
    Call { op: Op::Attention(op), inputs, outputs: vec![output] }
}

/// The inputs of keys or values with one head of `tokens` vectors of `size`.
fn one_head(call: &Call, operand: &OperandInputs, tokens: usize, size: usize) -> Vec<Layout> {
    // The length of a page is bound at launch. All that counts is whether it holds whole tiles.
    let has_long_pages = call.inputs[operand.parts.start].shape[2].is_multiple_of(LARGEST_TILE);
    let page_len =
        1 << tokens.trailing_zeros().min(if has_long_pages { LARGEST_TILE.ilog2() } else { 4 });
    let (matrices, rows) = if operand.index.is_some() { (POOL, page_len) } else { (1, tokens) };
    let mut inputs = Vec::new();
    let layouts = &call.inputs[operand.parts.clone()];
    for (part, layout) in operand.operand.encoding.parts().iter().zip(layouts) {
        inputs.push(resized(layout, &[matrices, 1, rows, size / part.span]));
    }
    inputs.extend(operand.index.map(|table| resized(&call.inputs[table], &[1, tokens / page_len])));
    inputs
}
