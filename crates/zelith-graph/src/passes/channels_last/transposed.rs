//! A transposed convolution as plain ones, which multiply none of the zeros between its pixels.
//!
//! Take one axis with `k` taps, whose pixels stand `s` apart. Number the outputs so that 0 is the
//! first whose window reaches pixel 0, and write that number as `s · q + phase`. Only the taps
//! `k - 1 - phase - s · j` then meet a pixel, which is `q - j`. So the phases that have equally many
//! taps are one plain convolution over `q`, with a set of filters for each phase. There are at most
//! two such classes along an axis. A map interleaves their results.

use std::ops::Range;

use zelith_ops::{BinaryOp, Conv, ConvAxis, Layout, MAX_ELEMENTS, Op, Term, TermId, Terms};

use super::Pass;
use crate::formula::Formula;
use crate::passes::compose::redirect;
use crate::program::{Node, Program};
use crate::view::View;

/// Along one axis, the phases that have equally many taps.
#[derive(Clone)]
pub(super) struct Class {
    /// The axis of the plain convolution.
    axis: ConvAxis,
    /// The distance between pixels, and so the count of all phases.
    period: usize,
    /// The number of the first output.
    shift: usize,
    phases: Range<usize>,
    /// The values of `q` for which some of its phases lie in the output.
    positions: Range<usize>,
    /// The first tap of the first phase, and how many it has.
    first_tap: usize,
    taps: usize,
}

/// The classes along an axis that meet a pixel at all. `None` if the phases are irregular.
fn classes(axis: ConvAxis, taps: usize, outputs: usize) -> Option<Vec<Class>> {
    let period = axis.input_dilation;
    let whole =
        Class { axis, period, shift: 0, phases: 0..1, positions: 0..outputs, first_tap: 0, taps };
    if period == 1 {
        return Some(vec![whole]);
    }
    if axis.stride > 1 || axis.dilation > 1 {
        return None;
    }
    let shift = (taps - 1).checked_add_signed(-axis.padding)?;
    let class = |phases: Range<usize>| {
        let count = taps.saturating_sub(phases.start).div_ceil(period);
        let first = (shift + 1).saturating_sub(phases.end).div_ceil(period);
        let end = (shift + outputs).saturating_sub(phases.start).div_ceil(period);
        (!phases.is_empty() && count > 0 && first < end).then(|| Class {
            axis: ConvAxis { padding: count as isize - 1 - first as isize, ..ConvAxis::PLAIN },
            shift,
            positions: first..end,
            first_tap: taps - 1 - phases.start - period * (count - 1),
            taps: count,
            phases,
            ..whole.clone()
        })
    };
    Some([0..taps % period, taps % period..period].into_iter().filter_map(class).collect())
}

/// A class along each axis for each plain convolution, if `conv` is transposed and can be split.
pub(super) fn phases(conv: &Conv, node: &Node) -> Option<Vec<Vec<Class>>> {
    let (filter, output) = (&node.operands[1].layout.shape, &node.outputs[0].layout.shape);
    let mut all: Vec<Vec<Class>> = vec![Vec::new()];
    for (axis, &geometry) in (2..).zip(&conv.axes) {
        let along = classes(geometry, filter[axis], output[axis])?;
        let extend = |before: &Vec<Class>| {
            Vec::from_iter(along.iter().map(|it| [&before[..], std::slice::from_ref(it)].concat()))
        };
        all = all.iter().flat_map(extend).collect();
    }
    let fits = |classes: &Vec<Class>| {
        let lengths = classes.iter().map(|class| class.phases.len() * class.positions.len());
        lengths.fold(output[0] * output[1], usize::saturating_mul) <= MAX_ELEMENTS
    };
    (conv.axes.iter().any(|axis| axis.input_dilation > 1) && all.iter().all(fits)).then_some(all)
}

impl Pass {
    pub(super) fn in_phases(&mut self, program: &mut Program, node: &Node, all: &[Vec<Class>]) {
        let mut value = Formula::default();
        let mut joined = value.number(node.outputs[0].layout.dtype, 0.0);
        for classes in all {
            let mut result = self.plain_convolution(program, node, classes);
            redirect(&mut result, &self.moved);
            let (index, is_here) = place(&mut value, &result.layout, classes);
            let element = value.look_up(result, index);
            joined = is_here.map_or(element, |it| value.push(Term::Select(it, element, joined)));
        }
        let interleave = Node::map(node.name.clone(), value.finished(joined));
        self.reorder(program, Node { outputs: node.outputs.clone(), ..interleave }, 1 << 1);
    }

