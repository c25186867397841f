//! Attention's operands as the surfaces of 2D block I/O.
//!
//! One head of a whole pool of pages is one surface, in which a page only decides the row. A surface
//! for each page would make every load build its message anew.

use zelith_ir::{Block, Element, MatrixFormat, Surface, Target, Value, Variable};

use super::bounds::Span;
use super::job::Attending;
use super::tokens::tiled_pages;
use crate::matrix::engine::format_of;
use crate::matrix::source::{DEPTH, Indexed, PageTable, Source};
use crate::matrix::streamed::{LANES, SURFACE_LIMIT, keeps_block_rules};
use crate::recorder::{Index, Recorder, View, div_rem};
use crate::tensor::Tensor;

/// The keys of one step.
pub(super) const KEYS: usize = 32;
/// The elements of a token that one load takes: a cache line.
pub(super) const LINE: usize = 32;
const PREFETCH_STEPS: usize = 2;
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
            [Some(keys), Some(values)] => ([&keys.pool, &values.pool], Some([keys, values])),
            _ => ([&job.keys, &job.values], None),
        };
        let [Source::Dense(keys), Source::Dense(values)] = sources else { return None };
        let format = format_of(keys.dtype()).filter(|_| keys.dtype().size() == 2)?;
        let suits = target.block_2d
            && target.matrix_formats.contains(&format)
            && matches!(job.output.dtype().size(), 2 | 4)
            && [&job.queries, keys, values, &job.output].into_iter().all(is_surface)
            && (pages.is_none() || [keys, values].into_iter().all(is_pool_surface));
        suits.then_some(Self { format, stored: [keys, values], pages })
    }
}

/// Whether each head of a tensor is a surface with a row for each token.
fn is_surface(tensor: &Tensor) -> bool {
    let pitch = tensor.layout.strides[2].max(0) as usize * tensor.dtype().size();
    tensor.shape()[3] <= MAX_HEAD_SIZE && keeps_block_rules(tensor, DEPTH, pitch)
}

/// The rows from one page of a pool to the next, and the rows of all.
fn pool_rows(pool: &Tensor) -> [usize; 2] {
    let (shape, strides) = (pool.shape(), &pool.layout.strides);
    let step = (strides[0] / strides[2]).max(0) as usize;
    [step, (shape[0] - 1) * step + shape[2]]
}

/// Whether each head of a pool whose pages are surfaces is one as a whole.
fn is_pool_surface(pool: &Tensor) -> bool {
    let ([step, rows], strides) = (pool_rows(pool), &pool.layout.strides);
    strides[0] == step as isize * strides[2] && rows <= SURFACE_LIMIT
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

/// A surface, and the row at which a step's tokens start there.
#[derive(Clone, Copy)]
pub(super) struct Tile<'k> {
    pub surface: Surface<'k>,
    pub row: Index<'k>,
}

/// The keys and values of one head of one sequence, a step at a time.
pub(super) struct Cache<'k> {
    /// In pairs of elements, which is how they are transposed.
    keys: Surface<'k>,
    values: Surface<'k>,
    end: Index<'k>,
    /// This sub-group's share of the prefetches: whether each is of keys, and its surface and column.
    shares: Vec<(Value<'k, bool>, Surface<'k>, Index<'k>)>,
    /// The tables of the keys and the values, each with the rows from one page to the next.
    pages: Option<[(PageTable<'k>, Index<'k>); 2]>,
    /// With pages, the rows of the steps that have been prefetched.
    coming: Vec<[Variable<'k, i32>; 2]>,
}

impl<'k> Cache<'k> {
    /// Starts to fetch the steps from `keys.start` on, which `subgroups` share.
    pub fn new(
        k: &'k Recorder,
        operands: Operands,
        [sequence, head]: [Index<'k>; 2],
        keys: Span<'k>,
        subgroups: usize,
    ) -> Self {
        let heads = operands.stored.map(|tensor| Heads::new(k, tensor));
        let surface = |operand: usize, of: Element| match operands.pages {
            Some(_) => {
                let rows = k.size(pool_rows(operands.stored[operand])[1]);
                heads[operand].surface([k.fixed(0), head], rows, of)
            }
            None => heads[operand].surface([sequence, head], keys.end.max(1), of),
        };
        let [key_lines, values] = [0, 1].map(|operand| surface(operand, Element::U16));
        let counts = operands.stored.map(|tensor| tensor.shape()[3].div_ceil(LINE));
        let mut shares = Vec::new();
        for first in (0..counts[0] + counts[1]).step_by(subgroups) {
            let number = div_rem(k.subgroup_id() + first, counts[0] + counts[1]).1;
            let is_key = number.less(counts[0]);
            let line = is_key.select(number, number - counts[0]);
            shares.push((is_key, key_lines.or_else(is_key, values), line * LINE));
        }
        let pages = operands.pages.map(|pages| {
            [0, 1].map(|i| (pages[i].table(k, sequence), k.size(pool_rows(operands.stored[i])[0])))
        });
        let (end, coming) = (keys.end, Vec::new());
        let mut cache = Self { keys: surface(0, Element::U32), values, end, shares, pages, coming };
        for step in 0..PREFETCH_STEPS {
            let rows = cache.rows(keys.start + step * KEYS);
            if step > 0 {
                cache.prefetch(rows);
            }
            if cache.pages.is_some() {
                cache.coming.push(rows.map(|row| k.variable(row)));
            }
        }
        cache
    }

    /// The keys and values of the next step, which starts at `key`. Past the end, values are zeros.
    pub fn advance(&self, key: Index<'k>) -> [Tile<'k>; 2] {
        let ahead = self.rows(key + PREFETCH_STEPS * KEYS);
        self.prefetch(ahead);
        if self.pages.is_none() {
            return [self.keys, self.values].map(|surface| Tile { surface, row: key });
        }
        let mut rows = ahead;
        for variables in self.coming.iter().rev() {
            let earlier = variables.map(|row| row.get());
            variables.iter().zip(rows).for_each(|(variable, row)| variable.set(row));
            rows = earlier;
        }
        let values = self.values.with_rows(rows[1] + (self.end - key).min(KEYS).max(1));
        [Tile { surface: self.keys, row: rows[0] }, Tile { surface: values, row: rows[1] }]
    }

    /// The rows of a token's key and of its value.
    fn rows(&self, token: Index<'k>) -> [Index<'k>; 2] {
        let Some(pages) = &self.pages else { return [token; 2] };
        pages.each_ref().map(|(table, step)| {
            let (page, row) = table.locate(token);
            page * *step + row
        })
    }

    fn prefetch(&self, [keys, values]: [Index<'k>; 2]) {
        for &(is_key, surface, column) in &self.shares {
            let row = if self.pages.is_some() { is_key.select(keys, values) } else { keys };
            surface.prefetch(lines(KEYS), [row, column]);
        }
    }
}

/// Blocks of 16-bit elements that are a cache line wide.
pub(super) fn lines(height: usize) -> Block {
    Block { width: LANES, height, count: LINE / LANES }
}
