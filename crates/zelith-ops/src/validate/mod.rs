//! Refuses calls that are ill-typed, or whose operands do not fit each other or their buffers.

mod append;
mod fused;
mod operand;

use crate::error::{Result, invalid, require};
use crate::{
    Attention, BinaryOp, Call, Combine, Conv, DType, Expr, Layout, MAX_ELEMENTS, MAX_RANK,
    Normalize, Op, Others, Reduce, Reduction, Term, UnaryOp,
};

impl Call {
    /// Checks everything that the primitives' documentation demands of types and shapes.
    pub fn validate(&self) -> Result {
        for (index, layout) in self.inputs.iter().enumerate() {
            // Nothing iterates over all of a mask, so only what it stores is limited.
            if !matches!(&self.op, Op::Attention(attention) if index == attention.mask_input()) {
                check_shape(&layout.shape)?;
            }
            check_strides(layout)?;
        }
        for layout in &self.outputs {
            check_shape(&layout.shape)?;
            check_strides(layout)?;
        }
        let outputs = match &self.op {
            Op::TopK { .. } => 2,
            Op::Append(append) => 1 + append.cache_parts(),
            _ => 1,
        };
        require!(
            self.outputs.len() == outputs,
            "{} has {outputs} output(s), not {}",
            self.op.name(),
            self.outputs.len()
        );
        require!(self.outputs.iter().all(Layout::is_disjoint), "an output overlaps itself");
        let output = &self.outputs[0];
        let (epilogue, computed) = match (&self.op, &self.inputs[..]) {
            (Op::Map(value), _) => return self.formula(value, &output.shape, None).map(drop),
            (Op::Reduce(reduce), _) => (&reduce.epilogue, self.reduce(reduce)?),
            (Op::Normalize(normalize), _) => (&normalize.epilogue, self.normalize(normalize)?),
            (Op::Scan { combine, .. }, [input]) => return check_scan(*combine, input, output),
            (Op::TopK { .. }, [input]) => return check_top_k(input, output, &self.outputs[1]),
            (Op::Scatter(combine), [data @ .., positions, updates]) if data.len() <= 1 => {
                return check_scatter(*combine, data.first(), positions, updates, output);
            }
            (Op::Gemm(gemm), _) if gemm.is_fused() => return fused::check(self, gemm),
            (Op::Gemm(gemm), inputs) if inputs.len() >= gemm.right_inputs().end() => {
                let b = operand::right_operand(&gemm.right_inputs(), inputs)?;
                (&gemm.epilogue, check_gemm(&inputs[0], &b, output)?)
            }
            (Op::Conv(conv), [images, filters, ..]) => {
                (&conv.epilogue, check_conv(conv, images, filters, output)?)
            }
            (Op::Attention(op), inputs)
                if (op.mask_input()..=op.mask_input() + 1).contains(&inputs.len()) =>
            {
                let k = operand::keys_or_values(&op.key_inputs(), inputs, &inputs[0])?;
                let v = operand::keys_or_values(&op.value_inputs(), inputs, output)?;
                check_attention([&inputs[0], &k, &v], inputs.get(op.mask_input()), output)?;
                return check_attention_bounds(op, inputs);
            }
            (Op::Append(op), inputs) if inputs.len() == op.inputs().count => {
                return append::check_append(op, inputs, &self.outputs);
            }
            (op, inputs) => {
                return Err(invalid!("{} cannot take {} input(s)", op.name(), inputs.len()));
            }
        };
        self.formula(epilogue, &output.shape, Some(computed)).map(drop)
    }

    /// Checks that buffers of these sizes in bytes hold the inputs and the outputs.
    pub fn validate_buffers(&self, inputs: &[usize], outputs: &[usize]) -> Result {
        for (role, layouts, sizes) in
            [("input", &self.inputs, inputs), ("output", &self.outputs, outputs)]
        {
            require!(
                layouts.len() == sizes.len(),
                "{} needs {} {role} buffer(s), not {}",
                self.op.name(),
                layouts.len(),
                sizes.len()
            );
            for (index, (layout, &size)) in layouts.iter().zip(sizes).enumerate() {
                let needed = layout.required_bytes().unwrap_or(usize::MAX);
                require!(
                    needed <= size,
                    "{role} {index} ({} {:?}) needs {needed} bytes, but its buffer has {size}",
                    layout.dtype,
                    layout.shape
                );
            }
        }
        Ok(())
    }