    /// Pushes the convolution of some classes. Its result is `[n, group, phase, filter, q..]`.
    fn plain_convolution(&mut self, program: &mut Program, node: &Node, classes: &[Class]) -> View {
        let (Op::Conv(conv), [images, filters]) = (&node.op, &node.operands[..]) else {
            unreachable!("only a convolution has phases")
        };
        let Layout { dtype, shape, strides, offset } = &filters.layout;
        let (groups, count) = (conv.groups, shape[0] / conv.groups);
        let along = || classes.iter().zip(&strides[2..]);
        // `[group, phase.., filter, channel, tap..]`. A later phase starts at an earlier tap.
        let mut axes = vec![(groups, strides[0] * count as isize)];
        axes.extend(along().map(|(class, step)| (class.phases.len(), -step)));
        axes.extend([(count, strides[0]), (shape[1], strides[1])]);
        axes.extend(along().map(|(class, step)| (class.taps, step * class.period as isize)));
        let start = along().map(|(class, step)| step * class.first_tap as isize).sum();
        let (lengths, strides): (Vec<_>, _) = axes.into_iter().unzip();
        let offset = offset.wrapping_add_signed(start);
        let picked =
            filters.with(Layout { dtype: *dtype, shape: lengths.clone(), strides, offset });
        let picked = program.push_map(node.name.clone(), Formula::of(picked), *dtype, &lengths);

        let phases: usize = classes.iter().map(|class| class.phases.len()).product();
        let taps = &lengths[lengths.len() - classes.len()..];
        let bank = Layout::contiguous(*dtype, &[&[phases * shape[0], shape[1]], taps].concat());
        let positions: Vec<_> = classes.iter().map(|class| class.positions.len()).collect();
        let (batch, dtype) = (images.layout.shape[0], node.outputs[0].layout.dtype);
        let result = program.result(dtype, &[&[batch, phases * shape[0]], &positions[..]].concat());
        let axes = classes.iter().map(|class| class.axis).collect();
        let plain = Node {
            op: Op::Conv(Conv { axes, ..conv.clone() }),
            operands: vec![images.clone(), picked.with(bank)],
            outputs: vec![result.clone()],
            ..node.clone()
        };
        self.convolution(program, plain);
        let apart = [&[batch, groups, phases, count], &positions[..]].concat();
        result.with(Layout::contiguous(dtype, &apart))
    }
}

/// Where the current output lies in the `result` of some classes, and whether it is one of theirs,
/// unless all are.
fn place(f: &mut Formula, result: &Layout, classes: &[Class]) -> (Vec<TermId>, Option<TermId>) {
    use BinaryOp::{Add, And, Div, Less, Mul, Rem, Sub};
    let [image, channel] = [0, 1].map(|axis| f.push(Term::Position(axis)));
    let (mut all_phases, mut is_here, mut positions) = (f.integer(0), None, Vec::new());
    for (axis, Class { period, shift, phases, positions: range, .. }) in (2..).zip(classes) {
        let output = f.push(Term::Position(axis));
        let number = f.with_integer(Add, output, *shift);
        let [q, phase] = [Div, Rem].map(|op| f.with_integer(op, number, *period));
        positions.push(f.with_integer(Sub, q, range.start));
        let (before, own) = (
            f.with_integer(Mul, all_phases, phases.len()),
            f.with_integer(Sub, phase, phases.start),
        );
        all_phases = f.push(Term::Binary(Add, before, own));
        // A class that is not the whole period is its start or its end.
        let test = match phases.start {
            _ if phases.len() == *period => continue,
            0 => f.with_integer(Less, phase, phases.end),
            start => {
                let last_before = f.integer(start - 1);
                f.push(Term::Binary(Less, last_before, phase))
            }
        };
        is_here = Some(is_here.map_or(test, |others| f.push(Term::Binary(And, others, test))));
    }
    let [group, filter] = match result.shape[1] {
        1 => [f.integer(0), channel],
        _ => [Div, Rem].map(|op| f.with_integer(op, channel, result.shape[3])),
    };
    ([vec![image, group, all_phases, filter], positions].concat(), is_here)
}
