//! Reads the elements of an operand into lanes.

use std::borrow::Cow;

use bytemuck::cast_slice_mut;
use multiversion::multiversion;
use zelith_ops::{DType, Layout};

use super::runs::{Run, runs};
use super::{Stored, cast, with_stored};
use crate::lanes::{BLOCK, Lane, lane_of};

/// An operand that is read in row-major order.
pub(crate) struct Source<'a> {
    layout: Layout,
    bytes: Cow<'a, [u8]>,
    lane: DType,
}

/// How some consecutive positions of a [`Source`] lie in memory.
pub(crate) enum Stretch<'a> {
    /// As aligned lanes, which need no loading.
    Lanes(&'a [u8]),
    /// All as the element at this offset.
    Repeated(usize),
    Other,
}

impl<'a> Source<'a> {
    pub fn new(layout: &Layout, bytes: &'a [u8]) -> Self {
        Self { layout: layout.coalesced(), bytes: bytes.into(), lane: lane_of(layout.dtype) }
    }

    pub fn owning(layout: &Layout, bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), ..Self::new(layout, &[]) }
    }

    /// Whether neighbours along the innermost axis are one element.
    pub fn repeats(&self) -> bool {
        self.layout.strides.last() == Some(&0)
    }

    pub fn stretch(&self, start: usize, len: usize) -> Stretch<'_> {
        let run = runs(&self.layout, start, len).next().filter(|run| run.positions.len() == len);
        match run {
            Some(Run { offset, stride: 0, .. }) => Stretch::Repeated(offset),
            Some(Run { offset, stride: 1, .. }) => {
                as_lanes(self.layout.dtype, &self.bytes, offset, len)
                    .map_or(Stretch::Other, Stretch::Lanes)
            }
            _ => Stretch::Other,
        }
    }

    /// Fills lanes with the element at `offset`.
    pub fn repeat(&self, offset: usize, lanes: &mut [u8]) {
        load_run(
            self.layout.dtype,
            &self.bytes,
            &Run { positions: 0..0, offset, stride: 0 },
            lanes,
        );
    }

    /// Fills lanes of the operand's own type from the flat position `start` on.
    pub fn load(&self, start: usize, lanes: &mut [u8]) {
        load_runs(&self.layout, &self.bytes, start, lanes);
    }

    /// As [`load`](Self::load), converting to any lane.
    pub fn read<T: Lane>(&self, start: usize, values: &mut [T]) {
        if self.lane == T::DTYPE {
            return self.load(start, cast_slice_mut(values));
        }
        let mut block = [0u64; BLOCK / 2];
        for (start, values) in (start..).step_by(block.len()).zip(values.chunks_mut(block.len())) {
            let lanes = &mut cast_slice_mut(&mut block)[..values.len() * self.lane.size()];
            self.load(start, lanes);
            cast(self.lane, T::DTYPE, lanes, cast_slice_mut(values));
        }
    }

    pub fn to_vec<T: Lane>(&self) -> Vec<T> {
        let mut values = vec![T::zero(); self.layout.elements()];
        self.read(0, &mut values);
        values
    }
}

/// `len` elements from `offset` on, if they are aligned lanes already.
#[inline(always)]
pub(crate) fn as_lanes(dtype: DType, bytes: &[u8], offset: usize, len: usize) -> Option<&[u8]> {
    let size = dtype.size();
    let elements = &bytes[offset * size..][..len * size];
    (lane_of(dtype) == dtype && elements.as_ptr().addr() & (size - 1) == 0).then_some(elements)
}

#[inline(always)]
fn element<S: Stored>(bytes: &[u8], offset: usize) -> S::Lane {
    let size = size_of::<S::Bits>();
    S::read(&bytes[offset * size..][..size]).widen()
}

#[inline(always)]
fn widen_run<S: Stored, const SIZE: usize>(bytes: &[u8], run: &Run, lanes: &mut [S::Lane]) {
    let (elements, _) = bytes.as_chunks::<SIZE>();
    match run.stride {
        0 => lanes.fill(element::<S>(bytes, run.offset)),
        1 => {
            for (lane, element) in lanes.iter_mut().zip(&elements[run.offset..]) {
                *lane = S::read(element).widen();
            }
        }
        // A pool's usual stride. Once it is known, it becomes shuffles of whole vectors.
        2 if SIZE == 4 && run.offset + 2 * lanes.len() <= elements.len() => {
            for (lane, pair) in lanes.iter_mut().zip(elements[run.offset..].as_chunks::<2>().0) {
                *lane = S::read(&pair[0]).widen();
            }
        }
        _ => {
            for (step, lane) in lanes.iter_mut().enumerate() {
                *lane = S::read(&elements[run.offset_of(step)]).widen();
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn load_runs(layout: &Layout, bytes: &[u8], start: usize, lanes: &mut [u8]) {
    with_stored!(layout.dtype, S => {
        let lanes: &mut [<S as Stored>::Lane] = cast_slice_mut(lanes);
        for run in runs(layout, start, lanes.len()) {
            let lanes = &mut lanes[run.positions.clone()];
            widen_run::<S, { size_of::<<S as Stored>::Bits>() }>(bytes, &run, lanes);
        }
    })
}

/// Fills all of `lanes` from the start of a run.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn load_run(dtype: DType, bytes: &[u8], run: &Run, lanes: &mut [u8]) {
    with_stored!(dtype, S => {
        widen_run::<S, { size_of::<<S as Stored>::Bits>() }>(bytes, run, cast_slice_mut(lanes));
    })
}

/// Fills lanes with the elements at `base` plus each of `offsets`.
pub(crate) fn load_at(dtype: DType, bytes: &[u8], base: i32, offsets: &[i32], lanes: &mut [u8]) {
    with_stored!(dtype, S => {
        let (elements, _) = bytes.as_chunks::<{ size_of::<<S as Stored>::Bits>() }>();
        for (lane, &offset) in cast_slice_mut(lanes).iter_mut().zip(offsets) {
            *lane = S::read(&elements[base.wrapping_add(offset) as usize]).widen();
        }
    })
}
