//! Writes formulas as ordinary Rust expressions.

use std::cell::{OnceCell, RefCell};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use zelith_ops::{BinaryOp, DType, Scalar, Term, TermId, UnaryOp, check_shape};

use crate::error::require;
use crate::formula::Formula;
use crate::value::only_element;
use crate::view::View;
use crate::{Error, Graph, Result, Value};

/// The most terms in one formula that is written out.
const MAX_TERMS: usize = 4096;

/// The position at which a formula is evaluated: see [`Graph::map`].
///
/// Mistakes are not reported here, but by the operation that takes the formula.
#[derive(Debug)]
pub struct Point<'p> {
    graph: &'p Graph,
    space: &'p [usize],
    formula: RefCell<Formula>,
    error: OnceCell<Error>,
}

/// One value in a formula. Floats narrower than `f32` are computed as `f32`.
///
/// It has the operators `+ - * / % & | ^ !` and negation. Their right side may be a Rust number.
#[derive(Clone, Copy, Debug)]
pub struct Var<'p> {
    point: &'p Point<'p>,
    id: TermId,
    dtype: DType,
}

/// A [`Var`], or a number that takes the type of the [`Var`] beside it.
pub trait IntoVar<'p>: Copy {
    /// This value, in the formula that `beside` belongs to.
    fn beside(self, beside: Var<'p>) -> Var<'p>;
}

impl<'p> IntoVar<'p> for Var<'p> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'p> IntoVar<'p> for f64 {
    fn beside(self, beside: Var<'p>) -> Var<'p> {
        beside.point.float(beside.dtype, self)
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl<'p> IntoVar<'p> for $type {
            fn beside(self, beside: Var<'p>) -> Var<'p> {
                beside.point.integer(beside.dtype, self as i64)
            }
        }
    )*};
}

integers!(i32, i64, isize, usize);

impl Point<'_> {
    pub(crate) fn trace(
        graph: &Graph,
        space: &[usize],
        write: impl for<'p> FnOnce(&'p Point<'p>) -> Var<'p>,
    ) -> Result<Formula> {
        check_shape(space)?;
        let point = Point { graph, space, formula: RefCell::default(), error: OnceCell::new() };
        let value = write(&point).id;
        let formula = point.formula.take();
        require!(formula.terms.len() <= MAX_TERMS, "a formula is limited to {MAX_TERMS} terms");
        point.error.into_inner().map_or_else(|| Ok(formula.finished(value)), Err)
    }
}

