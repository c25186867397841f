//! The steps of one work-group.

use zelith_ir::{Pointer, Value, Variable};

use super::{KEY_LANES, MAX_SHARED_SUMS, Shape, WEIGHTS};
use crate::matrix::attention::bounds::Span;
use crate::matrix::attention::job::{Attending, masked, shortfall, weight};
use crate::matrix::attention::merge::HEADER;
use crate::matrix::attention::tokens::{Tile, Tokens};
use crate::matrix::source::{Edge, Pending, Source};
use crate::recorder::{Float, Index, Recorder, div_rem};
use crate::storage;
use crate::tensor::Tensor;

pub(super) struct Group<'k, 'a> {
    k: &'k Recorder,
    job: &'a Attending,
    shape: Shape,
    /// The sequence, the first head and the query.
    at: [Index<'k>; 3],
    keys: Tokens<'k>,
    values: Tokens<'k>,
    span: Span<'k>,
    /// `[heads, keys]`: a step's scores, and then its weights.
    scores: Pointer<'k, f32>,
    /// For each head: the highest score, the sum of the weights, and what the latest step
    /// multiplies the earlier sums by.
    highest: Pointer<'k, f32>,
    totals: Pointer<'k, f32>,
    decays: Pointer<'k, f32>,
    /// This lane's weighted values for each head.
    sums: Vec<Vec<Variable<'k, f32>>>,
}

impl<'k, 'a> Group<'k, 'a> {
    pub fn new(
        k: &'k Recorder,
        job: &'a Attending,
        shape: Shape,
        at: [Index<'k>; 3],
        span: Span<'k>,
    ) -> Self {
        let [highest, totals, decays] = [(); 3].map(|()| k.local::<f32>(shape.heads));
        k.when(k.local_id(0).less(shape.heads), || {
            highest.at(k.local_id(0)).store(f32::NEG_INFINITY);
            totals.at(k.local_id(0)).store(0.0);
        });
        let zeros =
            |_| (0..shape.value_runs * shape.value_run).map(|_| k.variable(k.constant(0.0)));
        let key_head = [at[0], k.divisor(job.heads_per_key()).div_rem(at[1]).0];
        Self {
            k,
            job,
            shape,
            at,
            keys: Tokens::new(k, &job.keys, key_head),
            values: Tokens::new(k, &job.values, key_head),
            span,
            scores: k.local(shape.heads * shape.keys),
            highest,
            totals,
            decays,
            sums: (0..shape.heads).map(|head| zeros(head).collect()).collect(),
        }
    }

    /// Puts the scaled queries in local memory, each at the end of its padded depth.
    pub fn read_queries(&self) -> Pointer<'k, f32> {
        let (&Self { k, job, at, .. }, Shape { heads, depth, .. }) = (self, self.shape);
        let (shared, queries) = (k.local::<f32>(heads * depth), k.reading(&job.queries));
        let (first, scale) = (shortfall(k, job.extent()[3], depth).0, k.factor(job.op.scale));
        let read = |start: usize| {
            let i = (k.local_id(0) + start).min(heads * depth - 1);
            let (head, element) = div_rem(i, depth);
            let element = first + element;
            let x = queries.load(&[at[0], at[1] + head, at[2], element.max(0)], 1)[0].cast::<f32>();
            (start, element.greater_or_equal(0).select(x * scale, 0.0))
        };
        for (start, x) in (0..heads * depth).step_by(k.group_size()).map(read).collect::<Vec<_>>() {
            let i = k.local_id(0) + start;
            k.when(i.less(heads * depth), || shared.at(i).store(x));
        }
        k.barrier();
        shared
    }

    /// Takes the keys and values from `first` on.
    pub fn step(&self, queries: Pointer<'k, f32>, first: Index<'k>) {
        let (k, Shape { keys, value_lanes, values_in_flight, .. }) = (self.k, self.shape);
        let place = self.value_share().0 * values_in_flight;
        let stride = k.group_size() / value_lanes * values_in_flight;
        // Where no mask can spare them, the values are on their way while the keys are scored.
        let is_early = stride == keys && self.job.mask.is_none();
        let (key_tile, value_tile) = (self.keys.tile(first), self.values.tile(first));
        let early = is_early.then(|| self.fetch_values(&value_tile, first + place));
        self.score(queries, &key_tile, first);
        k.barrier();
        self.weigh();
        k.barrier();
        for (head, sums) in self.sums.iter().enumerate() {
            let decay = self.decays.at(head).load();
            sums.iter().for_each(|sum| sum.update(|sum| sum * decay));
        }
        match early {
            Some(values) => self.add_values(place, || values),
            None => k.for_range(place, (self.span.end - first).min(keys), stride, |place| {
                self.add_values(place, || self.fetch_values(&value_tile, first + place));
            }),
        }
        k.barrier();
    }

    /// Whether the first step may start before the window does.
    fn starts_early(&self) -> bool {
        self.job.has_tiled_pages() && self.job.op.window.is_some()
    }