    fn reduce(&self, reduce: &Reduce) -> Result<DType> {
        let (space, kept) = (&reduce.space, &self.outputs[0].shape);
        check_shape(space)?;
        require!(space.starts_with(kept), "cannot reduce {space:?} to {kept:?}");
        let dtype = self.formula(&reduce.value, space, None)?;
        match reduce.reduction {
            Reduction::Fold(combine) => check_combine(combine, dtype).map(|()| dtype),
            Reduction::Arg { .. } => {
                require!(!space[kept.len()..].contains(&0), "an empty axis has no extreme value");
                Ok(DType::I64)
            }
        }
    }

    fn normalize(&self, normalize: &Normalize) -> Result<DType> {
        let shape = &self.outputs[0].shape;
        require!(
            normalize.axes <= shape.len(),
            "cannot normalise {shape:?} over {} axes",
            normalize.axes
        );
        let dtype = self.formula(&normalize.value, shape, None)?;
        require!(dtype.is_float(), "only floats can be normalised, not {dtype}");
        Ok(dtype)
    }

    /// The type of a formula's value.
    fn formula(&self, expr: &Expr, space: &[usize], computed: Option<DType>) -> Result<DType> {
        for (place, term) in expr.terms.iter().enumerate() {
            require!(
                term.operands().all(|id| id.index() < place),
                "term {place} uses a later term"
            );
            if let Term::Input(input) | Term::Lookup { input, .. } = *term {
                require!(input < self.inputs.len(), "term {place} reads the missing input {input}");
            }
        }
        let types = expr.types(&self.inputs, computed.unwrap_or(DType::F32));
        for term in &expr.terms {
            match *term {
                Term::Input(input) => {
                    let shape = &self.inputs[input].shape;
                    require!(
                        shape == space,
                        "input {input} has the shape {shape:?}, not {space:?}"
                    );
                }
                Term::Computed => {
                    require!(computed.is_some(), "only an epilogue has a computed value")
                }
                Term::Gate => require!(
                    matches!(&self.op, Op::Gemm(it) if matches!(it.fusion.others, Others::Gate(_))),
                    "only a product with a gate has its sums"
                ),
                Term::Position(axis) => {
                    require!(axis < space.len(), "{space:?} has no axis {axis}")
                }
                Term::Lookup { input, ref indices } => {
                    let shape = &self.inputs[input].shape;
                    require!(!shape.contains(&0), "cannot look up in the empty shape {shape:?}");
                    require!(
                        indices.len() == shape.len()
                            && indices.iter().all(|id| types[id.index()] == DType::I32),
                        "a look-up in {shape:?} needs one i32 for each axis"
                    );
                }
                _ => check_operand_types(term, &types)?,
            }
        }
        types.last().copied().ok_or_else(|| invalid!("a formula has no terms"))
    }
}

fn is_integer(dtype: DType) -> bool {
    !dtype.is_float() && dtype != DType::Bool
}

