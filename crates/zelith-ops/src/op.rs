//! The primitives.

use crate::identity::identified_by;
use crate::{Append, Content, Expr, Gemm, Layout, Normalize, Operand, OperandInputs};

/// A primitive applied to laid-out operands. Outputs overlap neither inputs nor themselves.
///
/// Operands may have any strides. An epilogue's iteration space is the output's shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// What to compute.
    pub op: Op,
    /// The operation's own operands, then any that only its formulas read.
    pub inputs: Vec<Layout>,
    /// Where the results go.
    pub outputs: Vec<Layout>,
}

impl Call {
    /// Stores each element of `from` in its place in `to`, converted to that one's type.
    pub fn copy(from: Layout, to: Layout) -> Self {
        Self { op: Op::Map(Expr::input(0)), inputs: vec![from], outputs: vec![to] }
    }
}

/// A primitive operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The formula, at each position of the output. Copies, gathers and padding are maps too.
    Map(Expr),
    /// A formula folded over trailing axes.
    Reduce(Reduce),
    /// Softmax and the norms.
    Normalize(Normalize),
    /// Running totals along the last axis of the one input, in an output of its shape and type.
    Scan {
        /// How elements combine.
        combine: Combine,
        /// Whether each total stops short of its own element.
        exclusive: bool,
    },
    /// The first `k` along the last axis in sorted order, as values and `i64` or `i32` indices.
    ///
    /// `k` is the outputs' last length. Equal values keep their order, and NaN is the largest.
    TopK {
        /// Whether the order is descending.
        largest: bool,
    },
    /// Inputs are `data`, `positions` (`i32`) and `updates` of the positions' shape.
    ///
    /// The output is contiguous: `data`, with each update combined into the element at its flat
    /// position, or replacing it for `None` (any one of several wins). Positions outside the
    /// output are ignored. Without `data`, that is with two inputs, the output is updated in place.
    Scatter(Option<Combine>),
    /// A batched matrix product.
    Gemm(Gemm),
    /// A convolution of images or volumes.
    Conv(Conv),
    /// Scaled dot-product attention.
    Attention(Attention),
    /// The norms, RoPE and the write to a KV cache that precede attention.
    Append(Append),
}

impl Op {
    /// The primitive's lower-case name.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce(_) => "reduce",
            Self::Normalize(_) => "normalize",
            Self::Scan { .. } => "scan",
            Self::TopK { .. } => "top_k",
            Self::Scatter(_) => "scatter",
            Self::Gemm(_) => "gemm",
            Self::Conv(_) => "conv",
            Self::Attention(_) => "attention",
            Self::Append(_) => "append",
        }
    }

    /// Its formulas: the body or prologue, then the epilogue.
    pub fn formulas(&self) -> impl Iterator<Item = &Expr> {
        let formulas = match self {
            Self::Map(value) => [Some(value), None],
            Self::Reduce(Reduce { value, epilogue, .. })
            | Self::Normalize(Normalize { value, epilogue, .. }) => [Some(value), Some(epilogue)],
            Self::Gemm(Gemm { epilogue, .. }) | Self::Conv(Conv { epilogue, .. }) => {
                [None, Some(epilogue)]
            }
            _ => [None, None],
        };
        formulas.into_iter().flatten()
    }

    /// What an input of a product or an attention is to it.
    pub fn role(&self, input: usize) -> Role {
        let operands = match self {
            Self::Gemm(gemm) => gemm.all_right_inputs(),
            Self::Attention(attention) => vec![attention.key_inputs(), attention.value_inputs()],
            _ => Vec::new(),
        };
        for OperandInputs { operand, parts, index, counts } in operands {
            if parts.contains(&input) {
                let content = operand.encoding.parts()[input - parts.start].content;
                return Role::Part { content, is_pool: index.is_some() };
            }
            if index == Some(input) {
                return Role::Index { pool: parts.start };
            }
            if counts == Some(input) {
                return Role::Counts;
            }
        }
        Role::Other
    }
}

/// What an input is to an operation that takes [`Operand`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A part of one.
    Part {
        /// What it holds.
        content: Content,
        /// Whether an index selects along its first axis, which is then not the batch.
        is_pool: bool,
    },
    /// The index of one.
    Index {
        /// An input whose first axis it selects along.
        pool: usize,
    },
    /// How many rows of each left matrix are in use.
    Counts,
    /// Any other input.
    Other,
}

impl Role {
    /// Whether the whole batch shares the input, and selects from it by an index.
    pub fn is_pool(self) -> bool {
        matches!(self, Self::Part { is_pool: true, .. })
    }
}

/// An associative way to combine two values. `Max` and `Min` propagate NaN, and take `bool` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// `a + b`.
    Sum,
    /// `a · b`.
    Product,
    /// The greater.
    Max,
    /// The lesser.
    Min,
}

/// What a [`Reduce`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// All values combined, in their own type; the identity when there are none.
    Fold(Combine),
    /// The flat `i64` position of the extreme value among the reduced axes. NaN is extreme.
    Arg {
        /// Whether the largest is sought, or the smallest.
        largest: bool,
        /// Whether ties go to the last position, or the first.
        last: bool,
    },
}

/// Folds `value` over the axes of `space` that follow the output's.
///
/// With [`Term::Lookup`](crate::Term::Lookup) in `value`, this is also pooling and any windowed sum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// What to compute.
    pub reduction: Reduction,
    /// The iteration space of `value`: the output's shape, then the reduced axes.
    pub space: Vec<usize>,
    /// What is folded.
    pub value: Expr,
    /// What is stored.
    pub epilogue: Expr,
}

