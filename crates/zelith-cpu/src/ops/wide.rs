//! The lanes in which reductions, scans and scatters combine values.

use zelith_ops::{Combine, DType};

use crate::arithmetic::{maximum, minimum};
use crate::lanes::Lane;

/// A lane that holds every value of its kind.
pub(super) trait Wide: Lane {
    /// The least and the greatest value of `dtype`.
    fn limits(dtype: DType) -> (Self, Self);
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    fn identity(combine: Combine, dtype: DType) -> Self {
        match combine {
            Combine::Sum => Self::zero(),
            Combine::Product => Self::one(),
            Combine::Max => Self::limits(dtype).0,
            Combine::Min => Self::limits(dtype).1,
            _ => unreachable!("{combine:?} has no CPU code"),
        }
    }

    #[inline]
    fn combined(self, combine: Combine, other: Self) -> Self {
        match combine {
            Combine::Sum => self.plus(other),
            Combine::Product => self.times(other),
            Combine::Max => maximum(self, other),
            Combine::Min => minimum(self, other),
            _ => unreachable!("{combine:?} has no CPU code"),
        }
    }
}

macro_rules! wide {
    ($type:ty, $plus:path, $times:path, $limits:expr) => {
        impl Wide for $type {
            fn limits(dtype: DType) -> (Self, Self) {
                $limits(dtype)
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    };
}

// Only for the largest and the least, which lose nothing in it.
wide!(f32, std::ops::Add::add, std::ops::Mul::mul, |_| (f32::NEG_INFINITY, f32::INFINITY));
wide!(f64, std::ops::Add::add, std::ops::Mul::mul, |_| (f64::NEG_INFINITY, f64::INFINITY));
wide!(u64, u64::wrapping_add, u64::wrapping_mul, |_| (0, u64::MAX));
wide!(i64, i64::wrapping_add, i64::wrapping_mul, |dtype: DType| {
    let greatest = i64::MAX >> (64 - 8 * dtype.size());
    match dtype {
        DType::Bool => (0, 1),
        _ if dtype.is_signed_integer() => (!greatest, greatest),
        _ => (0, 2 * greatest + 1),
    }
});

/// Evaluates `$body` with `$T` naming the [`Wide`] lane of `$dtype`.
macro_rules! with_wide {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::lanes::with_types!(
            if $dtype.is_float() { zelith_ops::DType::F64 } else { $dtype }, $T => $body;
            F64: f64, U64: u64; i64
        )
    };
}

pub(super) use with_wide;
