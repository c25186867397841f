//! Images seen as the matrix of a convolution: an outer position for each output pixel, and a
//! depth for each filter tap and channel. The matrix is never stored.

use zelith_ir::Value;
use zelith_ops::ConvAxis;

use super::dense::has_long_loads;
use super::{Corner, DEPTH, Edge, Grain, OUTER, Reader, masked};
use crate::recorder::{Index, Recorder, constant_coordinates, div_rem, is_within};
use crate::tensor::Tensor;

#[derive(Clone)]
pub(in crate::matrix) struct Patches {
    /// `[n, c, ..]`, in any layout.
    pub images: Tensor,
    pub axes: Vec<ConvAxis>,
    /// The channels of a filter, and its taps along each axis.
    pub filter: Vec<usize>,
    /// The count of the output images, and their length along each axis.
    pub pixels: Vec<usize>,
    /// Whether the depth runs through all channels of one tap before the next.
    pub taps_outside: bool,
    /// Where the product's batch has axes before that of the groups: their lengths, and then the
    /// pixels of each matrix.
    pub stacking: Vec<usize>,
}

/// A pixel or a tap: its share of an element's position, and its place along each spatial axis.
struct Offset<'k> {
    position: Index<'k>,
    places: Vec<Index<'k>>,
}

impl Patches {
    /// Channels-last images give vectors along the depth, with one test of the bounds for each.
    pub(super) fn grain(&self) -> Grain {
        if !self.taps_outside || self.images.layout.strides[1] != 1 || self.filter[0] == 1 {
            return Grain { axis: OUTER, width: 4, least_depth: 1, least_outer: 1 };
        }
        let widest = self.images.widest_vector(1, 16 / self.images.dtype().size());
        let width = widest.min(1 << (self.filter[0] | 16).trailing_zeros());
        Grain { axis: DEPTH, width, least_depth: 1, least_outer: 1 }
    }

    /// See [`super::Source::words`].
    pub(super) fn words(&self, [lines, deep]: [usize; 2]) -> usize {
        let run = self.run(deep);
        let data = (run * self.images.dtype().size()).div_ceil(4);
        match self.grain().axis {
            DEPTH => lines * (1 + self.axes.len() + deep / run * (1 + data)),
            _ => lines * (2 + self.axes.len() + 3 * deep),
        }
    }

    /// The elements of one load, in a patch that is `deep`.
    fn run(&self, deep: usize) -> usize {
        let Grain { axis, width, .. } = self.grain();
        if axis == DEPTH { width.min(deep) } else { 1 }
    }

    /// Whether any window leaves the image along a spatial axis.
    fn is_padded(&self, axis: usize) -> bool {
        let (geometry, len) = (self.axes[axis], self.images.shape()[2 + axis]);
        let last = geometry.meeting(self.pixels[1 + axis] - 1, self.filter[1 + axis] - 1, len);
        geometry.padding > 0 || geometry.input_dilation > 1 || last.is_none()
    }

    /// The most elements along the depth that always belong to one tap: a power of two.
    pub(super) fn shared_tap(&self) -> usize {
        if self.grain().axis == DEPTH { 1 << (self.filter[0] | 64).trailing_zeros() } else { 1 }
    }

