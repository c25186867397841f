//! Barriers, fences and atomics.

use super::Result;
use super::body::{Body, Translated, WARP_SIZE, done};
use super::code::Value;
use super::module::Instruction;
use super::types::Scalar::{Bool, F16};
use rspirv::spirv::{MemorySemantics, Op, Scope};

/// The scope and ordering of an atomic or a fence.
struct Ordering {
    scope: &'static str,
    semantics: MemorySemantics,
}

impl Body<'_> {
    pub fn synchronization(&mut self, instruction: &Instruction<'_>) -> Translated {
        let either = MemorySemantics::ACQUIRE | MemorySemantics::RELEASE;
        match instruction.op {
            // A whole barrier at the wait orders all that the split one does.
            Op::ControlBarrierArriveINTEL => done(),
            Op::ControlBarrier | Op::ControlBarrierWaitINTEL => {
                let ordering = self.ordering(instruction, 1)?;
                if ordering.scope != "cta" {
                    self.fence(&ordering, either);
                }
                match Scope::from_u32(self.constant_operand(instruction, 0)?) {
                    Some(Scope::Subgroup) => {
                        emit!(self.code, "bar.warp.sync {}", self.subgroup_mask())
                    }
                    Some(Scope::Workgroup) if self.state.subgroup_size == WARP_SIZE => {
                        emit!(self.code, "bar.sync 0")
                    }
                    // The sub-groups of one warp may arrive apart.
                    Some(Scope::Workgroup) => emit!(self.code, "barrier.sync 0"),
                    _ => return Err("only the Workgroup and Subgroup scopes are supported".into()),
                }
                done()
            }
            Op::MemoryBarrier => {
                self.fence(&self.ordering(instruction, 0)?, either);
                done()
            }
            op => atomic_opcode(op).map_or(Ok(None), |opcode| self.atomic(instruction, opcode)),
        }
    }

    /// Reads a scope and the semantics after it. What is not constant gets the strongest meaning.
    fn ordering(&self, instruction: &Instruction<'_>, scope_operand: usize) -> Result<Ordering> {
        instruction.operand(scope_operand + 1)?;
        let scope = match self
            .constant_operand(instruction, scope_operand)
            .ok()
            .and_then(Scope::from_u32)
        {
            Some(Scope::Workgroup | Scope::Subgroup | Scope::Invocation) => "cta",
            Some(Scope::Device) => "gpu",
            _ => "sys",
        };
        let semantics = self.constant_operand(instruction, scope_operand + 1);
        Ok(Ordering {
            scope,
            semantics: semantics.map_or(
                MemorySemantics::SEQUENTIALLY_CONSISTENT,
                MemorySemantics::from_bits_truncate,
            ),
        })
    }

    fn fence(&self, ordering: &Ordering, side: MemorySemantics) {
        if ordering.semantics.contains(MemorySemantics::SEQUENTIALLY_CONSISTENT) {
            emit!(self.code, "fence.sc.{}", ordering.scope);
        } else if ordering.semantics.intersects(side | MemorySemantics::ACQUIRE_RELEASE) {
            emit!(self.code, "fence.acq_rel.{}", ordering.scope);
        }
    }

    fn atomic(&mut self, instruction: &Instruction<'_>, opcode: &str) -> Translated {
        let (code, ordering) = (self.code, self.ordering(instruction, 1)?);
        let (space, pointee) = self.pointer_type(instruction.operand(0)?)?;
        let ty = self.module.types.scalar(pointee)?;
        if ty.bytes() < 4 && ty != F16 {
            return Err(format!("{}-bit integer atomics are not supported", ty.bits()));
        }
        let address = code.address(self.scalar_operand(instruction, 0)?, 0);
        let (how, bits) = (format!("relaxed.{}{}", ordering.scope, space.suffix()), ty.register());
        let value = match instruction.op {
            Op::AtomicLoad | Op::AtomicIIncrement => code.constant(ty, 1),
            Op::AtomicIDecrement => code.constant(ty, u64::MAX),
            Op::AtomicISub => {
                code.wrapping("sub", [code.constant(ty, 0), self.scalar_operand(instruction, 3)?])
            }
            _ => self.scalar_operand(instruction, if opcode == "cas" { 4 } else { 3 })?,
        };
        let number = ty.arithmetic(matches!(instruction.op, Op::AtomicSMin | Op::AtomicSMax));
        self.fence(&ordering, MemorySemantics::RELEASE);
        let old = match opcode {
            "ld" => op!(code, ty, "ld.{how}.{bits}", address),
            "st" => {
                emit!(code, "st.{how}.{bits} {address}, {value}");
                value
            }
            "cas" => op!(
                code,
                ty,
                "atom.{how}.cas.{bits}",
                address,
                self.scalar_operand(instruction, 5)?,
                value
            ),
            "add" if ty == F16 => op!(code, ty, "atom.{how}.add.noftz.f16", address, value),
            "min" | "max" if ty.is_float() => self.exchange_loop(&how, &address, opcode, value),
            "add" | "min" | "max" => op!(code, ty, "atom.{how}.{opcode}.{number}", address, value),
            _ => op!(code, ty, "atom.{how}.{opcode}.{bits}", address, value),
        };
        self.fence(&ordering, MemorySemantics::ACQUIRE);
        Ok(Some(vec![old]))
    }

    /// An update that the hardware lacks, by compare-and-swap.
    fn exchange_loop(&self, how: &str, address: &str, opcode: &str, value: Value) -> Value {
        let (code, bits, again) = (self.code, value.ty.register(), self.code.name());
        let seen = op!(code, value.ty, "ld.{how}.{bits}", address);
        code.place(&again);
        let expected = code.copy(seen);
        emit!(
            code,
            "atom.{how}.cas.{bits} {seen}, {address}, {expected}, {}",
            code.wrapping(opcode, [expected, value])
        );
        emit!(code, "@{} bra {again}", op!(code, Bool, "setp.ne.{bits}", seen, expected));
        expected
    }
}

fn atomic_opcode(op: Op) -> Option<&'static str> {
    Some(match op {
        Op::AtomicLoad => "ld",
        Op::AtomicStore => "st",
        Op::AtomicExchange => "exch",
        Op::AtomicCompareExchange | Op::AtomicCompareExchangeWeak => "cas",
        Op::AtomicIAdd
        | Op::AtomicISub
        | Op::AtomicIIncrement
        | Op::AtomicIDecrement
        | Op::AtomicFAddEXT => "add",
        Op::AtomicSMin | Op::AtomicUMin | Op::AtomicFMinEXT => "min",
        Op::AtomicSMax | Op::AtomicUMax | Op::AtomicFMaxEXT => "max",
        Op::AtomicAnd => "and",
        Op::AtomicOr => "or",
        Op::AtomicXor => "xor",
        _ => return None,
    })
}
