//! Convolution and pooling of `[batch, channels, ..]`.

use zelith_ops::{Combine, Conv, ConvAxis, DType, Expr, MAX_ELEMENTS, Op};

use super::matrix::product_type;
use crate::error::{invalid, require};
use crate::{Graph, Point, Result, Value, Var};

/// How a filter or a pooling window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The step from one position to the next.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// Padding before and after the axis.
    pub padding: (usize, usize),
}

impl Default for Window {
    fn default() -> Self {
        Self::new(1, 0)
    }
}

impl Window {
    /// A window with adjacent taps, and the same padding at both ends.
    pub fn new(stride: usize, padding: usize) -> Self {
        Self { stride, dilation: 1, padding: (padding, padding) }
    }

    /// How far `taps` reach.
    #[doc(hidden)]
    pub fn span(self, taps: usize) -> usize {
        taps.saturating_sub(1) * self.dilation + 1
    }

    /// At how many positions `taps` fit an axis of `len`.
    #[doc(hidden)]
    pub fn positions(self, len: usize, taps: usize) -> usize {
        let room = (len + self.padding.0 + self.padding.1).checked_sub(self.span(taps));
        room.map_or(0, |room| room / self.stride + 1)
    }

    /// The index that `tap` reads at `position`. One outside the axis is padding.
    #[doc(hidden)]
    pub fn index<'p>(self, position: Var<'p>, tap: Var<'p>) -> Var<'p> {
        position * self.stride + tap * self.dilation - self.padding.0
    }

    /// As [`span`](Self::span), for sizes that may be anything.
    fn checked_span(self, taps: usize) -> Result<usize> {
        let sizes = [self.stride, self.dilation, taps];
        require!(
            !sizes.contains(&0)
                && sizes
                    .iter()
                    .chain([&self.padding.0, &self.padding.1])
                    .all(|&size| size <= MAX_ELEMENTS),
            "{self:?} with {taps} taps has a size that is zero or absurd"
        );
        Ok(self.span(taps))
    }

    /// As [`positions`](Self::positions), which must be at least one.
    fn checked_positions(self, len: usize, taps: usize) -> Result<usize> {
        let span = self.checked_span(taps)?;
        let padded = len + self.padding.0 + self.padding.1;
        require!(
            (span..=MAX_ELEMENTS).contains(&padded),
            "a window of {span} does not fit a padded axis of {padded}"
        );
        Ok(self.positions(len, taps))
    }
}

/// One spatial axis of a [`Conv`], and the output's length along it.
type Axis = (ConvAxis, usize);

impl Graph {
    /// Convolves `[n, c, ..]` with filters `[o, c / groups, ..]`, with one window for each further axis.
    ///
    /// Types are as for [`matmul`](Self::matmul). A bias is an [`add`](Self::add) of shape
    /// `[o, 1, ..]`.
    pub fn conv(
        &self,
        images: &Value,
        filters: &Value,
        windows: &[Window],
        groups: usize,
    ) -> Result<Value> {
        let axes = spatial_axes(images, filters, windows)?.map(|(len, taps, window)| {
            let Window { stride, dilation, padding } = window;
            let outputs = window.checked_positions(len, taps)?;
            let padding = padding.0 as isize;
            Ok((ConvAxis { stride, dilation, input_dilation: 1, padding }, outputs))
        });
        self.convolve(images, filters, &axes.collect::<Result<Vec<_>>>()?, groups)
    }

