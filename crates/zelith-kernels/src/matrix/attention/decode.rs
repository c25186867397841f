//! Attention for a few queries, where all that counts is reading the keys and values fast.
//!
//! The keys are split among work-groups, and within one among teams of a few lanes. Each team keeps
//! a running softmax of its own, and these are merged at the end. Keys that are masked out
//! altogether are not read, so a cache costs only as much as is in use.

use std::f32::consts::LOG2_E;

use zelith_ir::{Error, Pointer, Value, Variable};
use zelith_ops::DType;

use super::{Attending, masked};
use crate::program::Generator;
use crate::recorder::{Index, Recorder, View, div_rem};

/// Keys that a team reads at once.
const IN_FLIGHT: usize = 2;
const MAX_QUERIES: usize = 4;
const MAX_HEAD_SIZE: usize = 256;
const MAX_PARTS: usize = 32;

type Float<'k> = Value<'k, f32>;

pub(crate) fn suits(job: &Attending) -> bool {
    let [_, queries, keys, depth] = job.extent();
    let sizes_fit = (1..=MAX_HEAD_SIZE).contains(&depth) && job.output.shape()[3] <= MAX_HEAD_SIZE;
    queries <= MAX_QUERIES && keys > 0 && sizes_fit && job.operands[0].dtype() != DType::F64
}

pub(crate) fn generate(g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
    let ([heads, queries, keys, depth], shape) = (job.extent(), job.output.shape());
    let (rows, columns, [q, key_tensor, values]) =
        (heads * queries, shape[3], job.in_token_order());
    let width = [&key_tensor, &values]
        .map(|tensor| tensor.widest_vector(3, 8))
        .into_iter()
        .min()
        .unwrap_or(1);
    let members =
        (depth.max(columns) / width).next_power_of_two().clamp(g.group_size() / 32, g.lanes());
    let teams = g.group_size() / members;
    let parts =
        keys.div_ceil(teams * IN_FLIGHT).min((2 * g.target.cores).div_ceil(rows)).min(MAX_PARTS);
    // A record is the largest score, the sum of the weights, and the weighted values.
    let record = 2 + columns;
    let partial = (parts > 1).then(|| g.scratch(DType::F32, &[rows, parts * record]));

    let k = g.kernel(name);
    let (row, part) = k.divisor(parts).div_rem(k.group_id(0));
    let at = k.grid(&shape[..3]).coordinates(row);
    let key_head = k.divisor(job.heads_per_key()).div_rem(at[1]).0;
    let (team, member) = div_rem(k.subgroup_id() * k.subgroup_size() + k.lane(), members);
    let share = Share { k: &k, member, members, width };
    let scale = k.factor(job.op.scale);
    let query: Vec<_> =
        share.read(&k.reading(&q), [at[0], at[1], at[2]]).into_iter().map(|x| x * scale).collect();
    let (key_view, value_view, mask) =
        (k.reading(&key_tensor), k.reading(&values), job.mask.as_ref().map(|mask| k.reading(mask)));
    let visible = job.visibility(&k)(at[2]);

    let running = Running::new(&k, columns.div_ceil(members * width) * width);
    // Parts take turns along the keys, so that all have work however much of a cache is in use.
    k.for_range(part * (teams * IN_FLIGHT), visible, k.size(parts * teams * IN_FLIGHT), |first| {
        let biased = |i: usize| {
            let key = first + team * IN_FLIGHT + i;
            let (seen, key) = (key.less(visible), key.min(visible - 1));
            let bias = mask.as_ref().map_or(k.constant(0.0), |mask| {
                mask.load(&[at[0], at[1], at[2], key], 1)[0].cast()
            });
            ([at[0], key_head, key], seen.select(bias, f32::NEG_INFINITY))
        };
        let keys: [_; IN_FLIGHT] = std::array::from_fn(biased);
        let any = keys
            .iter()
            .fold(k.constant(false), |any, &(_, bias)| any | bias.not_equal(f32::NEG_INFINITY));
        k.when(k.subgroup_any(any), || {
            let read = keys.map(|(key, bias)| {
                (share.read(&key_view, key), share.read(&value_view, key), bias)
            });
            for (key, values, bias) in read {
                let score = masked(share.dot(&query, &key), bias, job.op.mask_replaces);
                k.when(bias.not_equal(f32::NEG_INFINITY), || running.add(score, &values));
            }
        });
    });

    let records = k.local::<f32>(teams * record);
    running.write(&share, records.at(team * record), columns);
    k.barrier();
    k.for_range(k.local_id(0), columns, k.group_size(), |column| {
        let merged = merge(&k, records, k.fixed(teams), record, column);
        match &partial {
            None => finish(&k, job, &at, column, merged),
            Some(partial) => {
                let mine = k.writing(partial).address(&[row, part * record]).cast::<f32>();
                k.when(column.equal(0), || (0..2).for_each(|i| mine.at(i).store(merged[i])));
                mine.at(column + 2).store(merged[2]);
            }
        }
    });
    g.launch(&k, rows * parts)?;

    let Some(partial) = partial else { return Ok(()) };
    let k = g.kernel("attention_merge");
    k.when(k.global_id(0).less(k.size(rows * columns)), || {
        let (row, column) = div_rem(k.global_id(0), columns);
        let merged =
            merge(&k, k.reading(&partial).address(&[row]).cast(), k.size(parts), record, column);
        finish(&k, job, &k.grid(&shape[..3]).coordinates(row), column, merged);
    });
    g.launch(&k, (rows * columns).div_ceil(k.group_size()))
}

