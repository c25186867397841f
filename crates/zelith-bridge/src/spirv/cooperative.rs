//! Lowers `SPV_KHR_cooperative_matrix`.
//!
//! A matrix becomes a vector or array in each lane: element `e` of lane `l` is element
//! `e * lanes + l` of the matrix in row-major order. The new type keeps the old one's id, so phis,
//! variables, loads, stores and access chains need no change.

use std::collections::HashMap;

use rspirv::spirv::{
    BuiltIn, Capability, CooperativeMatrixLayout, CooperativeMatrixOperands, Op, Scope,
};

use super::emit::Code;
use super::formats::{Accumulator, Format, Operand, unpack};
use super::module::{Id, Inst, Module};
use super::multiply::multiply;
use super::{MatrixUnit, Result, fragments};

const A_SIGNED: u32 = CooperativeMatrixOperands::MATRIX_A_SIGNED_COMPONENTS_KHR.bits();
const B_SIGNED: u32 = CooperativeMatrixOperands::MATRIX_B_SIGNED_COMPONENTS_KHR.bits();
const SATURATING: u32 = CooperativeMatrixOperands::SATURATING_ACCUMULATION_KHR.bits();
// These four come with SPV_INTEL_joint_matrix.
const OPERANDS_TF32: u32 = 0x20;
pub const OPERANDS_BF16: u32 = 0x40;
const C_BF16: u32 = 0x80;
const RESULT_BF16: u32 = 0x100;

const ROW_MAJOR: u32 = CooperativeMatrixLayout::RowMajorKHR as u32;
const COLUMN_MAJOR: u32 = CooperativeMatrixLayout::ColumnMajorKHR as u32;
const PACKED: u32 = 2;

#[derive(Clone, Copy)]
struct Matrix {
    component: Id,
    rows: u32,
    columns: u32,
    /// 0 for A, 1 for B, 2 for an accumulator.
    role: u32,
}

struct Lowering<'a> {
    matrices: HashMap<Id, Matrix>,
    unit: &'a MatrixUnit,
    /// Lanes that hold distinct elements. No matrix is narrower than this, so in a sub-group of 32
    /// the upper half repeats the lower.
    lanes: u32,
}

/// Checks every product against `unit`; unless `keep` is set, also replaces the matrices.
pub fn lower(module: &mut Module, unit: &MatrixUnit, keep: bool) -> Result<()> {
    let mut lowering = Lowering { matrices: HashMap::new(), unit, lanes: unit.lanes.min(16) };
    for inst in module.globals.iter().filter(|inst| inst.op == Op::TypeCooperativeMatrixKHR) {
        lowering.matrices.insert(inst.id, lowering.read_type(module, inst)?);
    }
    if lowering.matrices.is_empty() {
        return Ok(());
    }
    if keep {
        let mut code = module.functions.iter().flat_map(|function| &function.body);
        return code.try_for_each(|inst| match inst.op {
            Op::CooperativeMatrixMulAddKHR => lowering.check_product(module, inst).map(drop),
            _ => Ok(()),
        });
    }
    lowering.replace_types(module);
    module.rewrite(|_| true, |code, _, inst| lowering.replace(code, inst))?;
    module.merge_equal_types();
    Ok(())
}