    /// The transpose of [`conv`](Self::conv), with filters `[c, o / groups, ..]`. Padding crops the
    /// result, and `extra` lengthens each of its further axes at the end.
    pub fn conv_transpose(
        &self,
        images: &Value,
        filters: &Value,
        windows: &[Window],
        extra: &[usize],
        groups: usize,
    ) -> Result<Value> {
        require!(extra.len() == windows.len(), "{extra:?} is not one extra length for each window");
        let axes = spatial_axes(images, filters, windows)?.zip(extra).map(
            |((len, taps, window), &extra)| {
                let (span, Window { stride, dilation, padding }) =
                    (window.checked_span(taps)?, window);
                let outputs = (len * stride + span)
                    .saturating_add(extra)
                    .checked_sub(stride + padding.0 + padding.1);
                let outputs =
                    outputs.ok_or_else(|| invalid!("the padding {padding:?} leaves no output"))?;
                let padding = span as isize - 1 - padding.0 as isize;
                Ok((ConvAxis { stride: 1, dilation, input_dilation: stride, padding }, outputs))
            },
        );
        let axes = axes.collect::<Result<Vec<_>>>()?;
        let (channels, outputs, taps) =
            (filters.shape()[0], filters.shape()[1], &filters.shape()[2..]);
        let per_group = channels_per_group(channels, groups)?;
        let mut turned = self.reshape(filters, &[&[groups, per_group, outputs], taps].concat())?;
        for axis in 3..turned.rank() {
            turned = self.flip(&turned, axis as isize)?;
        }
        let turned = self.copy(&self.transpose(&turned, 1, 2)?)?;
        let turned = self.reshape(&turned, &[&[groups * outputs, per_group], taps].concat())?;
        self.convolve(images, &turned, &axes, groups)
    }

    fn convolve(
        &self,
        images: &Value,
        filters: &Value,
        axes: &[Axis],
        groups: usize,
    ) -> Result<Value> {
        if let &[along] = axes {
            let (images, filters) = (self.unsqueeze(images, &[2])?, self.unsqueeze(filters, &[2])?);
            let axes = [(ConvAxis::PLAIN, 1), along];
            return self.squeeze(&self.convolve(&images, &filters, &axes, groups)?, &[2]);
        }
        if axes.len() > 3 {
            return self.convolve_slices(images, filters, axes, groups);
        }
        let (axes, outputs): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
        let conv = Conv { axes, groups, epilogue: Expr::default() };
        let shape = [&[images.shape()[0], filters.shape()[0]], &outputs[..]].concat();
        self.add_one(
            self.node(Op::Conv(conv), &[images, filters], None)?,
            product_type(images.dtype()),
            &shape,
        )
    }

    /// Removes the first spatial axis, by making its outputs images and its taps channels.
    fn convolve_slices(
        &self,
        images: &Value,
        filters: &Value,
        axes: &[Axis],
        groups: usize,
    ) -> Result<Value> {
        let (&[n, c, len], rest) = (&images.shape()[..3], &images.shape()[3..]) else {
            return Err(invalid!("{:?} has no spatial axes", images.shape()));
        };
        let ((axis, outputs), filter) = (axes[0], filters.shape());
        let slices =
            self.map(images.dtype(), &[&[n, outputs, c, filter[2]], rest].concat(), |at| {
                let mut index = at.positions();
                let spaced =
                    index.remove(1) * axis.stride + index[2] * axis.dilation - axis.padding;
                index[2] = spaced / axis.input_dilation;
                let hits = (spaced % axis.input_dilation).equal(0) & index[2].is_within(len);
                hits.select(at.lookup(images, &index), 0)
            })?;
        let slices = self.reshape(&slices, &[&[n * outputs, c * filter[2]], rest].concat())?;
        let filters =
            self.reshape(filters, &[&[filter[0], filter[1] * filter[2]], &filter[3..]].concat())?;
        let flat = self.convolve(&slices, &filters, &axes[1..], groups)?;
        self.transpose(&self.reshape(&flat, &[&[n, outputs], &flat.shape()[1..]].concat())?, 1, 2)
    }

