//! Recognises attention where exporters have spelt it out as two products around a softmax.

use zelith_ops::{
    Attention, BinaryOp, DType, Layout, Normalization, Op, Scalar, Term, UnaryOp, Weights,
};

use super::compose::compose;
use super::cursor::Cursor;
use crate::formula::Formula;
use crate::program::{Node, Program, View};

/// Attention kernels keep a query and its result in registers; wider heads stay products.
const MAX_HEAD_SIZE: usize = 256;

/// The most operations between the first product and the softmax.
const MAX_ADJUSTMENTS: usize = 6;

/// Adding a score to a number below this leaves it as it is, so replacing and adding agree.
const SWAMPS_SCORES: f64 = -1e30;

/// One thing that is done to the scores.
#[derive(Clone, Copy)]
enum Adjustment<'p> {
    Scale(f64),
    Add(&'p View),
    /// Scores are kept where the condition has the value `keep`, and elsewhere become `fill`.
    Mask {
        condition: &'p View,
        keep: bool,
        fill: f64,
    },
    Cast,
}

pub(super) fn recognize(program: &mut Program, results: &[View]) {
    let mut uses = program.uses();
    results.iter().for_each(|view| uses[view.tensor] += 1);
    program.rewrite(|program, node| {
        let Some((mut attention, mask, scores)) = as_attention(program, &node, &uses) else {
            return program.push(node);
        };
        if let Some(mask) = mask {
            attention.operands.push(match mask.terms[..] {
                [Term::Input(_)] => mask.views[0].clone(),
                _ => {
                    let (mask, shape) = mask.without_repeats(&scores);
                    let stored = program.push_map(node.name.clone(), mask, DType::F32, &shape);
                    let strides = stored
                        .layout
                        .strides
                        .iter()
                        .zip(shape)
                        .map(|(&stride, len)| if len > 1 { stride } else { 0 });
                    stored.with(Layout {
                        strides: strides.collect(),
                        ..Layout::contiguous(DType::F32, &scores)
                    })
                }
            });
        }
        program.push(attention);
    });
}

/// The two operands of a plain product of floats that are computed as `f32`.
fn factors(node: &Node) -> Option<[&View; 2]> {
    match (&node.op, &node.operands[..]) {
        (Op::Gemm(gemm), [a, b])
            if gemm.weights == Weights::Dense && a.layout.dtype.computed_as() == DType::F32 =>
        {
            Some([a, b])
        }
        _ => None,
    }
}

/// The attention that `node` completes, without its mask; that mask; and the scores' shape.
fn as_attention(
    program: &Program,
    node: &Node,
    uses: &[usize],
) -> Option<(Node, Option<Formula>, [usize; 4])> {
    let [weights, v] = factors(node)?;
    let (softmax, zero_if_all_masked) = softmax_behind(Cursor::at_view(program, weights), uses)?;
    let (product, adjustments) =
        product_behind(Cursor::at_value(program, softmax.value.as_ref()?))?;
    let [q, k] = factors(product)?;
    let (&[s, t], &[d, e]) =
        (weights.layout.shape.last_chunk()?, &[q, v].map(|x| x.layout.shape[x.layout.rank() - 1]));
    let rows = &softmax.outputs[0].layout.shape;
    let sizes_suit = [d, e].iter().all(|size| (1..=MAX_HEAD_SIZE).contains(size));
    if !sizes_suit
        || !product.outputs[0].layout.shape.ends_with(&[s, t])
        || !rows.ends_with(&[t])
        || q.layout.dtype != v.layout.dtype
    {
        return None;
    }
    let ((q, q_factor), (k, k_factor)) = (unscaled(program, q), unscaled(program, k));
    let heads = weights.layout.elements() / (s * t);
    // The products and the mask may each have batch and heads as one axis, or as two.
    [rows, &weights.layout.shape, &product.outputs[0].layout.shape].into_iter().find_map(|shape| {
        let b = if shape.len() > 3 && heads.is_multiple_of(shape[0]) { shape[0] } else { 1 };
        let h = heads / b;
        let by_head = |view: &View, rows, columns| {
            Some(view.with(view.layout.reshaped(&[b, h, rows, columns])?))
        };
        let (factor, mask) = scale_and_mask(&adjustments, |view| by_head(view, s, t))?;
        let k = k.with(by_head(&k, d, t)?.layout.permuted(&[0, 1, 3, 2]));
        let [k, v] = ungrouped(program, [k, by_head(v, t, e)?]);
        let scale = (factor * q_factor * k_factor) as f32;
        let op = Op::Attention(Attention { scale, causal: None, zero_if_all_masked });
        let attention = Node::new(softmax.name.clone(), op, vec![by_head(&q, s, d)?, k, v], None);
        Some((
            Node { outputs: vec![by_head(&node.outputs[0], s, e)?], ..attention },
            mask,
            [b, h, s, t],
        ))
    })
}

