//! Operators that treat each element by itself.

use zelith_graph::{BinaryOp, DType, Graph, UnaryOp, Value, Var};

use super::operands::widened;
use super::row::{Operator, many, one};
use crate::error::{Result, refuse, require};
use crate::node::Node;

macro_rules! unary {
    ($name:literal, $op:ident) => {
        one($name, 1, |g, n| g.unary(UnaryOp::$op, n.input(0)?))
    };
}

/// Before opset 7 these broadcast by other rules.
macro_rules! binary {
    ($name:literal, $op:ident) => {
        one($name, 7, |g, n| g.binary(BinaryOp::$op, n.input(0)?, n.input(1)?))
    };
}

macro_rules! activation {
    ($name:literal, $since:literal) => {
        one($name, $since, |g, n| {
            let activation = Activation::named($name, |name| n.float(name))?;
            g.apply(n.input(0)?, |x| activation.of(x))
        })
    };
}

pub const OPERATORS: &[Operator] = &[
    unary!("Abs", Abs),
    unary!("Acos", Acos),
    unary!("Acosh", Acosh),
    unary!("Asin", Asin),
    unary!("Asinh", Asinh),
    unary!("Atan", Atan),
    unary!("Atanh", Atanh),
    unary!("BitwiseNot", Not),
    unary!("Ceil", Ceil),
    unary!("Cos", Cos),
    unary!("Cosh", Cosh),
    unary!("Erf", Erf),
    unary!("Expm1", Expm1),
    unary!("Floor", Floor),
    unary!("IsNaN", IsNan),
    unary!("Log1p", Log1p),
    unary!("Neg", Neg),
    unary!("Not", Not),
    unary!("Round", Round),
    unary!("Sigmoid", Sigmoid),
    unary!("Sign", Sign),
    unary!("Sin", Sin),
    unary!("Sinh", Sinh),
    unary!("Sqrt", Sqrt),
    unary!("Tan", Tan),
    unary!("Tanh", Tanh),
    binary!("Add", Add),
    binary!("And", And),
    binary!("BitwiseAnd", And),
    binary!("BitwiseOr", Or),
    binary!("BitwiseXor", Xor),
    binary!("Div", Div),
    binary!("Equal", Equal),
    binary!("Less", Less),
    binary!("LessOrEqual", LessOrEqual),
    binary!("Mul", Mul),
    binary!("Or", Or),
    binary!("Sub", Sub),
    binary!("Xor", Xor),
    activation!("Affine", 1),
    activation!("Celu", 12),
    activation!("Elu", 1),
    activation!("HardSigmoid", 1),
    activation!("HardSwish", 14),
    activation!("LeakyRelu", 1),
    activation!("Mish", 18),
    activation!("Relu", 1),
    activation!("ScaledTanh", 1),
    activation!("Selu", 6),
    activation!("Shrink", 9),
    activation!("Softplus", 1),
    activation!("Softsign", 1),
    activation!("Swish", 24),
    activation!("ThresholdedRelu", 1),
    one("BitShift", 11, bit_shift),
    one("Clip", 6, clip),
    many("Dropout", 7, dropout),
    one("GeGLU", 29, |g, n| gated(g, n, |gate| gelu(g, n, gate))),
    one("Gelu", 20, |g, n| gelu(g, n, n.input(0)?)),
    one("Greater", 7, |g, n| g.greater(n.input(0)?, n.input(1)?)),
    one("GreaterOrEqual", 12, |g, n| g.greater_or_equal(n.input(0)?, n.input(1)?)),
    one("IsInf", 10, is_inf),
    one("Max", 6, |g, n| combine(g, n, BinaryOp::Max)),
    one("Mean", 6, |g, n| g.apply(&combine(g, n, BinaryOp::Add)?, |sum| sum / n.input_count())),
    one("Min", 6, |g, n| combine(g, n, BinaryOp::Min)),
    one("Mod", 10, modulo),
    one("PRelu", 7, prelu),
    one("Pow", 7, power),
    one("Reciprocal", 1, |g, n| g.reciprocal(n.input(0)?)),
    one("Sum", 6, |g, n| combine(g, n, BinaryOp::Add)),
    one("SwiGLU", 28, swiglu),
    one("Where", 9, |g, n| g.select(n.input(0)?, n.input(1)?, n.input(2)?)),
];

