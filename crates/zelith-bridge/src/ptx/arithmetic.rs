//! Integer, floating-point and logical operations, and comparisons.

use super::body::{Body, Translated};
use super::code::{Code, Origin, Value};
use super::math::Real;
use super::module::Instruction;
use super::types::Scalar::{self, Bool, F32, I8, I32};
use rspirv::spirv::{Decoration, Op, OpenclStd100Op};

impl Code {
    /// An operation whose result depends on the upper bits of narrow integers.
    pub fn widened(&self, opcode: &str, signed: bool, [a, b]: [Value; 2]) -> Value {
        let ty = a.ty.arithmetic(signed);
        op!(self, a.ty, "{opcode}.{ty}", self.widen(a, signed), self.widen(b, signed))
    }

    pub fn compare(&self, relation: &str, signed: bool, [a, b]: [Value; 2]) -> Value {
        let ty = a.ty.arithmetic(signed);
        let whole =
            |value: Value| if value.ty.is_float() { value } else { self.widen(value, signed) };
        op!(self, Bool, "setp.{relation}.{ty}", whole(a), whole(b))
    }

    /// An operation whose low bits depend only on the low bits of its operands.
    pub fn wrapping(&self, opcode: &str, [a, b]: [Value; 2]) -> Value {
        let folded = self.known(a, true).zip(self.known(b, true)).and_then(|(a, b)| match opcode {
            "sub" => Some(a.wrapping_sub(b)),
            "mul.lo" => Some(a.wrapping_mul(b)),
            "and" => Some(a & b),
            "or" => Some(a | b),
            _ => None,
        });
        let ty = if matches!(opcode, "and" | "or" | "xor") {
            a.ty.register()
        } else {
            a.ty.arithmetic(true)
        };
        folded.map_or_else(
            || op!(self, a.ty, "{opcode}.{ty}", a, b),
            |result| self.constant(a.ty, result as u64),
        )
    }

    fn and(&self, [source, mask]: [Value; 2]) -> Value {
        let result = self.wrapping("and", [source, mask]);
        let is_known = |value| self.known(value, false).is_some();
        if source.ty == I32 && is_known(mask) && !is_known(source) {
            return self.note(result, Origin::Masked { source, mask });
        }
        result
    }

    /// An instruction holds one constant, so the assembler would make two of `x & mask | bits`,
    /// which is how a code becomes a float. Asked for one, it keeps a constant in a register.
    fn or(&self, [a, b]: [Value; 2]) -> Value {
        match self.origin(a) {
            Origin::Masked { source, mask } if self.known(b, false).is_some() => {
                op!(self, I32, "lop3.b32", source, mask, b, 0xEA)
            }
            _ => self.wrapping("or", [a, b]),
        }
    }

    pub fn not(&self, value: Value) -> Value {
        let ty = value.ty.register();
        op!(self, value.ty, "not.{ty}", value)
    }

    pub fn shift_left(&self, value: Value, count: Value) -> Value {
        let ty = value.ty.register();
        op!(self, value.ty, "shl.{ty}", value, self.resize(count, I32, false))
    }

    pub fn shift_right(&self, value: Value, count: Value, signed: bool) -> Value {
        let ty = value.ty.arithmetic(signed);
        op!(self, value.ty, "shr.{ty}", self.widen(value, signed), self.resize(count, I32, false))
    }

    pub fn fma(&self, [a, b, c]: [Value; 3]) -> Value {
        let ty = a.ty.arithmetic(true);
        op!(self, a.ty, "fma.rn.{ty}", a, b, c)
    }

    /// A remainder with the sign of the divisor, from one with the sign of the dividend.
    fn modulo(&self, remainder: Value, divisor: Value) -> Value {
        let (zero, ty) = (self.constant(divisor.ty, 0), divisor.ty.arithmetic(true));
        let negative = [remainder, divisor].map(|value| self.compare("lt", true, [value, zero]));
        let wrong = self.wrapping(
            "and",
            [self.wrapping("xor", negative), self.compare("ne", true, [remainder, zero])],
        );
        self.select(wrong, op!(self, divisor.ty, "add.{ty}", remainder, divisor), remainder)
    }
}

