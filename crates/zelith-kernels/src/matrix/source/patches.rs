//! Images seen as the matrix of a convolution: an outer position for each output pixel, and a
//! depth for each filter tap. The matrix is never stored.

use zelith_ir::Value;
use zelith_ops::Conv;

use super::{Corner, Reader};
use crate::program::Tensor;
use crate::recorder::{Index, Recorder, div_rem};

#[derive(Clone)]
pub(in crate::matrix) struct Patches {
    pub images: Tensor,
    pub conv: Conv,
    /// Channels, height and width of a filter.
    pub filter: [usize; 3],
    /// Count, height and width of the output images.
    pub pixels: [usize; 3],
}

impl Patches {
    pub(super) fn reader<'k>(&self, k: &'k Recorder, group: Index<'k>) -> Reader<'k> {
        let Conv { stride, dilation, input_dilation, padding, .. } = self.conv;
        let (view, [channels, height, width]) = (k.reading(&self.images), self.filter);
        let (base, first) = (view.base, view.position(&[]));
        let strides: [Index; 4] = std::array::from_fn(|axis| view.strides[axis]);
        let start = first + group * k.size(channels) * strides[1];
        let size = [2, 3].map(|axis| k.size(self.images.shape()[axis]).cast::<u32>());
        let (grid, last) =
            (k.grid(&self.pixels), k.size(self.pixels.iter().product::<usize>() - 1));
        let (stride, padding) = (stride.map(|step| k.size(step)), padding.map(|pad| k.signed(pad)));

        // The place in an image of a position that counts the zeros between its pixels.
        let undilated = move |axis: usize, position: Index<'k>| {
            let (place, gap) = div_rem(position, input_dilation[axis]);
            let place = match input_dilation[axis] {
                1 => place,
                _ => (position.greater_or_equal(0) & gap.equal(0)).select(place, -1),
            };
            (place, place.cast::<u32>().less(size[axis]))
        };

        Box::new(move |Corner { outer, depth: first_depth, .. }, [lines, deep]| {
            let corner = |i: usize| {
                let at = grid.coordinates((outer + i).min(last));
                (
                    start + at[0] * strides[0],
                    [0, 1].map(|axis| at[1 + axis] * stride[axis] - padding[axis]),
                )
            };
            let corners: Vec<_> = (0..lines).map(corner).collect();
            Box::new(move |deeper, edge| {
                let depth = first_depth + deeper;
                let tap = |step: usize| {
                    let (channel, tap) = div_rem(depth + step, height * width);
                    let (row, column) = div_rem(tap, width);
                    (channel * strides[1], [row * dilation[0], column * dilation[1]])
                };
                let taps: Vec<_> = (0..deep).map(tap).collect();
                let mut loads: Vec<(Value<bool>, Value)> = Vec::new();
                for &(image, corner) in &corners {
                    for (step, &(channel, tap)) in taps.iter().enumerate() {
                        let [(y, down), (x, across)] =
                            [0, 1].map(|i| undilated(i, corner[i] + tap[i]));
                        let inside = match edge {
                            super::Edge::Inside => down & across,
                            super::Edge::Masked => {
                                down & across & (depth + step).greater_or_equal(0)
                            }
                        };
                        let position = image + channel + y * strides[2] + x * strides[3];
                        loads.push((inside, base.at(inside.select(position, first)).load()));
                    }
                }
                Box::new(move || loads.iter().map(|&(inside, x)| inside.select(x, 0)).collect())
            })
        })
    }
}
