//! Moves bits between registers of different types and widths.

use super::code::{Code, List, Origin, Value};
use super::types::Scalar::{self, Bool, F16, I32, I64};
use super::types::Unit;

impl Code {
    /// The same bits as another type of that size.
    pub fn cast(&self, value: Value, ty: Scalar) -> Value {
        let result = match (value.ty, ty) {
            _ if value.ty.register() == ty.register() => return value.retyped(ty),
            (Bool, _) => return op!(self, ty, "selp.b32", 1, 0, value),
            (_, Bool) => return op!(self, Bool, "setp.ne.u32", self.widen(value, false), 0),
            (F16, _) => op!(self, ty, "cvt.u32.u16", value),
            _ => op!(self, ty, "cvt.u16.u32", value),
        };
        self.note(result, self.origin(value))
    }

    pub fn as_integer(&self, value: Value) -> Value {
        self.cast(value, Scalar::integer(value.ty.bytes()))
    }

    /// Extends or truncates an integer.
    pub fn resize(&self, value: Value, ty: Scalar, signed: bool) -> Value {
        if let Some(constant) = self.known(value, signed) {
            return self.constant(ty, constant as u64);
        }
        let sign = if signed { 's' } else { 'u' };
        match (value.ty, ty) {
            _ if value.ty == ty => value,
            (_, I64) => {
                let source = self.widen(value, signed);
                self.note(
                    op!(self, I64, "cvt.{sign}64.{sign}32", source),
                    Origin::Widened { source, signed },
                )
            }
            (I64, _) => match self.origin(value) {
                Origin::Widened { source, .. } => source.retyped(ty),
                _ => op!(self, ty, "cvt.u32.u64", value),
            },
            _ if ty.bytes() < value.ty.bytes() => value.retyped(ty),
            _ => {
                let bits = value.ty.bits();
                op!(self, ty, "cvt.{sign}32.{sign}{bits}", value)
            }
        }
    }

    /// Gives meaning to all the bits of an integer's register.
    pub fn widen(&self, value: Value, signed: bool) -> Value {
        if value.ty.bytes() < 4 { self.resize(value, I32, signed) } else { value }
    }

    /// The bits of `values`, lowest first, as values of type `ty`.
    pub fn reinterpret(&self, values: &[Value], ty: Scalar) -> Vec<Value> {
        match values.first().map_or(0, |first| first.ty.bytes()) {
            0 => Vec::new(),
            bytes if bytes >= ty.bytes() => {
                values.iter().flat_map(|&value| self.split(value, ty)).collect()
            }
            bytes => values
                .chunks(ty.bytes() / bytes)
                .map(|parts| self.cast(self.join(parts), ty))
                .collect(),
        }
    }

    pub fn split(&self, whole: Value, ty: Scalar) -> Vec<Value> {
        if whole.ty.bytes() == ty.bytes() {
            return vec![self.cast(whole, ty)];
        }
        let word = self.as_integer(whole);
        let parts: Vec<Value> = match (word.ty, ty) {
            (I64, _) | (I32, F16) => {
                let halves =
                    [(); 2].map(|()| self.register(if word.ty == I64 { I32 } else { F16 }));
                emit!(self, "mov.{} {}, {word}", word.ty.register(), List(&halves));
                halves.into()
            }
            _ => {
                let shifts = (0..word.ty.bits()).step_by(ty.bits());
                shifts
                    .map(|shift| op!(self, Scalar::integer(ty.bytes()), "shr.b32", word, shift))
                    .collect()
            }
        };
        for (index, &part) in parts.iter().enumerate() {
            let bytes = part.ty.bytes();
            self.note(part, Origin::Part { word, offset: index * bytes, bytes });
        }
        parts.into_iter().flat_map(|part| self.split(part, ty)).collect()
    }

    /// One integer from a power of two of equal parts, lowest first.
    pub fn join(&self, parts: &[Value]) -> Value {
        let bytes = parts[0].ty.bytes();
        let ty = Scalar::integer(bytes * parts.len());
        if let Origin::Part { word, .. } = self.origin(parts[0])
            && word.ty == ty
            && (0..parts.len())
                .all(|i| self.origin(parts[i]) == Origin::Part { word, offset: i * bytes, bytes })
        {
            return word;
        }
        match *parts {
            [only] => self.as_integer(only),
            [low, high] if low.ty == F16 && high.ty == F16 => {
                op!(self, I32, "mov.b32", List(parts))
            }
            _ => {
                let (low, high) = parts.split_at(parts.len() / 2);
                let (low, high) = (self.join(low), self.join(high));
                match ty {
                    I64 => op!(self, ty, "mov.b64", List(&[low, high])),
                    I32 => op!(self, ty, "prmt.b32", low, high, "0x5410"),
                    _ => op!(self, ty, "prmt.b32", low, high, "0x0040"),
                }
            }
        }
    }

    /// A value's scalars in the form in which they are stored.
    pub fn pack(&self, units: &[Unit], mut scalars: &[Value]) -> Vec<Value> {
        let pack = |unit: &Unit| match scalars.split_off(..unit.ty.bytes() / unit.lane.bytes())? {
            &[only] => Some(only),
            lanes => Some(self.join(lanes)),
        };
        units.iter().map_while(pack).collect()
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(&self, units: &[Unit], stored: &[Value]) -> Vec<Value> {
        units.iter().zip(stored).flat_map(|(unit, &value)| self.split(value, unit.lane)).collect()
    }
}