type Curve = for<'p> fn(Var<'p>, [f64; 2]) -> Var<'p>;

/// A function of one value with up to two parameters. Recurrent cells name them too.
#[derive(Clone, Copy)]
pub struct Activation(Curve, [f64; 2]);

impl Activation {
    /// `parameter` is asked for just those that the function has, in order. As in onnxruntime, the
    /// case of the name does not matter.
    pub fn named(name: &str, mut parameter: impl FnMut(&str) -> Option<f64>) -> Result<Self> {
        Self::look_up(name, &mut parameter)
    }

    /// Not generic, or each caller would compile all the curves again.
    fn look_up(name: &str, parameter: &mut dyn FnMut(&str) -> Option<f64>) -> Result<Self> {
        let (curve, defaults): (Curve, &[(&str, f64)]) = match name.to_ascii_lowercase().as_str() {
            "affine" => (|x, [a, b]| x * a + b, &[("alpha", 1.0), ("beta", 0.0)]),
            "celu" => (|x, [a, _]| leaky(x, (x / a).unary(UnaryOp::Expm1) * a), &[("alpha", 1.0)]),
            "elu" => (|x, [a, _]| leaky(x, x.unary(UnaryOp::Expm1) * a), &[("alpha", 1.0)]),
            "hardsigmoid" => (|x, [a, b]| unit(x * a + b), &[("alpha", 0.2), ("beta", 0.5)]),
            "hardswish" => (|x, _| x * unit(x * (1.0 / 6.0) + 0.5), &[]),
            "leakyrelu" => (|x, [a, _]| leaky(x, x * a), &[("alpha", 0.01)]),
            "mish" => (|x, _| x * softplus(x).tanh(), &[]),
            "relu" => (|x, _| x.max(0), &[]),
            "scaledtanh" => (|x, [a, b]| (x * b).tanh() * a, &[("alpha", 1.0), ("beta", 1.0)]),
            "selu" => (
                |x, [a, gamma]| leaky(x, x.unary(UnaryOp::Expm1) * a) * gamma,
                &[("alpha", 1.673_263_242_354_377), ("gamma", 1.050_700_987_355_480_5)],
            ),
            "shrink" => (shrink, &[("bias", 0.0), ("lambd", 0.5)]),
            "sigmoid" => (|x, _| x.sigmoid(), &[]),
            "softplus" => (|x, _| softplus(x), &[]),
            "softsign" => (|x, _| x / (x.abs() + 1.0), &[]),
            "swish" => (|x, [a, _]| x * (x * a).sigmoid(), &[("alpha", 1.0)]),
            "tanh" => (|x, _| x.tanh(), &[]),
            "thresholdedrelu" => (|x, [a, _]| x.greater(a).select(x, 0), &[("alpha", 1.0)]),
            _ => refuse!("the activation {name:?} is not supported"),
        };
        let mut parameters = [0.0; 2];
        for (value, &(name, default)) in parameters.iter_mut().zip(defaults) {
            *value = parameter(name).unwrap_or(default);
        }
        Ok(Self(curve, parameters))
    }

    pub fn of(self, x: Var) -> Var {
        self.0(x, self.1)
    }
}

fn leaky<'p>(x: Var<'p>, if_negative: Var<'p>) -> Var<'p> {
    x.less(0).select(if_negative, x)
}

fn unit(x: Var) -> Var {
    x.max(0).min(1)
}

pub fn softplus(x: Var) -> Var {
    x.max(0) + (-x.abs()).exp().unary(UnaryOp::Log1p)
}

fn shrink(x: Var, [bias, threshold]: [f64; 2]) -> Var {
    let x = if x.dtype().is_float() { x } else { x.cast(DType::F64) };
    x.less(-threshold).select(x + bias, x.greater(threshold).select(x - bias, 0))
}

fn bit_shift(g: &Graph, n: &Node) -> Result<Value> {
    let ways = [("LEFT", BinaryOp::ShiftLeft), ("RIGHT", BinaryOp::ShiftRight)];
    g.binary(n.choice("direction", &ways)?, n.input(0)?, n.input(1)?)
}

