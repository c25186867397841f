//! Loads and stores, each as wide as its alignment allows.

use super::Result;
use super::body::{Body, Translated, done, only};
use super::code::{Code, List, Origin, Value};
use super::module::Instruction;
use super::types::{Scalar, Space, Unit, vector_units};
use rspirv::spirv::{MemoryAccess, Op};

const WIDEST_ACCESS: usize = 16;
/// A longer copy, or one of unknown length, becomes a loop.
const UNROLLED_COPY_BYTES: i64 = 512;

enum Base {
    Pointer(Value),
    Symbol(String),
}

/// Something to load from or store to.
pub struct Place {
    base: Base,
    space: Space,
    alignment: usize,
    volatile: bool,
}

impl Place {
    pub fn new(pointer: Value, space: Space, alignment: usize) -> Self {
        Self { base: Base::Pointer(pointer), space, alignment, volatile: false }
    }

    pub fn parameter(name: &str, alignment: usize) -> Self {
        Self {
            base: Base::Symbol(name.to_owned()),
            space: Space::Parameter,
            alignment,
            volatile: false,
        }
    }

    fn origin(&self, code: &Code) -> Origin {
        match self.base {
            Base::Pointer(pointer) => code.origin(pointer),
            Base::Symbol(_) => Origin::Unknown,
        }
    }

    fn address(&self, code: &Code, offset: usize) -> String {
        match self.base {
            Base::Pointer(pointer) => code.address(pointer, offset),
            Base::Symbol(ref name) => format!("[{name}+{offset}]"),
        }
    }

    fn alignment_at(&self, offset: usize) -> usize {
        1 << (offset | self.alignment | WIDEST_ACCESS).trailing_zeros()
    }

    /// The qualifiers of an access to `count` registers of type `ty`.
    fn qualifiers(&self, loads: bool, ty: Scalar, count: usize) -> String {
        let volatile = self.volatile && self.space != Space::Local;
        let read_only = matches!(self.base, Base::Pointer(pointer) if pointer.read_only && self.space == Space::Global);
        let vector = if count > 1 { format!(".v{count}") } else { String::new() };
        let (before, after) = if volatile {
            (".volatile", "")
        } else {
            ("", if loads && read_only { ".nc" } else { "" })
        };
        format!("{before}{}{after}{vector}.b{}", self.space.suffix(), ty.bits())
    }

    /// How many of `units` one instruction can move: 0 if even the first is not aligned.
    fn run_length(&self, units: &[Unit]) -> usize {
        let (start, bytes) = (units[0].offset, units[0].ty.bytes());
        let adjoins =
            |(i, unit): (usize, &Unit)| unit.ty == units[0].ty && unit.offset == start + i * bytes;
        let fits = |&count: &usize| {
            count * bytes <= self.alignment_at(start)
                && units.get(..count).is_some_and(|run| run.iter().enumerate().all(adjoins))
        };
        [4, 2, 1].into_iter().find(fits).unwrap_or(0)
    }
}

impl Code {
    /// The operand for the memory `offset` bytes past `pointer`.
    pub fn address(&self, pointer: Value, offset: usize) -> String {
        let (base, constant) = self.base_and_offset(pointer);
        // The hardware's offset field has 24 bits.
        match constant.checked_add(offset as i64).filter(|total| total.unsigned_abs() < 1 << 23) {
            Some(total) => format!("[{base}+{total}]"),
            None => format!("[{pointer}+{offset}]"),
        }
    }
}

/// A unit as the narrower units that its address is aligned for.
fn pieces(place: &Place, unit: &Unit) -> Vec<Unit> {
    let ty = Scalar::integer(place.alignment_at(unit.offset));
    let offsets = (unit.offset..unit.offset + unit.ty.bytes()).step_by(ty.bytes());
    offsets.map(|offset| Unit { offset, ty, lane: ty }).collect()
}

/// The type in which memory holds `ty`.
fn in_memory(ty: Scalar) -> Scalar {
    if ty == Scalar::Bool { Scalar::I8 } else { ty }
}

