//! Copies the pixels that a tile of outputs meets, so that every tap is a fixed offset into the copy.
//!
//! With a stride of 1, a channel becomes one plane with its padding filled in. The tile's outputs
//! are then numbered with that plane's pitch: output `i` and tap `t` meet at `i + offset(t)`, and
//! vectors of outputs run on from one row into the next. The few outputs that fall between two rows
//! are dropped. A larger stride takes a plane for each of its phases, and taps that lie far apart
//! take planes of their own, so that the gaps between them are neither stored nor computed.

use std::ops::Range;

use multiversion::multiversion;

use super::Axis;
use crate::divisor::greatest_common_divisor;
use crate::microkernel::{Word, row_pitch};

/// How the taps along one axis share copies of the image.
#[derive(Clone, Copy)]
struct Copies {
    axis: Axis,
    /// Taps this many apart meet pixels of the same phase of the stride…
    period: usize,
    /// …this many places apart in that phase.
    shift: usize,
    taps_per_copy: usize,
    count: usize,
    /// How far past the tile's last output a copy goes on.
    reach: usize,
}

impl Copies {
    fn new(axis: Axis, most_reach: usize) -> Self {
        let common = greatest_common_divisor(axis.steps.stride, axis.steps.dilation);
        let (period, shift) = (axis.steps.stride / common, axis.steps.dilation / common);
        let taps_per_copy = (most_reach / shift + 1).min(axis.taps.div_ceil(period));
        let (rounds, rest) =
            (axis.taps / (taps_per_copy * period), axis.taps % (taps_per_copy * period));
        let (count, reach) = (rounds * period + rest.min(period), (taps_per_copy - 1) * shift);
        Self { axis, period, shift, taps_per_copy, count, reach }
    }

    /// The copy that serves a tap, and the place in it that the tile's first output meets.
    fn locate(&self, tap: usize) -> (usize, usize) {
        let (nth, phase) = (tap / self.period, tap % self.period);
        (nth / self.taps_per_copy * self.period + phase, nth % self.taps_per_copy * self.shift)
    }

    /// The places of a copy for these outputs that hold pixels, and the first such pixel.
    fn inside(&self, copy: usize, outputs: &Range<usize>) -> (Range<usize>, usize) {
        let (steps, len) = (self.axis.steps, outputs.len() + self.reach);
        let tap = copy / self.period * self.taps_per_copy * self.period + copy % self.period;
        let first = outputs.start as i64 * steps.stride as i64 + tap as i64 * steps.dilation as i64
            - steps.padding as i64;
        let places_before = |pixel: usize| {
            let distance = (pixel as i64 - first).max(0) as u64;
            distance.div_ceil(steps.stride as u64).min(len as u64) as usize
        };
        let places = places_before(0)..places_before(self.axis.pixels);
        let pixel = first + places.start as i64 * steps.stride as i64;
        (places, pixel.max(0) as usize)
    }
}

/// The layout of one channel's copy, for tiles of up to some height and width.
pub(super) struct Window {
    copies: [Copies; 3],
    /// The distance between rows.
    pub pitch: usize,
    plane: usize,
    /// The distance between channels.
    pub len: usize,
}

/// Evenly spaced pixels of one row of the image, and their places in the copy.
struct Segment {
    pixel: usize,
    places: Range<usize>,
}

/// What one tile's copy takes from each channel.
pub(super) struct Segments {
    segments: Vec<Segment>,
    stride: usize,
}

impl Window {
    pub fn new(axes: [Axis; 3], height: usize, width: usize) -> Self {
        // Only between rows does the reach cost arithmetic.
        let across = if height > 1 { (width / 3).max(2) } else { width };
        let reaches = [0, height.max(8), across];
        let copies = [0, 1, 2].map(|axis| Copies::new(axes[axis], reaches[axis]));
        let pitch = width + copies[2].reach;
        let plane = (height + copies[1].reach) * pitch;
        let planes: usize = copies.iter().map(|copies| copies.count).product();
        Self { copies, pitch, plane, len: row_pitch(planes * plane) }
    }

    /// The place that the tile's first output meets with this tap, which is counted over all axes.
    pub fn offset(&self, tap: usize) -> usize {
        let [depth, down, across] = &self.copies;
        let (layer, _) = depth.locate(tap / across.axis.taps / down.axis.taps);
        let (row_copy, row) = down.locate(tap / across.axis.taps % down.axis.taps);
        let (column_copy, column) = across.locate(tap % across.axis.taps);
        let plane = (layer * down.count + row_copy) * across.count + column_copy;
        plane * self.plane + row * self.pitch + column
    }

    /// For the tile that has these outputs along each axis.
    pub fn segments(&self, outputs: &[Range<usize>; 3]) -> Segments {
        let ([depth, down, across], mut segments) = (&self.copies, Vec::new());
        for plane in 0..depth.count * down.count * across.count {
            let (layers, layer) = depth.inside(plane / across.count / down.count, &outputs[0]);
            let (rows, first_row) = down.inside(plane / across.count % down.count, &outputs[1]);
            let (columns, column) = across.inside(plane % across.count, &outputs[2]);
            if layers.is_empty() || columns.is_empty() {
                continue;
            }
            for (nth, row) in rows.enumerate() {
                let line = layer * down.axis.pixels + first_row + nth * down.axis.steps.stride;
                let start = plane * self.plane + row * self.pitch;
                let places = start + columns.start..start + columns.end;
                segments.push(Segment { pixel: line * across.axis.pixels + column, places });
            }
        }
        Segments { segments, stride: across.axis.steps.stride }
    }
}

impl Segments {
    /// Zeroes the rest of one channel's copy. It stays so from channel to channel.
    pub fn pad<T: Word>(&self, copy: &mut [T]) {
        let mut end = 0;
        for Segment { places, .. } in &self.segments {
            copy[end..places.start].fill(T::zero());
            end = places.end;
        }
        copy[end..].fill(T::zero());
    }

    pub fn copy<T: Word>(&self, channel: &[T], copy: &mut [T]) {
        if self.stride > 1 {
            return copy_strided(&self.segments, self.stride, channel, copy);
        }
        for Segment { pixel, places } in &self.segments {
            copy[places.clone()].copy_from_slice(&channel[*pixel..][..places.len()]);
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn copy_strided<T: Word>(segments: &[Segment], stride: usize, channel: &[T], copy: &mut [T]) {
    for Segment { pixel, places } in segments {
        let (pixels, places) = (&channel[*pixel..], &mut copy[places.clone()]);
        // A known stride becomes shuffles of whole vectors.
        if let (2, (pairs, _)) = (stride, pixels.as_chunks::<2>())
            && pairs.len() >= places.len()
        {
            places.iter_mut().zip(pairs).for_each(|(place, pair)| *place = pair[0]);
        } else {
            places.iter_mut().zip(pixels.iter().step_by(stride)).for_each(|(to, from)| *to = *from);
        }
    }
}
