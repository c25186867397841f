//! Operations that treat each element by itself.

use zelith_ops::{BinaryOp, DType, UnaryOp};

use crate::error::require;
use crate::{Graph, Result, Value, Var};

/// The shape that all of `shapes` broadcast to, by NumPy's rules.
#[doc(hidden)]
pub fn broadcast_shape(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut joint = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (joint, &len) in joint.iter_mut().rev().zip(shape.iter().rev()) {
            require!(
                len == 1 || *joint == 1 || len == *joint,
                "the shapes {shapes:?} cannot be broadcast together"
            );
            *joint = if len == 1 { *joint } else { len };
        }
    }
    Ok(joint)
}

/// Refuses operands of different types.
pub(super) fn same_type(x: &Value, y: &Value) -> Result<DType> {
    require!(
        x.dtype() == y.dtype(),
        "the operands are {} and {}: cast one of them",
        x.dtype(),
        y.dtype()
    );
    Ok(x.dtype())
}

impl Graph {
    /// Applies a formula to each element, keeping the type.
    ///
    /// ```
    /// # use zelith_graph::{DType, Graph};
    /// # let g = Graph::new();
    /// let x = g.input("x", DType::F16, &[1024])?;
    /// let softsign = g.apply(&x, |x| x / (x.abs() + 1.0))?;
    /// # Ok::<(), zelith_graph::Error>(())
    /// ```
    pub fn apply(&self, x: &Value, formula: impl FnOnce(Var) -> Var) -> Result<Value> {
        self.map(x.dtype(), x.shape(), |at| formula(at.read(x)))
    }

    /// Applies a formula to the elements of several operands, which are broadcast together.
    pub fn zip<const N: usize>(
        &self,
        dtype: DType,
        operands: [&Value; N],
        formula: impl FnOnce([Var; N]) -> Var,
    ) -> Result<Value> {
        let shape = broadcast_shape(&operands.map(Value::shape))?;
        self.map(dtype, &shape, |at| formula(operands.map(|x| at.read(x))))
    }

    /// Any function of one value.
    pub fn unary(&self, op: UnaryOp, x: &Value) -> Result<Value> {
        self.zip(op.result_type(x.dtype()), [x], |[x]| x.unary(op))
    }

    /// Any function of two values.
    pub fn binary(&self, op: BinaryOp, x: &Value, y: &Value) -> Result<Value> {
        self.zip(op.result_type(same_type(x, y)?), [x, y], |[x, y]| x.binary(op, y))
    }

    /// `x > y`.
    pub fn greater(&self, x: &Value, y: &Value) -> Result<Value> {
        self.less(y, x)
    }

    /// `x >= y`.
    pub fn greater_or_equal(&self, x: &Value, y: &Value) -> Result<Value> {
        self.less_or_equal(y, x)
    }

    /// `if_true` where `condition` holds, else `if_false`: NumPy's `where`.
    pub fn select(&self, condition: &Value, if_true: &Value, if_false: &Value) -> Result<Value> {
        self.zip(same_type(if_true, if_false)?, [condition, if_true, if_false], |[c, x, y]| {
            c.select(x, y)
        })
    }

    /// Converts the elements. Integers wrap; floats round to nearest even, and become integers by
    /// truncation; anything but zero is true.
    pub fn cast(&self, x: &Value, dtype: DType) -> Result<Value> {
        if x.dtype() == dtype { Ok(x.clone()) } else { self.zip(dtype, [x], |[x]| x.cast(dtype)) }
    }

    /// `x · factor`.
    pub fn scale(&self, x: &Value, factor: f64) -> Result<Value> {
        require!(
            x.dtype().is_float() || factor.fract() == 0.0,
            "{} cannot be scaled by {factor}: cast it to a float type",
            x.dtype()
        );
        if factor == 1.0 { Ok(x.clone()) } else { self.apply(x, |x| x * factor) }
    }

    /// Limits each element to `least..=greatest`.
    pub fn clamp(&self, x: &Value, least: f64, greatest: f64) -> Result<Value> {
        self.apply(x, |x| x.max(least).min(greatest))
    }

    /// `1 / x`.
    pub fn reciprocal(&self, x: &Value) -> Result<Value> {
        self.apply(x, |x| x.like(1) / x)
    }

    /// `max(x, 0)`.
    pub fn relu(&self, x: &Value) -> Result<Value> {
        self.apply(x, |x| x.max(0))
    }

    /// `x · sigmoid(x)`.
    pub fn silu(&self, x: &Value) -> Result<Value> {
        self.apply(x, |x| x * x.sigmoid())
    }

    /// The exact GELU: `x · (1 + erf(x / √2)) / 2`.
    pub fn gelu(&self, x: &Value) -> Result<Value> {
        self.apply(x, |x| x.gelu())
    }

    /// The approximation of GELU by `tanh` that GPT-2 uses.
    pub fn gelu_tanh(&self, x: &Value) -> Result<Value> {
        self.apply(x, |x| x * 0.5 * (x.gelu_cubic(1.0).tanh() + 1.0))
    }
}

macro_rules! named {
    (unary: $($unary:ident $u:ident),*; binary: $($binary:ident $b:ident),*) => {
        impl Graph {
            $(
                #[doc = concat!("Applies [`UnaryOp::", stringify!($u), "`] to each element.")]
                pub fn $unary(&self, x: &Value) -> Result<Value> {
                    self.unary(UnaryOp::$u, x)
                }
            )*
            $(
                #[doc = concat!("Applies [`BinaryOp::", stringify!($b), "`], with broadcasting.")]
                pub fn $binary(&self, x: &Value, y: &Value) -> Result<Value> {
                    self.binary(BinaryOp::$b, x, y)
                }
            )*
        }
    };
}

named! {
    unary: neg Neg, abs Abs, sqrt Sqrt, exp Exp, log Log, sin Sin, cos Cos, tanh Tanh, erf Erf,
        sigmoid Sigmoid;
    binary: add Add, sub Sub, mul Mul, div Div, maximum Max, minimum Min, pow Pow, atan2 Atan2,
        equal Equal, less Less, less_or_equal LessOrEqual
}