    /// The nearest token that the query sees.
    fn nearest_seen(&self, token: Index<'k>) -> Index<'k> {
        if self.starts_early() { token.max(self.span.start) } else { token }.min(self.span.end - 1)
    }

    /// Scores a step's keys from `first` on. Those that a head does not see get -∞.
    fn score(&self, queries: Pointer<'k, f32>, tile: &Tile<'k, '_>, first: Index<'k>) {
        let (&Self { k, job, at, .. }, Shape { heads, keys, .. }) = (self, self.shape);
        let (place, member) = div_rem(k.local_id(0), KEY_LANES);
        let token = self.nearest_seen(first + place);
        let is_inside = self.span.holds_each(first + place, 1)[0];
        let mask = job.mask.as_ref().map(|mask| k.reading(mask));
        let bias = |head: usize| {
            let bias = mask.as_ref().map_or(k.constant(0.0), |mask| {
                mask.load(&[at[0], at[1] + head, at[2], token], 1)[0].cast()
            });
            is_inside.select(bias, f32::NEG_INFINITY)
        };
        let biases: Vec<_> = (0..heads).map(bias).collect();
        let is_seen: Vec<_> = biases.iter().map(|bias| bias.not_equal(f32::NEG_INFINITY)).collect();

        let dots: Vec<_> = (0..heads).map(|_| k.variable(k.constant(0.0))).collect();
        // IGC 1.0.12504 dies of an "or" of equal conditions, and a mask often serves all heads.
        let highest = biases[1..].iter().fold(biases[0], |highest, &bias| highest.max(bias));
        let is_needed = highest.not_equal(f32::NEG_INFINITY);
        k.when(is_needed, || self.multiply(queries, tile, token, member, &dots));
        let score = |head: usize| {
            let dot = k.butterfly(dots[head].get(), 0..KEY_LANES.ilog2(), |a, b| a + b);
            is_seen[head].select(masked(dot, biases[head], job.op.mask_replaces), biases[head])
        };
        let scores: Vec<_> = (0..heads).map(score).collect();
        k.when(member.equal(0), || {
            for (head, score) in scores.into_iter().enumerate() {
                self.scores.at(place).at(head * keys).store(score);
            }
        });
    }

    /// Adds this lane's share of each head's product with a key to `dots`.
    fn multiply(
        &self,
        queries: Pointer<'k, f32>,
        tile: &Tile<'k, '_>,
        token: Index<'k>,
        member: Index<'k>,
        dots: &[Variable<'k, f32>],
    ) {
        let (&Self { k, job, .. }, Shape { depth, key_run, key_runs, .. }) = (self, self.shape);
        let (first, edge) = shortfall(k, job.extent()[3], depth);
        let cursor = tile.patch([token, member * key_run], [1, key_run]);
        let (stride, width) = (KEY_LANES * key_run, key_run.min(4));
        k.for_range(0, depth, key_runs * stride, |start| {
            let fetched: Vec<_> =
                (0..key_runs).map(|run| cursor(first + start + run * stride, edge)).collect();
            for (run, pending) in fetched.into_iter().enumerate() {
                let key = widened(&job.keys, pending());
                for (head, dot) in dots.iter().enumerate() {
                    let query =
                        queries.at(start + member * key_run).at(head * depth + run * stride);
                    let parts = (0..key_run).step_by(width).map(|i| query.at(i).load_vector(width));
                    for (x, &y) in parts.flat_map(Value::components).zip(&key) {
                        dot.update(|dot| x.mul_add(y, dot));
                    }
                }
            }
        });
    }

    /// Turns the scores into weights.
    fn weigh(&self) {
        let (k, Shape { heads, keys, .. }) = (self.k, self.shape);
        let lanes = k.subgroup_size();
        k.for_range(k.subgroup_id(), heads, k.group_size() / lanes, |head| {
            let mine = self.scores.at(head * keys + k.lane());
            let scores: Vec<_> = (0..keys).step_by(lanes).map(|i| mine.at(i).load()).collect();
            let (old, total) = (self.highest.at(head).load(), self.totals.at(head).load());
            let highest = k.subgroup_max(scores.iter().fold(old, |highest, &x| highest.max(x)));
            let mut sum = k.constant(0.0);
            for (i, &score) in scores.iter().enumerate() {
                let weight = weight(score, highest);
                mine.at(i * lanes).store(weight);
                sum = sum + weight;
            }
            let (sum, decay) = (k.subgroup_sum(sum), weight(old, highest));
            k.subgroup_barrier();
            k.when(k.lane().equal(0), || {
                self.highest.at(head).store(highest);
                self.totals.at(head).store(total.mul_add(decay, sum));
                self.decays.at(head).store(decay);
            });
        });
    }

    /// The team that this lane weighs values with, and where its runs of them start.
    fn value_share(&self) -> (Index<'k>, Vec<Index<'k>>) {
        let Shape { value_run, value_lanes, value_runs, .. } = self.shape;
        let (team, member) = div_rem(self.k.local_id(0), value_lanes);
        (team, (0..value_runs).map(|run| (member + run * value_lanes) * value_run).collect())
    }

    /// Starts to read this lane's runs of the values from `first` on.
    fn fetch_values(&self, tile: &Tile<'k, '_>, first: Index<'k>) -> Vec<Vec<Pending<'k>>> {
        let (&Self { k, job, .. }, Shape { value_run, .. }) = (self, self.shape);
        let starts = self.value_share().1;
        // Lanes past the end of a value repeat its last run, and their sums are dropped.
        let last_run = k.size(job.value_size() - value_run);
        let run = |i: usize, start: Index<'k>| {
            let corner = [self.nearest_seen(first + i), start.min(last_run)];
            tile.patch(corner, [1, value_run])(k.fixed(0), Edge::Inside)
        };
        let value = |i| starts.iter().map(|&start| run(i, start)).collect();
        (0..self.shape.values_in_flight).map(value).collect()
    }

    /// Weighs the values from a `place` in the step on.
    fn add_values(&self, place: Index<'k>, fetch: impl FnOnce() -> Vec<Vec<Pending<'k>>>) {
        let (&Self { k, job, .. }, Shape { heads, keys, values_in_flight, .. }) =
            (self, self.shape);
        let weights = |head: usize, first: usize| {
            self.scores.at(place).at(head * keys + first).load_vector(WEIGHTS).components()
        };
        let add = |is_used: Option<&[Value<'k, bool>]>| {
            let mut fetched = fetch().into_iter();
            for first in (0..values_in_flight).step_by(WEIGHTS) {
                let mut values = Vec::new();
                for (i, runs) in (first..first + WEIGHTS).zip(&mut fetched) {
                    let value =
                        widened(&job.values, runs.into_iter().flat_map(|run| run()).collect());
                    // A value that the mask hides from all heads may hold anything.
                    let kept = |x| is_used.map_or(x, |is_used| is_used[i].select(x, 0.0));
                    values.push(value.into_iter().map(kept).collect::<Vec<_>>());
                }
                for (head, sums) in self.sums.iter().enumerate() {
                    for (weight, value) in weights(head, first).into_iter().zip(&values) {
                        for (sum, x) in sums.iter().zip(value) {
                            sum.update(|sum| x.mul_add(weight, sum));
                        }
                    }
                }
            }
        };
        if job.mask.is_none() {
            return add(None);
        }
        let mut is_used = vec![k.constant(false); values_in_flight];
        for head in 0..heads {
            let weights = (0..values_in_flight).step_by(WEIGHTS).flat_map(|it| weights(head, it));
            is_used.iter_mut().zip(weights).for_each(|(used, x)| *used = *used | x.not_equal(0.0));
        }
        k.when(any(&is_used), || add(Some(&is_used)));
    }

    /// Adds up the teams' sums, a few heads at a time, and stores the results or else the records.
    pub fn write(&self, records: Option<&Tensor>, part: Index<'k>) {
        let (&Self { k, job, at, .. }, Shape { heads, value_run, value_lanes, value_runs, .. }) =
            (self, self.shape);
        let (teams, len) = (k.group_size() / value_lanes, value_lanes * value_runs * value_run);
        let at_once = (MAX_SHARED_SUMS / (teams * len)).clamp(1, heads);
        let (shared, (team, starts)) = (k.local::<f32>(at_once * teams * len), self.value_share());
        let (output, columns) =
            (k.writing(records.unwrap_or(&job.output)), k.size(job.value_size()));
        for (first_head, sums) in (0..).step_by(at_once).zip(self.sums.chunks(at_once)) {
            for (head, sums) in sums.iter().enumerate() {
                let sums: Vec<_> = sums.iter().map(|sum| sum.get()).collect();
                for (&start, run) in starts.iter().zip(sums.chunks(value_run)) {
                    shared.at((team + head * teams) * len + start).store(k.vector(run));
                }
            }
            k.barrier();
            k.for_range(k.local_id(0), sums.len() * len, k.group_size(), |i| {
                let (head, column) = div_rem(i, len);
                let mine = shared.at(head * (teams * len) + column);
                let sum =
                    (1..teams).fold(mine.load(), |sum, team| sum + mine.at(team * len).load());
                let head = head + first_head;
                let (highest, total) = (self.highest.at(head).load(), self.totals.at(head).load());
                k.when(column.less(columns), || {
                    if records.is_none() {
                        let factor = job.reciprocal(k, [at[0], at[1] + head], total, || highest);
                        let result = job.guarded(sum * factor, total);
                        return output
                            .store(&[at[0], at[1] + head, at[2], column], &[result.dynamic()]);
                    }
                    let record = output.address(&[at[0], at[1] + head, at[2], part]).cast::<f32>();
                    k.when(column.equal(0), || {
                        record.store(highest);
                        record.at(1).store(total);
                    });
                    record.at(column + HEADER).store(sum);
                });
            });
            k.barrier();
        }
    }
}

fn any<'k>(conditions: &[Value<'k, bool>]) -> Value<'k, bool> {
    conditions[1..].iter().fold(conditions[0], |any, &condition| any | condition)
}

fn widened<'k>(source: &Source, stored: Vec<Value<'k>>) -> Vec<Float<'k>> {
    stored.into_iter().map(|x| storage::widen(source.dtype(), x).typed()).collect()
}
