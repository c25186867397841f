//! Numeric conversions and bit casts.

use super::body::{Body, Translated};
use super::code::{Code, Value};
use super::module::Instruction;
use super::types::Kind;
use super::types::Scalar::{self, F16, F32, I16, I32, I64};
use rspirv::spirv::{Decoration, Op};

/// PTX's name for a SPIR-V `FPRoundingMode`.
pub fn rounding(mode: u32) -> &'static str {
    ["rn", "rz", "rp", "rm"][mode as usize % 4]
}

impl Code {
    pub fn convert_float(&self, value: Value, ty: Scalar, rounding: &str) -> Value {
        let (to, from) = (ty.arithmetic(true), value.ty.arithmetic(true));
        match ty.bytes().cmp(&value.ty.bytes()) {
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => op!(self, ty, "cvt.{to}.{from}", value),
            std::cmp::Ordering::Less => op!(self, ty, "cvt.{rounding}.{to}.{from}", value),
        }
    }

    pub fn sign_bit(&self, value: Value) -> Value {
        let bits = self.as_integer(value);
        self.compare("lt", true, [bits, self.constant(bits.ty, 0)])
    }

    /// Converts an integer, clamping it to the range of `ty`.
    pub fn saturate(&self, value: Value, from_signed: bool, ty: Scalar, to_signed: bool) -> Value {
        let wide = if value.ty == I64 || ty == I64 { I64 } else { I32 };
        let mut value = self.resize(value, wide, from_signed);
        let largest = ty.mask() >> u32::from(to_signed);
        if from_signed {
            value = self.widened(
                "max",
                true,
                [value, self.constant(wide, if to_signed { !largest } else { 0 })],
            );
        }
        self.resize(
            self.widened("min", from_signed && to_signed, [value, self.constant(wide, largest)]),
            ty,
            false,
        )
    }

    /// Rounds an `f32` to ten bits of mantissa, ties to even.
    fn round_to_tf32(&self, value: Value) -> Value {
        let odd = op!(self, I32, "bfe.u32", value, 13, 1);
        let carried = op!(self, I32, "add.u32", op!(self, I32, "add.u32", value, odd), 0xFFF);
        self.select(
            self.compare("nan", true, [value, value]),
            value,
            op!(self, F32, "and.b32", carried, !0x1FFF),
        )
    }
}

impl Body<'_> {
    pub fn conversion(&mut self, instruction: &Instruction<'_>) -> Translated {
        let (code, module, op) = (self.code, self.module, instruction.op);
        let Ok(ty) = self.result_scalar(instruction) else { return Ok(None) };
        let mode =
            module.decoration(instruction.id, Decoration::FPRoundingMode).and_then(<[u32]>::first);
        let rounding = |default| mode.map_or(default, |&mode| rounding(mode));
        let saturates =
            module.decoration(instruction.id, Decoration::SaturatedConversion).is_some();
        let signed =
            matches!(op, Op::SConvert | Op::SatConvertSToU | Op::ConvertFToS | Op::ConvertSToF);
        match op {
            Op::UConvert | Op::SConvert if saturates => {
                self.lanewise(instruction, |[a]| code.saturate(a, signed, ty, signed))
            }
            Op::SatConvertSToU | Op::SatConvertUToS => {
                self.lanewise(instruction, |[a]| code.saturate(a, signed, ty, !signed))
            }
            Op::UConvert | Op::SConvert | Op::ConvertPtrToU | Op::ConvertUToPtr => {
                self.lanewise(instruction, |[a]| code.resize(a, ty, signed))
            }
            Op::FConvert => {
                self.lanewise(instruction, |[a]| code.convert_float(a, ty, rounding("rn")))
            }
            Op::ConvertFToS | Op::ConvertFToU => self.lanewise(instruction, |[a]| {
                let (rounding, from) = (rounding("rz"), a.ty.arithmetic(true));
                let (sign, bits) = (if signed { 's' } else { 'u' }, ty.bits());
                // PTX always clamps, but not every width takes NaN to zero.
                let result = op!(code, ty, "cvt.{rounding}i.{sign}{bits}.{from}", a);
                if saturates {
                    code.select(code.compare("nan", true, [a, a]), code.constant(ty, 0), result)
                } else {
                    result
                }
            }),
            Op::ConvertSToF | Op::ConvertUToF => self.lanewise(instruction, |[a]| {
                let (rounding, to, from) =
                    (rounding("rn"), ty.arithmetic(true), a.ty.arithmetic(signed));
                op!(code, ty, "cvt.{rounding}.{to}.{from}", code.widen(a, signed))
            }),
            Op::ConvertFToBF16INTEL => self
                .lanewise(instruction, |[a]| code.cast(op!(code, F16, "cvt.rn.bf16.f32", a), I16)),
            Op::ConvertBF16ToFINTEL => {
                self.lanewise(instruction, |[a]| op!(code, F32, "shl.b32", a, 16))
            }
            Op::RoundFToTF32INTEL => self.lanewise(instruction, |[a]| code.round_to_tf32(a)),
            Op::Bitcast => self.bitcast(instruction, ty),
            _ => Ok(None),
        }
    }

    fn bitcast(&mut self, instruction: &Instruction<'_>, ty: Scalar) -> Translated {
        let (code, module, source) = (self.code, self.module, instruction.operand(0)?);
        let is_pointer =
            |ty| module.types.get(ty).map(|ty| matches!(ty.kind, Kind::Pointer { .. }));
        Ok(Some(match (is_pointer(module.type_of(source)?)?, is_pointer(instruction.ty)?) {
            (true, true) => self.symbolic(source)?,
            (true, false) => {
                code.split(code.resize(self.scalar_operand(instruction, 0)?, I64, false), ty)
            }
            (false, true) => vec![code.resize(code.join(&self.scalars(source)?), ty, false)],
            (false, false) => code.reinterpret(&self.scalars(source)?, ty),
        }))
    }
}