impl Lowering<'_> {
    fn read_type(&self, module: &Module, inst: &Inst) -> Result<Matrix> {
        let constant = |index: usize| module.constant(inst.args[index]);
        let (rows, columns) = (constant(2)?, constant(3)?);
        if constant(1)? != Scope::Subgroup as u32 {
            return Err("a cooperative matrix must have Subgroup scope".into());
        }
        if !(1..=64).contains(&rows)
            || ![8, 16, 32, 64].contains(&columns)
            || rows * columns % self.lanes != 0
        {
            return Err(format!("a cooperative matrix of {rows}x{columns} is not supported"));
        }
        Ok(Matrix { component: inst.args[0], rows, columns, role: constant(4)? })
    }

    fn length(&self, matrix: Matrix) -> u32 {
        matrix.rows * matrix.columns / self.lanes
    }

    fn matrix(&self, ty: Id) -> Result<Matrix> {
        self.matrices
            .get(&ty)
            .copied()
            .ok_or_else(|| "an operand is not a cooperative matrix".into())
    }

    /// Whether `ty` is a matrix whose elements kernels know by number, as on the cuda engine.
    fn is_fragment(&self, ty: Id) -> bool {
        !self.unit.is_intel && self.matrices.get(&ty).is_some_and(|matrix| matrix.role != 1)
    }

    /// The same for a right operand, which kernels only build.
    fn is_right_fragment(&self, ty: Id) -> bool {
        !self.unit.is_intel && self.matrices.get(&ty).is_some_and(|matrix| matrix.role == 1)
    }

    fn replace_types(&self, module: &mut Module) {
        module.require(Capability::Vector16);
        for mut inst in std::mem::take(&mut module.globals) {
            if let Some(&matrix) = self.matrices.get(&inst.id) {
                let length = self.length(matrix);
                inst = if [2, 4, 8, 16].contains(&length) {
                    Inst::new(Op::TypeVector, 0, inst.id, &[matrix.component, length])
                } else {
                    let word = module.type_of(inst.args[2]);
                    let constant = module.fresh(word);
                    module.globals.push(Inst::new(Op::Constant, word, constant, &[length]));
                    Inst::new(Op::TypeArray, 0, inst.id, &[matrix.component, constant])
                };
            }
            self.spread_fill(&mut inst);
            module.globals.push(inst);
        }
        module.reindex();
    }

    /// A matrix is constructed from one scalar, which fills it.
    fn spread_fill(&self, inst: &mut Inst) {
        if let (Op::ConstantComposite | Op::CompositeConstruct, &[scalar]) =
            (inst.op, &inst.args[..])
            && let Some(&matrix) = self.matrices.get(&inst.ty)
        {
            inst.args = vec![scalar; self.length(matrix) as usize];
        }
    }

    fn replace(&self, code: &mut Code, inst: &mut Inst) -> Result<bool> {
        use Op::*;
        let result = match inst.op {
            CooperativeMatrixLoadKHR => {
                return self.transfer(code, inst, inst.ty, None).map(|()| true);
            }
            CooperativeMatrixStoreKHR => {
                let object = inst.args.remove(1);
                return self
                    .transfer(code, inst, code.module.type_of(object), Some(object))
                    .map(|()| true);
            }
            CooperativeMatrixMulAddKHR => return self.product(code, inst).map(|()| true),
            CooperativeMatrixLengthKHR => {
                code.module.literal(inst.ty, self.length(self.matrix(inst.args[0])?).into())
            }
            CompositeExtract if self.is_fragment(code.module.type_of(inst.args[0])) => {
                fragments::extract(code, inst)?
            }
            CompositeInsert if self.is_fragment(inst.ty) => fragments::insert(code, inst)?,
            CompositeInsert if self.is_right_fragment(inst.ty) => {
                fragments::insert_right(code, inst)?
            }
            FAdd | FSub | FMul | FDiv | IAdd | ISub | IMul | SDiv | UDiv | FNegate | SNegate
            | MatrixTimesScalar | FConvert | SConvert | UConvert | ConvertFToS | ConvertFToU
            | ConvertSToF | ConvertUToF | Bitcast
                if self.matrices.contains_key(&inst.ty) =>
            {
                self.elementwise(code, inst)?
            }
            _ => {
                self.spread_fill(inst);
                return Ok(false);
            }
        };
        code.stand_in(inst, result);
        Ok(true)
    }

    fn elementwise(&self, code: &mut Code, inst: &Inst) -> Result<Id> {
        let matrix = self.matrix(inst.ty)?;
        let op = match inst.op {
            Op::MatrixTimesScalar if code.module.scalar(matrix.component)?.0 => Op::FMul,
            Op::MatrixTimesScalar => Op::IMul,
            op => op,
        };
        let operands =
            inst.args.iter().map(|&operand| code.split(operand)).collect::<Result<Vec<_>>>()?;
        let elements: Vec<Id> = (0..self.length(matrix) as usize)
            .map(|index| {
                let args: Vec<Id> =
                    operands.iter().map(|parts| parts[index % parts.len()]).collect();
                code.op(op, matrix.component, &args)
            })
            .collect();
        Ok(code.join(inst.ty, &elements))
    }

    /// Stores `object`, or loads where there is none. The operands are pointer, layout and stride.
    fn transfer(&self, code: &mut Code, inst: &Inst, ty: Id, object: Option<Id>) -> Result<()> {
        let &[pointer, layout, stride, ..] = &inst.args[..] else {
            return Err("the stride is missing".into());
        };
        let (matrix, layout) = (self.matrix(ty)?, code.module.constant(layout)?);
        if ![ROW_MAJOR, COLUMN_MAJOR, PACKED].contains(&layout) {
            return Err(format!("layout {layout} is not supported"));
        }
        let (storage, pointee) =
            code.module.pointer(code.module.type_of(pointer)).ok_or("expected a pointer")?;
        let (pointee_size, component_size) =
            (code.module.size_of(pointee)?, code.module.size_of(matrix.component)?);
        code.call_by_reference(
            inst,
            &[layout],
            &[pointer, stride],
            object.as_slice(),
            |code, parameters| {
                let (memory, private) =
                    (code.cast(parameters[0], storage, matrix.component), parameters[2]);
                // The stride counts what the pointer points to, which need not be the component type.
                let stride = code.resize(64, parameters[1]);
                let stride = code.with(Op::IMul, stride, pointee_size);
                let stride = code.with(Op::UDiv, stride, component_size);
                let lane = code.builtin(BuiltIn::SubgroupLocalInvocationId);
                let lane = code.with(Op::UMod, lane, self.lanes.into());
                code.repeat(self.length(matrix), &mut [], |code, element, _| {
                    let first = code.with(Op::IMul, element, self.lanes.into());
                    let position = code.binary(Op::IAdd, first, lane);
                    let index = locate(
                        code,
                        position,
                        matrix.columns,
                        layout,
                        stride,
                        4 / component_size.clamp(1, 4),
                    );
                    let (from, to) = if object.is_some() {
                        ((private, element), (memory, index))
                    } else {
                        ((memory, index), (private, element))
                    };
                    let value = code.read(from.0, from.1);
                    code.write(to.0, to.1, value);
                });
                Ok(())
            },
        )
    }

    /// Gives the operands' format and K.
    fn check_product(&self, module: &Module, inst: &Inst) -> Result<(Format, u32)> {
        let flags = inst.args.get(3).copied().unwrap_or(0);
        let operand = |index: usize| self.matrix(module.type_of(inst.args[index]));
        let (a, b, c, result) = (operand(0)?, operand(1)?, operand(2)?, self.matrix(inst.ty)?);
        let shape @ (m, n, k) = (a.rows, b.columns, a.columns);
        let is_accumulator =
            |matrix: Matrix| (matrix.rows, matrix.columns, matrix.role) == (m, n, 2);
        if (a.role, b.role, b.rows, b.component) != (0, 1, k, a.component)
            || !is_accumulator(c)
            || !is_accumulator(result)
        {
            return Err("the shapes, uses or types of the matrices do not fit each other".into());
        }
        let format = match (
            module.scalar(a.component)?,
            flags & (OPERANDS_TF32 | OPERANDS_BF16 | SATURATING),
        ) {
            ((true, 16), 0) => Format::F16,
            ((false, 8), 0) => Format::Int8,
            ((false, 16), OPERANDS_BF16) => Format::Bf16,
            ((true, 32), OPERANDS_TF32) => Format::Tf32,
            _ => {
                return Err(format!(
                    "no matrix product has this component type with operand bits {flags:#x}"
                ));
            }
        };
        self.unit.require(format)?;
        let is_instruction = self.unit.is_intel && m <= 8 && (n, k) == (self.lanes, format.depth());
        let is_listed = self.unit.larger_shapes.contains(&shape)
            && (format.bits() == 16 || !self.unit.is_intel);
        if is_instruction || is_listed {
            Ok((format, k))
        } else {
            Err(format!("the shape {m}x{n}x{k} is not supported with {format:?}"))
        }
    }

    fn product(&self, code: &mut Code, inst: &Inst) -> Result<()> {
        let (format, depth) = self.check_product(code.module, inst)?;
        let (flags, lanes) = (inst.args.get(3).copied().unwrap_or(0), self.lanes);
        let input = Accumulator::of(
            code,
            code.module.type_of(inst.args[2]),
            flags & C_BF16 != 0,
            format,
            lanes,
        )?;
        let output = Accumulator::of(code, inst.ty, flags & RESULT_BF16 != 0, format, lanes)?;
        let result = self.matrix(inst.ty)?;
        let columns = result.columns / lanes;
        code.call_by_reference(inst, &[flags], &[], &inst.args[..3], |code, pointers| {
            let a = code.read_all(pointers[0], result.rows * depth / lanes);
            let a = unpack(code, &a, Operand(format, flags & A_SIGNED != 0));
            let mut sums = input.read(code, pointers[2], self.length(result));
            multiply(code, depth, lanes, &a, &mut sums, |code, turn| {
                // Lane `turn` holds every column of A that is `turn` plus a multiple of `lanes`.
                let start = code.with(Op::IMul, turn, columns.into());
                let mut b = Vec::new();
                for row in (0..depth).step_by(lanes as usize) {
                    let index = code.with(Op::IAdd, start, (row * columns).into());
                    let row = code.offset(pointers[1], index);
                    b.extend(code.read_all(row, columns));
                }
                unpack(code, &b, Operand(format, flags & B_SIGNED != 0))
            });
            output.write(code, pointers[3], &sums);
            Ok(())
        })
    }
}

/// The index in memory of the element at `position` in row-major order. The packed layout puts
/// `packed` rows side by side in a word.
fn locate(code: &mut Code, position: Id, columns: u32, layout: u32, stride: Id, packed: u64) -> Id {
    let (row, column) = (
        code.with(Op::UDiv, position, columns.into()),
        code.with(Op::UMod, position, columns.into()),
    );
    let (major, minor) = match layout {
        ROW_MAJOR => (row, column),
        COLUMN_MAJOR => (column, row),
        _ => {
            let (word, within) =
                (code.with(Op::IMul, column, packed), code.with(Op::UMod, row, packed));
            (code.with(Op::UDiv, row, packed), code.binary(Op::IAdd, word, within))
        }
    };
    let (major, minor) = (code.resize(64, major), code.resize(64, minor));
    let line = code.binary(Op::IMul, major, stride);
    code.binary(Op::IAdd, line, minor)
}