fn check_operand_types(term: &Term, types: &[DType]) -> Result {
    match *term {
        Term::Unary(op, x) => {
            let dtype = types[x.index()];
            let allowed = match op {
                UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Sign => dtype != DType::Bool,
                UnaryOp::Not => !dtype.is_float(),
                _ => dtype.is_float(),
            };
            require!(allowed, "{op:?} is not defined for {dtype}");
        }
        Term::Binary(op, x, y) => {
            use BinaryOp::*;
            let (dtype, other) = (types[x.index()], types[y.index()]);
            require!(dtype == other, "{op:?} needs operands of one type, not {dtype} and {other}");
            let allowed = match op {
                Add | Sub | Mul | Div | Rem | Pow => dtype != DType::Bool,
                Atan2 => dtype.is_float(),
                And | Or | Xor => !dtype.is_float(),
                ShiftLeft | ShiftRight => is_integer(dtype),
                Max | Min | Equal | Less | LessOrEqual => true,
            };
            require!(allowed, "{op:?} is not defined for {dtype}");
        }
        Term::Select(condition, x, y) => {
            let [condition, x, y] = [condition, x, y].map(|id| types[id.index()]);
            require!(condition == DType::Bool, "a condition must be bool, not {condition}");
            require!(x == y, "the choices must have one type, not {x} and {y}");
        }
        Term::CheckedIndex { index, len } => {
            let dtype = types[index.index()];
            require!(is_integer(dtype), "indices must be integers, not {dtype}");
            require!(len <= MAX_ELEMENTS, "an axis of {len} is too long to index");
        }
        _ => {}
    }
    Ok(())
}

/// Refuses a shape beyond the limits, within which no size can overflow.
pub fn check_shape(shape: &[usize]) -> Result {
    require!(shape.len() <= MAX_RANK, "a tensor has {} axes; the limit is {MAX_RANK}", shape.len());
    // Empty axes count as 1, so that no product of some of the axes can overflow.
    let extent = shape.iter().fold(1usize, |count, &len| count.saturating_mul(len.max(1)));
    require!(
        extent <= MAX_ELEMENTS,
        "the shape {shape:?} is too large: a tensor holds at most {MAX_ELEMENTS} elements"
    );
    Ok(())
}

fn check_strides(layout: &Layout) -> Result {
    let shape = &layout.shape;
    require!(layout.strides.len() == shape.len(), "{shape:?} needs one stride for each axis");
    require!(
        layout.required_bytes().is_some_and(|bytes| bytes / layout.dtype.size() <= MAX_ELEMENTS),
        "the strides {:?} and offset {} of {shape:?} reach outside any buffer",
        layout.strides,
        layout.offset
    );
    Ok(())
}

fn check_combine(combine: Combine, dtype: DType) -> Result {
    let arithmetic = matches!(combine, Combine::Sum | Combine::Product);
    require!(!arithmetic || dtype != DType::Bool, "{combine:?} is not defined for bool");
    Ok(())
}

fn check_scan(combine: Combine, input: &Layout, output: &Layout) -> Result {
    require!(input.rank() > 0, "a scan needs at least one axis");
    require!(
        (input.dtype, &input.shape) == (output.dtype, &output.shape),
        "a scan keeps its input's type and shape"
    );
    check_combine(combine, input.dtype)
}

fn check_top_k(input: &Layout, values: &Layout, indices: &Layout) -> Result {
    let fits = match (input.shape.split_last(), values.shape.split_last()) {
        (Some((len, rows)), Some((k, kept))) => k <= len && rows == kept,
        _ => false,
    };
    require!(
        fits && values.shape == indices.shape,
        "cannot take the top {:?} of {:?}",
        values.shape,
        input.shape
    );
    require!(
        values.dtype == input.dtype && matches!(indices.dtype, DType::I64 | DType::I32),
        "top_k gives values of its input's type and i64 or i32 indices"
    );
    Ok(())
}

fn check_scatter(
    combine: Option<Combine>,
    data: Option<&Layout>,
    positions: &Layout,
    updates: &Layout,
    output: &Layout,
) -> Result {
    require!(
        positions.dtype == DType::I32 && positions.shape == updates.shape,
        "a scatter needs one i32 position for each update"
    );
    require!(
        updates.dtype == output.dtype,
        "cannot scatter {} into {}",
        updates.dtype,
        output.dtype
    );
    require!(
        output.is_contiguous()
            && data.is_none_or(|data| (data.dtype, &data.shape) == (output.dtype, &output.shape)),
        "a scatter's output is contiguous, with its data's type and shape"
    );
    combine.map_or(Ok(()), |combine| check_combine(combine, output.dtype))
}