fn clip(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    // onnxruntime takes a vector of one for a scalar.
    let given = |index| match n.optional(index) {
        Some(bound) if bound.elements() == 1 => g.reshape(bound, &[]).map(Some),
        other => Ok(other.cloned()),
    };
    let bounds = [("min", given(1)?, BinaryOp::Max), ("max", given(2)?, BinaryOp::Min)];
    g.map(x.dtype(), x.shape(), |at| {
        bounds.into_iter().fold(at.read(x), |x, (name, given, op)| match (n.float(name), &given) {
            (Some(bound), _) => x.binary(op, bound),
            (_, Some(bound)) => x.binary(op, at.read(bound)),
            _ => x,
        })
    })
}

fn dropout(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let trains = n.optional_number(2)?.is_some_and(|mode| mode != 0.0);
    require!(
        !trains || n.optional_number(1)? == Some(0.0),
        "dropping at random is not supported: export the model for inference"
    );
    let mask_type = if n.opset() < 10 { x.dtype() } else { DType::Bool };
    Ok(vec![x.clone(), g.full(mask_type, x.shape(), 1.0)?])
}

fn gelu(g: &Graph, n: &Node, x: &Value) -> Result<Value> {
    match n.choice("approximate", &[("none", false), ("tanh", true)])? {
        true => g.gelu_tanh(x),
        false => g.gelu(x),
    }
}

fn swiglu(g: &Graph, n: &Node) -> Result<Value> {
    let swish = Activation::named("Swish", |name| n.float(name))?;
    gated(g, n, |gate| g.apply(gate, |gate| swish.of(gate)))
}

fn gated(g: &Graph, n: &Node, activate: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    let [gate, x] = n.inputs()?;
    require!(gate.shape() == x.shape(), "{:?} cannot gate {:?}", gate.shape(), x.shape());
    g.zip(x.dtype(), [&activate(&widened(g, gate)?)?, x], |[gate, x]| gate * x)
}

fn is_inf(g: &Graph, n: &Node) -> Result<Value> {
    let signs = [("detect_negative", f64::NEG_INFINITY), ("detect_positive", f64::INFINITY)];
    // Nothing equals NaN.
    let [low, high] = signs.map(|(name, limit)| if n.flag(name, true) { limit } else { f64::NAN });
    g.zip(DType::Bool, [n.input(0)?], |[x]| x.equal(low) | x.equal(high))
}

fn combine(g: &Graph, n: &Node, op: BinaryOp) -> Result<Value> {
    let inputs = n.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0].clone(), |all, x| g.binary(op, &all, x))
}

fn modulo(g: &Graph, n: &Node) -> Result<Value> {
    let [x, y] = n.inputs()?;
    let rest = g.binary(BinaryOp::Rem, x, y)?;
    if n.flag("fmod", false) {
        return Ok(rest);
    }
    g.zip(x.dtype(), [&rest, y], |[rest, y]| {
        let zero = y.less(0).select(rest.like(-0.0), 0);
        rest.equal(0).select(zero, (rest.less(0) ^ y.less(0)).select(rest + y, rest))
    })
}

fn prelu(g: &Graph, n: &Node) -> Result<Value> {
    let [x, slope] = n.inputs()?;
    g.zip(x.dtype(), [x, slope], |[x, slope]| leaky(x, x * slope))
}

fn power(g: &Graph, n: &Node) -> Result<Value> {
    let [base, exponent] = n.inputs()?;
    let dtype = base.dtype();
    if dtype.is_float() || !exponent.dtype().is_float() {
        let exponent = g.cast(exponent, dtype.computed_as())?;
        return g.zip(dtype, [base, &exponent], |[base, exponent]| base.pow(exponent));
    }
    // Whole powers stay exact, where floats would come out just short and be truncated.
    g.zip(dtype, [base, exponent], |[base, exponent]| {
        let inexact = base.cast(exponent.dtype()).pow(exponent).cast(dtype);
        exponent.floor().equal(exponent).select(base.pow(exponent.cast(dtype)), inexact)
    })
}
