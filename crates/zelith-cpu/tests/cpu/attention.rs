//! Attention to keys and values that lie in one piece.

use zelith_cpu::Array;
use zelith_ops::{Attention, DType, Op};
use zelith_rigs::attended;

use crate::{assert_close, indices, random, run};

/// The product of two vectors of three elements, by their numbers.
fn dot(q: &[f64], query: usize, k: &[f64], key: usize) -> f64 {
    (0..3).map(|d| q[query * 3 + d] * k[key * 3 + d]).sum()
}

#[test]
fn one_query_reads_only_the_keys_that_its_mask_leaves() {
    const KEYS: usize = 600;
    let seen = [40..45, 41..330, 50..60, 300..301];
    let poisoned = |seed| {
        let mut values = random(seed, DType::F32, &[1, 2, KEYS, 3]).to_f64_vec();
        for [head, key, d] in indices([2, KEYS, 3]).filter(|[_, key, _]| !(40..330).contains(key)) {
            values[(head * KEYS + key) * 3 + d] = f64::NAN;
        }
        Array::from_vec(&[1, 2, KEYS, 3], values).unwrap().cast(DType::F32).unwrap()
    };
    let bias =
        |[head, key]: [usize; 2]| if seen[head].contains(&key) { 0.0 } else { f32::NEG_INFINITY };
    let mask = Array::from_vec(&[1, 4, 1, KEYS], indices([4, KEYS]).map(bias).collect()).unwrap();
    let inputs = [random(0, DType::F32, &[1, 4, 1, 3]), poisoned(1), poisoned(2), mask];
    let [q, k, v, _] = inputs.each_ref().map(|input| input.to_f64_vec());
    let want = indices([4, 3]).map(|[h, e]| {
        let keys = seen[h].clone().map(|j| h / 2 * KEYS + j);
        attended(keys.map(|key| (dot(&q, h, &k, key), v[key * 3 + e])))
    });
    let op = Op::Attention(Attention::new(1.0, None));
    assert_close(&run(op, &inputs.each_ref(), DType::F32, &[1, 4, 1, 3]), want);
}

#[test]
fn attention_keeps_to_each_sequence_s_length_and_window() {
    let (t, lengths) = (300, [290i32, 5, -4, i32::MAX]);
    for (s, causal, window) in
        [(1, Some(0), Some(9)), (140, Some(0), Some(20)), (7, Some(-1), None), (7, None, None)]
    {
        let shapes = [[4, 2, s, 3], [4, 1, t, 3], [4, 1, t, 2]];
        let inputs = [0, 1, 2].map(|i| random(i as u64, DType::F32, &shapes[i]));
        let [q, k, v] = inputs.each_ref().map(|input| input.to_f64_vec());
        let want = indices([4, 2, s, 2]).map(|[b, h, i, e]| {
            let length = (lengths[b] as isize).clamp(0, (t + s) as isize);
            let place = length - (s - i) as isize + causal.unwrap_or(0);
            let ages = 0..window.map_or(isize::MAX, |window| window as isize);
            let is_seen =
                |j: isize| j < length && (causal.is_none() || ages.contains(&(place - j)));
            let query = (2 * b + h) * s + i;
            let keys = (0..t).filter(|&j| is_seen(j as isize)).map(|j| b * t + j);
            attended(keys.map(|key| (0.5 * dot(&q, query, &k, key), v[key * 2 + e])))
        });
        let op = Attention { window, has_lengths: true, ..Attention::new(0.5, causal) };
        let ([q, k, v], lengths) = (inputs.each_ref(), Array::from_slice(&[4], &lengths).unwrap());
        assert_close(
            &run(Op::Attention(op), &[q, k, v, &lengths], DType::F32, &[4, 2, s, 2]),
            want,
        );
    }
}

#[test]
fn attention_spans_blocks_groups_heads_and_masks() {
    let (s, t) = (131, 270);
    let shapes = [[1, 4, s, 3], [1, 2, t, 3], [1, 2, t, 2], [1, 4, s, t]];
    let inputs = [0, 1, 2, 3].map(|i| random(i as u64, DType::F16, &shapes[i]));
    let [q, k, v, mask] = inputs.each_ref().map(|input| input.to_f64_vec());
    for (causal, zero_if_all_masked) in
        [(None, false), (Some(139), false), (Some(-2), false), (Some(-2), true)]
    {
        let op = Op::Attention(Attention { zero_if_all_masked, ..Attention::new(0.5, causal) });
        let want = indices([4, s, 2]).map(|[h, i, e]| {
            let is_seen = |&j: &usize| causal.is_none_or(|shift| j as isize <= i as isize + shift);
            if zero_if_all_masked && !is_seen(&0) {
                return 0.0;
            }
            attended((0..t).filter(is_seen).map(|j| {
                let (query, key) = (h * s + i, h / 2 * t + j);
                (0.5 * dot(&q, query, &k, key) + mask[query * t + j], v[key * 2 + e])
            }))
        });
        assert_close(&run(op, &inputs.each_ref(), DType::F32, &[1, 4, s, 2]), want);
    }
}

#[test]
fn a_sink_joins_the_softmax_and_has_no_value() {
    for s in [1, 3] {
        let shapes: [&[usize]; 4] = [&[2, 4, s, 3], &[2, 2, 5, 3], &[2, 2, 5, 2], &[2, 4]];
        let inputs = [0, 1, 2, 3].map(|i| random(i as u64, DType::F32, shapes[i]));
        let [q, k, v, sinks] = inputs.each_ref().map(|input| input.to_f64_vec());
        let want = indices([8, s, 2]).map(|[h, i, e]| {
            let keys = h / 2 * 5..h / 2 * 5 + 5;
            let keys = keys.map(|key| (0.5 * dot(&q, h * s + i, &k, key), v[key * 2 + e]));
            attended(keys.chain([(sinks[h], 0.0)]))
        });
        let op = Op::Attention(Attention { has_sinks: true, ..Attention::new(0.5, None) });
        assert_close(&run(op, &inputs.each_ref(), DType::F32, &[2, 4, s, 2]), want);
    }
}

#[test]
fn a_mask_can_replace_a_nan_score_and_a_row_that_keeps_one_can_be_zeroed() {
    let column = |values: [f32; 2]| Array::from_slice(&[1, 1, 2, 1], &values).unwrap();
    let [q, k, v] = [[1.0, 1.0], [f32::NAN, 2.0], [5.0, 7.0]].map(column);
    // Only the first query sees the first key.
    let mask = Array::from_slice(&[1, 1, 2, 2], &[0.0, 0.0, f32::MIN, 0.0]).unwrap();
    for (mask_replaces, zero_if_nan, want) in [
        (false, false, [f64::NAN; 2]),
        (false, true, [0.0; 2]),
        (true, false, [f64::NAN, 7.0]),
        (true, true, [0.0, 7.0]),
    ] {
        let op = Attention { mask_replaces, zero_if_nan, ..Attention::new(1.0, None) };
        assert_close(&run(Op::Attention(op), &[&q, &k, &v, &mask], DType::F32, q.shape()), want);
    }
}
