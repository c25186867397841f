//! Convolution, mostly as an implicit matrix product of image patches and filters.

mod depthwise;
mod windowed;

use zelith_ir::{Error, Target};
use zelith_ops::{Conv, ConvAxis};

use super::choice::{Method, methods};
use super::product::{FEW_ROWS, Product};
use super::sink::Sink;
use super::source::{Patches, Source};
use crate::axes::Axes;
use crate::formula::Formula;
use crate::generator::Generator;
use crate::tensor::Tensor;

/// The axis of the channels in images and outputs, and of a group's channels in filters.
const CHANNELS: usize = 1;
const FIRST_SPATIAL: usize = 2;

/// A convolution with its operands.
pub(crate) struct Convolution {
    axes: Vec<ConvAxis>,
    groups: usize,
    images: Tensor,
    filters: Tensor,
    epilogue: Formula,
    output: Tensor,
}

/// One way to compute a convolution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ConvMethod {
    /// A product whose patches are gathered as they are staged.
    Gathered(Method),
    /// A window that slides over vectors of channels.
    Depthwise,
    /// A sum over each window, which takes any layout.
    Windowed,
}

impl ConvMethod {
    pub fn name(&self) -> String {
        match self {
            Self::Gathered(method) => method.name(),
            Self::Depthwise => "depthwise".to_owned(),
            Self::Windowed => "windowed".to_owned(),
        }
    }

    pub fn uses_matrix_engines(&self) -> bool {
        match self {
            Self::Gathered(method) => method.uses_matrix_engines(),
            Self::Depthwise | Self::Windowed => false,
        }
    }

    /// `None` if the method does not suit the convolution.
    pub fn generate(
        &self,
        g: &mut Generator,
        name: &str,
        job: &Convolution,
    ) -> Option<Result<(), Error>> {
        match self {
            Self::Gathered(method) => Some(method.generate(g, name, &job.product()?)),
            Self::Depthwise => job.is_depthwise().then(|| depthwise::convolve(g, name, job)),
            Self::Windowed => Some(windowed::convolve(g, job)),
        }
    }
}

impl Convolution {
    pub fn new(conv: &Conv, inputs: &[Tensor], output: &Tensor) -> Self {
        Self {
            axes: conv.axes.clone(),
            groups: conv.groups,
            images: inputs[0].clone(),
            filters: inputs[1].clone(),
            epilogue: Formula::new(&conv.epilogue, inputs),
            output: output.clone(),
        }
    }

    /// The methods that `target` can run it with, the one expected to be fastest first.
    pub fn methods(&self, target: &Target) -> Vec<ConvMethod> {
        let products = self.product().map_or(Vec::new(), |product| methods(&product, target));
        let mut all: Vec<_> = products.into_iter().map(ConvMethod::Gathered).collect();
        if self.images.layout.elements() == 0 {
            return all;
        }
        all.insert(if self.is_thin() { 0 } else { all.len() }, ConvMethod::Windowed);
        if self.is_depthwise() {
            all.insert(0, ConvMethod::Depthwise);
        }
        all
    }

    fn rank(&self) -> usize {
        self.output.shape().len()
    }

    /// The channels that a group reads.
    fn group_channels(&self) -> usize {
        self.filters.shape()[CHANNELS]
    }

    /// The channels that a group writes.
    fn group_filters(&self) -> usize {
        self.filters.shape()[0] / self.groups
    }

    /// Whether a group has so few filters that tiles would be empty, and no vectors of channels
    /// for the loop that has no tiles.
    fn is_thin(&self) -> bool {
        let has_vectors = is_channels_last(&self.images) && self.group_channels() >= 8;
        self.group_filters() < FEW_ROWS && !has_vectors
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1
            && self.group_channels() == 1
            && is_channels_last(&self.output)
            && self.axes.iter().all(depthwise::takes)
    }

    /// The filters as `[group, filter, depth]` if each is one run in memory, and whether that run
    /// has the taps outside the channels.
    fn filter_matrix(&self) -> Option<(Tensor, bool)> {
        let (rank, count) = (self.rank(), self.group_filters());
        let in_order = |taps_outside: bool| {
            let order = if taps_outside { channels_last(rank) } else { Axes::keeping(0..rank) };
            let filters = order.tensor(&self.filters);
            let depth = Axes::merging(filters.shape(), 1..rank, &[], &[&filters]);
            let mut matrix = Axes::keeping([0, 0]).then(&depth).tensor(&filters);
            let &[_, _, depth] = matrix.shape() else { return None };
            matrix.layout.shape = vec![self.groups, count, depth];
            matrix.layout.strides[0] *= if self.groups == 1 { 0 } else { count as isize };
            Some((matrix, taps_outside))
        };
        let preferred = is_channels_last(&self.images);
        in_order(preferred).or_else(|| in_order(!preferred))
    }

