//! Recognises softmax, layer norm and RMS norm where exporters have spelt them out.

use zelith_ops::{BinaryOp, Combine, Normalization, Op, Reduction, Term, UnaryOp};

use super::cursor::Cursor;
use crate::formula::Formula;
use crate::ops::normalize_op;
use crate::program::{Node, Program};

pub(super) fn recognize(program: &mut Program) {
    program.rewrite(|program, node| {
        let node = as_normalize(program, &node).unwrap_or(node);
        program.push(node);
    });
}

fn as_normalize(program: &Program, node: &Node) -> Option<Node> {
    let (root, output) = (Cursor::at_value(program, node.formula()?), &node.outputs[0].layout);
    let (normalization, x, len) = softmax(program, root).or_else(|| norm(program, root))?;
    let x = x.view().filter(|x| x.layout.dtype.is_float_up_to_f32())?;
    let row = |axes: &usize| output.shape[output.rank() - axes..].iter().product::<usize>() == len;
    let op = normalize_op(normalization, (1..=output.rank()).find(row)?);
    let value = Formula::of(x.with(x.layout.reshaped(&output.shape)?));
    Some(Node {
        outputs: node.outputs.clone(),
        ..Node::new(node.name.clone(), op, Vec::new(), Some(value))
    })
}

/// Values combined along each row, and divided by a number.
struct Statistic<'p> {
    of: Cursor<'p>,
    len: usize,
    divisor: f64,
}

fn statistic<'p>(program: &'p Program, at: Cursor<'p>, combine: Combine) -> Option<Statistic<'p>> {
    let (at, factor) = at.scaled().unwrap_or((at, 1.0));
    let (node, repeats) = at.source()?;
    let Op::Reduce(reduce) = &node.op else { return None };
    let len: usize = reduce.space[node.outputs[0].layout.rank()..].iter().product();
    let divisor = match node.epilogue.as_ref()?.terms[..] {
        [Term::Computed] => 1.0,
        [Term::Computed, Term::Constant(count), Term::Binary(BinaryOp::Div, ..)] => count.to_f64(),
        _ => return None,
    };
    let of = Cursor::at_value(program, node.value.as_ref()?);
    (reduce.reduction == Reduction::Fold(combine) && len == repeats).then_some(Statistic {
        of,
        len,
        divisor: divisor / factor,
    })
}

fn mean<'p>(program: &'p Program, at: Cursor<'p>) -> Option<Statistic<'p>> {
    let sum = statistic(program, at, Combine::Sum)?;
    ((sum.divisor / sum.len as f64 - 1.0).abs() <= f64::from(f32::EPSILON)).then_some(sum)
}

/// What is computed, from what, and over rows of what length.
type Match<'p> = Option<(Normalization, Cursor<'p>, usize)>;

/// `e / sum(e)`, where `e = exp(x - max(x))`.
fn softmax<'p>(program: &'p Program, root: Cursor<'p>) -> Match<'p> {
    let [powers, total] = root.binary(BinaryOp::Div)?;
    let [x, largest] = powers.unary(UnaryOp::Exp)?.binary(BinaryOp::Sub)?;
    let (total, largest) =
        (statistic(program, total, Combine::Sum)?, statistic(program, largest, Combine::Max)?);
    let plain = [total.divisor, largest.divisor] == [1.0; 2] && total.len == largest.len;
    (plain && total.of.is(powers) && largest.of.is(x)).then_some((
        Normalization::Softmax,
        x,
        total.len,
    ))
}

/// `d / sqrt(mean(d²) + ε)`, which is a layer norm where `d = x - mean(x)`.
fn norm<'p>(program: &'p Program, root: Cursor<'p>) -> Match<'p> {
    let quotient =
        root.binary(BinaryOp::Div).and_then(|[d, root]| Some((d, root.unary(UnaryOp::Sqrt)?)));
    let product = || {
        root.either_way(BinaryOp::Mul).find_map(|[d, factor]| Some((d, inverse_root_of(factor)?)))
    };
    let (d, radicand) = quotient.or_else(product)?;
    let (variance, epsilon) =
        radicand.either_way(BinaryOp::Add).find_map(|[variance, epsilon]| {
            Some((mean(program, variance)?, epsilon.number()? as f32))
        })?;
    if !variance.of.binary(BinaryOp::Mul)?.into_iter().all(|factor| factor.is(d)) {
        return None;
    }
    let centred = d.binary(BinaryOp::Sub).filter(|&[x, centre]| {
        mean(program, centre).is_some_and(|mean| mean.of.is(x) && mean.len == variance.len)
    });
    Some(match centred {
        Some([x, _]) => (Normalization::Layer { epsilon }, x, variance.len),
        None => (Normalization::Rms { epsilon }, d, variance.len),
    })
}

/// `x`, if this is `1 / sqrt(x)` or `x` to the power of -½.
fn inverse_root_of(at: Cursor<'_>) -> Option<Cursor<'_>> {
    match (at.binary(BinaryOp::Div), at.binary(BinaryOp::Pow)) {
        (Some([one, root]), _) if one.number() == Some(1.0) => root.unary(UnaryOp::Sqrt),
        (_, Some([x, power])) if power.number() == Some(-0.5) => Some(x),
        _ => None,
    }
}