/// The type in which products of the two operands are summed.
fn product_type(a: &Layout, b: &Layout) -> Result<DType> {
    let is_byte = |dtype| matches!(dtype, DType::I8 | DType::U8);
    let (a, b) = (a.dtype, b.dtype);
    require!(
        a == b && a.is_float() || is_byte(a) && is_byte(b),
        "cannot multiply {a} by {b}: use floats of one type, or i8 and u8"
    );
    Ok(a.accumulated_as())
}

fn check_gemm(a: &Layout, b: &Layout, output: &Layout) -> Result<DType> {
    let fits = match (&a.shape[..], &b.shape[..], &output.shape[..]) {
        ([left @ .., m, k], [right @ .., depth, n], [batch @ .., rows, columns]) => {
            left == batch && right == batch && (m, k, n) == (rows, depth, columns)
        }
        _ => false,
    };
    require!(fits, "cannot multiply {:?} by {:?} into {:?}", a.shape, b.shape, output.shape);
    product_type(a, b)
}

fn check_conv(conv: &Conv, images: &Layout, filters: &Layout, output: &Layout) -> Result<DType> {
    let steps = conv.axes.iter().flat_map(|it| [it.stride, it.dilation, it.input_dilation]);
    require!(
        steps.chain([conv.groups]).all(|step| (1..=MAX_ELEMENTS).contains(&step))
            && conv.axes.iter().all(|axis| axis.padding.unsigned_abs() <= MAX_ELEMENTS),
        "a convolution's strides, dilations and groups must be positive, and fit 31 bits as its padding must"
    );
    let axes = conv.axes.len();
    require!(matches!(axes, 2 | 3), "a convolution has two or three spatial axes, not {axes}");
    let fits = match (&images.shape[..], &filters.shape[..], &output.shape[..]) {
        (&[n, c, ..], &[o, depth, ..], &[batch, channels, ..]) => {
            [images, filters, output].iter().all(|layout| layout.rank() == 2 + axes)
                && (n, o, c) == (batch, channels, depth * conv.groups)
                && o.is_multiple_of(conv.groups)
        }
        _ => false,
    };
    require!(
        fits,
        "cannot convolve {:?} with {:?} in {} group(s) into {:?}",
        images.shape,
        filters.shape,
        conv.groups,
        output.shape
    );
    product_type(images, filters)
}

fn check_attention_bounds(op: &Attention, inputs: &[Layout]) -> Result {
    require!(op.window.is_none() || op.causal.is_some(), "only causal attention can have a window");
    if let Some(sinks) = op.sinks_input().map(|input| &inputs[input]) {
        operand::check_exactly("attention's sinks", sinks, DType::F32, &inputs[0].shape[..2])?;
    }
    if let Some(lengths) = op.lengths_input().map(|input| &inputs[input]) {
        let (batch, queries) = (inputs[0].shape[0], inputs[0].shape[2]);
        operand::check_exactly("attention's lengths", lengths, DType::I32, &[batch])?;
        let keys = op.key_inputs().tokens(inputs);
        require!(
            keys.saturating_add(queries) <= MAX_ELEMENTS / 4,
            "{keys} keys and {queries} queries are too many for attention with lengths"
        );
    }
    Ok(())
}

fn check_attention([q, k, v]: [&Layout; 3], mask: Option<&Layout>, output: &Layout) -> Result {
    let fits = match (&q.shape[..], &k.shape[..], &v.shape[..]) {
        (&[b, h, s, d], &[_, g, t, _], &[_, _, _, e]) => {
            k.shape == [b, g, t, d]
                && v.shape == [b, g, t, e]
                && output.shape == [b, h, s, e]
                && h.is_multiple_of(g)
                && mask.is_none_or(|mask| mask.shape == [b, h, s, t])
        }
        _ => false,
    };
    require!(
        fits,
        "queries {:?}, keys {:?}, values {:?} and their mask do not fit an attention into {:?}",
        q.shape,
        k.shape,
        v.shape,
        output.shape
    );
    require!(
        q.dtype == k.dtype
            && q.dtype == v.dtype
            && [q, output].into_iter().chain(mask).all(|x| x.dtype.is_float()),
        "attention needs floats, of one type for queries, keys and values"
    );
    Ok(())
}