    /// The product of each group's patches with its filters, if strides can describe it.
    pub fn product(&self) -> Option<Product> {
        let (filters, taps_outside) = self.filter_matrix()?;
        let shape = self.output.shape();
        let patches = Patches {
            images: self.images.clone(),
            axes: self.axes.clone(),
            filter: self.filters.shape()[CHANNELS..].to_vec(),
            pixels: [&shape[..1], &shape[FIRST_SPATIAL..]].concat(),
            taps_outside,
            stacking: Vec::new(),
        };
        // Columns should be the output's contiguous side, and the long one if the other is tiny.
        if is_channels_last(&self.output) && self.group_filters() > FEW_ROWS {
            self.pixels_by_filters(&patches, &filters)
                .or_else(|| self.filters_by_pixels(&patches, &filters))
        } else {
            self.filters_by_pixels(&patches, &filters)
                .or_else(|| self.pixels_by_filters(&patches, &filters))
        }
    }

    /// Images with no pixels are all padding.
    fn depth(&self) -> usize {
        let depth = self.filters.shape()[CHANNELS..].iter().product();
        if self.images.layout.elements() == 0 { 0 } else { depth }
    }

    /// A row for each pixel. Axes that the epilogue tells apart, such as the images where each has
    /// a bias of its own, become the batch.
    fn pixels_by_filters(&self, patches: &Patches, filters: &Tensor) -> Option<Product> {
        let order = channels_last(self.rank());
        let (epilogue, output) = (order.formula(&self.epilogue), order.tensor(&self.output));
        let last = self.rank() - 1;
        let pixels = Axes::merging(output.shape(), 0..last, &[&epilogue], &[&output]);
        let (stacking, axes) = (pixels.shape(output.shape()), pixels.then(&Axes::keeping([last])));
        let (epilogue, output) = (axes.formula(&epilogue), axes.tensor(&output));
        let (rows, columns) = (stacking.len() - 1, stacking.len());
        if self.groups > 1 && epilogue.uses_position(columns) {
            return None;
        }
        // The groups become the last axis of the batch.
        let grouped = |tensor: &Tensor| {
            let mut tensor = tensor.clone();
            let step = if self.groups == 1 { 0 } else { self.group_filters() as isize };
            tensor.layout.shape[columns] = self.group_filters();
            tensor.layout.shape.insert(rows, self.groups);
            tensor.layout.strides.insert(rows, step * tensor.layout.strides[columns]);
            tensor
        };
        let epilogue = epilogue.rearranged(grouped, |axis| Some(axis + usize::from(axis >= rows)));
        let batch = [&stacking[..rows], &[self.groups]].concat();
        let mut filters = filters.clone();
        filters.layout = filters.layout.broadcast(&[&batch, &filters.shape()[1..]].concat())?;
        Some(Product {
            batch,
            size: [stacking[rows], self.group_filters()],
            depth: self.depth(),
            sources: [
                Source::Patches(Patches { stacking, ..patches.clone() }),
                Source::Dense(filters),
            ],
            sink: Sink::matrix(epilogue, grouped(&output)),
            tf32: false,
            counts: None,
        })
    }

    /// A column for each pixel. The sink sees each image as one row where it can. Then vectors may
    /// run past the end of a row, and only the count of pixels decides their width.
    fn filters_by_pixels(&self, patches: &Patches, filters: &Tensor) -> Option<Product> {
        let (shape, spatial) = (self.output.shape(), FIRST_SPATIAL..self.rank());
        let pixels = Axes::merging(shape, spatial, &[&self.epilogue], &[&self.output]);
        if pixels.shape(shape).len() > 2 {
            return None;
        }
        let axes = Axes::keeping([0, CHANNELS]).then(&pixels.with_rank(2));
        Some(Product {
            batch: vec![self.groups],
            size: [self.group_filters(), patches.pixels.iter().product()],
            depth: self.depth(),
            sources: [Source::Dense(filters.clone()), Source::Patches(patches.clone())],
            sink: Sink::images(axes.formula(&self.epilogue), axes.tensor(&self.output)),
            tf32: false,
            counts: None,
        })
    }
}

fn is_channels_last(images: &Tensor) -> bool {
    images.layout.strides[CHANNELS] == 1 && images.shape()[CHANNELS] > 1
}

/// The axes `[n, .., c]` of a tensor `[n, c, ..]`.
fn channels_last(rank: usize) -> Axes {
    Axes::keeping([0].into_iter().chain(FIRST_SPATIAL..rank).chain([CHANNELS]))
}