impl Body<'_> {
    pub fn memory(&mut self, instruction: &Instruction<'_>) -> Translated {
        let types = &self.module.types;
        match instruction.op {
            Op::Variable => {
                let ty = types.pointer(instruction.ty)?.1;
                Ok(Some(vec![match instruction.operand(1) {
                    Ok(initializer) => {
                        let scalars = self.scalars(initializer)?;
                        self.initialized_variable(instruction.id, ty, &scalars)?
                    }
                    Err(_) => self.variable(instruction.id, ty)?,
                }]))
            }
            Op::Load => {
                let (place, ty) =
                    self.place(instruction.operand(0)?, instruction.operands_from(1))?;
                Ok(Some(self.load(&place, &types.units(ty)?)))
            }
            Op::Store => {
                let (place, ty) =
                    self.place(instruction.operand(0)?, instruction.operands_from(2))?;
                let scalars = self.operand(instruction, 1)?;
                self.store(&place, &types.units(ty)?, &scalars);
                done()
            }
            Op::CopyMemory => {
                let size = types.get(self.pointer_type(instruction.operand(0)?)?.1)?.size;
                self.copy_memory(
                    instruction,
                    self.code.constant(Scalar::I64, size as u64),
                    instruction.operands_from(2),
                )
            }
            Op::CopyMemorySized => {
                let size =
                    self.code.resize(self.scalar_operand(instruction, 2)?, Scalar::I64, false);
                self.copy_memory(instruction, size, instruction.operands_from(3))
            }
            _ => Ok(None),
        }
    }

    pub fn natural_place(&self, pointer: Value, space: Space, ty: u32) -> Result<Place> {
        Ok(Place::new(pointer, space, self.module.types.get(ty)?.alignment))
    }

    /// What the pointer `id` leads to under these memory operands, and its type.
    pub fn place(&mut self, id: u32, memory_operands: &[u32]) -> Result<(Place, u32)> {
        let (space, ty) = self.pointer_type(id)?;
        let pointer = only(&self.symbolic(id)?)?;
        let mut place = self.natural_place(pointer, space, ty)?;
        let access =
            MemoryAccess::from_bits_truncate(memory_operands.first().copied().unwrap_or(0));
        place.volatile = access.contains(MemoryAccess::VOLATILE);
        if access.contains(MemoryAccess::ALIGNED) {
            place.alignment = *memory_operands.get(1).ok_or("Aligned needs a number")? as usize;
        }
        Ok((place, ty))
    }

    pub fn load(&self, place: &Place, units: &[Unit]) -> Vec<Value> {
        let code = self.code;
        let mut stored = Vec::new();
        while let rest @ [unit, ..] = &units[stored.len()..] {
            match (place.origin(code), place.run_length(rest)) {
                (Origin::Variable { index, offset }, _) => {
                    stored.push(self.read_variable(
                        index,
                        offset as u32 as usize + unit.offset,
                        unit.ty,
                    ));
                }
                (_, 0) => stored
                    .extend(code.reinterpret(&self.load(place, &pieces(place, unit)), unit.ty)),
                (_, count) => {
                    let registers: Vec<Value> =
                        (0..count).map(|_| code.register(in_memory(unit.ty))).collect();
                    let qualifiers = place.qualifiers(true, unit.ty, count);
                    emit!(
                        code,
                        "ld{qualifiers} {}, {}",
                        List(&registers),
                        place.address(code, unit.offset)
                    );
                    stored.extend(code.reinterpret(&registers, unit.ty));
                }
            }
        }
        code.unpack(units, &stored)
    }

    pub fn store(&mut self, place: &Place, units: &[Unit], scalars: &[Value]) {
        let code = self.code;
        let stored = code.pack(units, scalars);
        let mut next = 0;
        while next < stored.len() {
            let (unit, value) = (&units[next], stored[next]);
            match (place.origin(code), place.run_length(&units[next..stored.len()])) {
                (Origin::Variable { index, offset }, _) => {
                    self.write_variable(index, offset as u32 as usize + unit.offset, value);
                }
                (_, 0) => {
                    let pieces = pieces(place, unit);
                    self.store(place, &pieces, &code.split(value, pieces[0].ty));
                }
                (_, count) => {
                    let registers =
                        code.reinterpret(&stored[next..next + count], in_memory(unit.ty));
                    let qualifiers = place.qualifiers(false, unit.ty, count);
                    emit!(
                        code,
                        "st{qualifiers} {}, {}",
                        place.address(code, unit.offset),
                        List(&registers)
                    );
                    next += count - 1;
                }
            }
            next += 1;
        }
    }

    pub fn load_vector(&self, place: &Place, lane: Scalar, length: usize) -> Vec<Value> {
        self.load(place, &vector_units(lane, length, 0).collect::<Vec<_>>())
    }

    pub fn store_vector(&mut self, place: &Place, lanes: &[Value]) {
        if let Some(first) = lanes.first() {
            self.store(place, &vector_units(first.ty, lanes.len(), 0).collect::<Vec<_>>(), lanes);
        }
    }

    fn copy_memory(
        &mut self,
        copy: &Instruction<'_>,
        size: Value,
        memory_operands: &[u32],
    ) -> Translated {
        let code = self.code;
        if let Some(size @ 0..=UNROLLED_COPY_BYTES) = code.known(size, false) {
            // A second set of memory operands belongs to the source.
            let first_set = 1 + usize::from(
                memory_operands
                    .first()
                    .is_some_and(|mask| mask & MemoryAccess::ALIGNED.bits() != 0),
            );
            let second_set = memory_operands.get(first_set..).filter(|set| !set.is_empty());
            let (target, _) = self.place(copy.operand(0)?, memory_operands)?;
            let (source, _) =
                self.place(copy.operand(1)?, second_set.unwrap_or(memory_operands))?;
            let lane = if size % 4 == 0 { Scalar::I32 } else { Scalar::I8 };
            let lanes = self.load_vector(&source, lane, size as usize / lane.bytes());
            self.store_vector(&target, &lanes);
            return done();
        }
        let (position, again, end) =
            (code.copy(code.constant(Scalar::I64, 0)), code.name(), code.name());
        code.place(&again);
        emit!(code, "@{} bra {end}", op!(code, Scalar::Bool, "setp.ge.u64", position, size));
        let mut byte_of = |index| -> Result<Place> {
            let space = self.pointer_type(copy.operand(index)?)?.0;
            Ok(Place::new(code.index(self.scalar_operand(copy, index)?, position, 1), space, 1))
        };
        let (target, source) = (byte_of(0)?, byte_of(1)?);
        self.store_vector(&target, &self.load_vector(&source, Scalar::I8, 1));
        emit!(code, "add.u64 {position}, {position}, 1");
        emit!(code, "bra {again}");
        code.place(&end);
        done()
    }
}
