//! 16×16 cooperative matrices on the tensor cores.
//!
//! A matrix is held as the fragments of `mma.m16n8k16`, the instruction that `wmma` is made of. Unlike `wmma`'s,
//! their layout is documented and does not depend on how the matrix was loaded, so everywhere else a matrix is
//! simply a vector of eight elements.
//!
//! Call the axis that a product sums over *inner* (for an accumulator, the columns), and the other *outer*.
//! In each 8×8 quarter, lane `l` holds outer position `l / 4` and inner positions `2 (l % 4)` and the next.

use super::Result;
use super::body::{Body, Translated, WARP_SIZE, done};
use super::code::{List, Value};
use super::memory::Place;
use super::module::Instruction;
use super::types::Scalar::{self, F16, F32, I8, I16, I32};
use super::types::{FRAGMENT_LENGTH, Kind, Space};
use crate::spirv::OPERANDS_BF16;
use rspirv::spirv::{
    CooperativeMatrixLayout, CooperativeMatrixOperands, CooperativeMatrixUse, MemoryAccess, Op,
};

/// The alignment of each row that `ldmatrix` needs.
const ROW_ALIGNMENT: usize = 16;

/// A matrix in memory, as lines (rows or columns) of adjacent elements.
struct Tile {
    pointer: Value,
    space: Space,
    element: Scalar,
    /// From one line to the next, in units of `stride_bytes`.
    stride: Value,
    stride_bytes: usize,
    /// The quarters go along the inner axis first.
    is_b: bool,
    lines_are_inner: bool,
    lines_are_aligned: bool,
}

