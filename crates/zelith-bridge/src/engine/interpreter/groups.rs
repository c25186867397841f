//! Instructions across a sub-group, all made of shuffles.

use rspirv::spirv::{BuiltIn, GroupOperation, Op, OpenclStd100Op, Scope, StorageClass};
use zelith_lanes::{Instruction, Operation, Register, Widths};

use super::translator::{Part, Translator};
use crate::spirv::Result;
use crate::spirv::module::Inst;

/// How a collective combines two values, and the value that changes nothing.
fn combiner(op: Op, bits: u32) -> Option<(Operation, u64)> {
    let ones = u64::MAX >> (64 - bits);
    let infinity = match bits {
        16 => 0x7C00,
        32 => f32::INFINITY.to_bits().into(),
        _ => f64::INFINITY.to_bits(),
    };
    let (core, library) =
        (|op| Operation::of(op, bits), |function| Operation::of_library(function, bits));
    let (operation, identity) = match op {
        Op::GroupIAdd => (core(Op::IAdd), 0),
        Op::GroupFAdd => (core(Op::FAdd), 0),
        Op::GroupAny => (core(Op::LogicalOr), 0),
        Op::GroupAll => (core(Op::LogicalAnd), 1),
        Op::GroupUMin => (library(OpenclStd100Op::u_min), ones),
        Op::GroupUMax => (library(OpenclStd100Op::u_max), 0),
        Op::GroupSMin => (library(OpenclStd100Op::s_min), ones >> 1),
        Op::GroupSMax => (library(OpenclStd100Op::s_max), ones ^ ones >> 1),
        Op::GroupFMin => (library(OpenclStd100Op::fmin), infinity),
        Op::GroupFMax => (library(OpenclStd100Op::fmax), infinity | ones ^ ones >> 1),
        _ => return None,
    };
    Some((operation?, identity))
}

