//! Builds and plans one large graph, for `benchmarks/cpu.py` to measure.
//!
//! Usage: `large_graph chain|layers|wide NODES`. It prints one JSON object.

use std::error::Error;

use zelith_graph::{Array, DType, Graph, PlanOptions, Precision, Value};

/// A transformer's block, spelt out in 20 nodes.
fn layer(g: &Graph, x: &Value, weights: &[Value]) -> zelith_graph::Result<Value> {
    let centred = g.sub(x, &g.mean(x, &[-1])?)?;
    let variance = g.mean(&g.mul(&centred, &centred)?, &[-1])?;
    let normal = g.div(&centred, &g.sqrt(&g.apply(&variance, |v| v + 1e-5)?)?)?;
    let [q, k, v] = [0, 1, 2].map(|i| g.linear(&normal, &weights[i], None));
    let scores = g.scale(&g.matmul(&q?, &g.transpose(&k?, 0, 1)?)?, 0.125)?;
    let mixed = g.add(x, &g.matmul(&g.softmax(&scores, -1)?, &v?)?)?;
    let hidden = g.gelu(&g.matmul(&mixed, &weights[0])?)?;
    g.add(&mixed, &g.tanh(&g.matmul(&hidden, &weights[1])?)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, nodes] = &arguments[..] else {
        return Err("usage: large_graph chain|layers|wide NODES".into());
    };
    let (g, nodes) = (Graph::new(), nodes.parse::<usize>()?);
    let x = g.input("x", DType::F32, &[32, 64])?;
    let y = match kind.as_str() {
        "chain" => (0..nodes / 2).try_fold(x.clone(), |y, _| g.add(&g.tanh(&y)?, &x))?,
        "layers" => {
            let weights = (0..3).map(|_| g.constant(Array::zeros(DType::F32, &[64, 64])?));
            let weights = weights.collect::<Result<Vec<_>, _>>()?;
            (0..nodes / 20).try_fold(x, |x, _| layer(&g, &x, &weights))?
        }
        // Half of the nodes are alive at once.
        "wide" => {
            let mut chain = vec![x.clone()];
            for _ in 0..nodes / 2 {
                chain.push(g.softmax(&chain[chain.len() - 1], -1)?);
            }
            chain.iter().rev().try_fold(x, |sum, x| g.add(&sum, x))?
        }
        _ => return Err(format!("'{kind}' is not chain, layers or wide").into()),
    };
    g.output("y", &y)?;
    let mut options = PlanOptions::for_gpu(1 << 32);
    options.precision = Some(Precision::F16);
    let plan = g.plan(&options)?;
    let overhead = plan.arenas.iter().sum::<usize>() as f64 / plan.live_peak.max(1) as f64;
    println!(r#"{{"steps": {}, "arena_over_live_peak": {overhead}}}"#, plan.steps.len());
    Ok(())
}
