//! The ways in which a sub-group multiplies tiles that lie in local memory.

mod columns;
mod cooperative;
mod rows;
mod squares;

pub(super) use columns::ColumnSums;

use zelith_ir::{Family, MatrixFormat, Pointer, Target};
use zelith_ops::DType;

use super::local::{Tile, TileLayout};
use super::source::{DEPTH, OUTER};
use crate::recorder::{Index, Recorder};
use crate::storage;

pub(super) const LEFT: usize = 0;
pub(super) const RIGHT: usize = 1;

/// The most instructions that one turn of an unrolled loop over the depth should hold.
const UNROLLED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    /// FMA with a column in each lane: operands come by block reads, and rows by shuffles, which
    /// Intel's hardware folds into the multiplication.
    Shuffle,
    /// FMA with squares of 4 by 4 in each lane: operands come by vector reads.
    Fma,
    /// Khronos' cooperative matrices.
    Cooperative,
    /// Intel's multiply-accumulate.
    Dpas,
}

/// A sub-group's tile of sums, in registers. It moves through local memory in pieces.
pub(super) trait Sums<'k> {
    /// The rows and columns of a piece.
    fn piece(&self) -> [usize; 2];

    /// The pieces down and across.
    fn pieces(&self) -> [usize; 2];

    /// Gives a function that adds the product of the tiles' first `depth` steps.
    fn multiplier<'a>(&'a self, tiles: [Tile<'k, 'a>; 2], depth: usize) -> Box<dyn Fn() + 'a>;

    /// Writes a piece row by row.
    fn spill(&self, piece: [usize; 2], to: Pointer<'k>, pitch: usize);

    /// The reverse of [`Sums::spill`].
    fn reload(&self, piece: [usize; 2], from: Pointer<'k>, pitch: usize);
}

/// The matrix format that holds `dtype` exactly.
pub(super) fn format_of(dtype: DType) -> Option<MatrixFormat> {
    Some(match dtype {
        DType::F16 => MatrixFormat::F16,
        DType::BF16 => MatrixFormat::BF16,
        DType::I8 => MatrixFormat::I8,
        DType::U8 => MatrixFormat::U8,
        DType::F8E4M3 => MatrixFormat::E4M3,
        DType::F8E5M2 => MatrixFormat::E5M2,
        _ => return None,
    })
}

/// Types staged for matrix engines have a format; the builder refuses this stand-in if one did not.
pub(super) fn format(dtype: DType) -> MatrixFormat {
    format_of(dtype).unwrap_or(MatrixFormat::TF32)
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shuffle => "shuffle",
            Self::Fma => "fma",
            Self::Cooperative => "coop",
            Self::Dpas => "dpas",
        }
    }

    pub fn is_matrix(self) -> bool {
        matches!(self, Self::Cooperative | Self::Dpas)
    }

    /// The types that operands take in local memory, or `None` if it cannot multiply them.
    pub(super) fn staged_types(self, operands: [DType; 2], target: &Target) -> Option<[DType; 2]> {
        if !self.is_matrix() {
            return Some(operands.map(DType::accumulated_as));
        }
        let takes = |dtype: DType| match (self, format_of(dtype)) {
            (_, None) => false,
            (Self::Dpas, Some(format)) => target.matrix_formats.contains(&format),
            _ if target.cooperative_matrix.is_none() => false,
            // NVIDIA's tiles of 16 bytes would break its rule that each starts on 32.
            _ => dtype.size() == 2 || (!dtype.is_float() && target.family != Family::Nvidia),
        };
        let staged = |dtype: DType| {
            let widened = (dtype.is_float() && dtype.size() == 1).then_some(DType::F16);
            [Some(dtype), widened].into_iter().flatten().find(|&dtype| takes(dtype))
        };
        Some([staged(operands[LEFT])?, staged(operands[RIGHT])?])
    }

    /// How it wants one side's tile laid out, for a source that is contiguous along `axis`.
    pub(super) fn layout(
        self,
        side: usize,
        dtype: DType,
        size: [usize; 2],
        axis: usize,
        lanes: usize,
    ) -> TileLayout {
        let (step, packed) = (32 / dtype.size(), (4 / dtype.size()).max(1));
        let steps = (DEPTH, size[DEPTH] / step);
        match (self, side) {
            (Self::Shuffle | Self::Fma, _) => TileLayout::padded(dtype, size, OUTER),
            (Self::Cooperative, _) if lanes == 32 => TileLayout::padded(dtype, size, axis),
            (_, LEFT) => {
                TileLayout::blocked(dtype, size, &[(DEPTH, step), (OUTER, size[OUTER]), steps])
            }
            _ => {
                let block = [(DEPTH, packed), (OUTER, lanes), (DEPTH, step / packed)];
                let blocks = [(OUTER, size[OUTER] / lanes), steps];
                TileLayout::blocked(dtype, size, &[block.as_slice(), &blocks].concat())
            }
        }
    }

    /// The pieces in which sums of this size leave the registers.
    pub(super) fn piece(self, size: [usize; 2], lanes: usize) -> [usize; 2] {
        match self {
            Self::Fma => squares::piece(lanes),
            Self::Cooperative if lanes == 32 => [16, size[1].min(32)],
            _ => [8, size[1].min(2 * lanes)],
        }
    }

    /// Roughly how many words a lane holds for sums of this size and one step's operands.
    pub(super) fn words(self, size: [usize; 2], sum: DType, lanes: usize) -> usize {
        let (sums, edges, words) = (size[0] * size[1] / lanes, size[0] + size[1], sum.size() / 4);
        match self {
            // Only f32 multiplications take a shuffle in, so each row needs a register.
            Self::Shuffle if sum != DType::F32 => (sums + 2 * size[0] + 2 * edges / lanes) * words,
            Self::Shuffle => sums + 2 * edges / lanes,
            Self::Fma => (sums + edges / 3) * words,
            Self::Cooperative | Self::Dpas => sums + 8 * edges / lanes,
        }
    }

    /// A tile of zeros, for products of operands staged as `dtype`.
    pub(super) fn sums<'k>(
        self,
        k: &'k Recorder,
        dtype: DType,
        size: [usize; 2],
    ) -> Box<dyn Sums<'k> + 'k> {
        let (element, piece) =
            (storage::computed_as(dtype.accumulated_as()), self.piece(size, k.subgroup_size()));
        match self {
            Self::Shuffle => Box::new(ColumnSums::new(k, element, size, piece, 1)),
            Self::Dpas if k.subgroup_size() == rows::SIDE => {
                Box::new(rows::RowSums::new(k, element, size, piece))
            }
            Self::Dpas => Box::new(ColumnSums::new(k, element, size, piece, 8)),
            Self::Fma => Box::new(squares::SquareSums::new(k, element, size)),
            Self::Cooperative => Box::new(cooperative::CooperativeSums::new(k, dtype, size, piece)),
        }
    }
}

/// Calls `step` for every `stride` along `depth`, unrolled as far as its `cost` allows.
fn along_depth<'k, 'l>(
    k: &'k Recorder,
    tiles: [Tile<'k, 'l>; 2],
    [depth, stride, cost]: [usize; 3],
    step: impl Fn([Tile<'k, 'l>; 2], usize),
) {
    let turn = (stride << (UNROLLED / cost).max(1).ilog2()).min(depth);
    let unrolled = |tiles| (0..turn).step_by(stride).for_each(|at| step(tiles, at));
    if turn == depth {
        unrolled(tiles);
    } else {
        k.for_range(0, depth, turn, |at: Index<'k>| {
            unrolled(tiles.map(|tile| tile.from([k.fixed(0), at])))
        });
    }
}
