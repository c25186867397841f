//! Lowers `SPV_INTEL_2d_block_io`.
//!
//! Hardware gives wrong data in silence when a restriction of the extension is broken. Here the
//! instruction does nothing and sets a bit in a status word, whose address is a hidden last
//! parameter of every function that leads to one.

use std::collections::HashMap;

use rspirv::spirv::{BuiltIn, MemorySemantics, Op, Scope, StorageClass};

use super::Result;
use super::emit::Code;
use super::module::{Id, Inst, Module};

/// The sub-group size of every GPU that has these instructions.
pub const LANES: u32 = 16;

/// What each bit of the status word reports, lowest first.
const RULES: [&str; 6] = [
    "the base address must be aligned to 64 bytes",
    "the surface width must be 64 to 2^24 bytes, and a multiple of 4 and of the element size",
    "the surface height must be 1 to 2^24 rows",
    "the pitch must be a multiple of 16 bytes, and at least the surface width",
    "the x coordinate must be aligned to 4 bytes",
    "the sub-group must be full",
];

/// Says which rules a status word reports as broken.
pub fn broken_rules(status: u32) -> String {
    let broken =
        RULES.iter().enumerate().filter(|(bit, _)| status >> bit & 1 == 1).map(|(_, rule)| *rule);
    broken.collect::<Vec<_>>().join("; ")
}

pub fn is_block_io(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        Subgroup2DBlockLoadINTEL
            | Subgroup2DBlockLoadTransformINTEL
            | Subgroup2DBlockLoadTransposeINTEL
            | Subgroup2DBlockPrefetchINTEL
            | Subgroup2DBlockStoreINTEL
    )
}

pub fn lower(module: &mut Module) -> Result<()> {
    let statuses = add_status_parameters(module)?;
    module.rewrite(
        |function| statuses.contains_key(&function),
        |code, function, inst| {
            if inst.op == Op::FunctionCall && statuses.contains_key(&inst.args[0]) {
                inst.args.push(statuses[&function]);
            } else if is_block_io(inst.op) {
                call_helper(code, inst, statuses[&function])?;
            }
            Ok(is_block_io(inst.op))
        },
    )
}

fn add_status_parameters(module: &mut Module) -> Result<HashMap<Id, Id>> {
    let mut statuses = HashMap::new();
    for index in 0..module.functions.len() {
        let header = module.functions[index].header.clone();
        if module.reaches(header.id, is_block_io) {
            let word = module.int(32);
            let pointer = module.pointer_to(StorageClass::CrossWorkgroup, word);
            let signature = [&module.global(header.args[1])?.args[..], &[pointer]].concat();
            let status = module.fresh(pointer);
            module.functions[index].header.args[1] = module.intern(Op::TypeFunction, 0, &signature);
            module.functions[index].parameters.push(Inst::new(
                Op::FunctionParameter,
                pointer,
                status,
                &[],
            ));
            statuses.insert(header.id, status);
        }
    }
    Ok(statuses)
}

/// The constant operands of an instruction.
#[derive(Clone, Copy)]
struct Block {
    op: Op,
    element_size: u32,
    width: u32,
    height: u32,
    count: u32,
}

/// The run-time operands, as a helper's parameters.
struct Surface {
    base: Id,
    width: Id,
    height: Id,
    pitch: Id,
    x: Id,
    y: Id,
}

impl Surface {
    fn new(parameters: &[Id]) -> Self {
        let [base, width, height, pitch, x, y] = std::array::from_fn(|index| parameters[index]);
        Self { base, width, height, pitch, x, y }
    }
}

fn call_helper(code: &mut Code, inst: &Inst, status: Id) -> Result<()> {
    let constant = |index: usize| code.module.constant(inst.args[index]);
    let block = Block {
        op: inst.op,
        element_size: constant(0)?,
        width: constant(1)?,
        height: constant(2)?,
        count: constant(3)?,
    };
    block.check()?;
    let (private, operands) = match inst.op {
        Op::Subgroup2DBlockStoreINTEL => (Some(inst.args[4]), &inst.args[5..]),
        _ => (inst.args.get(9).copied(), &inst.args[4..]),
    };
    let mut arguments = vec![cast_pointer(code, operands[0], StorageClass::CrossWorkgroup, 8)?];
    let coordinate = code.split(operands[4])?;
    if coordinate.len() != 2 {
        return Err("the coordinate must be a vector of two integers".into());
    }
    arguments.extend(operands[1..4].iter().chain(&coordinate).map(|&value| code.resize(32, value)));
    arguments.push(status);
    let Some(private) = private else {
        return check_rules(code, block.element_size, &arguments).map(drop);
    };
    arguments.push(cast_pointer(
        code,
        private,
        StorageClass::Function,
        block.element_size * block.packed_rows() * 8,
    )?);
    let key = [inst.op as u32, block.element_size, block.width, block.height, block.count];
    code.call(&key, None, &arguments, |code, parameters| {
        let broken = check_rules(code, block.element_size, &parameters[..7])?;
        let is_valid = code.test(Op::IEqual, broken, 0);
        code.when(is_valid, |code| block.transfer(code, &Surface::new(parameters), parameters[7]));
        Ok(None)
    })?;
    Ok(())
}