impl<'p> Point<'p> {
    /// The element of `x` at this position, after broadcasting.
    pub fn read(&'p self, x: &Value) -> Var<'p> {
        let view = x.broadcast(self.space).and_then(|x| self.graph.view(&x));
        self.access(x.dtype(), view, Formula::read)
    }

    /// The element of `x` at one `i32` index for each of its axes, each clamped to its axis.
    /// An empty `x` gives zero.
    pub fn lookup(&'p self, x: &Value, indices: &[Var<'p>]) -> Var<'p> {
        if x.elements() == 0 {
            return self.integer(x.dtype(), 0);
        }
        let indices = indices.iter().map(|index| index.id).collect();
        self.access(x.dtype(), self.graph.view(x), |formula, view| formula.look_up(view, indices))
    }

    /// The position along `axis`, as an `i32`.
    pub fn position(&'p self, axis: usize) -> Var<'p> {
        self.var(DType::I32, Term::Position(axis))
    }

    /// The position along every axis.
    pub fn positions(&'p self) -> Vec<Var<'p>> {
        (0..self.space.len()).map(|axis| self.position(axis)).collect()
    }

    /// The row-major position of `index` in `shape`.
    #[doc(hidden)]
    pub fn flat_position(&'p self, index: &[Var<'p>], shape: &[usize]) -> Var<'p> {
        let start = self.integer(DType::I32, 0);
        index.iter().zip(shape).fold(start, |flat, (&index, &len)| flat * len + index)
    }

    /// A fixed number.
    pub fn float(&'p self, dtype: DType, value: f64) -> Var<'p> {
        self.var(dtype, Term::Constant(Scalar::float(dtype, value)))
    }

    /// A fixed whole number.
    pub fn integer(&'p self, dtype: DType, value: i64) -> Var<'p> {
        self.var(dtype, Term::Constant(Scalar::integer(dtype, value)))
    }

    pub(crate) fn var(&'p self, dtype: DType, term: Term) -> Var<'p> {
        let mut formula = self.formula.borrow_mut();
        // Past the limit the formula will be refused, and searching it would only cost time.
        let id = if formula.terms.len() > MAX_TERMS { TermId(0) } else { formula.push(term) };
        Var { point: self, id, dtype: dtype.computed_as() }
    }

    fn access(
        &'p self,
        dtype: DType,
        view: Result<View>,
        add: impl FnOnce(&mut Formula, View) -> TermId,
    ) -> Var<'p> {
        match view {
            Ok(view) => match self.uniform(&view) {
                Some(value) => self.var(dtype, Term::Constant(value)),
                None => Var {
                    point: self,
                    id: add(&mut self.formula.borrow_mut(), view),
                    dtype: dtype.computed_as(),
                },
            },
            Err(error) => {
                self.error.get_or_init(|| error);
                self.integer(dtype, 0)
            }
        }
    }

    /// The value of a constant view that repeats one element.
    fn uniform(&self, View { tensor, layout }: &View) -> Option<Scalar> {
        let repeats = |(&len, &stride): (&usize, &isize)| len == 1 || len > 0 && stride == 0;
        layout.shape.iter().zip(&layout.strides).all(repeats).then_some(())?;
        let (state, dtype) = (self.graph.state(), layout.dtype);
        let array = state.program.constant_of(*tensor)?.array()?;
        let bytes = array.bytes()[layout.offset * dtype.size()..][..dtype.size()].to_vec();
        only_element(&zelith_cpu::Array::from_bytes(dtype, &[], bytes).ok()?)
    }
}

impl<'p> Var<'p> {
    /// The type that it is computed in.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// A number, or another value, of this one's type.
    pub fn like(self, value: impl IntoVar<'p>) -> Self {
        value.beside(self)
    }

    /// A function of this value.
    pub fn unary(self, op: UnaryOp) -> Self {
        self.point.var(op.result_type(self.dtype), Term::Unary(op, self.id))
    }

    /// A function of this value and another.
    pub fn binary(self, op: BinaryOp, other: impl IntoVar<'p>) -> Self {
        let other = other.beside(self);
        let number = match self.point.formula.borrow().terms[other.id.index()] {
            Term::Constant(value) if other.dtype == self.dtype && self.dtype != DType::Bool => {
                Some(value.to_f64())
            }
            _ => None,
        };
        let dtype = match (op, number) {
            (BinaryOp::Mul | BinaryOp::Div | BinaryOp::Pow, Some(1.0)) => return self,
            (BinaryOp::Add | BinaryOp::Sub, Some(0.0)) if !self.dtype.is_float() => return self,
            (BinaryOp::Pow, Some(2.0)) => return self * self,
            (BinaryOp::Pow, Some(3.0)) => return self * self * self,
            _ => op.result_type(self.dtype),
        };
        self.point.var(dtype, Term::Binary(op, self.id, other.id))
    }

    /// `if_true` where this `bool` is true, else `if_false`. Both are always computed.
    pub fn select(self, if_true: Self, if_false: impl IntoVar<'p>) -> Self {
        let term = Term::Select(self.id, if_true.id, if_false.beside(if_true).id);
        self.point.var(if_true.dtype, term)
    }

    /// Converts as [`Graph::cast`] does.
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype { self } else { self.point.var(dtype, Term::Cast(dtype, self.id)) }
    }

    /// This integer as an `i32` index into an axis of `len`. A negative one counts from the end,
    /// and one out of range fails the run.
    pub fn checked_index(self, len: usize) -> Self {
        self.point.var(DType::I32, Term::CheckedIndex { index: self.id, len })
    }

    pub(crate) fn gelu(self) -> Self {
        let mut push = |term| self.point.var(self.dtype, term).id;
        let id = zelith_ops::gelu(&mut push, self.id, self.dtype);
        Self { id, ..self }
    }

    /// `factor` times what the approximation of GELU takes the `tanh` of.
    #[doc(hidden)]
    pub fn gelu_cubic(self, factor: f64) -> Self {
        (self + self.pow(3) * 0.044715) * (factor * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)
    }

    /// Whether this lies in `0..len`.
    pub fn is_within(self, len: usize) -> Self {
        if self.dtype == DType::I32 && i32::try_from(len).is_ok() {
            // Without its sign a negative index is huge, so one comparison tests both ends.
            return self.cast(DType::U32).less(len);
        }
        self.like(0).less_or_equal(self) & self.less(len)
    }

    /// Whether this is greater than `other`.
    pub fn greater(self, other: impl IntoVar<'p>) -> Self {
        self.like(other).less(self)
    }

    /// Whether this is at least `other`.
    pub fn greater_or_equal(self, other: impl IntoVar<'p>) -> Self {
        self.like(other).less_or_equal(self)
    }
}

macro_rules! methods {
    (unary: $($unary:ident $u:ident),*; binary: $($binary:ident $b:ident),*) => {
        impl<'p> Var<'p> {
            $(
                #[doc = concat!("Applies [`UnaryOp::", stringify!($u), "`].")]
                pub fn $unary(self) -> Self {
                    self.unary(UnaryOp::$u)
                }
            )*
            $(
                #[doc = concat!("Applies [`BinaryOp::", stringify!($b), "`].")]
                pub fn $binary(self, other: impl IntoVar<'p>) -> Self {
                    self.binary(BinaryOp::$b, other)
                }
            )*
        }
    };
}

methods! {
    unary: abs Abs, floor Floor, ceil Ceil, round Round, sqrt Sqrt, exp Exp, log Log, tanh Tanh,
        erf Erf, sigmoid Sigmoid, is_nan IsNan;
    binary: max Max, min Min, pow Pow, equal Equal, less Less, less_or_equal LessOrEqual
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'p, T: IntoVar<'p>> std::ops::$trait<T> for Var<'p> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl std::ops::Neg for Var<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl std::ops::Not for Var<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
