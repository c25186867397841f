//! Random numbers. Each is a function of the run's key, of which draw this is, and of its place in
//! the tensor. So the device makes them, every device makes the same, and no plan depends on them.
//!
//! The key follows from the seed and the count of earlier runs. A node's own `seed` attribute
//! replaces the executable's.

use std::f64::consts::TAU;

use zelith_graph::{BinaryOp, Combine, DType, Graph, Point, UnaryOp, Value, Var};

use super::operands::{dims, widened};
use super::row::{Operator, one};
use crate::checked;
use crate::error::{Result, require};
use crate::node::{Node, missing};

pub const OPERATORS: &[Operator] = &[
    one("Bernoulli", 15, bernoulli),
    one("Multinomial", 7, multinomial),
    one("RandomNormal", 1, |g, n| normal(g, n, declared(n)?)),
    one("RandomNormalLike", 1, |g, n| normal(g, n, like_operand(n)?)),
    one("RandomUniform", 1, |g, n| uniform(g, n, declared(n)?)),
    one("RandomUniformLike", 1, |g, n| uniform(g, n, like_operand(n)?)),
];

/// The type and shape of a result.
type Form = (DType, Vec<usize>);

fn declared(n: &Node) -> Result<Form> {
    let shape = checked::shape(n.ints("shape").ok_or_else(|| missing("shape"))?)?;
    Ok((n.dtype("dtype")?.unwrap_or(DType::F32), shape))
}

fn like_operand(n: &Node) -> Result<Form> {
    let like = &n.peek(0)?.value;
    Ok((n.dtype("dtype")?.unwrap_or(like.dtype()), like.shape().to_vec()))
}

fn uniform(g: &Graph, n: &Node, (dtype, shape): Form) -> Result<Value> {
    let (low, high) = (n.float("low").unwrap_or(0.0), n.float("high").unwrap_or(1.0));
    draw(g, n, dtype, &shape, |[u, _]| u * (high - low) + low)
}

/// Box and Muller's method.
fn normal(g: &Graph, n: &Node, (dtype, shape): Form) -> Result<Value> {
    let (mean, scale) = (n.float("mean").unwrap_or(0.0), n.float("scale").unwrap_or(1.0));
    draw(g, n, dtype, &shape, |[u, v]| {
        let radius = ((u.like(1) - u).log() * -2.0).abs().sqrt();
        radius * (v * TAU).unary(UnaryOp::Cos) * scale + mean
    })
}

fn bernoulli(g: &Graph, n: &Node) -> Result<Value> {
    let (chances, (dtype, shape)) = (n.input(0)?, like_operand(n)?);
    let draws = draw(g, n, chances.dtype().computed_as(), &shape, |[u, _]| u)?;
    g.zip(dtype, [&draws, chances], |[u, chance]| u.less(chance))
}

/// Each sample is the number of classes whose cumulative weight does not exceed a uniform draw.
fn multinomial(g: &Graph, n: &Node) -> Result<Value> {
    let (logits, samples) = (widened(g, n.input(0)?)?, n.size("sample_size", Some(1))?);
    let ([batch, classes], dtype) = (dims(&logits)?, n.dtype("dtype")?.unwrap_or(DType::I32));
    require!(classes > 0, "it has no class to choose");
    require!(matches!(dtype, DType::I32 | DType::I64), "it gives i32 or i64, not {dtype}");
    let cumulative = g.scan(Combine::Sum, &g.softmax(&logits, 1)?, 1, false)?;
    let total = g.slice(&cumulative, 1, classes - 1..classes)?;
    let draws = draw(g, n, logits.dtype(), &[batch, samples], |[u, _]| u)?;
    let draws = g.unsqueeze(&g.mul(&draws, &total)?, &[2])?;
    let bounds = g.unsqueeze(&g.slice(&cumulative, 1, 0..classes - 1)?, &[1])?;
    let chosen = g.fold(Combine::Sum, DType::I32, &[batch, samples], &[classes - 1], |at| {
        at.read(&bounds).less_or_equal(at.read(&draws))
    })?;
    g.cast(&chosen, dtype)
}