impl Body<'_> {
    pub fn matrix(&mut self, instruction: &Instruction<'_>) -> Translated {
        match instruction.op {
            Op::CooperativeMatrixLengthKHR => {
                Ok(Some(vec![self.code.constant(I32, FRAGMENT_LENGTH as u64)]))
            }
            Op::CooperativeMatrixLoadKHR => {
                let tile = self.tile(instruction, instruction.ty, 1)?;
                if tile.space == Space::Shared
                    && tile.element.bytes() == 2
                    && tile.lines_are_aligned
                {
                    return Ok(Some(self.load_quarters(&tile)));
                }
                let (places, length) = self.fragment_places(&tile);
                Ok(Some(
                    places
                        .iter()
                        .flat_map(|place| self.load_vector(place, tile.element, length))
                        .collect(),
                ))
            }
            Op::CooperativeMatrixStoreKHR => {
                let tile =
                    self.tile(instruction, self.module.type_of(instruction.operand(1)?)?, 2)?;
                let (places, length) = self.fragment_places(&tile);
                for (place, elements) in
                    places.iter().zip(self.operand(instruction, 1)?.chunks(length))
                {
                    self.store_vector(place, elements);
                }
                done()
            }
            Op::CooperativeMatrixMulAddKHR => self.multiply_add(instruction),
            _ => Ok(None),
        }
    }

    fn tile(&mut self, access: &Instruction<'_>, ty: u32, layout_operand: usize) -> Result<Tile> {
        let (code, types) = (self.code, &self.module.types);
        let (Kind::Matrix { role, .. }, WARP_SIZE) =
            (&types.get(ty)?.kind, self.state.subgroup_size)
        else {
            return Err(format!(
                "it needs a cooperative matrix and a sub-group size of {WARP_SIZE}"
            ));
        };
        let row_major =
            match CooperativeMatrixLayout::from_u32(self.constant_operand(access, layout_operand)?)
            {
                Some(CooperativeMatrixLayout::RowMajorKHR) => true,
                Some(CooperativeMatrixLayout::ColumnMajorKHR) => false,
                _ => return Err("only the row-major and column-major layouts are supported".into()),
            };
        let (space, pointee) = self.pointer_type(access.operand(0)?)?;
        let stride = code.resize(self.scalar_operand(access, layout_operand + 1)?, I32, false);
        let stride_bytes = types.get(pointee)?.size;
        let declared_alignment = match *access.operands_from(layout_operand + 2) {
            [mask, bytes, ..] if mask & MemoryAccess::ALIGNED.bits() != 0 => Some(bytes as usize),
            _ => None,
        };
        let stride_is_aligned = match code.known(stride, false) {
            Some(stride) => (stride as usize * stride_bytes).is_multiple_of(ROW_ALIGNMENT),
            None => stride_bytes.is_multiple_of(ROW_ALIGNMENT),
        };
        let is_b = *role == CooperativeMatrixUse::MatrixBKHR;
        Ok(Tile {
            pointer: self.scalar_operand(access, 0)?,
            space,
            element: types.scalar(ty)?,
            stride,
            stride_bytes,
            is_b,
            lines_are_inner: row_major != is_b,
            lines_are_aligned: stride_is_aligned
                && declared_alignment.is_none_or(|bytes| bytes >= ROW_ALIGNMENT),
        })
    }

    /// The address of the element at `position` in `line`.
    fn tile_address(&self, tile: &Tile, line: Value, position: Value) -> Value {
        let code = self.code;
        let line_start = code.index(
            tile.pointer,
            code.wrapping("mul.lo", [line, tile.stride]),
            tile.stride_bytes,
        );
        code.index(line_start, position, tile.element.bytes())
    }

    /// Loads with `ldmatrix`, for which lane `l` names line `l % 8` of quarter `l / 8`.
    fn load_quarters(&self, tile: &Tile) -> Vec<Value> {
        let (code, lane) = (self.code, self.lane());
        let field = |shift: u32, mask: u32| {
            op!(code, I32, "and.b32", op!(code, I32, "shr.u32", lane, shift), mask)
        };
        let (line, position) = match tile.is_b == tile.lines_are_inner {
            true => (code.wrapping("or", [field(0, 7), field(1, 8)]), field(0, 8)),
            false => (field(0, 15), field(1, 8)),
        };
        let words = [(); 4].map(|()| code.register(I32));
        let transposed = if tile.lines_are_inner { "" } else { ".trans" };
        let address = code.address(self.tile_address(tile, line, position), 0);
        emit!(
            code,
            "ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16 {}, {address}",
            List(&words)
        );
        code.reinterpret(&words, tile.element)
    }

    /// Where this lane's elements lie, and how many lie together at each place.
    fn fragment_places(&self, tile: &Tile) -> (Vec<Place>, usize) {
        let (code, lane, bytes) = (self.code, self.lane(), tile.element.bytes());
        let outer = op!(code, I32, "shr.u32", lane, 2);
        let inner = op!(code, I32, "shl.b32", op!(code, I32, "and.b32", lane, 3), 1);
        let oriented =
            |outer, inner| if tile.lines_are_inner { (outer, inner) } else { (inner, outer) };
        let (line, position) = oriented(outer, inner);
        let first = self.tile_address(tile, line, position);
        let length = if tile.lines_are_inner && tile.lines_are_aligned { 2 } else { 1 };
        let place = |element: usize| {
            let (fast, slow) = (element / 2 % 2 * 8, element / 4 * 8);
            let (outer, inner) = if tile.is_b { (slow, fast) } else { (fast, slow) };
            let (lines, positions) = oriented(
                code.constant(I32, outer as u64),
                code.constant(I32, (inner + element % 2) as u64),
            );
            let address = self.tile_address(&Tile { pointer: first, ..*tile }, lines, positions);
            Place::new(address, tile.space, bytes * length)
        };
        ((0..FRAGMENT_LENGTH).step_by(length).map(place).collect(), length)
    }

    fn multiply_add(&mut self, instruction: &Instruction<'_>) -> Translated {
        let code = self.code;
        let (mut a, b, c) = (
            self.operand(instruction, 0)?,
            self.operand(instruction, 1)?,
            self.operand(instruction, 2)?,
        );
        let (flags, result) =
            (instruction.operand(3).unwrap_or(0), self.result_scalar(instruction)?);
        let has = |flag: CooperativeMatrixOperands| flags & flag.bits() != 0;
        if [&a, &b, &c].iter().any(|matrix| matrix.len() != FRAGMENT_LENGTH) {
            return Err("its operands must be cooperative matrices".into());
        }
        let types = match [a[0].ty, b[0].ty, c[0].ty, result] {
            [F16, F16, F32, F32] => "f32.f16.f16.f32".to_owned(),
            [F16, F16, F16, F16] => "f16.f16.f16.f16".to_owned(),
            [I16, I16, F32, F32] if flags & OPERANDS_BF16 != 0 => "f32.bf16.bf16.f32".to_owned(),
            [I8, I8, I32, I32] => {
                // A word holds four inner positions of one row. Which four does not matter, as B holds the same.
                a = [0, 1, 4, 5, 2, 3, 6, 7].map(|element| a[element]).into();
                let sign = |flag| if has(flag) { "s8" } else { "u8" };
                format!(
                    "{}s32.{}.{}.s32",
                    if has(CooperativeMatrixOperands::SATURATING_ACCUMULATION_KHR) {
                        "satfinite."
                    } else {
                        ""
                    },
                    sign(CooperativeMatrixOperands::MATRIX_A_SIGNED_COMPONENTS_KHR),
                    sign(CooperativeMatrixOperands::MATRIX_B_SIGNED_COMPONENTS_KHR),
                )
            }
            types => return Err(format!("the element types {types:?} are not supported")),
        };
        let words = |elements: &[Value]| {
            let names: Vec<String> =
                code.reinterpret(elements, I32).iter().map(Value::to_string).collect();
            format!("{{{}}}", names.join(", "))
        };
        let a = words(&a);
        let half_product = |(b, c): (&[Value], &[Value])| {
            let sums: Vec<Value> = (0..result.bytes()).map(|_| code.register(I32)).collect();
            emit!(
                code,
                "mma.sync.aligned.m16n8k16.row.col.{types} {}, {a}, {}, {}",
                List(&sums),
                words(b),
                words(c)
            );
            code.reinterpret(&sums, result)
        };
        Ok(Some(b.chunks(4).zip(c.chunks(4)).flat_map(half_product).collect()))
    }
}
