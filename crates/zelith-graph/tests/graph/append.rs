//! The norms, RoPE and the write to a KV cache, against their definitions in `f64`.

use zelith_graph::{
    Array, CacheWrite, DType, Graph, NewHeads, NewTokens, PlanOptions, Result, Value,
};
use zelith_rigs::assert_refused;

use crate::{noise, primitives, run};

const SIZE: usize = 64;
const PAIRS: usize = 6;
const PAGE: usize = 4;
const SLOTS: [i32; 4] = [9, -1, 2, 12];

/// Four tokens of two query heads, a key head and a value head; two sets of scales; their angles
/// and slots; and a cache of three pages.
fn inputs(cache: &[(DType, usize)]) -> Vec<Array> {
    let mut inputs = vec![noise(1, &[4, 4, SIZE]), noise(2, &[SIZE]), noise(3, &[SIZE])];
    inputs.extend([noise(4, &[4, 2, PAIRS]), Array::from_slice(&[4], &SLOTS).unwrap()]);
    for &(dtype, len) in cache {
        let sevens = Array::from_vec(&[3, 2, PAGE, len], vec![7.0f32; 6 * PAGE * len]).unwrap();
        inputs.push(sevens.cast(dtype).unwrap());
    }
    inputs
}

/// Gives the parts of the cache before and after.
fn build(g: &Graph, inputs: &[Array]) -> Result<[Vec<Value>; 2]> {
    let declare = |(i, it): (usize, &Array)| g.input(&format!("x{i}"), it.dtype(), it.shape());
    let x = inputs.iter().enumerate().map(declare).collect::<Result<Vec<_>>>()?;
    let qkv = g.split(&x[0], 1, &[2, 1, 1])?;
    let [queries, keys, values] = [0, 1, 2].map(|kind| NewHeads {
        values: qkv[kind].clone(),
        is_normalized: true,
        scales: (kind < 2).then(|| x[1 + kind].clone()),
    });
    let write = CacheWrite { keys, values, slots: x[4].clone(), cache: x[5..].to_vec() };
    let new = NewTokens { queries, write: Some(write), cos_sin: Some(x[3].clone()), epsilon: 0.01 };
    let (queries, cache) = g.append(&new, DType::F32)?;
    g.output("queries", &queries)?;
    Ok([x[5..].to_vec(), cache])
}

fn wanted(inputs: &[Array], token: usize, head: usize) -> Vec<f64> {
    let x = inputs[0].to_f64_vec()[(token * 4 + head) * SIZE..][..SIZE].to_vec();
    let root = (x.iter().map(|x| x * x).sum::<f64>() / SIZE as f64 + 0.01).sqrt();
    if head == 3 {
        return x.iter().map(|x| x / root).collect();
    }
    let (scales, cos_sin) = (inputs[1 + head / 2].to_f64_vec(), inputs[3].to_f64_vec());
    let mut y: Vec<_> = x.iter().zip(scales).map(|(x, scale)| x / root * scale).collect();
    for i in 0..PAIRS {
        let [cos, sin] = [0, 1].map(|kind| cos_sin[(2 * token + kind) * PAIRS + i]);
        (y[i], y[i + PAIRS]) = (y[i] * cos - y[i + PAIRS] * sin, y[i] * sin + y[i + PAIRS] * cos);
    }
    y
}

#[test]
fn one_step_gives_the_queries_and_writes_only_the_slots() {
    for cache in [&[(DType::F32, SIZE)][..], &[(DType::U8, SIZE), (DType::F16, SIZE / 32)]] {
        let (g, inputs) = (Graph::new(), inputs(cache));
        build(&g, &inputs).unwrap();
        let plan = g.plan(&PlanOptions::default()).unwrap();
        assert_eq!(primitives(&plan), ["append"]);
        let results: Vec<_> = run(&plan, &inputs).iter().map(Array::to_f64_vec).collect();
        for (row, got) in results[0].chunks(SIZE).enumerate() {
            let want = wanted(&inputs, row / 2, row % 2);
            assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-6));
        }
        for (row, stored) in results[1].chunks(SIZE).enumerate() {
            let slot = row / (2 * PAGE) * PAGE + row % PAGE;
            let Some(token) = SLOTS.iter().position(|&it| it == slot as i32) else {
                assert_eq!(stored, [7.0; SIZE]);
                continue;
            };
            let want = wanted(&inputs, token, 2 + row / PAGE % 2);
            for (i, &stored) in stored.iter().enumerate() {
                let largest = want[i / 32 * 32..][..32].iter().fold(0.0, |it, x| x.abs().max(it));
                let (got, tolerance) = match results.get(2) {
                    Some(scales) => ((stored - 128.0) * scales[row * 2 + i / 32], largest / 253.0),
                    None => (stored, 1e-6),
                };
                assert!((got - want[i]).abs() <= tolerance, "{got} for {}", want[i]);
            }
        }
    }
}

#[test]
fn a_cache_that_cannot_be_written_in_place_is_refused() {
    for shown in [0, 1] {
        let g = Graph::new();
        let caches = build(&g, &inputs(&[(DType::F32, SIZE)])).unwrap();
        g.output("cache", &caches[shown][0]).unwrap();
        assert_refused(g.plan(&PlanOptions::default()), &["writes its cache in place"]);
    }
    assert_refused(build(&Graph::new(), &inputs(&[(DType::F32, 32)])), &["the cache needs"]);
}