    /// The largest value in each window of `size` over the last axes. Padding never wins.
    pub fn max_pool(&self, x: &Value, size: &[usize], windows: &[Window]) -> Result<Value> {
        let (dtype, pool) = (x.dtype(), Pool::new(x, size, windows)?);
        let least = match dtype {
            _ if dtype.is_float() => f64::NEG_INFINITY,
            _ if dtype.is_signed_integer() => -(2f64.powi(8 * dtype.size() as i32 - 1)),
            _ => 0.0,
        };
        self.fold(Combine::Max, dtype, &pool.shape, size, |at| {
            let (index, inside) = pool.tap(at, pool.shape.len());
            inside.select(at.lookup(x, &index), least)
        })
    }

    /// The mean of each window of `size` over the last axes. Padding counts as zeros if
    /// `count_padding`, and is otherwise left out.
    pub fn average_pool(
        &self,
        x: &Value,
        size: &[usize],
        windows: &[Window],
        count_padding: bool,
    ) -> Result<Value> {
        let (dtype, pool) = (x.dtype().computed_as(), Pool::new(x, size, windows)?);
        let sums = self.fold(Combine::Sum, dtype, &pool.shape, size, |at| {
            let (index, inside) = pool.tap(at, pool.shape.len());
            inside.select(at.lookup(x, &index), 0)
        })?;
        let counts = if count_padding || windows.iter().all(|window| window.padding == (0, 0)) {
            self.full(dtype, &[], size.iter().product::<usize>() as f64)?
        } else {
            let spatial = &pool.shape[x.rank() - size.len()..];
            self.fold(Combine::Sum, dtype, spatial, size, |at| pool.tap(at, size.len()).1)?
        };
        self.zip(x.dtype(), [&sums, &counts], |[sum, count]| sum / count)
    }
}

pub(super) fn channels_per_group(channels: usize, groups: usize) -> Result<usize> {
    require!(
        groups > 0 && channels.is_multiple_of(groups),
        "{channels} channels do not form {groups} groups"
    );
    Ok(channels / groups)
}

/// The length, the taps and the window of each spatial axis.
fn spatial_axes(
    images: &Value,
    filters: &Value,
    windows: &[Window],
) -> Result<impl Iterator<Item = (usize, usize, Window)>> {
    require!(
        !windows.is_empty() && [images.rank(), filters.rank()] == [windows.len() + 2; 2],
        "cannot convolve {:?} with {:?} over {} axes",
        images.shape(),
        filters.shape(),
        windows.len()
    );
    Ok((0..windows.len())
        .map(|axis| (images.shape()[axis + 2], filters.shape()[axis + 2], windows[axis])))
}

struct Pool<'a> {
    /// The result's.
    shape: Vec<usize>,
    /// The input's pooled axes.
    lengths: &'a [usize],
    windows: &'a [Window],
}

impl<'a> Pool<'a> {
    fn new(x: &'a Value, size: &[usize], windows: &'a [Window]) -> Result<Self> {
        require!(
            size.len() == windows.len() && size.len() <= x.rank(),
            "cannot pool {:?} by {size:?} with {} windows",
            x.shape(),
            windows.len()
        );
        let (kept, lengths) = x.shape().split_at(x.rank() - size.len());
        let pooled =
            (0..size.len()).map(|axis| windows[axis].checked_positions(lengths[axis], size[axis]));
        Ok(Self {
            shape: kept.iter().copied().map(Ok).chain(pooled).collect::<Result<_>>()?,
            lengths,
            windows,
        })
    }

    /// The input's index at a position of `rank` axes and a tap, and whether it is no padding.
    fn tap<'p>(&self, at: &'p Point<'p>, rank: usize) -> (Vec<Var<'p>>, Var<'p>) {
        let (mut index, mut inside) = (at.positions(), at.integer(DType::Bool, 1));
        let taps = index.split_off(rank);
        for (axis, index) in index[rank - taps.len()..].iter_mut().enumerate() {
            let window = self.windows[axis];
            *index = window.index(*index, taps[axis]);
            if window.padding != (0, 0) {
                inside = inside & index.is_within(self.lengths[axis]);
            }
        }
        (index, inside)
    }
}
