//! The OpenCL.std instructions that are not floating-point mathematics.

use super::Result;
use super::body::{Body, Translated, done, only};
use super::code::{Code, Value};
use super::convert::rounding;
use super::memory::Place;
use super::module::Instruction;
use super::types::Scalar::{self, F16, I32, I64};
use rspirv::spirv::{Op, OpenclStd100Op as Std};

impl Code {
    fn multiply_high(&self, signed: bool, pair: [Value; 2]) -> Value {
        match pair[0].ty {
            I32 | I64 => self.widened("mul.hi", signed, pair),
            ty => {
                let product = self.wrapping("mul.lo", pair.map(|value| self.widen(value, signed)));
                op!(self, ty, "shr.u32", product, ty.bits())
            }
        }
    }

    fn saturating(&self, opcode: &str, signed: bool, [a, b]: [Value; 2]) -> Value {
        let (result, zero) = (self.wrapping(opcode, [a, b]), self.constant(a.ty, 0));
        let (down, up) = if opcode == "add" { ("lt", "gt") } else { ("gt", "lt") };
        let moved_down = self.compare("lt", signed, [result, a]);
        let moved_up = self.compare("gt", signed, [result, a]);
        let too_large = self.wrapping("and", [self.compare(up, signed, [b, zero]), moved_down]);
        let too_small = self.wrapping("and", [self.compare(down, signed, [b, zero]), moved_up]);
        let largest = a.ty.mask() >> u32::from(signed);
        self.select(
            too_large,
            self.constant(a.ty, largest),
            self.select(too_small, self.constant(a.ty, !largest), result),
        )
    }

    /// `(a + b) / 2` without overflow, rounded down or up.
    fn average(&self, signed: bool, rounds_up: bool, pair: [Value; 2]) -> Value {
        let half_difference =
            self.shift_right(self.wrapping("xor", pair), self.constant(I32, 1), signed);
        let (shared, opcode) = if rounds_up { ("or", "sub") } else { ("and", "add") };
        self.wrapping(opcode, [self.wrapping(shared, pair), half_difference])
    }

    fn leading_zeros(&self, value: Value) -> Value {
        let (wide, ty) = (self.widen(value, false), value.ty.register());
        let count = self.add_constant(
            op!(self, I32, "clz.{ty}", wide),
            value.ty.bits() as i64 - wide.ty.bits() as i64,
        );
        self.resize(count, value.ty, false)
    }

    fn trailing_zeros(&self, value: Value) -> Value {
        let below_lowest = self.wrapping("and", [self.not(value), self.add_constant(value, -1)]);
        self.count_ones(below_lowest, value.ty)
    }

    pub fn count_ones(&self, value: Value, result: Scalar) -> Value {
        let ty = value.ty.register();
        self.resize(op!(self, I32, "popc.{ty}", self.widen(value, false)), result, false)
    }

    fn rotate(&self, [value, count]: [Value; 2]) -> Value {
        let bits = value.ty.bits();
        let left = op!(self, I32, "and.b32", self.resize(count, I32, false), bits - 1);
        let right = op!(self, I32, "sub.u32", bits, left);
        self.wrapping("or", [self.shift_left(value, left), self.shift_right(value, right, false)])
    }

    fn bit_select(&self, operands: [Value; 3]) -> Value {
        let [clear, set, mask] = operands.map(|value| self.as_integer(value));
        let differences = self.wrapping("and", [self.wrapping("xor", [clear, set]), mask]);
        self.cast(self.wrapping("xor", [clear, differences]), operands[0].ty)
    }
}

