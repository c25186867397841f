//! The inner loops. All add a row's terms in the same order, so its sums do not depend on the batch.

use std::array::from_fn;

use bytemuck::Pod;

use super::codes::{BLOCK, MAX_DEPTH, Planes, QUADS};
use super::factors::Factors;
use super::panel::Strip;
use super::simd::Simd;

/// How many vectors of columns the loop for several rows takes.
pub(super) const WIDTH: usize = 2;

/// How many blocks are filled at once.
pub(super) const AT_ONCE: usize = 32;

/// What the loops must know of a format.
#[derive(Clone, Copy)]
pub(super) struct Kernel<S> {
    pub simd: S,
    /// The bits of a code in the first plane, which decide the order of a block.
    pub bits: usize,
    /// The bytes that codes stand for, if a table says so.
    pub table: [u8; 16],
    /// What is taken from each byte of a quad, as the multiplication sees it, to give its value.
    pub zero: i32,
    /// The same for a byte as it is expanded, before any centring.
    pub stored_zero: i32,
    /// Whether each half of a block is a group of its own.
    pub in_halves: bool,
    pub has_offsets: bool,
}

/// One block of a row of activations, in the order of the codes that it meets, and how it is
/// multiplied. `half` is that of a group's first or last term.
pub(super) trait Block<S: Simd>: Pod + Send + Sync {
    /// What one step multiplies.
    type Weights: Copy;
    /// How many steps a pair of quads takes.
    const STEPS: usize;
    /// Whether codes above 128 must be centred, which `WIDE` asks of [`Block::add`].
    const SATURATES: bool;

    /// Fills at most [`AT_ONCE`] blocks from the first of `values`.
    fn fill(kernel: &Kernel<S>, blocks: &mut [Self], values: &[[f32; BLOCK]; AT_ONCE]);
    /// What the sum starts from, for the group that starts in `half`.
    fn start(&self, simd: S, half: usize) -> S::Vector;
    /// What one step takes of a pair of quads, whose bytes less the float `zero` are its values.
    fn weights(simd: S, pair: [S::Vector; 2], step: usize, zero: S::Vector) -> Self::Weights;
    /// Adds the product of one step, which is counted over the whole block.
    fn add<const WIDE: bool>(
        &self,
        simd: S,
        sum: S::Vector,
        weights: Self::Weights,
        step: usize,
    ) -> S::Vector;
    /// A group's sum as a float, which the weights' scale has yet to multiply.
    fn finish(&self, simd: S, sum: S::Vector) -> S::Vector;
    /// The sum of the activations of the group that ends in `half`, which its offset multiplies.
    fn total(&self, half: usize) -> f32;
}

/// A strip whose codes are expanded to bytes, for several rows to use.
pub(super) struct Expanded<'a, V> {
    pub quads: &'a [[[V; WIDTH]; QUADS]],
    pub factors: [&'a Factors<V>; WIDTH],
}

impl<S: Simd> Kernel<S> {
    /// Adds one row's product with a strip, whose codes are expanded in registers.
    pub fn add_row<B: Block<S>, P: Planes>(
        &self,
        row: &[B],
        strip: Strip<S::Vector>,
        factors: &Factors<S::Vector>,
        sum: &mut S::Vector,
    ) {
        self.simd.run(
            #[inline(always)]
            move || {
                assert!(row.len() <= MAX_DEPTH / BLOCK);
                let mut sums = [[*sum]];
                for (place, block) in row.iter().enumerate() {
                    let quads = bytemuck::cast(strip.quads::<S, P>(self.simd, place, self.table));
                    if const { B::SATURATES && P::IS_WIDE } {
                        self.add_block::<B, true, 1, 1>(
                            &mut sums,
                            [block],
                            &quads,
                            [factors],
                            place,
                        );
                    } else {
                        self.add_block::<B, false, 1, 1>(
                            &mut sums,
                            [block],
                            &quads,
                            [factors],
                            place,
                        );
                    }
                }
                *sum = sums[0][0];
            },
        );
    }

    /// Expands a strip's codes into one `side` of `out`.
    pub fn expand<P: Planes>(
        &self,
        strip: Strip<S::Vector>,
        side: usize,
        out: &mut [[[S::Vector; WIDTH]; QUADS]],
    ) {
        self.simd.run(
            #[inline(always)]
            move || {
                for (place, out) in out.iter_mut().enumerate() {
                    let quads = strip.quads::<S, P>(self.simd, place, self.table);
                    for quad in 0..QUADS {
                        out[quad][side % WIDTH] = quads[quad];
                    }
                }
            },
        );
    }

