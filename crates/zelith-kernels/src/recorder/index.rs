//! Arithmetic on indices, with constants and with sizes that are passed at launch.

use zelith_ir::Value;

use super::{Index, Recorder};

/// Whether `x` lies in `0..len`. Without its sign a negative `x` is huge, so one comparison tests
/// both ends.
pub(crate) fn is_within<'k>(x: Index<'k>, len: Index<'k>) -> Value<'k, bool> {
    x.cast::<u32>().less(len.cast::<u32>())
}

/// Quotient and remainder of a non-negative index by a constant.
pub(crate) fn div_rem(x: Index<'_>, divisor: usize) -> (Index<'_>, Index<'_>) {
    if divisor.is_power_of_two() {
        (x >> divisor.ilog2() as usize, x & (divisor - 1))
    } else {
        let quotient = (x.cast::<u32>() / divisor as u32).cast();
        (quotient, x - quotient * divisor)
    }
}

/// The coordinates of a flat position in a space whose shape is part of the kernel.
pub(crate) fn constant_coordinates<'k>(mut flat: Index<'k>, shape: &[usize]) -> Vec<Index<'k>> {
    let mut coordinates = vec![flat.kernel().constant(0); shape.len()];
    let mut long = (0..shape.len()).filter(|&axis| shape[axis] > 1);
    let outermost = long.next();
    for axis in long.rev() {
        (flat, coordinates[axis]) = div_rem(flat, shape[axis]);
    }
    if let Some(axis) = outermost {
        coordinates[axis] = flat;
    }
    coordinates
}

impl Recorder {
    /// Turns flat positions in a space of this shape into coordinates.
    pub fn grid(&self, shape: &[usize]) -> Grid<'_> {
        let inner = shape.iter().skip(1).map(|&len| self.divisor(len.max(1))).collect();
        Grid { inner, is_scalar: shape.is_empty() }
    }

    /// A divisor from 1 to `i32::MAX` that is passed at launch.
    pub fn divisor(&self, value: usize) -> Divisor<'_> {
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (1u64 << (31 + shift)).div_ceil(value as u64);
        Divisor {
            value: self.size(value),
            multiplier: self.signed(multiplier as isize).cast(),
            shift: self.size(shift as usize).cast(),
        }
    }
}

/// Divides non-negative indices by a launch-time value with a multiplication: GPUs have no
/// instruction for integer division.
///
/// This is Granlund and Montgomery's method. With `shift = ⌈log₂ d⌉`, the multiplier
/// `m = ⌈2^(31 + shift) / d⌉` fits 32 bits, and exceeds the exact ratio by less than 1. For
/// `x < 2³¹`, `x · m / 2^(31 + shift)` then exceeds `x / d` by less than `1 / d`, which is too
/// little to reach the next whole number. Doubling `x` makes the division by 2³¹ one by 2³²:
/// the high word of the product.
#[derive(Clone, Copy)]
pub(crate) struct Divisor<'k> {
    value: Index<'k>,
    multiplier: Value<'k, u32>,
    shift: Value<'k, u32>,
}

impl<'k> Divisor<'k> {
    pub fn div_rem(self, x: Index<'k>) -> (Index<'k>, Index<'k>) {
        let quotient = ((x.cast::<u32>() << 1).mul_high(self.multiplier) >> self.shift).cast();
        (quotient, x - quotient * self.value)
    }

    /// For any `x`. The quotient is truncated, and the remainder has the sign of `x`.
    pub fn signed_div_rem(self, x: Index<'k>) -> (Index<'k>, Index<'k>) {
        // `i32::MIN` has no negation. So a negative `x` is divided as `-x - 1`, which is `!x`, and
        // the missing 1 adds to the quotient only if it completes a multiple of the divisor.
        let is_negative = x.less(0);
        let (quotient, remainder) = self.div_rem(is_negative.select(!x, x));
        let negated = (remainder + 1).equal(self.value).select(!quotient, -quotient);
        let quotient = is_negative.select(negated, quotient);
        (quotient, x - quotient * self.value)
    }
}

pub(crate) struct Grid<'k> {
    inner: Vec<Divisor<'k>>,
    is_scalar: bool,
}

impl<'k> Grid<'k> {
    pub fn coordinates(&self, flat: Index<'k>) -> Vec<Index<'k>> {
        let mut rest = flat;
        let mut coordinates = Vec::new();
        for divisor in self.inner.iter().rev() {
            let (quotient, remainder) = divisor.div_rem(rest);
            coordinates.push(remainder);
            rest = quotient;
        }
        coordinates.extend((!self.is_scalar).then_some(rest));
        coordinates.reverse();
        coordinates
    }
}