fn cast_pointer(code: &mut Code, pointer: Id, storage: StorageClass, bits: u32) -> Result<Id> {
    if code.module.pointer(code.module.type_of(pointer)).is_none_or(|(found, _)| found != storage) {
        return Err(format!("expected a pointer to {storage:?} storage"));
    }
    let pointee = code.module.int(bits);
    Ok(code.cast(pointer, storage, pointee))
}

/// Takes a surface and the status pointer. Reports the broken [`RULES`], and gives their bits.
fn check_rules(code: &mut Code, element_size: u32, arguments: &[Id]) -> Result<Id> {
    let word = code.module.int(32);
    code.call(&[0, element_size], Some(word), arguments, |code, parameters| {
        let surface = Surface::new(parameters);
        let misaligned = |code: &mut Code, value, alignment: u32| {
            let excess = code.with(Op::BitwiseAnd, value, u64::from(alignment) - 1);
            code.test(Op::INotEqual, excess, 0)
        };
        let out_of_range = |code: &mut Code, value, least| {
            let above = code.with(Op::ISub, value, least);
            code.test(Op::UGreaterThan, above, (1 << 24) - least)
        };
        let wide = code.module.int(64);
        let address = code.op(Op::ConvertPtrToU, wide, &[surface.base]);
        let lanes = code.builtin(BuiltIn::SubgroupSize);
        let violations = [
            (0, misaligned(code, address, 64)),
            (1, out_of_range(code, surface.width, 64)),
            (1, misaligned(code, surface.width, element_size.max(4))),
            (2, out_of_range(code, surface.height, 1)),
            (3, misaligned(code, surface.pitch, 16)),
            (3, code.compare(Op::ULessThan, surface.pitch, surface.width)),
            (4, misaligned(code, surface.x, 4u32.div_ceil(element_size))),
            (5, code.test(Op::INotEqual, lanes, LANES.into())),
        ];
        let zero = code.module.word(0);
        let broken = violations.into_iter().fold(zero, |broken, (rule, violated)| {
            let bit = code.module.word(1 << rule);
            let bit = code.select(violated, bit, zero);
            code.binary(Op::BitwiseOr, broken, bit)
        });
        let any = code.test(Op::INotEqual, broken, 0);
        code.when(any, |code| {
            let (scope, relaxed) = (
                code.module.word(Scope::Device as u32),
                code.module.word(MemorySemantics::RELAXED.bits()),
            );
            code.op(Op::AtomicOr, word, &[parameters[6], scope, relaxed, broken]);
        });
        Ok(Some(broken))
    })
}

impl Block {
    fn check(self) -> Result<()> {
        let Self { op, element_size, width, height, count } = self;
        let most_rows = if op == Op::Subgroup2DBlockStoreINTEL { 8 } else { 32 };
        let row_bytes = element_size.saturating_mul(width);
        let rule = if ![1, 2, 4, 8].contains(&element_size) {
            "elements must be 1, 2, 4 or 8 bytes"
        } else if row_bytes % 4 != 0 || !(4..=64).contains(&row_bytes.saturating_mul(count)) {
            "a block's width must be a multiple of 4 bytes, and all blocks together at most 64 bytes wide"
        } else if !(1..=most_rows).contains(&height) {
            "a block may have 32 rows for a load or prefetch, and 8 for a store"
        } else if op == Op::Subgroup2DBlockLoadTransformINTEL && element_size > 2 {
            "only 8- and 16-bit elements can be transformed"
        } else if op == Op::Subgroup2DBlockLoadTransposeINTEL && element_size < 4 {
            "only 32- and 64-bit elements can be transposed"
        } else if count > 1
            && matches!(op, Op::Subgroup2DBlockLoadTransposeINTEL | Op::Subgroup2DBlockStoreINTEL)
        {
            "a transposing load or a store moves one block"
        } else {
            return Ok(());
        };
        Err(format!("{count} x {height} rows x {width} elements of {element_size} bytes: {rule}"))
    }

    /// Rows that one value of a lane combines.
    fn packed_rows(self) -> u32 {
        if self.op == Op::Subgroup2DBlockLoadTransformINTEL { 4 / self.element_size } else { 1 }
    }

