//! Arithmetic, conversions and composites. Taking values apart and putting them together only
//! rearranges lists of registers.

use std::ops::Range;

use rspirv::spirv::{Decoration, FPRoundingMode, Op, OpenclStd100Op};
use zelith_lanes::{Operation, Register, Widths};

use super::translator::{Translator, operation};
use crate::spirv::Result;
use crate::spirv::module::{Id, Inst};

fn library(function: OpenclStd100Op, bits: u32) -> Result<Operation> {
    Operation::of_library(function, bits).ok_or_else(|| format!("{function:?} is not supported"))
}

impl Translator<'_> {
    /// Which of a composite's scalars the member at `path` has.
    fn span(&self, mut ty: Id, path: &[u32]) -> Result<Range<usize>> {
        let mut start = 0;
        for &index in path {
            let (component, count) = self.module.components(ty)?;
            if index < count && component != ty {
                ty = component;
                start += index as usize * self.parts(ty)?.len();
            } else {
                let members = &self.module.global(ty)?.args;
                ty = *members.get(index as usize).ok_or("there is no such member")?;
                start += members[..index as usize]
                    .iter()
                    .map(|&member| Ok(self.parts(member)?.len()))
                    .sum::<Result<usize>>()?;
            }
        }
        Ok(start..start + self.parts(ty)?.len())
    }

    /// Applies an operation to each component; a scalar operand serves them all.
    fn each(
        &mut self,
        operation: Operation,
        widths: Widths,
        operands: &[Vec<Register>],
    ) -> Vec<Register> {
        let count = operands.iter().map(Vec::len).max().unwrap_or(0);
        let component = |index: usize| {
            let scalars: Vec<Register> =
                operands.iter().map(|operand| operand[index % operand.len()]).collect();
            self.compute(operation, widths, &scalars)
        };
        (0..count).map(component).collect()
    }

    fn fold(&mut self, op: Op, bits: u32, values: &[Register]) -> Result<Vec<Register>> {
        values[1..]
            .iter()
            .try_fold(values[0], |total, &value| self.op(op, bits, &[total, value]))
            .map(|total| vec![total])
    }

    /// Cuts scalars into narrower ones, or joins them into wider ones, lowest bits first.
    fn bitcast(&mut self, values: Vec<Register>, from: u32, to: u32) -> Result<Vec<Register>> {
        let mut results = Vec::new();
        if from == to {
            return Ok(values);
        }
        for group in values.chunks(to.div_ceil(from) as usize) {
            let mut pieces = Vec::new();
            for (index, shift) in (0..from.max(to)).step_by(from.min(to) as usize).enumerate() {
                let (op, shift) = (
                    if from > to { Op::ShiftRightLogical } else { Op::ShiftLeftLogical },
                    self.constant(shift.into()),
                );
                pieces.push(self.compute(
                    operation(op, 64)?,
                    Widths { operand: 64, result: to },
                    &[group[index % group.len()], shift],
                ));
            }
            results.extend(if from > to { pieces } else { self.fold(Op::BitwiseOr, to, &pieces)? });
        }
        Ok(results)
    }

    /// For each component of a vector, whether `index` names it.
    fn is_chosen(&mut self, count: usize, index: Id) -> Result<Vec<Register>> {
        let (index, positions) = (
            self.value(index)?,
            (0..count).map(|position| self.constant(position as u64)).collect(),
        );
        Ok(self.each(
            operation(Op::IEqual, 64)?,
            Widths { operand: 64, result: 1 },
            &[index, positions],
        ))
    }

    /// The dot product of vectors of 8-bit integers, which may be packed in a word.
    fn integer_dot(&mut self, inst: &Inst) -> Result<Vec<Register>> {
        let (bits, mut operands) = (self.bits(inst.ty)?, Vec::new());
        for (&operand, is_signed) in
            inst.args.iter().zip([inst.op != Op::UDot, inst.op == Op::SDot])
        {
            let (values, width) = (self.value(operand)?, self.bits_of(operand)?);
            let narrow = if values.len() == 1 { 8 } else { width };
            let values = self.bitcast(values, width, narrow)?;
            let extend = operation(if is_signed { Op::SConvert } else { Op::UConvert }, narrow)?;
            operands.push(self.each(extend, Widths { operand: narrow, result: bits }, &[values]));
        }
        let products = self.each(
            operation(Op::IMul, bits)?,
            Widths { operand: bits, result: bits },
            &operands,
        );
        self.fold(Op::IAdd, bits, &products)
    }

    fn componentwise(
        &mut self,
        inst: &Inst,
        ids: &[Id],
        choose: impl FnOnce(u32) -> Result<Operation>,
    ) -> Result<Vec<Register>> {
        let bits = self.bits_of(*ids.first().ok_or("it is not supported")?);
        let mut operation = choose(bits.clone().unwrap_or(0))?;
        // A selection moves scalars of any widths unchanged.
        let widths = Widths {
            operand: bits?,
            result: if inst.op == Op::Select { 64 } else { self.bits(inst.ty)? },
        };
        let mut operands = ids.iter().map(|&id| self.value(id)).collect::<Result<Vec<_>>>()?;
        if matches!(inst.op, Op::SConvert | Op::UConvert)
            && self.module.decoration(inst.id, Decoration::SaturatedConversion).is_some()
        {
            operation = Operation::saturating(inst.op == Op::SConvert);
        }
        let may_round = matches!(
            inst.op,
            Op::ConvertFToS | Op::ConvertFToU | Op::ConvertSToF | Op::ConvertUToF | Op::FConvert
        );
        if may_round
            && let Some(&[mode]) = self.module.decoration(inst.id, Decoration::FPRoundingMode)
        {
            let whole = match (
                FPRoundingMode::from_u32(mode),
                matches!(inst.op, Op::ConvertFToS | Op::ConvertFToU),
            ) {
                (Some(FPRoundingMode::RTE), true) => Some(OpenclStd100Op::rint),
                (Some(FPRoundingMode::RTP), true) => Some(OpenclStd100Op::ceil),
                (Some(FPRoundingMode::RTN), true) => Some(OpenclStd100Op::floor),
                (Some(FPRoundingMode::RTZ), true) | (Some(FPRoundingMode::RTE), false) => None,
                (_, false) if widths.operand < 64 || inst.op == Op::FConvert => {
                    let exact = self.each(operation, Widths { result: 64, ..widths }, &operands);
                    let both = [
                        self.each(operation, widths, &operands),
                        exact,
                        vec![self.constant(mode.into())],
                    ];
                    return Ok(self.each(
                        Operation::redirecting(),
                        Widths { operand: widths.result, ..widths },
                        &both,
                    ));
                }
                _ => return Err("a 64-bit integer can only be rounded to nearest".into()),
            };
            if let Some(function) = whole {
                operands = vec![self.each(
                    library(function, widths.operand)?,
                    Widths { result: widths.operand, ..widths },
                    &operands,
                )];
            }
        }
        Ok(self.each(operation, widths, &operands))
    }

    pub fn arithmetic(&mut self, inst: &Inst) -> Result<Vec<Register>> {
        use OpenclStd100Op as F;
        let args = &inst.args;
        match inst.op {
            Op::Undef => Ok(vec![self.constant(0); self.parts(inst.ty)?.len()]),
            Op::CopyObject | Op::PtrCastToGeneric | Op::GenericCastToPtr | Op::ExpectKHR => {
                self.value(args[0])
            }
            Op::CompositeConstruct => self.concatenate(args),
            Op::CompositeExtract => Ok(self.value(args[0])?
                [self.span(self.module.type_of(args[0]), &args[1..])?]
            .to_vec()),
            Op::CompositeInsert => {
                let mut whole = self.value(args[1])?;
                whole.splice(self.span(inst.ty, &args[2..])?, self.value(args[0])?);
                Ok(whole)
            }
            Op::VectorShuffle => {
                let both = self.concatenate(&args[..2])?;
                Ok(args[2..]
                    .iter()
                    .map(|&index| both.get(index as usize).copied().unwrap_or(both[0]))
                    .collect())
            }
            Op::VectorExtractDynamic => {
                let values = self.value(args[0])?;
                let mut candidates =
                    self.is_chosen(values.len(), args[1])?.into_iter().zip(&values);
                Ok(vec![candidates.try_fold(values[0], |found, (chosen, &value)| {
                    self.op(Op::Select, 64, &[chosen, value, found])
                })?])
            }
            Op::VectorInsertDynamic => {
                let values = self.value(args[0])?;
                let operands =
                    [self.is_chosen(values.len(), args[2])?, self.value(args[1])?, values];
                Ok(self.each(
                    operation(Op::Select, 64)?,
                    Widths { operand: 64, result: 64 },
                    &operands,
                ))
            }
            Op::Bitcast => {
                let values = self.value(args[0])?;
                self.bitcast(values, self.bits_of(args[0])?, self.bits(inst.ty)?)
            }
            Op::Any | Op::All => {
                let values = self.value(args[0])?;
                self.fold(
                    if inst.op == Op::Any { Op::LogicalOr } else { Op::LogicalAnd },
                    1,
                    &values,
                )
            }
            Op::Dot => {
                let products = self.componentwise(inst, args, |bits| operation(Op::FMul, bits))?;
                self.fold(Op::FAdd, self.bits(inst.ty)?, &products)
            }
            Op::SDot | Op::UDot | Op::SUDot => self.integer_dot(inst),
            Op::ExtInst => match F::from_u32(args[1]).ok_or("only OpenCL.std is supported")? {
                F::vloadn | F::vload_half | F::vload_halfn => self.vector_access(inst, false),
                F::vstoren | F::vstore_half | F::vstore_halfn => self.vector_access(inst, true),
                function @ (F::sincos | F::modf) if args.len() == 4 => {
                    let other = if function == F::sincos { F::cos } else { F::trunc };
                    let (second, pointer) = (
                        self.componentwise(inst, &args[2..3], |bits| library(other, bits))?,
                        self.scalar(args[3])?,
                    );
                    self.store(pointer, &self.parts(inst.ty)?, &second);
                    self.componentwise(inst, &args[2..3], |bits| library(function, bits))
                }
                F::prefetch => Ok(Vec::new()),
                function => self.componentwise(inst, &args[2..], |bits| library(function, bits)),
            },
            op => self.componentwise(inst, args, |bits| operation(op, bits)),
        }
    }
}