/// Images `[n, c, ..]` and filters `[o, c / groups, ..]` into `[n, o, ..]`.
///
/// Types are as for [`Gemm`]. The lengths of the output's spatial axes are the caller's choice.
/// Channels-last operands have these same shapes, and other strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// The two or three spatial axes.
    pub axes: Vec<ConvAxis>,
    /// How many independent groups the channels form.
    pub groups: usize,
    /// What is stored.
    pub epilogue: Expr,
}

/// One spatial axis of a [`Conv`].
///
/// An output position and a filter tap meet at `position · stride + tap · dilation - padding`, in
/// an image whose pixels stand `input_dilation` apart, with zeros between and around them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvAxis {
    /// The filter's step.
    pub stride: usize,
    /// The distance between filter taps.
    pub dilation: usize,
    /// The distance between image pixels: above 1 for a transposed convolution.
    pub input_dilation: usize,
    /// Zeros before the image. A negative value crops.
    pub padding: isize,
}

impl ConvAxis {
    /// Steps of 1, and no padding.
    pub const PLAIN: Self = Self { stride: 1, dilation: 1, input_dilation: 1, padding: 0 };

    /// The pixel, out of `len`, that an output position and a tap meet. `None` is a zero.
    pub fn meeting(self, position: usize, tap: usize, len: usize) -> Option<usize> {
        let spaced = position * self.stride + tap * self.dilation;
        let spaced = spaced.checked_add_signed(-self.padding)?;
        let pixel = spaced / self.input_dilation;
        (spaced.is_multiple_of(self.input_dilation) && pixel < len).then_some(pixel)
    }
}

/// `softmax(scale · q · kᵀ + mask) · v`, without ever storing the scores.
///
/// Inputs are `q [b, h, s, d]`, `k [b, g, t, d]` and `v [b, g, t, e]` of one float type, then
/// perhaps `f32` `sinks [b, h]`, then perhaps `i32` `lengths [b]`, then perhaps a float
/// `mask [b, h, s, t]`. Query head `i` uses key head `i / (h / g)`. The output is `[b, h, s, e]`, of
/// any float type. Keys and values that are not dense take several inputs each.
///
/// A key that a bound hides, or the mask sets to -∞, need not be read, so NaN in it or its value may
/// go unnoticed.
#[derive(Clone, Debug)]
pub struct Attention {
    /// Multiplies the scores.
    pub scale: f32,
    /// With `Some(shift)`, query `i` sees only the keys up to `i + shift`.
    pub causal: Option<isize>,
    /// With `causal`, a query sees only this many keys: the last of those up to its bound.
    pub window: Option<usize>,
    /// Whether each sequence has a length, which is clamped to `0..=t + s`. Keys from there on are
    /// not seen, and the queries are the last `s` tokens: the causal shift grows by `length - s`.
    pub has_lengths: bool,
    /// Whether each head has a further score, which joins every softmax and whose value is zero.
    pub has_sinks: bool,
    /// Whether a query whose scores are all -∞ gives zeros, or NaN as softmax would.
    pub zero_if_all_masked: bool,
    /// Whether a query with a score that is NaN or +∞ gives zeros, or NaN as softmax would.
    pub zero_if_nan: bool,
    /// Whether a mask of [`Self::REPLACING_MASK`] or less takes the place of its score. The two
    /// differ from their sum only where the score is not finite.
    pub mask_replaces: bool,
    /// How the keys are stored.
    pub keys: Operand,
    /// How the values are stored.
    pub values: Operand,
}

impl Attention {
    /// Adding any ordinary score to a number this low leaves it as it is.
    pub const REPLACING_MASK: f32 = -1e30;

    /// Attention that treats masks and NaN as plain arithmetic does.
    pub fn new(scale: f32, causal: Option<isize>) -> Self {
        Self {
            scale,
            causal,
            window: None,
            has_lengths: false,
            has_sinks: false,
            zero_if_all_masked: false,
            zero_if_nan: false,
            mask_replaces: false,
            keys: Operand::DENSE,
            values: Operand::DENSE,
        }
    }

    /// The inputs of the keys.
    pub fn key_inputs(&self) -> OperandInputs {
        self.keys.inputs_from(1)
    }

    /// The inputs of the values.
    pub fn value_inputs(&self) -> OperandInputs {
        self.values.inputs_from(self.key_inputs().end())
    }

    /// The input that holds the sinks.
    pub fn sinks_input(&self) -> Option<usize> {
        self.has_sinks.then(|| self.value_inputs().end())
    }

    /// The input that holds the lengths.
    pub fn lengths_input(&self) -> Option<usize> {
        self.has_lengths.then(|| self.mask_input() - 1)
    }

    /// The input that is the mask, if the call has that many.
    pub fn mask_input(&self) -> usize {
        self.value_inputs().end() + usize::from(self.has_sinks) + usize::from(self.has_lengths)
    }

    /// Where the window starts and where the causal bound stops, counted from a query's number
    /// plus its sequence's length, if it has one. Each is cut short where it could only lie
    /// further outside the keys, so that sums with it do not overflow.
    pub fn band(&self, queries: usize, keys: usize) -> [Option<isize>; 2] {
        let (queries, keys) = (queries as i128, keys as i128);
        let back = if self.has_lengths { queries } else { 0 };
        let end = self.causal.map(|shift| shift as i128 + 1 - back);
        let start = end.zip(self.window).map(|(end, window)| end - window as i128);
        let lowest = -queries - if self.has_lengths { keys + queries } else { 0 };
        [start, end].map(|offset| Some(offset?.clamp(lowest, keys) as isize))
    }
}

identified_by!(Attention, |a: &Attention| {
    (
        a.scale.to_bits(),
        a.causal,
        a.window,
        a.has_lengths,
        a.has_sinks,
        a.zero_if_all_masked,
        a.zero_if_nan,
        a.mask_replaces,
        a.keys,
        a.values,
    )
});
