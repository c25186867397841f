//! Recognises attention where exporters have spelt it out as two products around a softmax.
//!
//! It takes scaling, added or selected masks, repeated key heads, and PyTorch's guard for fully
//! masked rows. A selection is recognised where it fills with -1e30 or less, and hides a key
//! whatever the key holds. Beside one, an added mask that low hides its keys too.
//!
//! A cast of the weights to the type of the values need not round. Any other narrowing cast stops
//! the recognition, and no factor moves past a narrowing to `f16`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use zelith_ops::{
    Attention, BinaryOp, DType, Layout, Normalization, Op, Operand, Term, Terms, UnaryOp,
};

use super::compose::compose;
use super::cursor::Cursor;
use crate::Precision;
use crate::formula::Formula;
use crate::program::{Node, Program};
use crate::view::View;

/// Attention kernels keep a query and its result in registers; wider heads stay products.
const MAX_HEAD_SIZE: usize = 256;

/// The most operations between the first product and the softmax.
const MAX_ADJUSTMENTS: usize = 6;

/// The factors that may move from before a product to after it. A more extreme one may be all that
/// keeps the sums in range.
const MOVABLE_FACTORS: RangeInclusive<f64> = 1.0 / 1024.0..=1024.0;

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
    /// A conversion between `f32` and `f64`, which loses nothing of a score.
    Widen,
}

/// Attention as it was found, before any node has been added for it.
struct Found {
    op: Attention,
    name: Arc<str>,
    /// Queries and keys, each with the factor that it is still to be multiplied by.
    scaled: [(View, f64); 2],
    values: View,
    mask: Option<Formula>,
    /// The shape of the scores.
    scores: [usize; 4],
    output: View,
}

pub(super) fn recognize(program: &mut Program, results: &[View], precision: Option<Precision>) {
    let mut uses = program.uses();
    results.iter().for_each(|view| uses[view.tensor] += 1);
    program.rewrite(|program, node| {
        let Some(found) = as_attention(program, &node, &uses) else { return program.push(node) };
        let Found { mut op, name, scaled, values, mask, scores, output } = found;
        let mut operands = Vec::new();
        for (view, factor) in scaled {
            // Narrowing must meet the values that the model itself multiplies.
            let loses_range = precision == Some(Precision::F16) && view.layout.dtype != DType::F16;
            operands.push(if loses_range && factor != 1.0 {
                multiplied(program, &name, &view, factor)
            } else {
                op.scale = (f64::from(op.scale) * factor) as f32;
                view
            });
        }
        operands.push(values);
        operands.extend(mask.map(|mask| stored_mask(program, &node.name, mask, scores)));
        let attention = Node::new(name, Op::Attention(op), operands, None);
        program.push(Node { outputs: vec![output], ..attention });
    });
}

/// `view` times `factor`. A view of a whole tensor keeps its strides, so that the multiplication
/// can join the step that computes the tensor.
fn multiplied(program: &mut Program, name: &Arc<str>, view: &View, factor: f64) -> View {
    let (dtype, len) = (view.layout.dtype, program.tensors[view.tensor].len);
    let is_whole = view.layout.elements() >= len;
    let source = if is_whole { view.with(Layout::contiguous(dtype, &[len])) } else { view.clone() };
    let mut formula = Formula::of(source.clone());
    let (x, factor) = (formula.root(), formula.number(DType::F32, factor));
    formula.push(Term::Binary(BinaryOp::Mul, x, factor));
    let product = program.push_map(name.clone(), formula, dtype, &source.layout.shape);
    if is_whole { product.with(view.layout.clone()) } else { product }
}

/// The mask over `scores`, stored only along the axes that it varies along.
fn stored_mask(program: &mut Program, name: &Arc<str>, mask: Formula, scores: [usize; 4]) -> View {
    if let [Term::Input(_)] = mask.terms[..] {
        return mask.views[0].clone();
    }
    let (mask, shape) = mask.without_repeats(&scores);
    let stored = program.push_map(name.clone(), mask, DType::F32, &shape);
    let axes = stored.layout.strides.iter().zip(shape);
    let strides = axes.map(|(&stride, len)| if len > 1 { stride } else { 0 }).collect();
    stored.with(Layout { strides, ..Layout::contiguous(DType::F32, &scores) })
}

