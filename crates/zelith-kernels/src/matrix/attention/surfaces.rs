//! Attention's operands as the surfaces of 2D block I/O.

use zelith_ir::{Block, Element, MatrixFormat, Surface, Target};

use super::Attending;
use super::tokens::tiled_pages;
use crate::matrix::engine::format_of;
use crate::matrix::source::{DEPTH, Indexed, PageTable, Source};
use crate::matrix::streamed::keeps_block_rules;
use crate::program::Tensor;
use crate::recorder::{Index, Recorder, View, div_rem};

pub(super) const LANES: usize = 16;
/// The keys of one step.
pub(super) const KEYS: usize = 32;
/// The elements of a token that one load takes: a cache line.
pub(super) const LINE: usize = 32;
const MAX_HEAD_SIZE: usize = 256;

/// Keys and values that keep the rules of 2D block I/O.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub format: MatrixFormat,
    stored: [&'a Tensor; 2],
    pages: Option<[&'a Indexed; 2]>,
}

impl<'a> Operands<'a> {
    pub fn of(job: &'a Attending, target: &Target) -> Option<Self> {
        let (sources, pages) = match [&job.keys, &job.values].map(tiled_pages) {
            [Some(keys), Some(values)] if keys.page_len() == values.page_len() => {
                ([&keys.pool, &values.pool], Some([keys, values]))
            }
            _ => ([&job.keys, &job.values], None),
        };
        let [Source::Dense(keys), Source::Dense(values)] = sources else { return None };
        let format = format_of(keys.dtype()).filter(|_| keys.dtype().size() == 2)?;
        let suits = target.block_2d
            && target.matrix_formats.contains(&format)
            && matches!(job.output.dtype().size(), 2 | 4)
            && [&job.queries, keys, values, &job.output].into_iter().all(is_surface);
        suits.then_some(Self { format, stored: [keys, values], pages })
    }
}

/// Whether each head of a tensor is a surface with a row for each token.
fn is_surface(tensor: &Tensor) -> bool {
    let pitch = tensor.layout.strides[2].max(0) as usize * tensor.dtype().size();
    tensor.shape()[3] <= MAX_HEAD_SIZE && keeps_block_rules(tensor, DEPTH, pitch)
}

/// A tensor of 16-bit elements whose heads are surfaces.
pub(super) struct Heads<'k> {
    view: View<'k>,
    /// The length of a token, and the distance between tokens, in pairs of elements.
    pairs: [Index<'k>; 2],
}

impl<'k> Heads<'k> {
    pub fn new(k: &'k Recorder, tensor: &Tensor) -> Self {
        let lengths = [tensor.shape()[3], tensor.layout.strides[2] as usize];
        Self { view: k.reading(tensor), pairs: lengths.map(|len| k.size(len / 2)) }
    }

    /// The first `tokens` of one head, as elements of 16 or 32 bits.
    pub fn surface(&self, head: [Index<'k>; 2], tokens: Index<'k>, of: Element) -> Surface<'k> {
        let [len, pitch] = self.pairs.map(|pairs| pairs * (4 / of.size()));
        self.view.address(&head).cast_to(of).surface(tokens, len, pitch)
    }
}

/// The surfaces that hold a step's keys and values.
#[derive(Clone, Copy)]
pub(super) struct Surfaces<'k> {
    /// In pairs of elements, which is how they are transposed.
    pub key_pairs: Surface<'k>,
    keys: Surface<'k>,
    pub values: Surface<'k>,
}

/// One key head of one sequence. Past its end, loads give zeros.
pub(super) struct Cache<'k> {
    k: &'k Recorder,
    heads: [Heads<'k>; 2],
    head: Index<'k>,
    end: Index<'k>,
    places: Places<'k>,
}

enum Places<'k> {
    Whole(Surfaces<'k>),
    Paged { tables: [PageTable<'k>; 2], page_len: Index<'k> },
}

impl<'k> Cache<'k> {
    pub fn new(
        k: &'k Recorder,
        operands: Operands,
        [sequence, head]: [Index<'k>; 2],
        end: Index<'k>,
    ) -> Self {
        let heads = operands.stored.map(|tensor| Heads::new(k, tensor));
        let places = match operands.pages {
            Some(pages) => Places::Paged {
                tables: pages.map(|pages| pages.table(k, sequence)),
                page_len: k.size(pages[0].page_len()),
            },
            None => Places::Whole(surfaces(&heads, [sequence; 2], head, end.max(1))),
        };
        Self { k, heads, head, end, places }
    }

    /// Where the step from `key` on lies, and its first row there.
    pub fn at(&self, key: Index<'k>) -> (Surfaces<'k>, Index<'k>) {
        match &self.places {
            Places::Whole(surfaces) => (*surfaces, key),
            Places::Paged { tables, page_len } => {
                let [(keys, row), (values, _)] = tables.each_ref().map(|table| table.locate(key));
                let tokens = (self.end - (key - row)).min(*page_len).max(1);
                (surfaces(&self.heads, [keys, values], self.head, tokens), row)
            }
        }
    }

    /// Gives a function that starts to fetch this sub-group's share of a step's keys and values.
    pub fn prefetcher(&self, subgroups: usize) -> impl Fn(Index<'k>) {
        let counts = self.heads.each_ref().map(|it| it.view.tensor.shape()[3].div_ceil(LINE));
        let mut shares = Vec::new();
        for first in (0..counts[0] + counts[1]).step_by(subgroups) {
            let number = div_rem(self.k.subgroup_id() + first, counts[0] + counts[1]).1;
            let is_key = number.less(counts[0]);
            shares.push((is_key, is_key.select(number, number - counts[0]) * LINE));
        }
        let blocks = move |of: Surfaces<'k>| -> Vec<_> {
            shares.iter().map(|&(is_key, at)| (of.keys.or_else(is_key, of.values), at)).collect()
        };
        // Intel's compiler would not move the choice of a surface out of the loop.
        let fixed = match self.places {
            Places::Whole(surfaces) => Some(blocks(surfaces)),
            Places::Paged { .. } => None,
        };
        move |key| {
            let (surfaces, row) = self.at(key);
            for (surface, column) in fixed.clone().unwrap_or_else(|| blocks(surfaces)) {
                surface.prefetch(lines(KEYS), [row, column]);
            }
        }
    }
}

/// `matrices` are the sequence, or else the pages of the keys and of the values.
fn surfaces<'k>(
    [keys, values]: &[Heads<'k>; 2],
    matrices: [Index<'k>; 2],
    head: Index<'k>,
    tokens: Index<'k>,
) -> Surfaces<'k> {
    Surfaces {
        key_pairs: keys.surface([matrices[0], head], tokens, Element::U32),
        keys: keys.surface([matrices[0], head], tokens, Element::U16),
        values: values.surface([matrices[1], head], tokens, Element::U16),
    }
}

/// Blocks of 16-bit elements that are a cache line wide.
pub(super) fn lines(height: usize) -> Block {
    Block { width: LANES, height, count: LINE / LANES }
}
