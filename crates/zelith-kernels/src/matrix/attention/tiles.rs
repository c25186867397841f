//! Tiles of keys and values in local memory, and the work-group's effort to fill them.

use zelith_ir::{Element, Pointer, Value};
use zelith_ops::DType;

use super::job::shortfall;
use super::tokens::Tokens;
use crate::matrix::digits::Digits;
use crate::matrix::source::{DEPTH, Edge, Grain, Source};
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;

/// The rows of a matrix instruction's left operand, and the 16-bit elements of each.
pub(super) const FRAGMENT: [usize; 2] = [8, 16];
/// The most elements along either axis of a work-item's patch.
const PATCH_SIDE: usize = 8;

/// Where the elements of a `[token, element]` tile lie.
#[derive(Clone)]
pub(super) struct TokenTile {
    pub dtype: DType,
    size: [usize; 2],
    digits: Digits,
    pub bytes: usize,
}

impl TokenTile {
    /// One token after another, as `f32`.
    pub fn rows(size: [usize; 2]) -> Self {
        let digits = [vec![(size[0], size[1])], vec![(size[1], 1)]];
        Self { dtype: DType::F32, size, digits: Digits(digits), bytes: 4 * size[0] * size[1] }
    }

    /// Left operands of matrix instructions, which sum along the axis `summed`.
    ///
    /// Sixteen lanes fetch one by a block read. With eight lanes that takes two messages, so there
    /// each lane's share is made contiguous: a pair of elements from each of the rows.
    pub fn fragments(dtype: DType, size: [usize; 2], summed: usize, lanes: usize) -> Self {
        let [rows, depth] = FRAGMENT;
        let (across, along) = match lanes {
            8 => (vec![(rows, 2)], vec![(2, 1), (depth / 2, 2 * rows)]),
            _ => (vec![(rows, depth)], vec![(depth, 1)]),
        };
        let (mut digits, mut sides) = ([across, along], FRAGMENT);
        if summed == 0 {
            digits.reverse();
            sides.reverse();
        }
        let counts = [0, 1].map(|axis| size[axis] / sides[axis]);
        // Neighbouring work-items store neighbouring elements, which padding spreads over the banks.
        let pitch = counts[0] * rows * depth + depth;
        digits[0].push((counts[0], rows * depth));
        digits[1].push((counts[1], pitch));
        Self { dtype, size, digits: Digits(digits), bytes: counts[1] * pitch * dtype.size() }
    }

    pub fn offset(&self, at: [usize; 2]) -> usize {
        self.digits.offset(at)
    }

    /// Stores a patch, token by token, in as few vectors as can be.
    fn store<'k>(&self, to: Pointer<'k>, patch: [usize; 2], from: DType, values: Vec<Value<'k>>) {
        let k = values[0].kernel();
        let values: Vec<_> =
            values.into_iter().map(|x| storage::convert(from, self.dtype, x)).collect();
        // Intel's compiler moves whole words at half the cost of their elements.
        let values = match self.dtype.size() {
            2 => values.chunks(patch[1].min(PATCH_SIDE)).flat_map(halves).collect(),
            _ => values,
        };
        for (offset, run) in self.digits.vectors([0, 0], patch[1], &values, self.dtype.size()) {
            let words: Vec<_> = match self.dtype.size() {
                2 => run.chunks(2).map(|pair| pair[0] | pair[1] << 16).collect(),
                _ => run,
            };
            to.at(offset).cast_to(words[0].element()).store(k.vector(&words));
        }
    }
}

/// The bits of neighbouring 16-bit elements, each in a word of its own.
fn halves<'k>(elements: &[Value<'k>]) -> Vec<Value<'k>> {
    let words = elements[0].kernel().vector(elements).bitcast_to(Element::U32).components();
    words.into_iter().flat_map(|word| [word & 0xffff, word >> 16]).collect()
}

/// Copies tiles of one head's keys or values. A vector that is shorter than the tile fills its end.
pub(super) struct Loader<'k> {
    k: &'k Recorder,
    tile: TokenTile,
    tokens: Tokens<'k>,
    dtype: DType,
    /// Whether two patches fit the registers: no table, scale or code needs any.
    is_plain: bool,
    patches: Patches,
    /// This work-item's first patch.
    number: Index<'k>,
    first_element: Index<'k>,
    edge: Edge,
}

/// What work-items copy at once. They are numbered along the axis on which the source is contiguous.
#[derive(Clone, Copy)]
struct Patches {
    size: [usize; 2],
    counts: [usize; 2],
    axis: usize,
}

impl Patches {
    fn corner(self, number: Index<'_>) -> [Index<'_>; 2] {
        let (slow, fast) = div_rem(number, self.counts[self.axis]);
        [0, 1].map(|axis| if axis == self.axis { fast } else { slow } * self.size[axis])
    }
}

impl<'k> Loader<'k> {
    /// Sub-groups take patches in the order of their `rank`, so the later ones may have none.
    pub fn new(
        k: &'k Recorder,
        source: &Source,
        tokens: Tokens<'k>,
        len: usize,
        tile: &TokenTile,
        rank: Index<'k>,
    ) -> Self {
        let Grain { axis, width, least_depth, .. } = source.grain();
        let mut size = [2, 2];
        size[axis] = width.clamp(2, PATCH_SIDE);
        size[DEPTH] = size[DEPTH].max(least_depth);
        let patches = Patches { size, counts: [0, 1].map(|i| tile.size[i] / size[i]), axis };
        let (first_element, edge) = shortfall(k, len, tile.size[1]);
        Self {
            k,
            tile: tile.clone(),
            tokens,
            dtype: source.dtype(),
            is_plain: matches!(source, Source::Dense(_)),
            patches,
            number: rank * k.subgroup_size() + k.lane(),
            first_element,
            edge,
        }
    }

    /// Copies the tokens from `first_token` on.
    pub fn copy(&self, first_token: Index<'k>, to: Pointer<'k, u8>) {
        let (&Self { k, patches, .. }, tile) = (self, &self.tile);
        let (to, count) =
            (to.cast_to(storage::stored_as(tile.dtype)), patches.counts[0] * patches.counts[1]);
        let in_flight =
            if self.is_plain && count > k.group_size() && count.is_multiple_of(2) { 2 } else { 1 };
        let tokens = self.tokens.tile(first_token);
        let copy = |number: Index<'k>| {
            let fetch = |i: usize| {
                let at = patches.corner(number + i * count / in_flight);
                let cursor = tokens.patch([first_token + at[0], at[1]], patches.size);
                (at, cursor(self.first_element, self.edge))
            };
            for (at, pending) in (0..in_flight).map(fetch).collect::<Vec<_>>() {
                tile.store(to.at(tile.digits.position(at)), patches.size, self.dtype, pending());
            }
        };
        match count / in_flight {
            turns if turns <= k.group_size() => {
                k.when(self.number.less(turns), || copy(self.number))
            }
            turns => k.for_range(self.number, turns, k.group_size(), copy),
        }
    }
}