/// The softmax that gives these weights and nothing else, and whether its NaNs become zeros.
fn softmax_behind<'p>(weights: Cursor<'p>, uses: &[usize]) -> Option<(&'p Node, bool)> {
    let uncast = |at: Cursor<'p>| at.float_cast().unwrap_or(at);
    let guarded = uncast(weights).select().and_then(|[condition, zero, weights]| {
        (zero.number() == Some(0.0) && condition.unary(UnaryOp::IsNan)?.is(weights))
            .then_some(weights)
    });
    let (node, repeats) = uncast(guarded.unwrap_or(weights)).source()?;
    let is_softmax = matches!(&node.op, Op::Normalize(norm) if norm.normalization == Normalization::Softmax && norm.axes == 1);
    let only_here = uses[node.outputs[0].tensor] <= 1 + usize::from(guarded.is_some());
    (is_softmax && repeats == 1 && only_here).then_some((node, guarded.is_some()))
}

/// The product that these scores come from, and what is done to it, last first.
fn product_behind(scores: Cursor<'_>) -> Option<(&Node, Vec<Adjustment<'_>>)> {
    let mut pending = vec![(scores, Vec::new())];
    while let Some((at, adjustments)) = pending.pop() {
        if let Some((node, 1)) = at.source()
            && factors(node).is_some()
        {
            return Some((node, adjustments));
        }
        let sums = at
            .either_way(BinaryOp::Add)
            .filter_map(|[x, bias]| Some((x, Adjustment::Add(bias.view()?))));
        let choices = at
            .select()
            .into_iter()
            .flat_map(|[condition, x, y]| [(condition, x, y, true), (condition, y, x, false)]);
        let masks = choices.filter_map(|(condition, x, fill, keep)| {
            let fill = fill.number().filter(|&fill| fill <= SWAMPS_SCORES)?;
            Some((x, Adjustment::Mask { condition: condition.view()?, keep, fill }))
        });
        let scaled = at.scaled().map(|(x, factor)| (x, Adjustment::Scale(factor)));
        let cast = at.float_cast().map(|x| (x, Adjustment::Cast));
        if adjustments.len() < MAX_ADJUSTMENTS {
            let steps = sums.chain(masks).chain(scaled).chain(cast);
            pending.extend(
                steps.map(|(x, adjustment)| (x, [&adjustments[..], &[adjustment]].concat())),
            );
        }
    }
    None
}

/// The adjustments as one factor and one addend: what they make of a score of zero.
fn scale_and_mask(
    adjustments: &[Adjustment],
    by_head: impl Fn(&View) -> Option<View>,
) -> Option<(f64, Option<Formula>)> {
    let (mut scale, mut formula, mut mask) = (1.0, Formula::default(), None);
    let number = |value| Term::Constant(Scalar::float(DType::F32, value));
    for adjustment in adjustments.iter().rev() {
        match *adjustment {
            Adjustment::Scale(factor) => {
                scale *= factor;
                let factor = formula.push(number(factor));
                mask = mask.map(|mask| formula.push(Term::Binary(BinaryOp::Mul, mask, factor)));
            }
            Adjustment::Add(bias) => {
                let bias = formula.read(
                    by_head(bias).filter(|bias| bias.layout.dtype.computed_as() == DType::F32)?,
                );
                mask =
                    Some(mask.map_or(bias, |mask| {
                        formula.push(Term::Binary(BinaryOp::Add, mask, bias))
                    }));
            }
            Adjustment::Mask { condition, keep, fill } => {
                let (condition, fill) =
                    (formula.read(by_head(condition)?), formula.push(number(fill)));
                let kept = mask.unwrap_or_else(|| formula.push(number(0.0)));
                let (x, y) = if keep { (kept, fill) } else { (fill, kept) };
                mask = Some(formula.push(Term::Select(condition, x, y)));
            }
            Adjustment::Cast => {}
        }
    }
    Some((scale, mask.map(|mask| formula.finished(mask))))
}

/// What `view` would show of `source`, of which it shows a row-major copy.
fn through(view: &View, source: Cursor) -> Option<View> {
    let source = source.view().filter(|source| source.layout.dtype == view.layout.dtype)?;
    Some(source.with(compose(&view.layout, &source.layout)?))
}

fn definition<'p>(program: &'p Program, view: &View) -> Option<Cursor<'p>> {
    Some(Cursor::at_value(program, program.producer(view.tensor)?.formula()?))
}

/// Queries or keys as they were before being multiplied by a number, and that number.
fn unscaled(program: &Program, view: &View) -> (View, f64) {
    let scaled = definition(program, view).and_then(Cursor::scaled);
    scaled
        .and_then(|(x, factor)| Some((through(view, x)?, factor)))
        .unwrap_or_else(|| (view.clone(), 1.0))
}

/// Keys and values with each head once, where they are copies that repeat heads for groups of queries.
fn ungrouped(program: &Program, operands: [View; 2]) -> [View; 2] {
    let distinct = |view: &View| {
        let (copied, &[b, h, t, d]) =
            (definition(program, view)?, view.layout.shape.first_chunk()?);
        let source = &copied.view()?.layout;
        let repeats = source
            .shape
            .iter()
            .zip(&source.strides)
            .find(|&(&len, &stride)| len > 1 && stride == 0)?
            .0;
        let grouped =
            through(&view.with(view.layout.reshaped(&[b, h / repeats, *repeats, t, d])?), copied)?;
        (grouped.layout.strides[2] == 0)
            .then(|| grouped.with(grouped.layout.permuted(&[0, 1, 3, 4])))
    };
    match operands.each_ref().map(distinct) {
        [Some(k), Some(v)] if k.layout.shape[1] == v.layout.shape[1] => [k, v],
        _ => operands,
    }
}