/// The two operands of a plain product of floats that are computed as `f32`.
fn factors(node: &Node) -> Option<[&View; 2]> {
    match (&node.op, &node.operands[..]) {
        (Op::Gemm(gemm), [a, b])
            if gemm.right == Operand::DENSE && a.layout.dtype.is_float_up_to_f32() =>
        {
            Some([a, b])
        }
        _ => None,
    }
}

/// The attention that `node` completes.
fn as_attention(program: &Program, node: &Node, uses: &[usize]) -> Option<Found> {
    let [weights, v] = factors(node)?;
    let (softmax, guarded) =
        softmax_behind(Cursor::at_view(program, weights), v.layout.dtype, uses)?;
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
        let op = Attention {
            zero_if_all_masked: guarded,
            zero_if_nan: guarded,
            mask_replaces: adjustments.iter().any(|it| matches!(it, Adjustment::Mask { .. })),
            ..Attention::new(factor as f32, None)
        };
        Some(Found {
            op,
            name: softmax.name.clone(),
            scaled: [(by_head(&q, s, d)?, q_factor), (k, k_factor)],
            values: v,
            mask,
            scores: [b, h, s, t],
            output: by_head(&node.outputs[0], s, e)?,
        })
    })
}

/// The softmax that gives these weights and nothing else, and whether its NaNs become zeros.
///
/// The weights may be rounded to the type of the values, as matrix engines round them anyway.
fn softmax_behind<'p>(
    weights: Cursor<'p>,
    values: DType,
    uses: &[usize],
) -> Option<(&'p Node, bool)> {
    let uncast = |at: Cursor<'p>| match at.cast() {
        Some((x, dtype)) if dtype == values && dtype.size() > 1 => x,
        _ => at,
    };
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
            let fill = fill.number().filter(|&fill| swamps_scores(fill))?;
            Some((x, Adjustment::Mask { condition: condition.view()?, keep, fill }))
        });
        let scaled = at.scaled().map(|(x, factor)| (x, Adjustment::Scale(factor)));
        let cast = at.cast().filter(|(_, dtype)| matches!(dtype, DType::F32 | DType::F64));
        let cast = cast.map(|(x, _)| (x, Adjustment::Widen));
        if adjustments.len() < MAX_ADJUSTMENTS {
            let steps = sums.chain(masks).chain(scaled).chain(cast);
            pending.extend(
                steps.map(|(x, adjustment)| (x, [&adjustments[..], &[adjustment]].concat())),
            );
        }
    }
    None
}

fn swamps_scores(fill: f64) -> bool {
    fill as f32 <= Attention::REPLACING_MASK
}

/// The adjustments as one factor and one mask: what they make of a score of zero.
fn scale_and_mask(
    adjustments: &[Adjustment],
    by_head: impl Fn(&View) -> Option<View>,
) -> Option<(f64, Option<Formula>)> {
    let (mut scale, mut formula, mut mask) = (1.0, Formula::default(), None);
    let mut fills: Vec<f64> = Vec::new();
    for adjustment in adjustments.iter().rev() {
        match *adjustment {
            Adjustment::Scale(factor) => {
                scale *= factor;
                fills.iter_mut().for_each(|fill| *fill *= factor);
                let factor = formula.number(DType::F32, factor);
                mask = mask.map(|mask| formula.push(Term::Binary(BinaryOp::Mul, mask, factor)));
            }
            Adjustment::Add(bias) => {
                let bias = formula
                    .read(by_head(bias).filter(|bias| bias.layout.dtype.is_float_up_to_f32())?);
                mask =
                    Some(mask.map_or(bias, |mask| {
                        formula.push(Term::Binary(BinaryOp::Add, mask, bias))
                    }));
            }
            Adjustment::Mask { condition, keep, fill } => {
                fills.push(fill);
                let (condition, fill) =
                    (formula.read(by_head(condition)?), formula.number(DType::F32, fill));
                let kept = mask.unwrap_or_else(|| formula.number(DType::F32, 0.0));
                let (x, y) = if keep { (kept, fill) } else { (fill, kept) };
                mask = Some(formula.push(Term::Select(condition, x, y)));
            }
            Adjustment::Widen => {}
        }
    }
    // The factors of the queries and keys must still fit beside this one.
    let in_range = [scale / 1e7, scale * 1e7].iter().all(|&scale| (scale as f32).is_normal());
    (in_range && fills.into_iter().all(swamps_scores))
        .then(|| (scale, mask.map(|mask| formula.finished(mask))))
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
        .filter(|(_, factor)| MOVABLE_FACTORS.contains(&factor.abs()))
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
