//! Lowers `SPV_INTEL_subgroup_matrix_multiply_accumulate`.

use rspirv::spirv::{Op, StorageClass};

use super::emit::Code;
use super::formats::{Accumulator, Format, Operand, unpack};
use super::module::{Id, Inst, Module};
use super::multiply::multiply;
use super::{MatrixUnit, Result};

const A_SIGNED: u32 = 0x1;
const B_SIGNED: u32 = 0x2;
const C_BF16: u32 = 0x4;
const RESULT_BF16: u32 = 0x8;

/// The operand bit that gives A each format; B's is the next higher one. The last three are not in
/// the Khronos specification: they are what makes Intel's compiler emit `hf8`, `bf8` and `e2m1`.
const FORMAT_BITS: [(u32, Format); 8] = [
    (0x10, Format::Int8),
    (0x40, Format::Int4),
    (0x100, Format::Tf32),
    (0x400, Format::F16),
    (0x1000, Format::Bf16),
    (0x4000, Format::E4M3),
    (0x1_0000, Format::E5M2),
    (0x4_0000, Format::E2M1),
];

pub fn lower(module: &mut Module, unit: &MatrixUnit) -> Result<()> {
    module.rewrite(
        |_| true,
        |code, _, inst| {
            let is_ours = inst.op == Op::SubgroupMatrixMultiplyAccumulateINTEL;
            if is_ours {
                call_helper(code, inst, unit)?;
            }
            Ok(is_ours)
        },
    )
}

fn formats(flags: u32, unit: &MatrixUnit) -> Result<(Format, Format)> {
    let format_bits = flags & !(A_SIGNED | B_SIGNED | C_BF16 | RESULT_BF16);
    let mut pairs = FORMAT_BITS.iter().flat_map(|a| FORMAT_BITS.iter().map(move |b| (a, b)));
    let is_fp8 = |format| matches!(format, Format::E4M3 | Format::E5M2);
    let (a, b) = pairs
        .find(|(a, b)| a.0 | b.0 << 1 == format_bits)
        .map(|(a, b)| (a.1, b.1))
        .filter(|&(a, b)| a == b || is_fp8(a) && is_fp8(b))
        .ok_or_else(|| format!("the operand bits {flags:#x} must give A and B one format"))?;
    unit.require(a)?;
    Ok((a, b))
}

fn expect_type(
    module: &Module,
    name: &str,
    value: Id,
    scalar: (bool, u32),
    count: u32,
) -> Result<()> {
    let (component, found) = module.components(module.type_of(value))?;
    if (module.scalar(component)?, found) == (scalar, count) {
        return Ok(());
    }
    let kind = if scalar.0 { "floats" } else { "integers" };
    Err(format!("each lane must pass {name} as {count} {}-bit {kind}", scalar.1))
}

fn call_helper(code: &mut Code, inst: &Inst, unit: &MatrixUnit) -> Result<()> {
    let (depth, flags) =
        (code.module.constant(inst.args[0])?, inst.args.get(4).copied().unwrap_or(0));
    let (a, b, c, lanes) = (inst.args[1], inst.args[2], inst.args[3], unit.lanes);
    let (a_format, b_format) = formats(flags, unit)?;
    let (_, rows) = code.module.components(inst.ty)?;
    let c_type = code.module.type_of(c);
    if ![1, 2, 4, 8].contains(&rows)
        || depth != a_format.depth()
        || code.module.components(c_type)?.1 != rows
    {
        return Err(format!(
            "the shape {rows}x{lanes}x{depth} is not supported: with {a_format:?}, K is {}, and M is 1, 2, 4 or 8 in C and the result",
            a_format.depth()
        ));
    }
    if a_format == Format::Tf32 {
        expect_type(code.module, "A", a, (true, 32), rows.div_ceil(2))?;
    } else {
        expect_type(code.module, "A", a, (false, 256 / lanes), rows)?;
    }
    expect_type(code.module, "B", b, (a_format == Format::Tf32, 32), 8)?;
    let input = Accumulator::of(code, c_type, flags & C_BF16 != 0, a_format, lanes)?;
    let output = Accumulator::of(code, inst.ty, flags & RESULT_BF16 != 0, a_format, lanes)?;

    let (a_unit, a_length) = code.module.components(code.module.type_of(a))?;
    code.call_by_reference(inst, &[flags], &[], &[a, b, c], |code, pointers| {
        let a = code.read_all(pointers[0], a_length);
        let a = unpack(code, &a, Operand(a_format, flags & A_SIGNED != 0));
        let mut sums = input.read(code, pointers[2], rows);
        // A component of A spans as many columns as the same bits of a column of B span rows.
        let b = code.cast(pointers[1], StorageClass::Function, a_unit);
        multiply(code, depth, lanes, &a, &mut sums, |code, turn| {
            let packed = code.read(b, turn);
            unpack(code, &[packed], Operand(b_format, flags & B_SIGNED != 0))
        });
        output.write(code, pointers[3], &sums);
        Ok(())
    })
}
