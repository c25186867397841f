//! Normalises and rotates the heads of new tokens, and appends keys and values to a KV cache.
//!
//! A sub-group takes one head of one token, and its lanes take turns at runs of neighbouring elements.

use zelith_ir::{Error, Value};
use zelith_ops::{Append, DType};

use crate::generator::Generator;
use crate::recorder::{Float, Index, Recorder, View, div_rem};
use crate::storage;
use crate::tensor::Tensor;

const MAX_RUN: usize = 4;

pub(crate) fn append(
    g: &mut Generator,
    op: &Append,
    inputs: &[Tensor],
    outputs: &[Tensor],
) -> Result<(), Error> {
    let (places, shape) = (op.inputs(), outputs[0].shape());
    let counts: Vec<_> = places.heads.iter().map(|it| inputs[it.input].shape()[1]).collect();
    let (k, heads) = (g.kernel("append"), counts.iter().sum::<usize>());
    let subgroups = k.group_size() / k.subgroup_size();
    let (token, head) = k.divisor(heads).div_rem(k.group_id(0) * subgroups + k.subgroup_id());
    let is_token = token.less(k.size(shape[0]));
    let mut first_head = 0;
    for (kind, (&operand, &count)) in places.heads.iter().zip(&counts).enumerate() {
        let own = head - k.size(first_head);
        k.when(is_token & own.greater_or_equal(0) & own.less(k.size(count)), || {
            let view = |input: usize| k.reading(&inputs[input]);
            let this = Head {
                k: &k,
                at: [token, own],
                size: shape[2],
                run: MAX_RUN.min(1 << shape[2].trailing_zeros()),
                values: view(operand.input),
                scales: operand.scales.map(view),
                cos_sin: places.cos_sin.filter(|_| operand.is_rotated).map(view),
            };
            let epsilon = operand.is_normalized.then_some(op.epsilon);
            match places.slots.filter(|_| kind > 0) {
                Some(slots) => {
                    let slot = view(slots).load(&[token], 1)[0].typed();
                    this.append(epsilon, &outputs[1..], head - k.size(counts[0]), slot);
                }
                None => {
                    let queries = k.writing(&outputs[0]);
                    this.each_result(epsilon, |start, is_mine, run| {
                        k.when(is_mine, || store(&queries, &[token, own, start], &run));
                    });
                }
            }
        });
        first_head += count;
    }
    g.launch(&k, (shape[0] * heads).div_ceil(subgroups))
}

struct Head<'k> {
    k: &'k Recorder,
    /// The token, and the head among those of its kind.
    at: [Index<'k>; 2],
    size: usize,
    run: usize,
    values: View<'k>,
    scales: Option<View<'k>>,
    cos_sin: Option<View<'k>>,
}

impl<'k> Head<'k> {
    /// Visits the start of each of this lane's runs, and whether it has one in that turn. If not,
    /// it repeats the head's last.
    fn each_run(&self, visit: impl FnOnce(Index<'k>, Value<'k, bool>)) {
        let &Self { k, size, run, .. } = self;
        k.for_range(0, size, k.subgroup_size() * run, |first| {
            let start = first + k.lane() * run;
            visit(start.min(size - run), start.less(size));
        });
    }

    /// As [`Head::each_run`], with the run rotated, and normalised if there is an `epsilon`.
    fn each_result(
        &self,
        epsilon: Option<f32>,
        visit: impl FnOnce(Index<'k>, Value<'k, bool>, Vec<Float<'k>>),
    ) {
        let factor = epsilon.map(|epsilon| self.norm_factor(epsilon));
        self.each_run(|start, is_mine| {
            let mut run = self.scaled(start, self.run);
            if let Some(cos_sin) = &self.cos_sin {
                self.rotate(cos_sin, start, &mut run);
            }
            // The norm's factor is the same for a whole head, so it may as well come last.
            if let Some(factor) = factor {
                run.iter_mut().for_each(|x| *x = *x * factor);
            }
            visit(start, is_mine, run);
        });
    }

    fn norm_factor(&self, epsilon: f32) -> Float<'k> {
        let (k, [token, head]) = (self.k, self.at);
        let sum = k.variable(k.constant(0.0f32));
        self.each_run(|start, is_mine| {
            let run = floats(&self.values, &[token, head, start], self.run).into_iter();
            sum.update(|old| is_mine.select(run.fold(old, |sum, x| x.mul_add(x, sum)), old));
        });
        (k.subgroup_sum(sum.get()) * (self.size as f32).recip() + k.factor(epsilon)).rsqrt()
    }

