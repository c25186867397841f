//! Conversions between floats and codes.

use zelith_graph::{DType, Graph, Value};

use super::operands::along;
use super::row::{Operator, many, one};
use super::{cast, integer};
use crate::error::{Result, require};
use crate::form::Form;
use crate::held::HeldType;
use crate::node::Node;
use crate::quantized::{Quantized, Zero};

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 10, dequantize),
    many("DynamicQuantizeLinear", 11, |g, n| Ok(integer::quantize(g, n.input(0)?)?.into())),
    one("QuantizeLinear", 10, quantize),
];

/// Makes a parameter of the whole tensor, of an axis or of blocks broadcast to `x`.
fn spread(g: &Graph, n: &Node, parameter: &Value, x: &Value) -> Result<Value> {
    if n.int("block_size").unwrap_or(0) == 0 || parameter.elements() == 1 {
        return along(g, parameter, x, n.axis(1));
    }
    let (axis, block) = (x.axis(n.axis(1))?, n.size("block_size", None)?);
    let mut blocks = x.shape().to_vec();
    blocks[axis] = blocks[axis].div_ceil(block);
    require!(
        parameter.shape() == blocks,
        "it needs {blocks:?} parameters, not {:?}",
        parameter.shape()
    );
    g.map(parameter.dtype(), x.shape(), |at| {
        let mut index = at.positions();
        index[axis] = index[axis] / block;
        at.lookup(parameter, &index)
    })
}

/// The operand, its scale in the type that `precision` names, and its zero point.
fn parameters(g: &Graph, n: &Node, precision: &str, codes: DType) -> Result<[Value; 3]> {
    let [x, scale] = n.inputs()?;
    let scale = g.cast(scale, n.dtype(precision)?.unwrap_or(scale.dtype()))?;
    let zero = n.optional(2).map_or_else(|| g.full(codes, &[], 0.0), |zero| spread(g, n, zero, x));
    Ok([x.clone(), spread(g, n, &scale, x)?, zero?])
}

pub fn quantize(g: &Graph, n: &Node) -> Result<Value> {
    let held = n.held_type(2).or_else(|| HeldType::of(n.int("output_dtype")?));
    let codes = match held {
        Some(kind) => kind.dtype(),
        None => n.dtype("output_dtype")?.unwrap_or(DType::U8),
    };
    let [x, scale, zero] = parameters(g, n, "precision", codes)?;
    let unrounded = || {
        g.zip(scale.dtype().computed_as(), [&x, &scale, &zero], |[x, scale, zero]| {
            let steps = x.cast(scale.dtype()) / scale;
            steps + zero.cast(steps.dtype())
        })
    };
    let kind = match held {
        Some(HeldType::Integer(kind)) => kind,
        Some(float) => return cast::to_held(g, n, &unrounded()?, float),
        None if zero.dtype().is_float() && !n.flag("saturate", true) => {
            return cast::to_dtype(g, n, &unrounded()?, zero.dtype());
        }
        None => return g.quantize(&x, &scale, &zero),
    };
    let codes = g.quantize(&x, &scale, &zero)?;
    n.set_result_form(Form::Narrow(kind, None));
    g.apply(&codes, |code| code.max(kind.least()).min(kind.greatest()))
}

pub fn dequantize(g: &Graph, n: &Node) -> Result<Value> {
    let [x, scale, zero] = parameters(g, n, "output_dtype", n.input(0)?.dtype())?;
    let floats = g.dequantize(&x, &scale, &zero)?;
    if let Some(codes) = as_quantized(g, n, floats.dtype())? {
        let operands = (0..n.input_count()).filter_map(|index| n.peek(index).ok());
        let tokens = operands.map(|operand| operand.token.clone()).collect();
        n.set_result_form(Form::Dequantized { codes: Box::new(codes), tokens });
    }
    Ok(floats)
}

/// The operands of a `DequantizeLinear` that gives `dtype`, if later nodes can work on its codes.
fn as_quantized(g: &Graph, n: &Node, dtype: DType) -> Result<Option<Quantized>> {
    let ([x, scale], codes) = (n.inputs()?, n.stored_input(0)?);
    let same_type = n.optional(2).is_none_or(|zero| zero.dtype() == x.dtype());
    if codes.kind().is_none() || !dtype.is_float_up_to_f32() || !same_type {
        return Ok(None);
    }
    let (mut groups, mut spans) = (vec![1; x.rank()], vec![1; x.rank()]);
    if scale.elements() != 1 {
        let axis = x.axis(n.axis(1))?;
        groups[axis] = scale.elements();
        if n.flag("block_size", false) {
            (groups, spans[axis]) = (scale.shape().to_vec(), n.size("block_size", None)?);
        }
    }
    let zero = match (n.optional(2), n.constant(2)?) {
        (None, _) => Zero::Uniform(0),
        (_, Some(all)) if !all.is_empty() && all.bytes().windows(2).all(|two| two[0] == two[1]) => {
            let byte = all.bytes()[0];
            Zero::Uniform(if x.dtype() == DType::I8 { (byte as i8).into() } else { byte.into() })
        }
        (Some(zeros), _) if zeros.elements() == scale.elements() => {
            Zero::Table(n.stored_input(2)?.reshaped(g, &groups)?)
        }
        _ => return Ok(None),
    };
    Ok(Some(Quantized { codes, scale: g.reshape(&g.cast(scale, dtype)?, &groups)?, zero, spans }))
}
