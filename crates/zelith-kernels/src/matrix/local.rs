//! Operand tiles in local memory, and the work-group's effort to fill them.

use zelith_ir::{Element, Pointer, Value};
use zelith_ops::DType;

use super::digits::{Digits, VECTOR_BYTES};
use super::source::{Corner, Cursor, DEPTH, Edge, Grain, OUTER, Pending, Reader, Source};
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;

/// The 16-bit elements that a swizzle keeps together.
const SWIZZLED: usize = VECTOR_BYTES / 2;

/// Where the elements of an `[outer, depth]` tile lie. All lengths are powers of two.
#[derive(Clone, Debug)]
pub(super) struct TileLayout {
    pub dtype: DType,
    pub size: [usize; 2],
    digits: Digits,
    /// The contiguous axis and the distance between its lines, if the tile is not in blocks.
    pub lines: Option<(usize, usize)>,
    pub bytes: usize,
    /// Whether vectors are [swizzled] along the depth as they are stored. Readers take no notice, so
    /// both operands of a product must be, or neither.
    pub is_swizzled: bool,
}

impl TileLayout {
    /// Lines along `axis`, each padded by a vector, which moves the next one to other banks.
    pub fn padded(dtype: DType, size: [usize; 2], axis: usize) -> Self {
        let pitch = size[axis] + (VECTOR_BYTES / dtype.size()).max(4);
        let digits = [OUTER, DEPTH].map(|i| vec![(size[i], if i == axis { 1 } else { pitch })]);
        let bytes = (pitch * size[1 - axis] * dtype.size()).next_multiple_of(128);
        Self {
            dtype,
            size,
            digits: Digits(digits),
            lines: Some((axis, pitch)),
            bytes,
            is_swizzled: false,
        }
    }

    /// Blocks with no gaps. `digits` lists `(axis, values)` from the fastest-moving on.
    pub fn blocked(dtype: DType, size: [usize; 2], digits: &[(usize, usize)]) -> Self {
        let (mut by_axis, mut stride) = ([Vec::new(), Vec::new()], 1);
        for &(axis, values) in digits {
            by_axis[axis].push((values, stride));
            stride *= values;
        }
        let bytes = stride * dtype.size();
        Self { dtype, size, digits: Digits(by_axis), lines: None, bytes, is_swizzled: false }
    }

    /// Blocks of 256 bytes, each moved eight banks on from the last. Neighbouring work-items that
    /// store to the same place in different blocks then use different banks.
    pub fn staggered(mut self) -> Self {
        let block = 256 / self.dtype.size();
        for (_, stride) in self.digits.0.iter_mut().flatten().filter(|digit| digit.1 >= block) {
            *stride += *stride / 8;
        }
        self.bytes += self.bytes / 8;
        self
    }

    /// Offsets add up as long as the coordinates that are added share no bits.
    pub fn offset(&self, at: [usize; 2]) -> usize {
        self.digits.offset(at)
    }

    /// How many elements along the depth share a 32-bit word.
    fn packed_depth(&self) -> usize {
        if self.offset([0, 1]) == 1 { (4 / self.dtype.size()).max(1) } else { 1 }
    }

    /// The patch in which each of `items` work-items copies `source` here.
    fn patch(&self, source: &Source, items: usize) -> [usize; 2] {
        let (Grain { axis, width, least_depth, least_outer }, size) = (source.grain(), self.size);
        let least =
            [least_outer, least_depth.max(if axis == OUTER { self.packed_depth() } else { 1 })];
        let share = size[OUTER] * size[DEPTH] / (items * least[1 - axis]);
        let mut patch = least;
        patch[axis] = width.min(share).min(size[axis]).max(least[axis]);
        // Where the words of neighbouring lines lie side by side, one line would be stored word by word.
        let interleaves_lines = self.lines.is_none() && self.offset([1, 0]) == self.packed_depth();
        if axis == DEPTH && interleaves_lines && matches!(source, Source::Dense(_)) {
            patch[OUTER] = (share / (2 * self.packed_depth())).clamp(1, 4);
            patch[DEPTH] = patch[DEPTH].min(share / patch[OUTER]).max(1);
        }
        patch
    }

    /// Whether each of `items` work-items copies whole vectors of 16-bit lines, as a swizzle needs.
    pub fn can_swizzle(&self, source: &Source, items: usize) -> bool {
        matches!((self.lines, self.dtype.size()), (Some((DEPTH, _)), 2))
            && matches!(self.patch(source, items), [1, deep] if deep >= SWIZZLED)
    }