    /// Moves each of this lane's values between the surface and `private`.
    fn transfer(self, code: &mut Code, surface: &Surface, private: Id) {
        let is_transposed = self.op == Op::Subgroup2DBlockLoadTransposeINTEL;
        // The block as the lanes see it: after the transform or transposition, and padded.
        let (rows, columns) = match is_transposed {
            true => (self.width, self.height.next_power_of_two()),
            false => (self.height.div_ceil(self.packed_rows()), self.width.next_power_of_two()),
        };
        let (values, adjacent) =
            ((rows * columns).div_ceil(LANES), u64::from(columns.div_ceil(LANES)));
        let lane = code.builtin(BuiltIn::SubgroupLocalInvocationId);
        let lane_start = code.with(Op::IMul, lane, adjacent);
        code.repeat(values * self.count, &mut [], |code, index, _| {
            let (block, value) = (
                code.with(Op::UDiv, index, values.into()),
                code.with(Op::UMod, index, values.into()),
            );
            // In row-major order, the lanes take `adjacent` values each, turn after turn.
            let (turn, within) =
                (code.with(Op::UDiv, value, adjacent), code.with(Op::UMod, value, adjacent));
            let across = code.binary(Op::IAdd, lane_start, within);
            let mut row = code.with(Op::IMul, turn, LANES.div_ceil(columns).into());
            let mut column = across;
            if columns < LANES {
                let below = code.with(Op::UDiv, across, columns.into());
                (row, column) = (
                    code.binary(Op::IAdd, row, below),
                    code.with(Op::UMod, across, columns.into()),
                );
            }
            if is_transposed {
                (row, column) = (column, row);
            }
            let slot = code.offset(private, index);
            if self.op == Op::Subgroup2DBlockStoreINTEL {
                self.store(code, surface, [block, row, column], slot);
            } else {
                self.load(code, surface, [block, row, column], slot);
            }
        });
    }

    fn store(self, code: &mut Code, surface: &Surface, position: [Id; 3], slot: Id) {
        let (inside, address) = self.locate(code, surface, position);
        let element = code.module.int(self.element_size * 8);
        let value = code.op(Op::Load, element, &[slot]);
        code.when(inside, |code| code.statement(Op::Store, &[address, value]));
    }

    fn load(self, code: &mut Code, surface: &Surface, [block, row, column]: [Id; 3], slot: Id) {
        let (bits, packed) = (self.element_size * 8, self.packed_rows());
        let (element, whole) = (code.module.int(bits), code.module.int(bits * packed));
        let (zero, first_row) =
            (code.module.literal(whole, 0), code.with(Op::IMul, row, packed.into()));
        let value = (0..packed).fold(zero, |value, part| {
            let row = code.with(Op::IAdd, first_row, part.into());
            let (inside, address) = self.locate(code, surface, [block, row, column]);
            let read = code.op(Op::Load, element, &[address]);
            let read = code.resize(bits * packed, read);
            let read = code.select(inside, read, zero);
            let placed = code.with(Op::ShiftLeftLogical, read, (part * bits).into());
            code.binary(Op::BitwiseOr, value, placed)
        });
        code.statement(Op::Store, &[slot, value]);
    }

    /// Whether an element is in both the block and the surface, and its address. An element that is
    /// not gets the surface's base, which can always be read.
    fn locate(self, code: &mut Code, surface: &Surface, [block, row, column]: [Id; 3]) -> (Id, Id) {
        let block_start = code.with(Op::IMul, block, self.width.into());
        let block_start = code.binary(Op::IAdd, surface.x, block_start);
        let (x, y) =
            (code.binary(Op::IAdd, block_start, column), code.binary(Op::IAdd, surface.y, row));
        let surface_columns = code.with(Op::UDiv, surface.width, self.element_size.into());
        // Unsigned comparisons also catch negative coordinates.
        let mut inside = code.compare(Op::ULessThan, x, surface_columns);
        for bound in [
            code.compare(Op::ULessThan, y, surface.height),
            code.test(Op::ULessThan, row, self.height.into()),
            code.test(Op::ULessThan, column, self.width.into()),
        ] {
            inside = code.binary(Op::LogicalAnd, inside, bound);
        }
        let [x, y, pitch] = [x, y, surface.pitch].map(|value| code.resize(64, value));
        let (across, down) =
            (code.with(Op::IMul, x, self.element_size.into()), code.binary(Op::IMul, y, pitch));
        let offset = code.binary(Op::IAdd, across, down);
        let zero = code.module.literal(code.module.type_of(offset), 0);
        let offset = code.select(inside, offset, zero);
        let (byte, element) =
            (code.offset(surface.base, offset), code.module.int(self.element_size * 8));
        (inside, code.cast(byte, StorageClass::CrossWorkgroup, element))
    }
}
