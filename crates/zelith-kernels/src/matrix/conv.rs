//! Convolution: an implicit matrix product, or a windowed sum where filters are too few for one.

use zelith_ir::Error;
use zelith_ops::{BinaryOp, Combine, Conv, DType, Expr, Layout, Reduction, Scalar, Term, TermId};

use super::product::Product;
use super::sink::Sink;
use super::source::{Patches, Source};
use crate::axes::Axes;
use crate::formula::Formula;
use crate::program::{Generator, Tensor};
use crate::rows::{Reducing, reduce};

/// Whether a group has so few filters (one, in a depthwise convolution) that tiles would be empty.
pub(crate) fn is_thin(conv: &Conv, filters: &Layout) -> bool {
    filters.shape[0] / conv.groups < 4
}

/// The product of each group's filters with its image patches, if each filter is one run in memory.
pub(crate) fn convolution(conv: &Conv, inputs: &[Tensor], output: &Tensor) -> Option<Product> {
    let (images, shape) = (inputs[0].clone(), inputs[1].shape());
    let taps = Axes::merging(shape, 1..4, &[], &[&inputs[1]]);
    let mut filters = Axes::keeping([0, 0]).then(&taps).tensor(&inputs[1]);
    let &[_, count, depth] = filters.shape() else { return None };
    let rows = count / conv.groups;
    filters.layout.shape = vec![conv.groups, rows, depth];
    filters.layout.strides[0] *= if conv.groups == 1 { 0 } else { rows as isize };

    let pixels = [0, 2, 3].map(|axis| output.shape()[axis]);
    // Images with no pixels are all padding.
    let depth = if images.layout.elements() == 0 { 0 } else { depth };
    let patches =
        Patches { images, conv: conv.clone(), filter: [shape[1], shape[2], shape[3]], pixels };
    Some(Product {
        batch: vec![conv.groups],
        size: [rows, pixels.iter().product()],
        depth,
        sources: [Source::Dense(filters), Source::Patches(patches)],
        sink: images_sink(&Formula::new(&conv.epilogue, inputs), output),
        tf32: false,
    })
}

/// Sees each image as one row where it can. Then vectors may run past the end of a row, and only
/// the count of pixels decides their width.
fn images_sink(epilogue: &Formula, output: &Tensor) -> Sink {
    let pixels = Axes::merging(output.shape(), 2..4, &[epilogue], &[output]);
    let axes = Axes::keeping([0, 1]).then(&pixels.with_rank(2));
    Sink::images(axes.formula(epilogue), axes.tensor(output))
}

/// Sums over `[image, filter, y, x, channel, row, column]`, a work-item for each output pixel.
pub(crate) fn windowed(
    g: &mut Generator,
    conv: &Conv,
    inputs: &[Tensor],
    output: &Tensor,
) -> Result<(), Error> {
    let (images, filter) = (&inputs[0], inputs[1].shape());
    let space = [output.shape(), &filter[1..]].concat();
    let mut filters = inputs[1].clone();
    let strides = &inputs[1].layout.strides;
    filters.layout.strides = [&[0, strides[0], 0, 0], &strides[1..]].concat();
    filters.layout.shape = space.clone();

    let mut e = Terms(Expr::default());
    let [image, number, y, x, channel, row, column] =
        std::array::from_fn(|axis| e.0.push(Term::Position(axis)));
    let group = e.with(BinaryOp::Div, number, filter[0] / conv.groups);
    let first_channel = e.with(BinaryOp::Mul, group, filter[1]);
    let channel = e.binary(BinaryOp::Add, first_channel, channel);
    let (y, down) = e.place(conv, 0, [y, row], images.shape()[2]);
    let (x, across) = e.place(conv, 1, [x, column], images.shape()[3]);
    let (inside, sum) = (e.binary(BinaryOp::And, down, across), images.dtype().accumulated_as());
    let pixel = e.0.push(Term::Lookup { input: 0, indices: vec![image, channel, y, x] });
    let (weight, zero) =
        (e.0.push(Term::Input(1)), e.0.push(Term::Constant(Scalar::integer(sum, 0))));
    let [pixel, weight] = [pixel, weight].map(|term| e.0.push(Term::Cast(sum, term)));
    let pixel = e.0.push(Term::Select(inside, pixel, zero));
    e.binary(BinaryOp::Mul, pixel, weight);

    let (value, epilogue) =
        (&Formula::new(&e.0, &[images.clone(), filters]), &Formula::new(&conv.epilogue, inputs));
    reduce(
        g,
        &Reducing {
            reduction: Reduction::Fold(Combine::Sum),
            space: &space,
            value,
            epilogue,
            output,
        },
    )
}

struct Terms(Expr);

impl Terms {
    fn binary(&mut self, op: BinaryOp, x: TermId, y: TermId) -> TermId {
        self.0.push(Term::Binary(op, x, y))
    }

    fn integer(&mut self, value: i64) -> TermId {
        self.0.push(Term::Constant(Scalar::integer(DType::I32, value)))
    }

    fn with(&mut self, op: BinaryOp, x: TermId, constant: usize) -> TermId {
        let constant = self.integer(constant as i64);
        self.binary(op, x, constant)
    }

    /// The image coordinate where an output coordinate meets a tap, and whether a pixel is there.
    fn place(
        &mut self,
        conv: &Conv,
        axis: usize,
        [out, tap]: [TermId; 2],
        len: usize,
    ) -> (TermId, TermId) {
        let out = self.with(BinaryOp::Mul, out, conv.stride[axis]);
        let tap = self.with(BinaryOp::Mul, tap, conv.dilation[axis]);
        let (padded, padding) =
            (self.binary(BinaryOp::Add, out, tap), self.integer(conv.padding[axis] as i64));
        let position = self.binary(BinaryOp::Sub, padded, padding);
        let place = self.with(BinaryOp::Div, position, conv.input_dilation[axis]);
        let gap = self.with(BinaryOp::Rem, position, conv.input_dilation[axis]);
        // Without its sign a negative place is huge, so one comparison tests both ends.
        let unsigned = self.0.push(Term::Cast(DType::U32, place));
        let len = self.0.push(Term::Constant(Scalar::integer(DType::U32, len as i64)));
        let within = self.binary(BinaryOp::Less, unsigned, len);
        let on_pixel = self.with(BinaryOp::Equal, gap, 0);
        (place, self.binary(BinaryOp::And, within, on_pixel))
    }
}