    /// Of one matrix of the batch, among all pixels of the output.
    pub fn first_pixel<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Index<'k> {
        let inner = self.stacking.iter().skip(1);
        batch.iter().zip(inner).fold(k.fixed(0), |first, (&at, &len)| (first + at) * k.size(len))
    }

    /// `batch` ends with the group.
    pub(super) fn reader<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        let (view, channels) = (k.reading(&self.images), self.filter[0]);
        let (base, first, strides) = (view.base, view.position(&[]), view.strides);
        let start = first + batch[batch.len() - 1] * k.size(channels) * strides[1];
        let first_pixel = self.first_pixel(k, batch);
        let (grid, last) =
            (k.grid(&self.pixels), k.size(self.pixels.iter().product::<usize>() - 1));
        let axis = |i: usize| BoundAxis {
            geometry: self.axes[i],
            stride: k.size(self.axes[i].stride),
            padding: k.signed(self.axes[i].padding),
            len: self.is_padded(i).then(|| k.size(self.images.shape()[2 + i])),
            step: strides[2 + i],
        };
        let axes: Vec<_> = (0..self.axes.len()).map(axis).collect();
        let (image_step, channel_step) = (strides[0], strides[1]);
        let (patches, taps) = (self.clone(), self.filter[1..].iter().product::<usize>());
        let per_tap = (self.taps_outside && taps > 1).then(|| k.divisor(channels));

        Box::new(move |Corner { outer, depth: first_depth, .. }, [lines, deep]| {
            let corner = |i: usize| {
                let at = grid.coordinates((first_pixel + outer + i).min(last));
                let place = |(axis, &at): (&BoundAxis<'k>, _)| axis.stride * at - axis.padding;
                let places = axes.iter().zip(&at[1..]).map(place).collect();
                Offset::new(start + at[0] * image_step, places, &axes)
            };
            let corners: Vec<_> = (0..lines).map(corner).collect();
            let (axes, window) = (axes.clone(), patches.filter[1..].to_vec());
            let span = patches.shared_tap().min(deep);
            let longest = 32 / patches.images.dtype().size();
            let run = match has_long_loads(k) {
                true => patches.images.widest_vector(1, longest.min(span)),
                false => patches.run(deep),
            };
            Box::new(move |deeper, edge| {
                let tap = |step: usize| {
                    let depth = first_depth + deeper + step;
                    let (tap, channel) = match per_tap {
                        Some(per_tap) => per_tap.div_rem(depth),
                        None => {
                            let (channel, tap) = div_rem(depth, taps);
                            (tap, channel)
                        }
                    };
                    let place = |(axis, tap): (&BoundAxis, Index<'k>)| tap * axis.geometry.dilation;
                    let places = axes.iter().zip(constant_coordinates(tap, &window)).map(place);
                    let exists = (edge == Edge::Masked).then(|| depth.greater_or_equal(0));
                    (Offset::new(channel * channel_step, places.collect(), &axes), exists)
                };
                let taps: Vec<_> = (0..deep).step_by(span).map(tap).collect();
                let mut loads = Vec::new();
                for corner in &corners {
                    for (tap, exists) in &taps {
                        let (position, inside) = corner.meeting(tap, &axes, *exists);
                        let position = inside.map_or(position, |it| it.select(position, first));
                        let load = |at| (inside, base.at(position).at(at).load_vector(run));
                        loads.extend((0..span).step_by(run).map(load));
                    }
                }
                Box::new(move || {
                    loads.iter().flat_map(|&(inside, x)| masked(inside, x).components()).collect()
                })
            })
        })
    }
}

/// A spatial axis as a kernel sees it.
#[derive(Clone, Copy)]
struct BoundAxis<'k> {
    geometry: ConvAxis,
    stride: Index<'k>,
    padding: Index<'k>,
    /// The image's length, if places must be tested against it.
    len: Option<Index<'k>>,
    /// The distance between its pixels in memory.
    step: Index<'k>,
}

impl<'k> Offset<'k> {
    /// An axis with zeros between its pixels is left out of the position: it is not linear.
    fn new(start: Index<'k>, places: Vec<Index<'k>>, axes: &[BoundAxis<'k>]) -> Self {
        let linear = axes.iter().zip(&places).filter(|(axis, _)| axis.geometry.input_dilation == 1);
        let position = linear.fold(start, |sum, (axis, &place)| sum + place * axis.step);
        Self { position, places }
    }

    /// The position where a pixel meets a tap, and whether an element is there, unless one must be.
    fn meeting(
        &self,
        tap: &Self,
        axes: &[BoundAxis<'k>],
        mut inside: Option<Value<'k, bool>>,
    ) -> (Index<'k>, Option<Value<'k, bool>>) {
        let mut position = self.position + tap.position;
        for (i, axis) in axes.iter().enumerate() {
            let Some(len) = axis.len else { continue };
            let mut place = self.places[i] + tap.places[i];
            if axis.geometry.input_dilation > 1 {
                let (pixel, gap) = div_rem(place, axis.geometry.input_dilation);
                place = (place.greater_or_equal(0) & gap.equal(0)).select(pixel, -1);
                position = position + place * axis.step;
            }
            let within = is_within(place, len);
            inside = Some(inside.map_or(within, |inside| inside & within));
        }
        (position, inside)
    }
}
