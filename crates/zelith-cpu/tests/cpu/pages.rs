//! Attention to a paged KV cache whose unused tokens hold NaN, against its definition in `f64`.

use zelith_cpu::Array;
use zelith_ops::{Append, Attention, DType, Encoding, Indexing, Op, Operand};
use zelith_rigs::{attended, dot};

use crate::{random, run};

const PAGE: usize = 64;
const SIZE: usize = 64;
const SLOTS: usize = 10;
const HEADS: usize = 5;
const LENGTHS: [usize; 3] = [580, 0, 3];

/// The first sequence has its pages backwards, the second none, and the third page 1.
fn page_of(sequence: usize, slot: usize) -> usize {
    if slot * PAGE < LENGTHS[sequence] { [SLOTS + 1 - slot, 0, 1][sequence] } else { 0 }
}

/// A pool's parts, and the numbers that they stand for.
fn pool(seed: u64, dtype: DType, encoding: Encoding) -> (Vec<Array>, Vec<f64>) {
    let mut is_used = [false; (SLOTS + 2) * PAGE];
    for (sequence, length) in LENGTHS.into_iter().enumerate() {
        (0..length).for_each(|it| is_used[page_of(sequence, it / PAGE) * PAGE + it % PAGE] = true);
    }
    let part = |seed, dtype, len: usize, change: fn(f64) -> f64| {
        let shape = [SLOTS + 2, 1, PAGE, len];
        let values = random(seed, DType::F32, &shape).to_f64_vec().into_iter().enumerate();
        let values = values.map(|(i, x)| if is_used[i / len] { change(x) } else { f64::NAN });
        Array::from_vec(&shape, values.collect()).unwrap().cast(dtype).unwrap()
    };
    if encoding == Encoding::Dense {
        let values = part(seed, dtype, SIZE, |x| x);
        return (vec![values.clone()], values.to_f64_vec());
    }
    let codes = part(seed, DType::U8, SIZE, |x| 128.0 + 127.0 * x);
    let scales = part(seed + 9, DType::F16, SIZE / 32, |x| x / 64.0);
    let (factors, numbers) = (scales.to_f64_vec(), codes.to_f64_vec().into_iter().enumerate());
    (vec![codes, scales], numbers.map(|(i, code)| (code - 128.0) * factors[i / 32]).collect())
}

#[test]
fn only_a_sequence_s_own_tokens_count() {
    for (dtype, encoding, queries, window) in [
        (DType::F16, Encoding::Dense, 1, None),
        (DType::BF16, Encoding::Dense, 1, Some(100)),
        (DType::F32, Encoding::Dense, 1, Some(550)),
        (DType::F16, Append::QUANTIZED, 1, None),
        (DType::F16, Encoding::Dense, 5, None),
        (DType::F32, Append::QUANTIZED, 5, Some(100)),
    ] {
        let shape = [3, HEADS, queries, SIZE];
        let (q, sinks) = (random(1, dtype, &shape), random(2, DType::F32, &[3, HEADS]));
        let [(key_parts, keys), (value_parts, values)] = [3, 4].map(|it| pool(it, dtype, encoding));
        let table = (0..3 * SLOTS).map(|i| page_of(i / SLOTS, i % SLOTS) as i32).collect();
        let table = Array::from_vec(&[3, SLOTS], table).unwrap();
        let lengths = Array::from_slice(&[3], &LENGTHS.map(|it| it as i32)).unwrap();
        let mut inputs = vec![&q];
        inputs.extend(key_parts.iter().chain([&table]).chain(&value_parts).chain([&table]));
        inputs.extend([&sinks, &lengths]);
        let cache = Operand { encoding, indexing: Indexing::Pages };
        let op = Attention {
            keys: cache,
            values: cache,
            window,
            has_lengths: true,
            has_sinks: true,
            ..Attention::new(0.5, Some(0))
        };
        let got = run(Op::Attention(op), &inputs, DType::F32, &shape).to_f64_vec();

        let (q, sinks) = (q.to_f64_vec(), sinks.to_f64_vec());
        for (row, (got, query)) in got.chunks(SIZE).zip(q.chunks(SIZE)).enumerate() {
            let sequence = row / (HEADS * queries);
            let end = (LENGTHS[sequence] + row % queries + 1).saturating_sub(queries);
            let starts = (end.saturating_sub(window.unwrap_or(end))..end)
                .map(|token| (page_of(sequence, token / PAGE) * PAGE + token % PAGE) * SIZE);
            let scores = Vec::from_iter(starts.map(|at| (0.5 * dot(query, &keys[at..]), at)));
            for (i, got) in got.iter().enumerate() {
                let tokens = scores.iter().map(|&(score, at)| (score, values[at + i]));
                let want = attended(tokens.chain([(sinks[row / queries], 0.0)]));
                assert!((got - want).abs() < 1e-5, "row {row} of {dtype} {encoding:?}");
            }
        }
    }
}
