//! Moves values between strided, perhaps unaligned memory and lanes.

mod convert;
mod runs;
mod source;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
pub(crate) use convert::{cast, wrap};
use half::{bf16, f16};
use multiversion::multiversion;
pub(crate) use runs::{Run, offsets_of, spread};
pub(crate) use source::{Source, Stretch, as_lanes, load_at, load_run};
use zelith_ops::DType;

use crate::float8::{E4M3, E5M2};
use crate::lanes::{BLOCK, Lane, lane_of};

/// How an element type lies in memory.
pub(crate) trait Stored: Sized {
    type Bits: Pod;
    type Lane: Lane;
    fn from_raw(bits: Self::Bits) -> Self;
    fn into_raw(self) -> Self::Bits;
    fn widen(self) -> Self::Lane;
    fn narrow(lane: Self::Lane) -> Self;

    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        Self::from_raw(bytemuck::pod_read_unaligned(bytes))
    }
}

pub(crate) struct F8E4M3(u8);
pub(crate) struct F8E5M2(u8);

macro_rules! stored {
    ($($type:ty),* => $lane:ty) => {$(
        stored!($type as $type, |x| x, |x| x; $lane, |x| x as $lane, |x| x as $type);
    )*};
    ($type:ty as $bits:ty, $from:expr, $into:expr; $lane:ty, $widen:expr, $narrow:expr) => {
        impl Stored for $type {
            type Bits = $bits;
            type Lane = $lane;

            #[inline(always)]
            fn from_raw(bits: $bits) -> Self {
                $from(bits)
            }

            #[inline(always)]
            fn into_raw(self) -> $bits {
                $into(self)
            }

            #[inline(always)]
            fn widen(self) -> $lane {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(lane: $lane) -> Self {
                $narrow(lane)
            }
        }
    };
}

stored!(i8, i16, i32, u8, u16 => i32);
stored!(u32, i64 => i64);
stored!(u64 => u64);
stored!(f32 => f32);
stored!(f64 => f64);
stored!(bool as u8, |x| x != 0, u8::from; i32, i32::from, |x| x != 0);
stored!(f16 as u16, f16::from_bits, f16::to_bits; f32, widen_f16, f16::from_f32);
stored!(bf16 as u16, bf16::from_bits, bf16::to_bits; f32, widen_bf16, bf16::from_f32);
stored!(F8E4M3 as u8, Self, |x: Self| x.0; f32, |x: Self| E4M3.decode(x.0), |x| Self(E4M3.encode(x)));
stored!(F8E5M2 as u8, Self, |x: Self| x.0; f32, |x: Self| E5M2.decode(x.0), |x| Self(E5M2.encode(x)));

/// Unlike the `half` crate's conversion, this one vectorises.
#[inline(always)]
fn widen_f16(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let magnitude = match bits & 0x7fff {
        subnormal @ ..0x400 => (subnormal as i32 as f32 / 16_777_216.0).to_bits(),
        normal @ ..0x7c00 => (normal << 13) + ((127 - 15) << 23),
        special => special << 13 | 0x7f80_0000,
    };
    f32::from_bits(magnitude | (bits & 0x8000) << 16)
}

#[inline(always)]
fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// Evaluates `$body` with `$S` naming the [`Stored`] type of `$dtype`.
macro_rules! with_stored {
    ($dtype:expr, $S:ident => $body:expr) => {
        $crate::lanes::with_types!(
            $dtype, $S => $body;
            Bool: bool, I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64,
            F8E4M3: $crate::storage::F8E4M3, F8E5M2: $crate::storage::F8E5M2,
            F16: half::f16, BF16: half::bf16, F32: f32; f64
        )
    };
}

pub(crate) use with_stored;

/// Writes lanes of `from` as consecutive elements of `to`.
pub(crate) fn store(from: DType, lanes: &[u8], to: DType, bytes: &mut [u8]) {
    let (from, lane) = (lane_of(from), lane_of(to));
    if from == lane {
        return store_lanes(to, lanes, bytes);
    }
    let mut block = [0u64; BLOCK];
    for (lanes, bytes) in lanes.chunks(BLOCK * from.size()).zip(bytes.chunks_mut(BLOCK * to.size()))
    {
        let converted = &mut cast_slice_mut(&mut block)[..bytes.len() / to.size() * lane.size()];
        cast(from, if to == DType::Bool { to } else { lane }, lanes, converted);
        store_lanes(to, converted, bytes);
    }
}

/// As [`store`], for typed lanes.
pub(crate) fn write<T: Lane>(values: &[T], to: DType, bytes: &mut [u8]) {
    store(T::DTYPE, cast_slice(values), to, bytes);
}

#[multiversion(targets("x86_64+avx2"))]
fn store_lanes(dtype: DType, lanes: &[u8], bytes: &mut [u8]) {
    with_stored!(dtype, S => {
        let (elements, _) = bytes.as_chunks_mut::<{ size_of::<<S as Stored>::Bits>() }>();
        for (element, &lane) in elements.iter_mut().zip(cast_slice(lanes)) {
            *element = bytemuck::cast(S::narrow(lane).into_raw());
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_widens_as_the_half_crate_says() {
        for value in (0..=u16::MAX).map(f16::from_bits) {
            let (got, want) = (widen_f16(value), value.to_f32());
            assert!(got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan());
        }
    }
}