impl Translator<'_> {
    fn shuffle(&mut self, value: Register, lane: Register) -> Register {
        let result = self.register();
        self.code.instructions.push(Instruction::Shuffle([result, value, lane]));
        result
    }

    fn lane(&mut self) -> Register {
        self.built_in(BuiltIn::SubgroupLocalInvocationId, 0)
    }

    /// The value of the lane `distance` lower, or `otherwise` where there is none.
    fn shift_up(
        &mut self,
        value: Register,
        distance: Register,
        otherwise: Register,
    ) -> Result<Register> {
        let lane = self.lane();
        let (source, is_first) = (
            self.op(Op::ISub, 32, &[lane, distance])?,
            self.op(Op::ULessThan, 32, &[lane, distance])?,
        );
        let taken = self.shuffle(value, source);
        self.op(Op::Select, 64, &[is_first, otherwise, taken])
    }

    fn collective(
        &mut self,
        inst: &Inst,
        (operation, identity): (Operation, u64),
        bits: u32,
    ) -> Result<Vec<Register>> {
        let (kind, operand) = match inst.args[1..] {
            [predicate] => (Some(GroupOperation::Reduce), predicate),
            [kind, operand, ..] => (GroupOperation::from_u32(kind), operand),
            [] => return Err("an operand is missing".into()),
        };
        let (identity, one, mut results) = (self.constant(identity), self.constant(1), Vec::new());
        for mut scan in self.value(operand)? {
            for step in 0..self.code.lanes.ilog2() {
                let distance = self.constant(1 << step);
                let earlier = self.shift_up(scan, distance, identity)?;
                scan = self.compute(
                    operation,
                    Widths { operand: bits, result: bits },
                    &[earlier, scan],
                );
            }
            results.push(match kind {
                Some(GroupOperation::InclusiveScan) => scan,
                Some(GroupOperation::ExclusiveScan) => self.shift_up(scan, one, identity)?,
                _ => {
                    let size = self.built_in(BuiltIn::SubgroupSize, 0);
                    let last = self.op(Op::ISub, 32, &[size, one])?;
                    self.shuffle(scan, last)
                }
            });
        }
        Ok(results)
    }

    /// Shuffles down or up over two values, as if they lay side by side.
    fn shuffle_pair(&mut self, inst: &Inst) -> Result<Vec<Register>> {
        let (low, high, distance) =
            (self.value(inst.args[0])?, self.value(inst.args[1])?, self.scalar(inst.args[2])?);
        let (lane, lanes) = (self.lane(), self.constant(self.code.lanes as u64));
        let source = if inst.op == Op::SubgroupShuffleDownINTEL {
            self.op(Op::IAdd, 32, &[lane, distance])?
        } else {
            let own = self.op(Op::IAdd, 32, &[lane, lanes])?;
            self.op(Op::ISub, 32, &[own, distance])?
        };
        let is_low = self.op(Op::ULessThan, 32, &[source, lanes])?;
        let choose = |(low, high)| {
            let candidates = [is_low, self.shuffle(low, source), self.shuffle(high, source)];
            self.op(Op::Select, 64, &candidates)
        };
        low.into_iter().zip(high).map(choose).collect()
    }

    /// A block read or write, in which a lane's components lie one sub-group apart.
    fn block_access(&mut self, inst: &Inst) -> Result<Vec<Register>> {
        let data = inst.args.get(1).copied();
        let (mut parts, lanes) = (
            self.parts(data.map_or(inst.ty, |data| self.module.type_of(data)))?,
            self.code.lanes as u32,
        );
        parts.iter_mut().for_each(|part| part.offset *= lanes);
        // As the hardware may, this drops an address's low bits, so that a misaligned block goes wrong.
        let storage = self.module.pointer(self.module.type_of(inst.args[0]));
        let is_local = matches!(storage, Some((StorageClass::Workgroup, _)));
        let alignment: u64 = if is_local || data.is_some() { 16 } else { 4 };
        let (given, mask) = (self.scalar(inst.args[0])?, self.constant(!(alignment - 1)));
        let (base, lane) = (self.op(Op::BitwiseAnd, 64, &[given, mask])?, self.lane());
        let address =
            self.advance(base, lane, 32, parts.first().copied().map_or(0, Part::bytes).into())?;
        let Some(data) = data else { return Ok(self.load(address, &parts)) };
        let values = self.value(data)?;
        self.store(address, &parts, &values);
        Ok(Vec::new())
    }

    /// `None` if the instruction is of another kind.
    pub fn group_instruction(&mut self, inst: &Inst) -> Result<Option<Vec<Register>>> {
        let in_subgroup =
            |this: &Self| match this.module.constant(inst.args[0])? == Scope::Subgroup as u32 {
                true => Ok(()),
                false => Err("only Subgroup scope is supported".to_owned()),
            };
        let (value, lane) = match inst.op {
            Op::SubgroupBlockReadINTEL | Op::SubgroupBlockWriteINTEL => {
                return self.block_access(inst).map(Some);
            }
            Op::SubgroupShuffleDownINTEL | Op::SubgroupShuffleUpINTEL => {
                return self.shuffle_pair(inst).map(Some);
            }
            Op::SubgroupShuffleINTEL | Op::SubgroupShuffleXorINTEL => (inst.args[0], inst.args[1]),
            Op::GroupBroadcast
            | Op::GroupNonUniformBroadcast
            | Op::GroupNonUniformShuffle
            | Op::GroupNonUniformShuffleXor => {
                in_subgroup(self).map(|()| (inst.args[1], inst.args[2]))?
            }
            op if combiner(op, 32).is_some() => {
                let bits = in_subgroup(self).and_then(|()| self.bits(inst.ty))?;
                return combiner(op, bits)
                    .map(|combiner| self.collective(inst, combiner, bits))
                    .transpose();
            }
            _ => return Ok(None),
        };
        let mut lane = self.scalar(lane)?;
        if matches!(inst.op, Op::SubgroupShuffleXorINTEL | Op::GroupNonUniformShuffleXor) {
            let own = self.lane();
            lane = self.op(Op::BitwiseXor, 32, &[own, lane])?;
        }
        Ok(Some(self.value(value)?.into_iter().map(|part| self.shuffle(part, lane)).collect()))
    }
}