    /// Roughly how many words each of `items` work-items holds while it copies `source` here.
    pub fn staging_words(&self, source: &Source, items: usize) -> usize {
        let patch = self.patch(source, items);
        let patches =
            (self.size[OUTER] * self.size[DEPTH]).div_ceil(items * patch[OUTER] * patch[DEPTH]);
        patches * source.words(patch)
    }

    /// The tile that starts `offset` bytes into `memory`.
    pub fn place<'k, 'l>(&'l self, memory: Pointer<'k, u8>, offset: Index<'k>) -> Tile<'k, 'l> {
        Tile { layout: self, memory, offset, pinned: false }
    }
}

/// A tile, or the part of one from some corner on.
#[derive(Clone, Copy)]
pub(super) struct Tile<'k, 'l> {
    pub layout: &'l TileLayout,
    memory: Pointer<'k, u8>,
    /// Of the corner, in bytes.
    offset: Index<'k>,
    pinned: bool,
}

impl<'k> Tile<'k, '_> {
    pub fn from(self, corner: [Index<'k>; 2]) -> Self {
        Self {
            offset: self.offset + self.layout.digits.position(corner) * self.layout.dtype.size(),
            ..self
        }
    }

    pub fn at(self, at: [usize; 2]) -> Pointer<'k> {
        self.corner().at(self.layout.offset(at))
    }

    /// The same tile, whose [`Tile::share`]s are values that Intel's compiler cannot see into and so
    /// keeps in registers. It would otherwise work each address out again before every use.
    pub fn pinned(self) -> Self {
        Self { pinned: true, ..self }
    }

    /// This lane's `bytes` bytes of what lies from `at` on.
    pub fn share(self, at: [usize; 2], bytes: usize) -> Pointer<'k, u8> {
        let (k, within) = (self.offset.kernel(), self.layout.offset(at) * self.layout.dtype.size());
        let offset = |lane: Index<'k>| self.offset + lane * bytes + within;
        let opposite = k.lane() ^ (k.subgroup_size() - 1);
        self.memory.at(if self.pinned {
            k.shuffle(offset(opposite), opposite)
        } else {
            offset(k.lane())
        })
    }

    fn corner(self) -> Pointer<'k> {
        self.memory.at(self.offset).cast_to(storage::stored_as(self.layout.dtype))
    }

    /// Stores neighbours along the depth, which stand at a multiple of their number.
    pub fn store_row(self, values: &[Value<'k, f32>]) {
        let convert =
            |x: &Value<'k, f32>| storage::convert(DType::F32, self.layout.dtype, x.dynamic());
        let values: Vec<_> = values.iter().map(convert).collect();
        self.store_patch([0, 0], [1, values.len()], &values, false);
    }

    /// Stores a patch that stands at a multiple of its size, in as few vectors as can be.
    /// `interleaves` says that the elements of a word come from different vectors.
    fn store_patch(
        self,
        at: [usize; 2],
        patch: [usize; 2],
        values: &[Value<'k>],
        interleaves: bool,
    ) {
        let TileLayout { digits, dtype, .. } = self.layout;
        for (offset, values) in digits.vectors(at, patch[DEPTH], values, dtype.size()) {
            let values = match patch[OUTER] > 1 && patch[DEPTH] > 1 {
                true if interleaves => interleaved(&values),
                true => whole_words(&values),
                false => values,
            };
            let vector = values[0].kernel().vector(&values);
            self.corner().at(offset).cast_to(vector.element()).store(vector);
        }
    }
}

/// Shares out the copying of a source's tiles among the work-group.
pub(super) struct Stager<'k> {
    k: &'k Recorder,
    /// Whether the elements of a word come from different vectors.
    interleaves: bool,
    patch: [usize; 2],
    /// The corner of this work-item's first patch, and those of all its patches from there.
    corner: [Index<'k>; 2],
    steps: Vec<[usize; 2]>,
    /// Whether it has a patch at all, where there are fewer patches than work-items.
    busy: Option<Value<'k, bool>>,
    reader: Reader<'k>,
}

/// A work-item's cursors for the tiles at one outer position.
pub(super) struct Strip<'k> {
    cursors: Vec<Cursor<'k>>,
}