    /// Adds the products of rows that start `pitch` blocks apart. There is one for each of `sums`.
    pub fn add_rows<B: Block<S>, const WIDE: bool>(
        &self,
        (blocks, pitch): (&[B], usize),
        strip: &Expanded<S::Vector>,
        sums: &mut [[S::Vector; WIDTH]],
    ) {
        self.simd.run(
            #[inline(always)]
            move || {
                let mut rows = blocks.chunks(pitch);
                let (fours, rest) = sums.as_chunks_mut();
                for sums in fours {
                    self.add_stack::<B, WIDE, 4>(&mut rows, strip, sums);
                }
                let (twos, rest) = rest.as_chunks_mut();
                if let Some(sums) = twos.first_mut() {
                    self.add_stack::<B, WIDE, 2>(&mut rows, strip, sums);
                }
                if let Some(sums) = rest.first_chunk_mut() {
                    self.add_stack::<B, WIDE, 1>(&mut rows, strip, sums);
                }
            },
        );
    }

    /// Takes the next rows, whose sums stay in registers.
    #[inline(always)]
    fn add_stack<B: Block<S>, const WIDE: bool, const ROWS: usize>(
        self,
        rows: &mut std::slice::Chunks<B>,
        strip: &Expanded<S::Vector>,
        out: &mut [[S::Vector; WIDTH]; ROWS],
    ) {
        let Expanded { quads, factors } = *strip;
        let rows: [&[B]; ROWS] = from_fn(|_| &rows.next().unwrap_or_default()[..quads.len()]);
        assert!(quads.len() <= MAX_DEPTH / BLOCK);
        let mut sums = *out;
        for (place, quads) in quads.iter().enumerate() {
            let blocks = from_fn(|row| &rows[row][place]);
            self.add_block::<B, WIDE, ROWS, WIDTH>(&mut sums, blocks, quads, factors, place);
        }
        *out = sums;
    }

    /// Adds the block at `place` of each row, which is one group or two.
    #[inline(always)]
    fn add_block<B: Block<S>, const WIDE: bool, const ROWS: usize, const VECTORS: usize>(
        self,
        sums: &mut [[S::Vector; VECTORS]; ROWS],
        blocks: [&B; ROWS],
        quads: &[[S::Vector; VECTORS]; QUADS],
        factors: [&Factors<S::Vector>; VECTORS],
        place: usize,
    ) {
        let mut dots = self.start(blocks, 0);
        self.add_half::<B, WIDE, ROWS, VECTORS>(&mut dots, blocks, quads, 0);
        let mut group = place;
        if self.in_halves {
            self.scale(sums, &dots, blocks, factors, [2 * place, 0]);
            (dots, group) = (self.start(blocks, 1), 2 * place + 1);
        }
        self.add_half::<B, WIDE, ROWS, VECTORS>(&mut dots, blocks, quads, 1);
        self.scale(sums, &dots, blocks, factors, [group, 1]);
    }

    #[inline(always)]
    fn start<B: Block<S>, const ROWS: usize, const VECTORS: usize>(
        self,
        blocks: [&B; ROWS],
        half: usize,
    ) -> [[S::Vector; VECTORS]; ROWS] {
        let mut dots = [[self.simd.splat(0); VECTORS]; ROWS];
        for row in 0..ROWS {
            dots[row] = [blocks[row].start(self.simd, half); VECTORS];
        }
        dots
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "a counted loop unrolls")]
    fn add_half<B: Block<S>, const WIDE: bool, const ROWS: usize, const VECTORS: usize>(
        self,
        dots: &mut [[S::Vector; VECTORS]; ROWS],
        blocks: [&B; ROWS],
        quads: &[[S::Vector; VECTORS]; QUADS],
        half: usize,
    ) {
        let (simd, zero) = (self.simd, self.simd.splat_float(self.zero as f32));
        for pair in half * QUADS / 4..(half + 1) * QUADS / 4 {
            for step in 0..B::STEPS {
                let [first, second] = [&quads[2 * pair], &quads[2 * pair + 1]];
                let mut weights = [B::weights(simd, [first[0], second[0]], step, zero); VECTORS];
                for vector in 1..VECTORS {
                    weights[vector] = B::weights(simd, [first[vector], second[vector]], step, zero);
                }
                for (dots, block) in dots.iter_mut().zip(blocks) {
                    for (dot, weights) in dots.iter_mut().zip(weights) {
                        *dot = block.add::<WIDE>(simd, *dot, weights, pair * B::STEPS + step);
                    }
                }
            }
        }
    }

    /// Adds a group's `dots` times its scales, and its activations' totals times its offsets.
    #[inline(always)]
    fn scale<B: Block<S>, const ROWS: usize, const VECTORS: usize>(
        self,
        sums: &mut [[S::Vector; VECTORS]; ROWS],
        dots: &[[S::Vector; VECTORS]; ROWS],
        blocks: [&B; ROWS],
        factors: [&Factors<S::Vector>; VECTORS],
        [group, half]: [usize; 2],
    ) {
        let simd = self.simd;
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                let dot = blocks[row].finish(simd, dots[row][vector]);
                let sum = &mut sums[row][vector];
                *sum = simd.mul_add(dot, factors[vector][0][group], *sum);
            }
        }
        if !self.has_offsets {
            return;
        }
        for row in 0..ROWS {
            let total = simd.splat_float(blocks[row].total(half));
            for (sum, factors) in sums[row].iter_mut().zip(factors) {
                *sum = simd.mul_add(total, factors[1][group], *sum);
            }
        }
    }
}
