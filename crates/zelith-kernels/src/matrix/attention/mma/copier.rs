//! The work-group's effort to bring a tile of keys or values into local memory.

use zelith_ir::Pointer;
use zelith_ops::DType;

use crate::matrix::attention::tokens::Tokens;
use crate::matrix::source::{Edge, Pending};
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;

/// The elements that a work-item moves at once: 16 bytes.
pub(super) const RUN: usize = 8;

/// One tile is filled while the other is read.
pub(super) const STAGES: usize = 2;

/// The distance between rows of `len` elements, which spreads neighbours over the banks.
pub(super) fn pitch(len: usize) -> usize {
    len + RUN
}

pub(super) struct Copier<'k> {
    k: &'k Recorder,
    tokens: Tokens<'k>,
    /// The type that is read, and the one that is stored.
    dtypes: [DType; 2],
    /// Tokens, and the elements of each.
    size: [usize; 2],
    memory: Pointer<'k>,
    /// This work-item's first token, and its run of each.
    place: [Index<'k>; 2],
    /// The tokens that the work-group copies at once.
    stride: usize,
}

impl<'k> Copier<'k> {
    pub fn new(k: &'k Recorder, tokens: Tokens<'k>, dtypes: [DType; 2], size: [usize; 2]) -> Self {
        let (token, run) = div_rem(k.local_id(0), size[1] / RUN);
        let memory = k.local_of(storage::stored_as(dtypes[1]), STAGES * size[0] * pitch(size[1]));
        let stride = (k.group_size() / (size[1] / RUN)).min(size[0]);
        Self { k, tokens, dtypes, size, memory, place: [token, run * RUN], stride }
    }

    pub fn tile(&self, stage: Index<'k>) -> Pointer<'k> {
        self.memory.at(stage * (self.size[0] * pitch(self.size[1])))
    }

    /// Starts to read the tokens from `first` on.
    pub fn fetch(&self, first: Index<'k>) -> Vec<Pending<'k>> {
        let (tile, [token, element]) = (self.tokens.tile(first), self.place);
        let fetch = |turn: usize| {
            tile.patch([first + token + turn, element], [1, RUN])(self.k.fixed(0), Edge::Inside)
        };
        (0..self.size[0]).step_by(self.stride).map(fetch).collect()
    }

    pub fn store(&self, fetched: Vec<Pending<'k>>, stage: Index<'k>) {
        let (k, [token, element], [from, to]) = (self.k, self.place, self.dtypes);
        let mine = self.tile(stage).at(token * pitch(self.size[1]) + element);
        for (turn, pending) in (0..).step_by(self.stride).zip(fetched) {
            let run: Vec<_> =
                pending().into_iter().map(|x| storage::convert(from, to, x)).collect();
            let store = || mine.at(turn * pitch(self.size[1])).store(k.vector(&run));
            match self.stride.min(self.size[0] - turn) {
                tokens if tokens * self.size[1] / RUN == k.group_size() => store(),
                tokens => k.when(token.less(tokens), store),
            }
        }
    }
}