/// A tensor whose elements `shape_value` makes of two independent uniform numbers in `[0, 1)`.
fn draw(
    g: &Graph,
    n: &Node,
    dtype: DType,
    shape: &[usize],
    shape_value: impl for<'p> FnOnce([Var<'p>; 2]) -> Var<'p>,
) -> Result<Value> {
    require!(dtype.is_float(), "it draws floats, not {dtype}");
    let own_seed = n.float("seed").map(|seed| (seed as f32).to_bits());
    let (key, number) = n.next_draw(own_seed.is_some())?;
    let flat = g.map(dtype, &[shape.iter().product()], |at| {
        let word = |value: u32| at.integer(DType::U32, value.into());
        let [low, high, run] = key_words(at, &key);
        let [low, high] = own_seed.map_or([low, high], |seed| [word(seed), word(0)]);
        // An odd factor sends each run elsewhere, and far from the runs of a neighbouring seed.
        let key = [low, high ^ (run * word(0x9e37_79b9))];
        let words = threefry(key, [at.position(0).cast(DType::U32), word(number)]);
        shape_value(words.map(|word| fraction(word, dtype.computed_as())))
    })?;
    g.reshape(&flat, shape)
}

fn key_words<'p>(at: &'p Point<'p>, key: &Value) -> [Var<'p>; 3] {
    [0, 1, 2].map(|word| at.lookup(key, &[at.integer(DType::I32, 0), at.integer(DType::I32, word)]))
}

/// As many of a word's leading bits as `dtype` holds exactly, as a number in `[0, 1)`.
fn fraction(word: Var, dtype: DType) -> Var {
    let bits = if dtype == DType::F64 { 32 } else { 24 };
    word.binary(BinaryOp::ShiftRight, 32 - bits).cast(dtype) * 0.5f64.powi(bits)
}

/// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011). It needs no wide products.
fn threefry<'p>(key: [Var<'p>; 2], counter: [Var<'p>; 2]) -> [Var<'p>; 2] {
    const ROTATIONS: [[i32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    const PARITY: i32 = 0x1bd1_1bda;
    let keys = [key[0], key[1], key[0] ^ key[1] ^ PARITY];
    let [mut x, mut y] = [counter[0] + keys[0], counter[1] + keys[1]];
    for group in 1..=5 {
        for bits in ROTATIONS[(group - 1) % 2] {
            x = x + y;
            y = y.binary(BinaryOp::ShiftLeft, bits) | y.binary(BinaryOp::ShiftRight, 32 - bits);
            y = y ^ x;
        }
        x = x + keys[group % 3];
        y = y + keys[(group + 1) % 3] + group;
    }
    [x, y]
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use zelith_graph::{DType, Evaluator, Graph};

    use super::threefry;

    #[test]
    fn threefry_gives_its_authors_known_answers() {
        let answers: [[[u32; 2]; 3]; 3] = [
            [[0, 0], [0, 0], [0x6b20_0159, 0x99ba_4efe]],
            [[u32::MAX; 2], [u32::MAX; 2], [0x1cb9_96fc, 0xbb00_2be7]],
            [[0x1319_8a2e, 0x0370_7344], [0x243f_6a88, 0x85a3_08d3], [0xc492_3a9c, 0x483d_f7a0]],
        ];
        for [key, counter, answer] in answers {
            let g = Graph::new();
            let words = g.map(DType::U32, &[2], |at| {
                let word = |value: u32| at.integer(DType::U32, value.into());
                let [x, y] = threefry(key.map(word), counter.map(word));
                at.position(0).equal(0).select(x, y)
            });
            let words = Evaluator::new(&g, HashMap::new()).evaluate(&words.unwrap()).unwrap();
            assert_eq!(words.to_vec::<u32>().unwrap(), answer);
        }
    }
}
