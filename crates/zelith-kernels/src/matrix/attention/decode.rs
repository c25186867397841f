//! Attention for a few queries, where all that counts is reading the keys and values fast.
//!
//! The keys are split among work-groups, and within one among teams of a few lanes. Each team keeps
//! a running softmax of its own, and these are merged at the end. Keys that are masked out
//! altogether are not read, so a cache costs only as much as is in use.

use std::f32::consts::LOG2_E;

use zelith_ir::{Error, Pointer, Value, Variable};
use zelith_ops::DType;

use super::{Attending, masked};
use crate::matrix::source::{Corner, Cursor, DEPTH, Edge, Grain, Pending, Source};
use crate::program::Generator;
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;

/// Keys that a team reads at once.
const IN_FLIGHT: usize = 2;
const MAX_QUERIES: usize = 4;
const MAX_HEAD_SIZE: usize = 256;
const MAX_PARTS: usize = 32;
/// The most neighbouring elements of a token that a lane takes.
const MAX_RUN: usize = 8;

type Float<'k> = Value<'k, f32>;

pub(crate) fn suits(job: &Attending) -> bool {
    let [_, queries, keys, depth] = job.extent();
    let sizes_fit = (1..=MAX_HEAD_SIZE).contains(&depth) && job.output.shape()[3] <= MAX_HEAD_SIZE;
    let takes_whole_bytes =
        [&job.keys, &job.values].iter().all(|source| source.grain().least_depth <= run_len(job));
    queries <= MAX_QUERIES
        && keys > 0
        && sizes_fit
        && takes_whole_bytes
        && job.queries.dtype() != DType::F64
}

/// How many neighbouring elements of a key, and of a value, a lane takes at once.
fn run_len(job: &Attending) -> usize {
    let longest = |source: &Source| match (source.stored(), source.grain()) {
        // A run may be several vectors.
        (Source::Dense(tensor), _) => tensor.widest_vector(3, MAX_RUN),
        (_, Grain { axis: DEPTH, width, least_depth, .. }) => width.max(least_depth).min(MAX_RUN),
        (_, Grain { least_depth, .. }) => least_depth,
    };
    longest(&job.keys).min(longest(&job.values))
}

pub(crate) fn generate(g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
    let ([heads, queries, keys, depth], shape) = (job.extent(), job.output.shape());
    let (rows, columns, width) = (heads * queries, shape[3], run_len(job));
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
    let query = share.tokens(&Source::Dense(job.queries.clone()), [at[0], at[1]], depth);
    let query: Vec<_> = query.finish(query.fetch(at[2])).into_iter().map(|x| x * scale).collect();
    let key_tokens = share.tokens(&job.keys, [at[0], key_head], depth);
    let value_tokens = share.tokens(&job.values, [at[0], key_head], columns);
    let mask = job.mask.as_ref().map(|mask| k.reading(mask));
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
            (key, seen.select(bias, f32::NEG_INFINITY))
        };
        let keys: [_; IN_FLIGHT] = std::array::from_fn(biased);
        let any = keys
            .iter()
            .fold(k.constant(false), |any, &(_, bias)| any | bias.not_equal(f32::NEG_INFINITY));
        k.when(k.subgroup_any(any), || {
            let read =
                keys.map(|(key, bias)| (key_tokens.fetch(key), value_tokens.fetch(key), bias));
            for (key, values, bias) in read {
                let (key, values) = (key_tokens.finish(key), value_tokens.finish(values));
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

    /// Prepares to read its share of the tokens of one head, whose vectors are `len` long.
    ///
    /// The tokens are made the source's depth, so that the rest of each address is worked out
    /// here, outside the loop over the keys.
    fn tokens(&self, source: &Source, head: [Index<'k>; 2], len: usize) -> Tokens<'k> {
        let reader = source.transposed(len).reader(self.k, &head);
        let is_ragged = !len.is_multiple_of(self.members * self.width);
        let run = |start: Index<'k>| {
            let cursor = reader(Corner::new(start, self.k.fixed(0)), [self.width, 1]);
            (cursor, is_ragged.then(|| start.less(len)))
        };
        Tokens { dtype: source.dtype(), runs: self.runs(len).map(run).collect() }
    }

    fn dot(&self, a: &[Float<'k>], b: &[Float<'k>]) -> Float<'k> {
        let mine = a.iter().zip(b).fold(self.k.constant(0.0), |sum, (&a, &b)| a.mul_add(b, sum));
        (0..self.members.ilog2()).fold(mine, |sum, bit| sum + self.k.shuffle_xor(sum, 1 << bit))
    }
}

/// A lane's share of each token of one head.
struct Tokens<'k> {
    dtype: DType,
    /// Each with whether it lies inside the vector, where that is in doubt.
    runs: Vec<(Cursor<'k>, Option<Value<'k, bool>>)>,
}

impl<'k> Tokens<'k> {
    fn fetch(&self, token: Index<'k>) -> Vec<Pending<'k>> {
        self.runs.iter().map(|(cursor, _)| cursor(token, Edge::Inside)).collect()
    }

    /// The elements that were fetched, with zeros past the end of the vector.
    fn finish(&self, fetched: Vec<Pending<'k>>) -> Vec<Float<'k>> {
        let mut elements = Vec::new();
        for (pending, (_, inside)) in fetched.into_iter().zip(&self.runs) {
            for stored in pending() {
                let x: Float = storage::widen(self.dtype, stored).typed();
                elements.push(inside.map_or(x, |inside| inside.select(x, 0.0)));
            }
        }
        elements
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