/// A lane's share of the vectors that its team handles.
struct Share<'k> {
    k: &'k Recorder,
    member: Index<'k>,
    members: usize,
    width: usize,
}

impl<'k> Share<'k> {
    /// The starts of its runs in a vector of `len`, which may lie past the end.
    fn runs(&self, len: usize) -> impl Iterator<Item = Index<'k>> {
        (0..len).step_by(self.members * self.width).map(|start| self.member * self.width + start)
    }

    /// Its elements of one token's vector, with zeros past the end.
    fn read(&self, view: &View<'k>, [batch, head, token]: [Index<'k>; 3]) -> Vec<Float<'k>> {
        let len = view.tensor.shape()[3];
        let read = |start: Index<'k>| {
            let values = view.load(&[batch, head, token, start.min(len - self.width)], self.width);
            let ragged = !len.is_multiple_of(self.members * self.width);
            values.into_iter().map(move |x| {
                if ragged { start.less(len).select(x.typed(), 0.0) } else { x.typed() }
            })
        };
        self.runs(len).flat_map(read).collect()
    }

    fn dot(&self, a: &[Float<'k>], b: &[Float<'k>]) -> Float<'k> {
        let mine = a.iter().zip(b).fold(self.k.constant(0.0), |sum, (&a, &b)| a.mul_add(b, sum));
        (0..self.members.ilog2()).fold(mine, |sum, bit| sum + self.k.shuffle_xor(sum, 1 << bit))
    }
}

/// `exp(score - highest)`, which is zero while there is no score at all.
fn weight<'k>(score: Float<'k>, highest: Float<'k>) -> Float<'k> {
    ((score - highest.max(f32::MIN)) * LOG2_E).fast_exp2()
}

struct Running<'k> {
    highest: Variable<'k, f32>,
    total: Variable<'k, f32>,
    sums: Vec<Variable<'k, f32>>,
}

impl<'k> Running<'k> {
    fn new(k: &'k Recorder, len: usize) -> Self {
        let zero = || k.variable(k.constant(0.0));
        let highest = k.variable(k.constant(f32::NEG_INFINITY));
        Self { highest, total: zero(), sums: (0..len).map(|_| zero()).collect() }
    }

    fn add(&self, score: Float<'k>, values: &[Float<'k>]) {
        let highest = self.highest.get().max(score);
        let (old, new) = (weight(self.highest.get(), highest), weight(score, highest));
        self.highest.set(highest);
        self.total.update(|total| total.mul_add(old, new));
        self.sums
            .iter()
            .zip(values)
            .for_each(|(sum, &x)| sum.update(|sum| x.mul_add(new, sum * old)));
    }

    fn write(&self, share: &Share<'k>, record: Pointer<'k, f32>, columns: usize) {
        share.k.when(share.member.equal(0), || {
            record.store(self.highest.get());
            record.at(1).store(self.total.get());
        });
        for (start, sums) in share.runs(columns).zip(self.sums.chunks(share.width)) {
            share.k.when(start.less(columns), || {
                sums.iter()
                    .enumerate()
                    .for_each(|(i, sum)| record.at(start + 2 + i).store(sum.get()));
            });
        }
    }
}

/// The largest score, the sum of the weights and one weighted value, over `count` records.
fn merge<'k>(
    k: &'k Recorder,
    records: Pointer<'k, f32>,
    count: Index<'k>,
    len: usize,
    column: Index<'k>,
) -> [Float<'k>; 3] {
    let Running { highest, total, sums } = Running::new(k, 1);
    k.for_range(0, count, 1, |i| highest.update(|highest| highest.max(records.at(i * len).load())));
    k.for_range(0, count, 1, |i| {
        let record = records.at(i * len);
        let factor = weight(record.load(), highest.get());
        total.update(|total| record.at(1).load().mul_add(factor, total));
        sums[0].update(|sum| record.at(column + 2).load().mul_add(factor, sum));
    });
    [highest, total, sums[0]].map(Variable::get)
}

fn finish<'k>(
    k: &'k Recorder,
    job: &Attending,
    row: &[Index<'k>],
    column: Index<'k>,
    [_, total, sum]: [Float<'k>; 3],
) {
    let value = job.guarded(sum * job.reciprocal(total), total);
    k.writing(&job.output).store(&[row, &[column]].concat(), &[value.dynamic()]);
}