impl<'k> Stager<'k> {
    pub fn new(k: &'k Recorder, source: &Source, batch: &[Index<'k>], layout: &TileLayout) -> Self {
        let (axis, size, items) = (source.grain().axis, layout.size, k.group_size());
        let patch = layout.patch(source, items);
        let count = [OUTER, DEPTH].map(|i| size[i] / patch[i]);
        let (patches, me) = (count[OUTER] * count[DEPTH], k.local_id(0));
        // Neighbouring work-items take neighbouring memory.
        let (slow, fast) =
            div_rem(if patches < items { me & (patches - 1) } else { me }, count[axis]);
        let step = |i: usize| {
            [OUTER, DEPTH]
                .map(|to| patch[to] * if to == axis { i % count[axis] } else { i / count[axis] })
        };
        Self {
            k,
            interleaves: axis == OUTER && patch[OUTER] > 1 && patch[DEPTH] > 1,
            patch,
            corner: [OUTER, DEPTH].map(|to| if to == axis { fast } else { slow } * patch[to]),
            steps: (0..patches).step_by(items).map(step).collect(),
            busy: (patches < items).then(|| me.less(patches)),
            reader: source.reader_as(k, batch, layout.dtype),
        }
    }

    pub fn strip(&self, outer: Index<'k>) -> Strip<'k> {
        let corner = [outer + self.corner[OUTER], self.corner[DEPTH]];
        let cursor = |step: &[usize; 2]| {
            let [outer, depth] = [OUTER, DEPTH].map(|i| corner[i] + step[i]);
            (self.reader)(Corner::new(outer, depth), self.patch)
        };
        Strip { cursors: self.steps.iter().map(cursor).collect() }
    }

    pub fn store(&self, fetched: Vec<Pending<'k>>, tile: Tile<'k, '_>) {
        let store = || {
            let mine = tile.from(self.corner);
            for (&step, pending) in self.steps.iter().zip(fetched) {
                if !tile.layout.is_swizzled {
                    mine.store_patch(step, self.patch, &pending(), self.interleaves);
                    continue;
                }
                for (i, vector) in pending().chunks(SWIZZLED).enumerate() {
                    let depth = swizzled(self.corner[DEPTH] + (step[DEPTH] + i * SWIZZLED));
                    let place = tile.from([self.corner[OUTER], depth]);
                    place.store_patch([step[OUTER], 0], [1, SWIZZLED], vector, false);
                }
            }
        };
        match self.busy {
            Some(busy) => self.k.when(busy, store),
            None => store(),
        }
    }
}

impl<'k> Strip<'k> {
    /// Starts to read the tile at `depth`.
    pub fn fetch(&self, depth: Index<'k>, edge: Edge) -> Vec<Pending<'k>> {
        self.cursors.iter().map(|cursor| cursor(depth, edge)).collect()
    }
}

/// Work-items that expand 32 codes each store vectors 64 bytes apart, which fall into two sets of
/// banks. This exchanges the four vectors of a work-item, in one way for each pair of neighbours.
fn swizzled(depth: Index<'_>) -> Index<'_> {
    depth ^ (depth >> 2 & 16 | depth >> 4 & 8)
}

/// Narrow values whose neighbours in a word were loaded with them, and need not be taken apart.
fn whole_words<'k>(values: &[Value<'k>]) -> Vec<Value<'k>> {
    let (k, size) = (values[0].kernel(), values[0].element().size());
    if size >= 4 || values.len() * size < 4 {
        return values.to_vec();
    }
    values.chunks(4 / size).map(|parts| k.vector(parts).bitcast_to(Element::U32)).collect()
}

/// Narrow values from different vectors, joined a word at a time, which takes the fewest moves.
fn interleaved<'k>(values: &[Value<'k>]) -> Vec<Value<'k>> {
    let (k, element) = (values[0].kernel(), values[0].element());
    if element.size() >= 4 || values.len() * element.size() < 4 {
        return values.to_vec();
    }
    let word = |parts: &[Value<'k>]| {
        let placed = |(i, x): (usize, &Value<'k>)| {
            x.bitcast_to(element.unsigned()).cast_to(Element::U32)
                << (8 * element.size() * i) as i32
        };
        parts
            .iter()
            .enumerate()
            .map(placed)
            .fold(k.integer(Element::U32, 0), |word, part| word | part)
    };
    values.chunks(4 / element.size()).map(word).collect()
}
