//! Products and convolutions that have taken in the nodes around them.

use zelith_graph::{Graph, Value};

use crate::error::{Result, refuse, require};
use crate::node::Node;
use crate::operators::elementwise::Activation;
use crate::operators::integer::{self, Codes};
use crate::operators::operands::plus;
use crate::operators::row::{Operator, one};
use crate::operators::{convolution, matrix};

pub const OPERATORS: &[Operator] = &[
    one("DynamicQuantizeMatMul", 1, dynamic_matmul),
    one("FusedConv", 1, conv),
    one("FusedGemm", 1, gemm),
    one("FusedMatMul", 1, matmul),
    one("GemmFastGelu", 1, gemm_with_gelu),
    one("MatMulIntegerToFloat", 1, integer_matmul),
];

fn matmul(g: &Graph, n: &Node) -> Result<Value> {
    let transposed = ["transA", "transB"].map(|name| n.flag(name, false));
    let product = match ["transBatchA", "transBatchB"].map(|name| n.flag(name, false)) {
        [false, false] => matrix::product(g, n, transposed)?,
        [left, right] => {
            let a = turned(g, n.input(0)?, left, transposed[0])?;
            matrix::matmul(g, &a, &turned(g, n.input(1)?, right, transposed[1])?)?
        }
    };
    g.scale(&product, n.float("alpha").unwrap_or(1.0))
}

/// With `rows_first`, the rows of `x` come before its batch axes.
fn turned(g: &Graph, x: &Value, rows_first: bool, transposed: bool) -> Result<Value> {
    let mut order: Vec<isize> = (0..x.rank() as isize).collect();
    if rows_first {
        require!(x.rank() > 2, "{:?} has no batch axes to transpose", x.shape());
        order[..x.rank() - 1].rotate_left(1);
    }
    if transposed && x.rank() > 1 {
        order.swap(x.rank() - 2, x.rank() - 1);
    }
    g.permute(x, &order)
}

fn gemm(g: &Graph, n: &Node) -> Result<Value> {
    let y = matrix::gemm(g, n)?;
    let Some(name) = n.text("activation").filter(|name| !name.is_empty()) else { return Ok(y) };
    let activation = Activation::named(name, |name| n.float(&format!("activation_{name}")))?;
    g.apply(&y, |y| activation.of(y))
}

fn gemm_with_gelu(g: &Graph, n: &Node) -> Result<Value> {
    g.gelu_tanh(&plus(g, &matrix::product(g, n, [false; 2])?, n.optional(2))?)
}

fn conv(g: &Graph, n: &Node) -> Result<Value> {
    let y = plus(g, &convolution::conv(g, n)?, n.optional(3))?;
    match (n.text("activation"), n.floats("activation_params").unwrap_or(&[])) {
        (None, _) => Ok(y),
        (Some("Clip"), &[least, greatest]) => g.clamp(&y, least.into(), greatest.into()),
        (Some("Clip"), bounds) => refuse!("its activation Clip takes two bounds, not {bounds:?}"),
        (Some(name), parameters) => {
            let mut parameters = parameters.iter().map(|&value| f64::from(value));
            let activation = Activation::named(name, |_| parameters.next())?;
            g.apply(&y, |y| activation.of(y))
        }
    }
}

fn dynamic_matmul(g: &Graph, n: &Node) -> Result<Value> {
    let y = integer::dynamic_matmul(g, n.input(0)?, &Codes::of(n, 1, 3)?, n.input(2)?)?;
    plus(g, &y, n.optional(4))
}

fn integer_matmul(g: &Graph, n: &Node) -> Result<Value> {
    let [_, _, a_scale, b_scale] = n.inputs()?;
    let sums = integer::matmul(g, &Codes::of(n, 0, 4)?, &Codes::of(n, 1, 5)?)?;
    plus(g, &integer::scaled(g, a_scale.dtype(), &sums, [a_scale, b_scale])?, n.optional(6))
}
