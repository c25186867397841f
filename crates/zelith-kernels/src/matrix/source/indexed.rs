//! Operands that are reached through an index into a pool: experts, and pages of a KV cache.
//!
//! Indices are clamped to the pool, so that a bad one reads nothing outside it.

use super::{Corner, DEPTH, Grain, Reader, Source, chained};
use crate::recorder::{Divisor, Index, Recorder, View};
use crate::tensor::Tensor;

#[derive(Clone)]
pub(in crate::matrix) struct Indexed {
    /// Its first axis is the one that the index selects along.
    pub pool: Source,
    /// The shape of the pool's first part.
    pub pool_shape: Vec<usize>,
    pub index: Tensor,
}

/// The index as a kernel sees it.
struct IndexView<'k> {
    view: View<'k>,
    last: Index<'k>,
}

impl<'k> IndexView<'k> {
    fn entry(&self, at: &[Index<'k>]) -> Index<'k> {
        self.view.address(at).load().typed::<i32>().max(0).min(self.last)
    }
}

/// One sequence's pages.
pub(in crate::matrix) struct PageTable<'k> {
    index: IndexView<'k>,
    sequence: Index<'k>,
    last_token: Index<'k>,
    page_len: Divisor<'k>,
}

impl<'k> PageTable<'k> {
    /// The page and the row of a token that is not negative.
    pub fn locate(&self, token: Index<'k>) -> (Index<'k>, Index<'k>) {
        let (slot, row) = self.page_len.div_rem(token.min(self.last_token));
        (self.index.entry(&[self.sequence, slot]), row)
    }
}

impl Indexed {
    pub fn page_len(&self) -> usize {
        self.pool_shape[2]
    }

    pub fn table<'k>(&self, k: &'k Recorder, sequence: Index<'k>) -> PageTable<'k> {
        PageTable {
            index: self.view(k),
            sequence,
            last_token: k.size(self.index.shape()[1] * self.page_len() - 1),
            page_len: k.divisor(self.page_len()),
        }
    }

    fn view<'k>(&self, k: &'k Recorder) -> IndexView<'k> {
        IndexView { view: k.reading(&self.index), last: k.size(self.pool_shape[0] - 1) }
    }

    /// The expert of one matrix of the batch.
    pub(super) fn expert<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Index<'k> {
        self.view(k).entry(batch)
    }

    /// Neighbouring tokens may lie in different pages, so no vector runs along them.
    pub(super) fn paged_grain(&self) -> Grain {
        let grain = self.pool.grain();
        Grain { axis: DEPTH, width: if grain.axis == DEPTH { grain.width } else { 1 }, ..grain }
    }

    /// Reads one head of one sequence, with a token at each outer position.
    pub(super) fn paged_reader<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        let (table, pool) = (self.table(k, batch[0]), self.pool.reader(k, &[k.fixed(0), batch[1]]));
        Box::new(move |corner, [lines, deep]| {
            let mut tokens = Vec::new();
            for line in 0..lines {
                let (page, row) = table.locate((corner.outer + line).max(0));
                tokens.push(pool(Corner::in_page(page, row, corner.depth), [1, deep]));
            }
            chained(tokens)
        })
    }
}