impl Body<'_> {
    pub fn arithmetic(&mut self, instruction: &Instruction<'_>) -> Translated {
        let code = self.code;
        if let Some((relation, signed)) = relation(instruction.op) {
            return self.lanewise(instruction, |pair| code.compare(relation, signed, pair));
        }
        match instruction.op {
            Op::IAdd => self.add(instruction),
            Op::ISub => self.lanewise(instruction, |pair| code.wrapping("sub", pair)),
            Op::IMul => self.lanewise(instruction, |pair| code.wrapping("mul.lo", pair)),
            Op::SNegate => {
                self.lanewise(instruction, |[a]| code.wrapping("sub", [code.constant(a.ty, 0), a]))
            }
            Op::UDiv | Op::SDiv => self.lanewise(instruction, |pair| {
                code.widened("div", instruction.op == Op::SDiv, pair)
            }),
            Op::UMod | Op::SRem => self.lanewise(instruction, |pair| {
                code.widened("rem", instruction.op == Op::SRem, pair)
            }),
            Op::SMod => self.lanewise(instruction, |pair| {
                code.modulo(code.widened("rem", true, pair), pair[1])
            }),
            Op::BitwiseAnd | Op::LogicalAnd => self.lanewise(instruction, |pair| code.and(pair)),
            Op::BitwiseOr | Op::LogicalOr => self.lanewise(instruction, |pair| code.or(pair)),
            Op::BitwiseXor | Op::LogicalNotEqual => {
                self.lanewise(instruction, |pair| code.wrapping("xor", pair))
            }
            Op::LogicalEqual => {
                self.lanewise(instruction, |pair| code.not(code.wrapping("xor", pair)))
            }
            Op::Not | Op::LogicalNot => self.lanewise(instruction, |[a]| code.not(a)),
            Op::ShiftLeftLogical => {
                self.lanewise(instruction, |[a, count]| code.shift_left(a, count))
            }
            Op::ShiftRightLogical => {
                self.lanewise(instruction, |[a, count]| code.shift_right(a, count, false))
            }
            Op::ShiftRightArithmetic => {
                self.lanewise(instruction, |[a, count]| code.shift_right(a, count, true))
            }
            Op::BitCount => {
                let result = self.result_scalar(instruction)?;
                self.lanewise(instruction, |[a]| code.count_ones(a, result))
            }
            Op::Any | Op::All => {
                let opcode = if instruction.op == Op::Any { "or" } else { "and" };
                let lanes = self.operand(instruction, 0)?.into_iter();
                Ok(Some(lanes.reduce(|a, b| code.wrapping(opcode, [a, b])).into_iter().collect()))
            }
            Op::SDot | Op::UDot | Op::SUDot => self.integer_dot(instruction),
            _ => self.float_arithmetic(instruction),
        }
    }

    fn float_arithmetic(&mut self, instruction: &Instruction<'_>) -> Translated {
        let code = self.code;
        let test = |class: &str, a: Value| {
            let wide = Real::new(code, a).value;
            let ty = wide.ty.arithmetic(true);
            op!(code, Bool, "testp.{class}.{ty}", wide)
        };
        match instruction.op {
            Op::FAdd => self.contractible(instruction, "add"),
            Op::FSub => self.contractible(instruction, "sub"),
            Op::MatrixTimesScalar if !self.result_scalar(instruction)?.is_float() => {
                self.lanewise(instruction, |pair| code.wrapping("mul.lo", pair))
            }
            Op::FMul | Op::VectorTimesScalar | Op::MatrixTimesScalar => {
                self.contractible(instruction, "mul")
            }
            Op::FDiv => self
                .lanewise(instruction, |[a, b]| (Real::new(code, a) / Real::new(code, b)).to(a.ty)),
            Op::FNegate => self.lanewise(instruction, |[a]| {
                let ty = a.ty.arithmetic(true);
                op!(code, a.ty, "neg.{ty}", a)
            }),
            Op::FRem => self.math(OpenclStd100Op::fmod, instruction),
            Op::FMod => {
                let remainders = self.math(OpenclStd100Op::fmod, instruction)?.unwrap_or_default();
                let pairs = remainders.into_iter().zip(self.operand(instruction, 1)?);
                Ok(Some(
                    pairs.map(|(remainder, divisor)| code.modulo(remainder, divisor)).collect(),
                ))
            }
            Op::Dot => {
                let zero = code.constant(self.result_scalar(instruction)?, 0);
                let pairs =
                    self.operand(instruction, 0)?.into_iter().zip(self.operand(instruction, 1)?);
                Ok(Some(vec![pairs.fold(zero, |sum, (a, b)| code.fma([a, b, sum]))]))
            }
            Op::IsNan => self.lanewise(instruction, |[a]| test("notanumber", a)),
            Op::IsInf => self.lanewise(instruction, |[a]| test("infinite", a)),
            Op::IsFinite => self.lanewise(instruction, |[a]| test("finite", a)),
            Op::IsNormal => self.lanewise(instruction, |[a]| {
                let smallest = match a.ty {
                    Scalar::F16 => 0.5_f64.powi(14),
                    F32 => f32::MIN_POSITIVE.into(),
                    _ => f64::MIN_POSITIVE,
                };
                code.wrapping(
                    "and",
                    [test("finite", a), Real::new(code, a).abs().ge(smallest).value],
                )
            }),
            Op::SignBitSet => self.lanewise(instruction, |[a]| code.sign_bit(a)),
            _ => Ok(None),
        }
    }

    /// Without a rounding mode, the assembler may fuse a product with a sum, as OpenCL allows by default.
    fn contractible(&mut self, instruction: &Instruction<'_>, opcode: &str) -> Translated {
        let code = self.code;
        let free = self.state.may_contract
            && self.module.decoration(instruction.id, Decoration::NoContraction).is_none();
        let (rounding, ty) =
            (if free { "" } else { ".rn" }, self.result_scalar(instruction)?.arithmetic(true));
        self.lanewise(instruction, |[a, b]| op!(code, a.ty, "{opcode}{rounding}.{ty}", a, b))
    }

    fn add(&mut self, instruction: &Instruction<'_>) -> Translated {
        let code = self.code;
        let promised = [Decoration::NoUnsignedWrap, Decoration::NoSignedWrap]
            .map(|promise| self.module.decoration(instruction.id, promise).is_some());
        self.lanewise(instruction, |[a, b]| match code.known(b, true) {
            Some(offset @ 1..)
                if promised != [false; 2] && a.ty == I32 && code.known(a, true).is_none() =>
            {
                code.note(
                    op!(code, I32, "add.s32", a, b),
                    Origin::Sum { base: a, offset, exact: promised },
                )
            }
            _ => code.add(a, b),
        })
    }

    fn integer_dot(&mut self, instruction: &Instruction<'_>) -> Translated {
        let (code, ty) = (self.code, self.result_scalar(instruction)?);
        let signed = [instruction.op != Op::UDot, instruction.op == Op::SDot];
        let (a, b) = (self.operand(instruction, 0)?, self.operand(instruction, 1)?);
        if a.len() == 1 || (a.len() == 4 && a[0].ty == I8) {
            let [first, second] = signed.map(|signed| I32.arithmetic(signed));
            let sum = op!(code, I32, "dp4a.{first}.{second}", code.join(&a), code.join(&b), 0);
            return Ok(Some(vec![code.resize(sum, ty, true)]));
        }
        let product = |(a, b)| {
            code.wrapping("mul.lo", [code.resize(a, ty, signed[0]), code.resize(b, ty, signed[1])])
        };
        Ok(Some(vec![
            a.into_iter()
                .zip(b)
                .map(product)
                .fold(code.constant(ty, 0), |sum, term| code.add(sum, term)),
        ]))
    }
}

