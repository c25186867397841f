//! Stacked products, and the norms and gates that a GPU's plan folds into products of a few rows.

use zelith_graph::{Array, BlockFormat, DType, Graph, Operand, PlanOptions, Result, Value};

use crate::agree::assert_agree;
use crate::{graph_of, noise, options, primitives, run};

const DEPTH: usize = 64;

/// The steps of a GPU's plan, whose result is checked against `plain` with nothing fused.
#[track_caller]
fn steps_on_a_gpu<const N: usize>(
    inputs: [Array; N],
    build: impl FnOnce(&Graph, [&Value; N]) -> Result<Value>,
    plain: impl FnOnce(&Graph, [&Value; N]) -> Result<Value>,
) -> Vec<&'static str> {
    let mut for_gpu = PlanOptions::for_gpu(1 << 20);
    for_gpu.fused_rows = 2;
    let plan = graph_of(&inputs, build).unwrap().plan(&for_gpu).unwrap();
    let plain = graph_of(&inputs, plain).unwrap().plan(&options(|o| o.fuse = false)).unwrap();
    assert_agree(&run(&plan, &inputs)[0], &run(&plain, &inputs)[0], 1e-4, &plan.to_string());
    primitives(&plan)
}

fn normalized(g: &Graph, x: &Value, scales: &Value) -> Result<Value> {
    g.mul(&g.rms_norm(x, &[-1], 1e-2)?, scales)
}

fn codes(shape: &[usize]) -> Array {
    let mut rng = fastrand::Rng::with_seed(9);
    Array::from_vec(shape, (0..shape.iter().product()).map(|_: usize| rng.u8(..)).collect())
        .unwrap()
}

#[test]
fn a_norm_and_weights_of_two_types_take_one_step_for_a_few_rows() {
    let layer = |is_stacked: bool| {
        move |g: &Graph, [x, scales, dense, codes, factors, bias]: [&Value; 6]| {
            let x = normalized(g, x, scales)?;
            let parts = [codes.clone(), factors.clone()];
            let weights = [Operand::dense(dense), Operand::blocks(BlockFormat::int4(32), &parts)];
            let sums = if is_stacked {
                g.linear_stacked(&x, &weights)?
            } else {
                g.concat(&[&g.linear_with(&x, &weights[0])?, &g.linear_with(&x, &weights[1])?], -1)?
            };
            g.map(DType::F32, sums.shape(), |at| {
                at.read(&sums) + at.read(bias) * at.position(1).cast(DType::F32)
            })
        }
    };
    for (rows, steps) in [(1, &["gemm"][..]), (3, &["normalize", "gemm", "gemm"])] {
        let inputs = [
            noise(1, &[rows, DEPTH]),
            noise(2, &[DEPTH]),
            noise(3, &[5, DEPTH]),
            codes(&[7, DEPTH / 2]),
            noise(4, &[7, DEPTH / 32]),
            noise(5, &[12]),
        ];
        assert_eq!(steps_on_a_gpu(inputs, layer(true), layer(false)), steps);
    }
}

#[test]
fn a_gate_with_a_bias_joins_its_sibling() {
    let layer = |g: &Graph, [x, scales, gate, bias, up]: [&Value; 5]| {
        let x = normalized(g, x, scales)?;
        let (gate, up) = (g.linear(&x, gate, Some(bias))?, g.linear(&x, up, None)?);
        g.zip(DType::F32, [&gate, &up], |[gate, up]| gate.min(0.3) * gate.sigmoid() * (up + 1.0))
    };
    for (rows, steps) in [(2, &["gemm"][..]), (3, &["normalize", "gemm", "gemm"])] {
        let shapes = [&[rows, DEPTH][..], &[DEPTH], &[6, DEPTH], &[6], &[6, DEPTH]];
        let inputs = std::array::from_fn(|i| noise(i as u64, shapes[i]));
        assert_eq!(steps_on_a_gpu(inputs, layer, layer), steps);
    }
}

#[test]
fn a_router_and_its_experts_each_take_the_norm() {
    let layer = |g: &Graph, [x, scales, router, gate, up]: [&Value; 5]| {
        // As if they took it in two types: the norm is shared, and its scaling is not.
        let for_router = normalized(g, x, &g.flip(scales, 0)?)?;
        let x = normalized(g, x, scales)?;
        let (_, chosen) =
            g.top_k_as(&g.linear(&for_router, router, None)?, -1, 2, true, DType::I32)?;
        let (x, chosen) = (g.broadcast(&x, &[2, 1, DEPTH])?, g.reshape(&chosen, &[2])?);
        let product = |pool| g.linear_with(&x, &Operand::dense(pool).by_valid_expert(&chosen));
        g.mul(&g.relu(&product(gate)?)?, &product(up)?)
    };
    let shapes = [&[1, DEPTH][..], &[DEPTH], &[5, DEPTH], &[5, 6, DEPTH], &[5, 6, DEPTH]];
    let inputs = std::array::from_fn(|i| noise(i as u64, shapes[i]));
    assert_eq!(steps_on_a_gpu(inputs, layer, layer), ["gemm", "top_k", "gemm"]);
}

#[test]
fn what_something_else_reads_stays_a_step() {
    let layer = |g: &Graph, [x, scales, gate, up]: [&Value; 4]| {
        let x = normalized(g, x, scales)?;
        let gate = g.linear(&x, gate, None)?;
        let gated = g.mul(&gate, &g.linear(&x, up, None)?)?;
        g.concat(&[&gated, &gate, &x], -1)
    };
    let shapes = [&[1, DEPTH][..], &[DEPTH], &[6, DEPTH], &[6, DEPTH]];
    let inputs = std::array::from_fn(|i| noise(i as u64, shapes[i]));
    assert_eq!(steps_on_a_gpu(inputs, layer, layer), ["normalize", "gemm", "gemm", "map"]);
}
