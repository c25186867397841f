//! Norms as exporters write them.

use zelith_graph::{Graph, Result, Value};

pub fn spelt_out_softmax(g: &Graph, x: &Value, axis: isize) -> Result<Value> {
    let powers = g.exp(&g.sub(x, &g.max(x, &[axis])?)?)?;
    g.div(&powers, &g.sum(&powers, &[axis])?)
}

pub fn spelt_out_layer_norm(g: &Graph, x: &Value, axis: isize, epsilon: f64) -> Result<Value> {
    let number = |value| g.full(x.dtype(), &[], value);
    let centred = g.sub(x, &g.mean(x, &[axis])?)?;
    let variance = g.mean(&g.pow(&centred, &number(2.0)?)?, &[axis])?;
    g.div(&centred, &g.sqrt(&g.add(&variance, &number(epsilon)?)?)?)
}
