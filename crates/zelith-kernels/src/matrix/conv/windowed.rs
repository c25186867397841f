//! Convolution as a reduction, with a work-item for each output. It takes any layout.

use zelith_ir::Error;
use zelith_ops::{
    BinaryOp, Combine, ConvAxis, DType, Expr, Reduction, Scalar, Term, TermId, Terms,
};

use super::{Convolution, FIRST_SPATIAL, channels_last, is_channels_last};
use crate::axes::Axes;
use crate::formula::Formula;
use crate::generator::Generator;
use crate::rows::{Reducing, reduce};

/// Sums over `[image, filter, pixel.., channel, tap..]`.
pub(super) fn convolve(g: &mut Generator, job: &Convolution) -> Result<(), Error> {
    let (images, rank) = (&job.images, job.rank());
    let space = [job.output.shape(), &job.filters.shape()[1..]].concat();
    let mut filters = job.filters.clone();
    let strides = &job.filters.layout.strides;
    filters.layout.strides =
        [&[0, strides[0]], &vec![0; job.axes.len()][..], &strides[1..]].concat();
    filters.layout.shape = space.clone();

    let mut e = Expr::default();
    let at: Vec<_> = (0..space.len()).map(|axis| e.push(Term::Position(axis))).collect();
    let group = e.with_integer(BinaryOp::Div, at[1], job.group_filters());
    let first_channel = e.with_integer(BinaryOp::Mul, group, job.group_channels());
    let mut indices = vec![at[0], e.binary(BinaryOp::Add, first_channel, at[rank])];
    let mut inside = e.constant(Scalar::integer(DType::Bool, 1));
    for (axis, &geometry) in (FIRST_SPATIAL..).zip(&job.axes) {
        let meeting = [at[axis], at[rank - 1 + axis]];
        let (place, within) = place(&mut e, geometry, meeting, images.shape()[axis]);
        indices.push(place);
        inside = e.binary(BinaryOp::And, inside, within);
    }
    let sum = images.dtype().accumulated_as();
    let pixel = e.push(Term::Lookup { input: 0, indices });
    let (weight, zero) = (e.push(Term::Input(1)), e.constant(Scalar::integer(sum, 0)));
    let [pixel, weight] = [pixel, weight].map(|term| e.push(Term::Cast(sum, term)));
    let pixel = e.push(Term::Select(inside, pixel, zero));
    e.binary(BinaryOp::Mul, pixel, weight);

    // Neighbouring work-items should write neighbouring memory.
    let order =
        if is_channels_last(&job.output) { channels_last(rank) } else { Axes::keeping(0..rank) };
    let whole = order.then(&Axes::keeping(rank..space.len()));
    reduce(
        g,
        &Reducing {
            reduction: Reduction::Fold(Combine::Sum),
            space: &whole.shape(&space),
            value: &whole.formula(&Formula::new(&e, &[images.clone(), filters])),
            epilogue: &order.formula(&job.epilogue),
            output: &order.tensor(&job.output),
        },
    )
}

/// The image coordinate where an output coordinate meets a tap, and whether a pixel is there.
fn place(e: &mut Expr, axis: ConvAxis, [out, tap]: [TermId; 2], len: usize) -> (TermId, TermId) {
    let out = e.with_integer(BinaryOp::Mul, out, axis.stride);
    let tap = e.with_integer(BinaryOp::Mul, tap, axis.dilation);
    let padded = e.binary(BinaryOp::Add, out, tap);
    let position = e.with(BinaryOp::Sub, padded, Scalar::integer(DType::I32, axis.padding as i64));
    let place = e.with_integer(BinaryOp::Div, position, axis.input_dilation);
    let gap = e.with_integer(BinaryOp::Rem, position, axis.input_dilation);
    // Without its sign a negative place is huge, so one comparison tests both ends.
    let unsigned = e.push(Term::Cast(DType::U32, place));
    let within = e.with(BinaryOp::Less, unsigned, Scalar::integer(DType::U32, len as i64));
    let on_pixel = e.with_integer(BinaryOp::Equal, gap, 0);
    (place, e.binary(BinaryOp::And, within, on_pixel))
}
