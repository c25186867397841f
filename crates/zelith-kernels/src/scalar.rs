//! The scalar functions of formulas, with the corner cases that `zelith-ops` specifies.

use zelith_ir::{Element, Kernel, Value};
use zelith_ops::{BinaryOp, Combine, UnaryOp};

pub(crate) fn unary(op: UnaryOp, x: Value<'_>) -> Value<'_> {
    let number = |value: i64| x.kernel().integer(x.element(), value);
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign => x.greater(0).select(number(1), x.less(0).select(number(-1), x)),
        UnaryOp::Not => !x,
        UnaryOp::IsNan => x.is_nan().dynamic(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Trunc => x.trunc(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Expm1 => x.exp_m1(),
        UnaryOp::Log => x.ln(),
        UnaryOp::Log1p => x.ln_1p(),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Tan => x.tan(),
        UnaryOp::Asin => x.asin(),
        UnaryOp::Acos => x.acos(),
        UnaryOp::Atan => x.atan(),
        UnaryOp::Sinh => x.sinh(),
        UnaryOp::Cosh => x.cosh(),
        UnaryOp::Tanh => x.tanh(),
        UnaryOp::Asinh => x.asinh(),
        UnaryOp::Acosh => x.acosh(),
        UnaryOp::Atanh => x.atanh(),
        UnaryOp::Erf => x.erf(),
        UnaryOp::Sigmoid => number(1) / ((-x).exp() + 1),
        _ => unreachable!("{op:?} has no kernel"),
    }
}

pub(crate) fn binary<'k>(op: BinaryOp, x: Value<'k>, y: Value<'k>) -> Value<'k> {
    let element = x.element();
    let float = element.is_float();
    let last_bit = 8 * element.size() as i32 - 1;
    let shifts_all_out = || y.bitcast_to(element.unsigned()).greater(last_bit);
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div if float => x / y,
        BinaryOp::Div if element.is_signed() => {
            y.not_equal(0).select(y.equal(-1).select(-x, x / safe_divisor(y)), 0)
        }
        BinaryOp::Div => y.not_equal(0).select(x / safe_divisor(y), 0),
        BinaryOp::Rem if float => x.fmod(y),
        BinaryOp::Rem => x % safe_divisor(y),
        BinaryOp::Max => combine(Combine::Max, x, y),
        BinaryOp::Min => combine(Combine::Min, x, y),
        BinaryOp::Pow if float => x.powf(y),
        BinaryOp::Pow => integer_power(x, y),
        BinaryOp::Atan2 => x.atan2(y),
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::ShiftLeft => (!shifts_all_out()).select(x << (y & last_bit), 0),
        BinaryOp::ShiftRight if element.is_signed() => x >> (!shifts_all_out()).select(y, last_bit),
        BinaryOp::ShiftRight => (!shifts_all_out()).select(x >> (y & last_bit), 0),
        BinaryOp::Equal => x.equal(y).dynamic(),
        BinaryOp::Less => orderable(x).less(orderable(y)).dynamic(),
        BinaryOp::LessOrEqual => orderable(x).less_or_equal(orderable(y)).dynamic(),
        _ => unreachable!("{op:?} has no kernel"),
    }
}

pub(crate) fn combine<'k>(how: Combine, x: Value<'k>, y: Value<'k>) -> Value<'k> {
    match (how, x.element()) {
        (Combine::Max | Combine::Sum, Element::Bool) => x | y,
        (Combine::Min | Combine::Product, Element::Bool) => x & y,
        (Combine::Sum, _) => x + y,
        (Combine::Product, _) => x * y,
        (Combine::Max, element) if element.is_float() => (x.greater(y) | x.is_nan()).select(x, y),
        (Combine::Min, element) if element.is_float() => (x.less(y) | x.is_nan()).select(x, y),
        (Combine::Max, _) => x.max(y),
        (Combine::Min, _) => x.min(y),
        _ => unreachable!("{how:?} has no kernel"),
    }
}

/// The value that [`combine`] leaves any other unchanged by.
pub(crate) fn identity(k: &Kernel, how: Combine, element: Element) -> Value<'_> {
    let largest = if element.is_signed() { i64::MAX >> (64 - 8 * element.size()) } else { -1 };
    match how {
        Combine::Sum => k.integer(element, 0),
        Combine::Product => k.integer(element, 1),
        Combine::Max if element.is_float() => k.float(element, f64::NEG_INFINITY),
        Combine::Min if element.is_float() => k.float(element, f64::INFINITY),
        Combine::Max => k.integer(element, !largest),
        Combine::Min => k.integer(element, largest),
        _ => unreachable!("{how:?} has no kernel"),
    }
}

/// An unsigned integer of 32 or 64 bits that sorts as `x` does, or the other way round.
///
/// NaN counts as the largest value, and the two zeros as equal.
pub(crate) fn sort_key(x: Value<'_>, descending: bool) -> Value<'_> {
    let (k, element) = (x.kernel(), x.element());
    let key = if element.size() == 8 { Element::U64 } else { Element::U32 };
    let sign = k.integer(key, 1 << (8 * key.size() - 1));
    let ascending = if element.is_float() {
        let bits = x.not_equal(0).select(x.bitcast_to(key), 0);
        (!x.is_nan()).select(bits.less(sign).select(bits | sign, !bits), -1)
    } else if element.is_signed() {
        x.cast_to(key) ^ sign
    } else {
        x.cast_to(key)
    };
    if descending { !ascending } else { ascending }
}

fn orderable(x: Value<'_>) -> Value<'_> {
    if x.element() == Element::Bool { x.cast_to(Element::U32) } else { x }
}

/// 1 in place of the divisors that can trap: 0, and -1 under the most negative integer.
fn safe_divisor(y: Value<'_>) -> Value<'_> {
    let safe =
        if y.element().is_signed() { y.not_equal(0) & y.not_equal(-1) } else { y.not_equal(0) };
    safe.select(y, 1)
}

fn integer_power<'k>(x: Value<'k>, y: Value<'k>) -> Value<'k> {
    let (k, element) = (x.kernel(), x.element());
    let (power, square) = (k.variable(k.integer(element, 1)), k.variable(x));
    let bits = k.variable(y.bitcast_to(element.unsigned()));
    k.repeat_while(|| {
        power.update(|power| (bits.get() & 1).equal(1).select(power * square.get(), power));
        square.update(|square| square * square);
        bits.update(|bits| bits >> 1);
        bits.get().not_equal(0)
    });
    // Only 1 and -1 have whole reciprocals, and their powers repeat with the exponent's low bit.
    (y.greater_or_equal(0) | x.abs().equal(1)).select(power.get(), 0)
}
