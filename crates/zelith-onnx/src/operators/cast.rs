//! Conversions between element types.

use zelith_graph::{DType, Graph, Value, Var};

use super::row::{Operator, one};
use crate::error::{Result, require};
use crate::form::Form;
use crate::held::HeldType;
use crate::node::{Node, missing};

pub const OPERATORS: &[Operator] = &[one("Cast", 6, cast), one("CastLike", 15, cast_like)];

/// Halfway between 448, the greatest `float8e4m3fn`, and the next step. The tie goes down.
const E4M3_OVERFLOW: f64 = 464.0;

fn cast(g: &Graph, n: &Node) -> Result<Value> {
    match n.int("to").and_then(HeldType::of) {
        Some(kind) => to_held(g, n, n.input(0)?, kind),
        None => to_dtype(g, n, n.input(0)?, n.dtype("to")?.ok_or_else(|| missing("to"))?),
    }
}

fn cast_like(g: &Graph, n: &Node) -> Result<Value> {
    match n.held_type(1) {
        Some(kind) => to_held(g, n, n.input(0)?, kind),
        None => to_dtype(g, n, n.input(0)?, n.peek(1)?.value.dtype()),
    }
}

/// Converts `x`, as the node's result.
pub fn to_held(g: &Graph, n: &Node, x: &Value, kind: HeldType) -> Result<Value> {
    n.set_result_form(Form::of(kind));
    let saturate = n.flag("saturate", true);
    g.zip(kind.dtype(), [x], |[x]| kind.convert(x, saturate))
}

/// Converts `x` as the node's `saturate` says.
pub fn to_dtype(g: &Graph, n: &Node, x: &Value, dtype: DType) -> Result<Value> {
    if n.flag("saturate", true) || !matches!(dtype, DType::F8E4M3 | DType::F8E5M2) {
        return g.cast(x, dtype);
    }
    require!(dtype == DType::F8E4M3, "conversion to {dtype} without saturation is not supported");
    g.zip(dtype, [x], |[x]| nan_past_e4m3(x.cast(DType::F32)).cast(dtype))
}

fn nan_past_e4m3(x: Var) -> Var {
    x.abs().greater(E4M3_OVERFLOW).select(x.like(f64::NAN), x)
}