impl Body<'_> {
    pub fn extended(&mut self, instruction: &Instruction<'_>) -> Translated {
        if instruction.op != Op::ExtInst {
            return Ok(None);
        }
        let (set, number) =
            (self.module.instruction_sets.get(&instruction.operand(0)?), instruction.operand(1)?);
        match (set.map_or("", String::as_str), Std::from_u32(number)) {
            ("OpenCL.std", Some(function)) => {
                let call = Instruction { operands: instruction.operands_from(2), ..*instruction };
                let result = self.opencl(function, &call)?;
                result.map(Some).ok_or_else(|| {
                    format!("OpenCL.std {function:?} is not supported by the cuda engine")
                })
            }
            (set, _)
                if set.starts_with("NonSemantic.")
                    || set.contains("Debug")
                    || set == "SPIRV.debug" =>
            {
                done()
            }
            (set, _) => Err(format!("instruction {number} of the set `{set}` is unknown")),
        }
    }

    fn opencl(&mut self, function: Std, call: &Instruction<'_>) -> Translated {
        let code = self.code;
        let signed = format!("{function:?}").starts_with("s_");
        let extremes =
            |pair| [code.widened("max", signed, pair), code.widened("min", signed, pair)];
        match function {
            Std::s_abs => self.lanewise(call, |[a]| {
                let ty = a.ty.arithmetic(true);
                op!(code, a.ty, "abs.{ty}", code.widen(a, true))
            }),
            Std::u_abs => self.lanewise(call, |[a]| a),
            Std::s_abs_diff | Std::u_abs_diff => {
                self.lanewise(call, |pair| code.wrapping("sub", extremes(pair)))
            }
            Std::s_max | Std::u_max => {
                self.lanewise(call, |pair| code.widened("max", signed, pair))
            }
            Std::s_min | Std::u_min => {
                self.lanewise(call, |pair| code.widened("min", signed, pair))
            }
            Std::s_clamp | Std::u_clamp => self.lanewise(call, |[a, low, high]| {
                code.widened("min", signed, [code.widened("max", signed, [a, low]), high])
            }),
            Std::s_add_sat | Std::u_add_sat => {
                self.lanewise(call, |pair| code.saturating("add", signed, pair))
            }
            Std::s_sub_sat | Std::u_sub_sat => {
                self.lanewise(call, |pair| code.saturating("sub", signed, pair))
            }
            Std::s_hadd | Std::u_hadd => {
                self.lanewise(call, |pair| code.average(signed, false, pair))
            }
            Std::s_rhadd | Std::u_rhadd => {
                self.lanewise(call, |pair| code.average(signed, true, pair))
            }
            Std::s_mul_hi | Std::u_mul_hi => {
                self.lanewise(call, |pair| code.multiply_high(signed, pair))
            }
            Std::s_mad_hi | Std::u_mad_hi => {
                self.lanewise(call, |[a, b, c]| code.add(code.multiply_high(signed, [a, b]), c))
            }
            Std::s_mul24 | Std::u_mul24 => {
                self.lanewise(call, |pair| code.wrapping("mul.lo", pair))
            }
            Std::s_mad24 | Std::u_mad24 => {
                self.lanewise(call, |[a, b, c]| code.add(code.wrapping("mul.lo", [a, b]), c))
            }
            Std::s_upsample | Std::u_upsample => {
                self.lanewise(call, |[high, low]| code.join(&[low, high]))
            }
            Std::clz => self.lanewise(call, |[a]| code.leading_zeros(a)),
            Std::ctz => self.lanewise(call, |[a]| code.trailing_zeros(a)),
            Std::popcount => self.lanewise(call, |[a]| code.count_ones(a, a.ty)),
            Std::rotate => self.lanewise(call, |pair| code.rotate(pair)),
            Std::bitselect => self.lanewise(call, |operands| code.bit_select(operands)),
            Std::select => {
                let is_vector = self.module.types.get(call.ty)?.scalars > 1;
                let relation = if is_vector { "lt" } else { "ne" };
                self.lanewise(call, |[no, yes, c]| {
                    code.select(code.compare(relation, true, [c, code.constant(c.ty, 0)]), yes, no)
                })
            }
            Std::shuffle | Std::shuffle2 => {
                let sources = if function == Std::shuffle { 1 } else { 2 };
                let lanes = (0..sources)
                    .map(|index| self.operand(call, index))
                    .collect::<Result<Vec<_>>>()?
                    .concat();
                let pick = |i: Value| {
                    code.pick(
                        &lanes,
                        code.wrapping("and", [i, code.constant(i.ty, lanes.len() as u64 - 1)]),
                    )
                };
                Ok(Some(self.operand(call, sources)?.into_iter().map(pick).collect()))
            }
            Std::vloadn | Std::vload_half | Std::vload_halfn | Std::vloada_halfn => {
                let (ty, length) =
                    (self.result_scalar(call)?, self.module.types.get(call.ty)?.scalars);
                let stored = if function == Std::vloadn { ty } else { F16 };
                let place =
                    self.vector_place(call, 0, stored, length, function == Std::vloada_halfn)?;
                let lanes = self.load_vector(&place, stored, length).into_iter();
                Ok(Some(lanes.map(|lane| code.convert_float(lane, ty, "rn")).collect()))
            }
            Std::vstoren => self.vector_store(call, false, false),
            Std::vstore_half | Std::vstore_half_r | Std::vstore_halfn | Std::vstore_halfn_r => {
                self.vector_store(call, true, false)
            }
            Std::vstorea_halfn | Std::vstorea_halfn_r => self.vector_store(call, true, true),
            Std::prefetch => done(),
            _ => self.math(function, call),
        }
    }

    fn vector_store(
        &mut self,
        call: &Instruction<'_>,
        as_halves: bool,
        aligned: bool,
    ) -> Translated {
        let code = self.code;
        let mode = rounding(call.operand(3).unwrap_or(0));
        let own = self.module.types.scalar(self.module.type_of(call.operand(0)?)?)?;
        let stored = if as_halves { F16 } else { own };
        let lanes: Vec<Value> = self
            .operand(call, 0)?
            .iter()
            .map(|&lane| code.convert_float(lane, stored, mode))
            .collect();
        let place = self.vector_place(call, 1, stored, lanes.len(), aligned)?;
        self.store_vector(&place, &lanes);
        done()
    }

    /// The place named by the operands `offset, pointer`, the first of which is at `first`.
    fn vector_place(
        &mut self,
        call: &Instruction<'_>,
        first: usize,
        lane: Scalar,
        length: usize,
        aligned: bool,
    ) -> Result<Place> {
        let stride = lane.bytes() * if aligned { length.next_power_of_two() } else { length };
        let (offset, pointer) = (self.scalar_operand(call, first)?, call.operand(first + 1)?);
        let base = only(&self.symbolic(pointer)?)?;
        let address = self.step(base, offset, stride);
        Ok(Place::new(
            address,
            self.pointer_type(pointer)?.0,
            if aligned { stride } else { lane.bytes() },
        ))
    }
}
