//! Scalar formulas that are evaluated once per position of an iteration space.

use crate::{DType, Layout, Scalar};

/// A term's place in its [`Expr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TermId(pub u32);

impl TermId {
    /// The index into [`Expr::terms`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A formula in single-assignment form. Terms use earlier terms only; the last is the value.
///
/// Terms have the types of [`DType::computed_as`]. Where the value is stored, it is converted
/// to the output's type as [`Term::Cast`] would.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expr {
    /// The terms, in order of evaluation.
    pub terms: Vec<Term>,
}

/// One step of an [`Expr`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// This input's element at the current position. The input has the iteration space's shape.
    Input(usize),
    /// In an epilogue, what the operation itself computed for the current position.
    Computed,
    /// In the epilogue of a product with a [gate](crate::Others::Gate), that one's sum.
    Gate,
    /// A fixed value. A kernel takes most of them as arguments, so a new one compiles nothing.
    Constant(Scalar),
    /// The current position along this axis, as an `i32`.
    Position(usize),
    /// A function of one term.
    Unary(UnaryOp, TermId),
    /// A function of two terms of one type.
    Binary(BinaryOp, TermId, TermId),
    /// The second term where the first, a `bool`, is true, else the third.
    Select(TermId, TermId, TermId),
    /// A conversion. Integers wrap; floats round to nearest even, and become integers by
    /// truncation (unspecified when out of range); anything but zero is true. A cast to a narrow
    /// float rounds through that type and gives an `f32`.
    Cast(DType, TermId),
    /// An element of an input of any non-empty shape. Each index is clamped to its axis.
    Lookup {
        /// Which input.
        input: usize,
        /// One `i32` for each of its axes.
        indices: Vec<TermId>,
    },
    /// An index from the user's data, of any integer type, as an `i32` in `0..len`.
    ///
    /// A negative index counts from the end. One outside `-len..len` gives 0 and fails the run.
    CheckedIndex {
        /// The index.
        index: TermId,
        /// The length of the axis that it selects from.
        len: usize,
    },
}

impl Term {
    /// The earlier terms that this one uses.
    pub fn operands(&self) -> impl Iterator<Item = TermId> + '_ {
        let (fixed, indices): (_, &[TermId]) = match *self {
            Self::Unary(_, x) | Self::Cast(_, x) | Self::CheckedIndex { index: x, .. } => {
                ([Some(x), None, None], &[])
            }
            Self::Binary(_, x, y) => ([Some(x), Some(y), None], &[]),
            Self::Select(x, y, z) => ([Some(x), Some(y), Some(z)], &[]),
            Self::Lookup { ref indices, .. } => ([None; 3], indices),
            _ => ([None; 3], &[]),
        };
        fixed.into_iter().flatten().chain(indices.iter().copied())
    }

    /// This term with each operand replaced by its entry in `ids`, for use in another formula.
    pub fn renumbered(&self, ids: &[TermId]) -> Self {
        let id = |old: &TermId| ids[old.index()];
        match self {
            Self::Unary(op, x) => Self::Unary(*op, id(x)),
            Self::Binary(op, x, y) => Self::Binary(*op, id(x), id(y)),
            Self::Select(condition, x, y) => Self::Select(id(condition), id(x), id(y)),
            Self::Cast(dtype, x) => Self::Cast(*dtype, id(x)),
            Self::Lookup { input, indices } => {
                Self::Lookup { input: *input, indices: indices.iter().map(id).collect() }
            }
            Self::CheckedIndex { index, len } => Self::CheckedIndex { index: id(index), len: *len },
            Self::Input(_)
            | Self::Computed
            | Self::Gate
            | Self::Constant(_)
            | Self::Position(_) => self.clone(),
        }
    }
}

/// For each term, the axes along which it may vary, as bits. An input varies along those that
/// `of_input` gives, [`Term::Computed`] along `computed`, and a position only if its axis is `walked`.
pub fn varying_axes(
    terms: &[Term],
    of_input: impl Fn(usize) -> u32,
    computed: u32,
    walked: u32,
) -> Vec<u32> {
    let mut all: Vec<u32> = Vec::with_capacity(terms.len());
    for term in terms {
        all.push(match *term {
            Term::Input(input) => of_input(input),
            Term::Position(axis) => walked & (1 << axis),
            Term::Computed => computed,
            _ => term.operands().fold(0, |axes, id| axes | all[id.index()]),
        });
    }
    all
}

/// A function of one value. Unless noted, it takes floats and keeps the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UnaryOp {
    /// Any number; integers wrap.
    Neg,
    /// Any number; integers wrap.
    Abs,
    /// Any number: -1, 0 or 1, and NaN for NaN.
    Sign,
    /// Logical for `bool`, bitwise for integers.
    Not,
    /// Gives a `bool`.
    IsNan,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds towards zero.
    Trunc,
    /// Halves go to the even neighbour.
    Round,
    /// The square root.
    Sqrt,
    /// `e` to the power `x`.
    Exp,
    /// `exp(x) - 1`, accurate near zero.
    Expm1,
    /// The natural logarithm.
    Log,
    /// `log(1 + x)`, accurate near zero.
    Log1p,
    /// The sine of radians.
    Sin,
    /// The cosine of radians.
    Cos,
    /// The tangent of radians.
    Tan,
    /// The inverse sine, in radians.
    Asin,
    /// The inverse cosine, in radians.
    Acos,
    /// The inverse tangent, in radians.
    Atan,
    /// The hyperbolic sine.
    Sinh,
    /// The hyperbolic cosine.
    Cosh,
    /// The hyperbolic tangent.
    Tanh,
    /// The inverse hyperbolic sine.
    Asinh,
    /// The inverse hyperbolic cosine.
    Acosh,
    /// The inverse hyperbolic tangent.
    Atanh,
    /// The error function.
    Erf,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