/// The PTX relation of a comparison, and whether it is signed.
fn relation(op: Op) -> Option<(&'static str, bool)> {
    let name = match op {
        Op::IEqual | Op::PtrEqual | Op::FOrdEqual => "eq",
        Op::INotEqual | Op::PtrNotEqual | Op::FOrdNotEqual | Op::LessOrGreater => "ne",
        Op::ULessThan | Op::SLessThan | Op::FOrdLessThan => "lt",
        Op::ULessThanEqual | Op::SLessThanEqual | Op::FOrdLessThanEqual => "le",
        Op::UGreaterThan | Op::SGreaterThan | Op::FOrdGreaterThan => "gt",
        Op::UGreaterThanEqual | Op::SGreaterThanEqual | Op::FOrdGreaterThanEqual => "ge",
        Op::FUnordEqual => "equ",
        Op::FUnordNotEqual => "neu",
        Op::FUnordLessThan => "ltu",
        Op::FUnordLessThanEqual => "leu",
        Op::FUnordGreaterThan => "gtu",
        Op::FUnordGreaterThanEqual => "geu",
        Op::Ordered => "num",
        Op::Unordered => "nan",
        _ => return None,
    };
    Some((
        name,
        matches!(op, Op::SLessThan | Op::SLessThanEqual | Op::SGreaterThan | Op::SGreaterThanEqual),
    ))
}
