//! Which keys a query sees: a sequence's length, the causal bound and the window.

use zelith_ir::Value;

use super::job::Attending;
use crate::recorder::{Index, Recorder, View, is_within};

/// The bounds of all sequences.
pub(super) struct Bounds<'k> {
    keys: Index<'k>,
    /// As [`zelith_ops::Attention::band`] gives it.
    band: [Option<Index<'k>>; 2],
    /// With the most that a length counts as.
    lengths: Option<(View<'k>, Index<'k>)>,
}

/// The bounds of one sequence.
#[derive(Clone, Copy)]
pub(super) struct Band<'k> {
    /// How many keys it has.
    pub limit: Index<'k>,
    /// Where the keys of its first query start and stop, which may be outside them.
    edges: [Option<Index<'k>>; 2],
}

/// The keys, or queries, from `start` up to `end`, which is not before it.
#[derive(Clone, Copy)]
pub(super) struct Span<'k> {
    pub start: Index<'k>,
    pub end: Index<'k>,
}

impl<'k> Bounds<'k> {
    pub fn new(k: &'k Recorder, job: &Attending) -> Self {
        let [_, queries, keys, _] = job.extent();
        Self {
            keys: k.size(keys),
            band: job.op.band(queries, keys).map(|offset| offset.map(|offset| k.signed(offset))),
            lengths: job.lengths.as_ref().map(|it| (k.reading(it), k.size(keys + queries))),
        }
    }

    pub fn of(&self, sequence: Index<'k>) -> Band<'k> {
        let Some((lengths, most)) = &self.lengths else {
            return Band { limit: self.keys, edges: self.band };
        };
        let length = lengths.address(&[sequence]).load().typed::<i32>().max(0).min(*most);
        Band {
            limit: length.min(self.keys),
            edges: self.band.map(|offset| offset.map(|offset| offset + length)),
        }
    }
}

impl<'k> Band<'k> {
    pub fn seen_by(self, query: Index<'k>) -> Span<'k> {
        let [start, end] = self.edges.map(|edge| Some((edge? + query).max(0).min(self.limit)));
        Span { start: start.unwrap_or(query.kernel().constant(0)), end: end.unwrap_or(self.limit) }
    }

    /// Which of the first `queries` see a key.
    pub fn seeing(self, key: Index<'k>, queries: Index<'k>) -> Span<'k> {
        let [end, start] = self.edges.map(|edge| Some(key + 1 - edge?));
        let start = start.unwrap_or(key.kernel().constant(0));
        Span { start, end: key.less(self.limit).select(end.unwrap_or(queries).max(start), start) }
    }

    /// What any of the queries from `first` to `last` sees.
    pub fn seen_by_any(self, first: Index<'k>, last: Index<'k>) -> Span<'k> {
        Span { start: self.seen_by(first).start, end: self.seen_by(last).end }
    }

    /// What all of them see.
    pub fn seen_by_all(self, first: Index<'k>, last: Index<'k>) -> Span<'k> {
        let end = self.seen_by(first).end;
        Span { start: self.seen_by(last).start.min(end), end }
    }
}

impl<'k> Span<'k> {
    pub fn len(self) -> Index<'k> {
        self.end - self.start
    }

    /// Whether it holds each of `count` positions from `first` on.
    pub fn holds_each(self, first: Index<'k>, count: usize) -> Vec<Value<'k, bool>> {
        let (first, len) = (first - self.start, self.len());
        (0..count).map(|i| is_within(first + i, len)).collect()
    }

    /// Whether any of `count` keys from `first` on lies outside it.
    pub fn cuts(self, first: Index<'k>, count: usize) -> Value<'k, bool> {
        first.less(self.start) | first.greater(self.end - count)
    }
}