    fn scaled(&self, start: Index<'k>, len: usize) -> Vec<Float<'k>> {
        let mut run = floats(&self.values, &[self.at[0], self.at[1], start], len);
        if let Some(scales) = &self.scales {
            run.iter_mut().zip(floats(scales, &[start], len)).for_each(|(x, by)| *x = *x * by);
        }
        run
    }

    /// Partners are read again, since they lie in other lanes or other turns.
    fn rotate(&self, cos_sin: &View<'k>, start: Index<'k>, run: &mut [Float<'k>]) {
        let pairs = cos_sin.tensor.shape()[2];
        let len = self.run.min(1 << pairs.trailing_zeros());
        for (first, part) in (0..).step_by(len).zip(run.chunks_mut(len)) {
            let first = start + first;
            let (is_low, is_rotated) = (first.less(pairs), first.less(2 * pairs));
            let pair = is_low.select(first, first - pairs).min(pairs - len);
            let partners = self.scaled(is_low.select(pair + pairs, pair), len);
            let [cos, sin] =
                [0, 1].map(|kind| floats(cos_sin, &[self.at[0], self.k.fixed(kind), pair], len));
            for (i, x) in part.iter_mut().enumerate() {
                let turned = partners[i] * is_low.select(-sin[i], sin[i]);
                *x = is_rotated.select(x.mul_add(cos[i], turned), *x);
            }
        }
    }

    /// Writes the head to a slot, as the cache's head of this number.
    fn append(&self, epsilon: Option<f32>, cache: &[Tensor], head: Index<'k>, slot: Index<'k>) {
        let (k, shape) = (self.k, cache[0].shape());
        let (slots, page_len) = (k.size(shape[0] * shape[2]), k.divisor(shape[2]));
        let parts: Vec<_> = cache.iter().map(|part| k.writing(part)).collect();
        self.each_result(epsilon, |start, is_mine, mut run| {
            let is_kept = is_mine & slot.greater_or_equal(0) & slot.less(slots);
            let (page, row) = page_len.div_rem(slot.max(0));
            if let [_, scales] = &parts[..] {
                let (scale, (group, within)) =
                    (self.quantize(&mut run), div_rem(start, Append::GROUP));
                k.when(is_kept & within.equal(0), || {
                    store(scales, &[page, head, row, group], &[scale])
                });
            }
            k.when(is_kept, || store(&parts[0], &[page, head, row, start], &run));
        });
    }

    /// Replaces a run by its codes, and gives the scale of its group.
    fn quantize(&self, run: &mut [Float<'k>]) -> Float<'k> {
        let k = self.k;
        // As integers, magnitudes keep their order and NaN is the largest, so it reaches the scale.
        let mine = run.iter().fold(k.fixed(0), |most, x| most.max(x.abs().bitcast::<i32>()));
        let largest = k.butterfly(mine, 0..(Append::GROUP / self.run).ilog2(), Value::max);
        let exact = largest.bitcast::<f32>() / Append::LARGEST_CODE;
        let scale: Float =
            storage::widen(DType::F16, storage::narrow(DType::F16, exact.dynamic())).typed();
        let factor = scale.greater(0.0).select(k.constant(1.0f32) / scale, 0.0);
        for x in run {
            let code = (*x * factor).max(-Append::LARGEST_CODE).min(Append::LARGEST_CODE);
            *x = code.round_ties_even() + 128.0;
        }
        scale
    }
}

fn store<'k>(view: &View<'k>, at: &[Index<'k>], run: &[Float<'k>]) {
    view.store(at, &run.iter().map(|x| x.dynamic()).collect::<Vec<_>>());
}

fn floats<'k>(view: &View<'k>, at: &[Index<'k>], len: usize) -> Vec<Float<'k>> {
    view.load(at, len).into_iter().map(Value::typed).collect()
}