impl UnaryOp {
    /// The type that it gives for an `operand`.
    #[doc(hidden)]
    pub fn result_type(self, operand: DType) -> DType {
        if self == Self::IsNan { DType::Bool } else { operand }
    }
}

/// A function of two values of one type. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a · b`.
    Mul,
    /// Integers truncate, and give 0 for a divisor of 0.
    Div,
    /// The remainder with the dividend's sign. Integers give 0 for a divisor of 0.
    Rem,
    /// NaN if either value is.
    Max,
    /// NaN if either value is.
    Min,
    /// As C's `pow` for floats. For integers a negative exponent gives the truncated quotient.
    Pow,
    /// Floats only.
    Atan2,
    /// Logical for `bool`, bitwise for integers.
    And,
    /// Logical for `bool`, bitwise for integers.
    Or,
    /// Logical for `bool`, bitwise for integers.
    Xor,
    /// Integers. A count outside the type's width shifts every bit out.
    ShiftLeft,
    /// As `ShiftLeft`; arithmetic for signed types.
    ShiftRight,
    /// `a == b`, as a `bool`: false if either is NaN.
    Equal,
    /// `a < b`, as a `bool`: false if either is NaN.
    Less,
    /// `a <= b`, as a `bool`: false if either is NaN.
    LessOrEqual,
}

impl BinaryOp {
    /// The type that it gives for two `operands`.
    #[doc(hidden)]
    pub fn result_type(self, operands: DType) -> DType {
        let compares = matches!(self, Self::Equal | Self::Less | Self::LessOrEqual);
        if compares { DType::Bool } else { operands }
    }
}

impl Expr {
    /// The formula that is just one input.
    pub fn input(index: usize) -> Self {
        Self { terms: vec![Term::Input(index)] }
    }

    /// The epilogue that changes nothing.
    pub fn computed() -> Self {
        Self { terms: vec![Term::Computed] }
    }

    /// Appends a term, which becomes the formula's value.
    pub fn push(&mut self, term: Term) -> TermId {
        self.terms.push(term);
        TermId(self.terms.len() as u32 - 1)
    }

    /// Puts `new` in the place of each term that is `old`.
    pub fn replace(&mut self, old: &Term, new: &Term) {
        for term in self.terms.iter_mut().filter(|term| **term == *old) {
            *term = new.clone();
        }
    }

    /// Numbers its inputs by their places in `reads`, to which it adds those that are new.
    ///
    /// A read is an input's old number, and whether it is read at the current position. An input
    /// that is also looked up becomes two, so that each can be given a layout of its own.
    pub fn renumber_inputs(&mut self, reads: &mut Vec<(usize, bool)>) {
        for term in &mut self.terms {
            let at_position = matches!(term, Term::Input(_));
            if let Term::Input(input) | Term::Lookup { input, .. } = term {
                let read = (*input, at_position);
                *input = reads.iter().position(|&known| known == read).unwrap_or(reads.len());
                if *input == reads.len() {
                    reads.push(read);
                }
            }
        }
    }

    /// The formula with `start` added to its positions along `axis`.
    pub fn counting_from(&self, axis: usize, start: usize) -> Self {
        let (mut moved, mut ids) = (Self::default(), Vec::<TermId>::new());
        for term in &self.terms {
            let term = term.renumbered(&ids);
            let is_moved = start > 0 && term == Term::Position(axis);
            let mut id = moved.push(term);
            if is_moved {
                let start = moved.push(Term::Constant(Scalar::integer(DType::I32, start as i64)));
                id = moved.push(Term::Binary(BinaryOp::Add, id, start));
            }
            ids.push(id);
        }
        moved
    }

    /// Whether an index out of range can fail it.
    pub fn checks_indices(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::CheckedIndex { .. }))
    }

    /// The type of each term of a well-formed formula, given that of [`Term::Computed`].
    pub fn types(&self, inputs: &[Layout], computed: DType) -> Vec<DType> {
        let mut types: Vec<DType> = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            let dtype = match *term {
                Term::Input(input) | Term::Lookup { input, .. } => inputs[input].dtype,
                Term::Computed | Term::Gate => computed,
                Term::Constant(value) => value.dtype(),
                Term::Position(_) | Term::CheckedIndex { .. } => DType::I32,
                Term::Unary(op, x) => op.result_type(types[x.index()]),
                Term::Binary(op, x, _) => op.result_type(types[x.index()]),
                Term::Select(_, x, _) => types[x.index()],
                Term::Cast(dtype, _) => dtype,
            };
            types.push(dtype.computed_as());
        }
        types
    }
}
