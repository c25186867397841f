//! Address arithmetic. Constant offsets are kept apart, to end up inside the load or store.

use super::Result;
use super::body::{Body, Translated, only};
use super::code::{Code, Origin, Value};
use super::module::Instruction;
use super::types::Scalar::{I32, I64};
use super::types::{Kind, Space};
use rspirv::spirv::Op;

impl Code {
    /// `value` as a register plus a constant.
    pub fn base_and_offset(&self, value: Value) -> (Value, i64) {
        match self.origin(value) {
            Origin::Sum { base, offset, .. } if base.ty == value.ty => (base, offset),
            _ => (value, 0),
        }
    }

    pub fn add(&self, a: Value, b: Value) -> Value {
        let ty = a.ty.arithmetic(true);
        match (self.known(a, true), self.known(b, true)) {
            (_, Some(constant)) => self.add_constant(a, constant),
            (Some(constant), _) => self.add_constant(b, constant),
            _ => op!(self, a.ty, "add.{ty}", a, b),
        }
    }

    pub fn add_constant(&self, value: Value, constant: i64) -> Value {
        let ty = value.ty.arithmetic(true);
        let sum = match self.origin(value) {
            _ if constant == 0 => value,
            Origin::Constant(bits) => self.constant(value.ty, bits.wrapping_add_signed(constant)),
            Origin::Variable { index, offset } => self.note(
                self.register(I64),
                Origin::Variable { index, offset: offset.wrapping_add(constant) },
            ),
            _ => {
                let (base, offset) = self.base_and_offset(value);
                let offset = offset.wrapping_add(constant);
                let offset = if value.ty == I64 { offset } else { i64::from(offset as i32) };
                self.note(
                    op!(self, value.ty, "add.{ty}", base, offset),
                    Origin::Sum { base, offset, exact: [false; 2] },
                )
            }
        };
        sum.with_read_only(value.read_only)
    }

    /// `pointer + index * stride`, with a signed index.
    pub fn index(&self, pointer: Value, index: Value, stride: usize) -> Value {
        let stride = stride as i64;
        if let Some(index) = self.known(index, true) {
            return self.add_constant(pointer, index.wrapping_mul(stride));
        }
        let (base, offset) = self.base_and_offset(pointer);
        let (index, mut elements) = self.base_and_offset(self.resize(index, pointer.ty, true));
        let base = match self.origin(index) {
            _ if pointer.ty == I32 => op!(self, I32, "mad.lo.s32", index, stride as i32, base),
            Origin::Widened { mut source, signed } if i32::try_from(stride).is_ok() => {
                if let Origin::Sum { base, offset, exact } = self.origin(source)
                    && exact[usize::from(signed)]
                {
                    (source, elements) = (base, elements.wrapping_add(offset));
                }
                let ty = I32.arithmetic(signed);
                op!(self, I64, "add.s64", base, op!(self, I64, "mul.wide.{ty}", source, stride))
            }
            _ => op!(self, I64, "mad.lo.s64", index, stride, base),
        };
        self.add_constant(
            base.with_read_only(pointer.read_only),
            offset.wrapping_add(elements.wrapping_mul(stride)),
        )
    }
}

impl Body<'_> {
    pub fn pointer_operation(&mut self, instruction: &Instruction<'_>) -> Translated {
        let (code, types) = (self.code, &self.module.types);
        let pointer = match instruction.op {
            Op::AccessChain | Op::InBoundsAccessChain => self.access_chain(instruction, false)?,
            Op::PtrAccessChain | Op::InBoundsPtrAccessChain => {
                self.access_chain(instruction, true)?
            }
            Op::PtrCastToGeneric => {
                let space = self.pointer_type(instruction.operand(0)?)?.0.suffix();
                op!(
                    code,
                    I64,
                    "cvta{space}.u64",
                    code.resize(self.scalar_operand(instruction, 0)?, I64, false)
                )
            }
            Op::GenericCastToPtr => {
                let target = types.pointer(instruction.ty)?.0;
                let space = target.suffix();
                let address =
                    op!(code, I64, "cvta.to{space}.u64", self.scalar_operand(instruction, 0)?);
                code.resize(address, target.address(), false)
            }
            Op::PtrDiff => {
                let size = types.get(self.pointer_type(instruction.operand(0)?)?.1)?.size;
                let (a, b) =
                    (self.scalar_operand(instruction, 0)?, self.scalar_operand(instruction, 1)?);
                let ty = a.ty.arithmetic(true);
                let elements = op!(code, a.ty, "div.{ty}", op!(code, a.ty, "sub.{ty}", a, b), size);
                code.resize(elements, self.result_scalar(instruction)?, true)
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![pointer]))
    }

    /// The space and pointee of the pointer `id`.
    pub fn pointer_type(&self, id: u32) -> Result<(Space, u32)> {
        self.module.types.pointer(self.module.type_of(id)?)
    }

    /// Steps `pointer` over `index` things of `stride` bytes.
    pub fn step(&mut self, pointer: Value, index: Value, stride: usize) -> Value {
        if self.code.known(index, true).is_none() {
            self.needs_address(pointer);
        }
        self.code.index(pointer, index, stride)
    }

    fn access_chain(&mut self, chain: &Instruction<'_>, steps_over_pointee: bool) -> Result<Value> {
        let types = &self.module.types;
        let mut pointer = only(&self.symbolic(chain.operand(0)?)?)?;
        let mut ty = self.pointer_type(chain.operand(0)?)?.1;
        for position in 1..chain.operands.len() {
            if position > 1 || !steps_over_pointee {
                if let Kind::Struct(_) = types.get(ty)?.kind {
                    let member =
                        types.member(ty, self.constant_operand(chain, position)? as usize)?;
                    (pointer, ty) =
                        (self.code.add_constant(pointer, member.offset as i64), member.ty);
                    continue;
                }
                ty = types.member(ty, 0)?.ty;
            }
            let index = self.scalar_operand(chain, position)?;
            pointer = self.step(pointer, index, types.get(ty)?.size);
        }
        Ok(pointer)
    }
}
