//! Which of a formula's constants are bound at launch, and which are literals of the kernel.
//!
//! A constant may be a length, an offset or a user's scalar, so by default it is an argument, and
//! formulas that differ only in their numbers share a kernel. The choice is made for each use of a
//! constant: a length that happens to equal another number of the formula changes nothing.
//!
//! These stay literals, because a compiler makes faster code of them: zero, the integers 1 and -1,
//! exponents, shift counts, GELU's own numbers, and integer divisors that are small or powers of
//! two. Any other positive `i32` divisor becomes a multiplication by an argument.

use zelith_ir::{Element, Value};
use zelith_ops::{BinaryOp, DType, Scalar, Term, is_gelu_coefficient};

use crate::recorder::{Divisor, Recorder};
use crate::storage;

/// The most integers, and the most floats, that one formula binds. Arguments hold registers for the
/// whole kernel, and a formula with more numbers is mostly a polynomial, whose numbers never change.
const MAX_BOUND_INTEGERS: usize = 24;
const MAX_BOUND_FLOATS: usize = 12;
/// Integer divisors up to this stay literals, as do powers of two.
const SMALL_DIVISOR: u64 = 16;

/// One use of a constant, as the kernel sees it.
#[derive(Clone, Copy)]
pub(crate) enum Constant<'k> {
    Value(Value<'k>),
    /// The right side of a division of `i32`, with what it takes to multiply instead.
    Divisor(Divisor<'k>),
}

/// Declares the constants of one formula.
pub(crate) struct Constants<'k> {
    k: &'k Recorder,
    integers_left: usize,
    floats_left: usize,
}

impl<'k> Constants<'k> {
    pub fn new(k: &'k Recorder) -> Self {
        Self { k, integers_left: MAX_BOUND_INTEGERS, floats_left: MAX_BOUND_FLOATS }
    }

    /// `value` as operand number `place` of `user`.
    pub fn operand(&mut self, value: Scalar, user: &Term, place: usize) -> Constant<'k> {
        let right_of = match (user, place) {
            (Term::Binary(op, ..), 1) => Some(*op),
            _ => None,
        };
        let divides = matches!(right_of, Some(BinaryOp::Div | BinaryOp::Rem));
        if buys_speed(value, right_of) || !self.take_room(value) {
            Constant::Value(self.literal(value))
        } else if divides && value.dtype() == DType::I32 && value.to_i64() > 0 {
            Constant::Divisor(self.k.divisor(value.to_i64() as usize))
        } else {
            Constant::Value(self.argument(value))
        }
    }

    /// `value` as the whole formula, which fills a tensor.
    pub fn fill(&self, value: Scalar) -> Value<'k> {
        if buys_speed(value, None) { self.literal(value) } else { self.argument(value) }
    }

    fn take_room(&mut self, value: Scalar) -> bool {
        let left =
            if value.dtype().is_float() { &mut self.floats_left } else { &mut self.integers_left };
        let has_room = *left > 0;
        *left = left.saturating_sub(1);
        has_room
    }

    fn literal(&self, value: Scalar) -> Value<'k> {
        match storage::computed_as(value.dtype()) {
            element if element.is_float() => self.k.float(element, value.to_f64()),
            element => self.k.integer(element, value.to_i64()),
        }
    }

    /// Arguments have 32 bits, so a wider number takes two.
    fn argument(&self, value: Scalar) -> Value<'k> {
        let (k, element) = (self.k, storage::computed_as(value.dtype()));
        let bits = match element {
            Element::F32 => return k.factor(value.to_f64() as f32).dynamic(),
            Element::F64 => value.to_f64().to_bits() as i64,
            _ => value.to_i64(),
        };
        let low = k.signed(bits as i32 as isize);
        if element.size() < 8 {
            return low.cast_to(element);
        }
        let high = k.signed((bits >> 32) as isize);
        let [low, high] = [low, high].map(|word| word.cast::<u32>().cast::<u64>());
        (high << 32 | low).bitcast_to(element)
    }
}

/// Whether a compiler makes faster code for knowing `value`, which may be the right side of an
/// operation. Few values do, so they cost few kernels.
fn buys_speed(value: Scalar, right_of: Option<BinaryOp>) -> bool {
    let (is_float, magnitude) = (value.dtype().is_float(), value.to_i64().unsigned_abs());
    match right_of {
        Some(BinaryOp::Pow | BinaryOp::ShiftLeft | BinaryOp::ShiftRight) => true,
        // Exporters write GELU with this division, which is far dearer by an unknown number.
        Some(BinaryOp::Div) if is_float && value.to_f64() as f32 == std::f32::consts::SQRT_2 => {
            true
        }
        _ if is_float => value.to_f64() == 0.0 || is_gelu_coefficient(value.to_f64() as f32),
        Some(BinaryOp::Div | BinaryOp::Rem) => {
            magnitude <= SMALL_DIVISOR || magnitude.is_power_of_two()
        }
        // This covers both values of a `bool`, which cannot be an argument.
        _ => magnitude <= 1,
    }
}
