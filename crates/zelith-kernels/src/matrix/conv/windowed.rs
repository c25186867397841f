//! Convolution as a reduction, with a work-item for each output. It takes any layout.

use zelith_ir::Error;
use zelith_ops::{BinaryOp, Combine, ConvAxis, DType, Expr, Reduction, Scalar, Term, TermId};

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

    let mut e = Terms(Expr::default());
    let at: Vec<_> = (0..space.len()).map(|axis| e.0.push(Term::Position(axis))).collect();
    let group = e.with(BinaryOp::Div, at[1], job.group_filters());
    let first_channel = e.with(BinaryOp::Mul, group, job.group_channels());
    let mut indices = vec![at[0], e.binary(BinaryOp::Add, first_channel, at[rank])];
    let mut inside = e.0.push(Term::Constant(Scalar::integer(DType::Bool, 1)));
    for (axis, &geometry) in (FIRST_SPATIAL..).zip(&job.axes) {
        let meeting = [at[axis], at[rank - 1 + axis]];
        let (place, within) = e.place(geometry, meeting, images.shape()[axis]);
        indices.push(place);
        inside = e.binary(BinaryOp::And, inside, within);
    }
    let sum = images.dtype().accumulated_as();
    let pixel = e.0.push(Term::Lookup { input: 0, indices });
    let (weight, zero) =
        (e.0.push(Term::Input(1)), e.0.push(Term::Constant(Scalar::integer(sum, 0))));
    let [pixel, weight] = [pixel, weight].map(|term| e.0.push(Term::Cast(sum, term)));
    let pixel = e.0.push(Term::Select(inside, pixel, zero));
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
            value: &whole.formula(&Formula::new(&e.0, &[images.clone(), filters])),
            epilogue: &order.formula(&job.epilogue),
            output: &order.tensor(&job.output),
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
    fn place(&mut self, axis: ConvAxis, [out, tap]: [TermId; 2], len: usize) -> (TermId, TermId) {
        let out = self.with(BinaryOp::Mul, out, axis.stride);
        let tap = self.with(BinaryOp::Mul, tap, axis.dilation);
        let (padded, padding) =
            (self.binary(BinaryOp::Add, out, tap), self.integer(axis.padding as i64));
        let position = self.binary(BinaryOp::Sub, padded, padding);
        let place = self.with(BinaryOp::Div, position, axis.input_dilation);
        let gap = self.with(BinaryOp::Rem, position, axis.input_dilation);
        // Without its sign a negative place is huge, so one comparison tests both ends.
        let unsigned = self.0.push(Term::Cast(DType::U32, place));
        let len = self.0.push(Term::Constant(Scalar::integer(DType::U32, len as i64)));
        let within = self.binary(BinaryOp::Less, unsigned, len);
        let on_pixel = self.with(BinaryOp::Equal, gap, 0);
        (place, self.binary(BinaryOp::And, within, on_pixel))
    }
}
