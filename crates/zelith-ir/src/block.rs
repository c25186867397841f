//! Two-dimensional block loads and stores, as `SPV_INTEL_2d_block_io` defines them.

use spirv::{Capability, Op, StorageClass};

use crate::emit::Id;
use crate::types::Type;
use crate::value::index;
use crate::{Element, Kind, Operand, Pointer, Value};

/// `count` blocks side by side, each `width` elements across and `height` rows down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Elements across one block.
    pub width: usize,
    /// Rows.
    pub height: usize,
    /// Blocks.
    pub count: usize,
}

/// A row-major matrix in global memory that sub-groups of 16 read and write in blocks.
///
/// Reads outside it give zero and writes outside it are dropped. The hardware is silently wrong
/// unless the base is aligned to 64 bytes, a row is 64 bytes to 16 MiB long and a multiple of 4,
/// the pitch is a multiple of 16 bytes, at least a row and under 16 MiB, and each block starts on
/// 4 bytes.
#[derive(Clone, Copy)]
pub struct Surface<'k> {
    base: Pointer<'k>,
    /// Row length in bytes, rows, and pitch in bytes.
    extent: [Value<'k, i32>; 3],
}

/// Whether `cl_intel_subgroup_2d_block_io` lists this shape.
fn is_listed(op: Op, size: usize, Block { width, height, count }: Block) -> bool {
    let plain = matches!(op, Op::Subgroup2DBlockLoadINTEL | Op::Subgroup2DBlockPrefetchINTEL);
    height.is_power_of_two()
        && match (op, size, width, height, count) {
            (Op::Subgroup2DBlockLoadTransformINTEL, 1, 16, 32, 1 | 2 | 4)
            | (Op::Subgroup2DBlockLoadTransformINTEL, 2, 16, 16 | 32, 1 | 2)
            | (Op::Subgroup2DBlockLoadTransposeINTEL, 4, 8, 16 | 32, 1)
            | (Op::Subgroup2DBlockStoreINTEL, 1 | 2 | 4, 16, ..=8, 1)
            | (Op::Subgroup2DBlockStoreINTEL, 1, 32, ..=8, 1) => true,
            (_, 1, 32, ..=32, 1 | 2)
            | (_, 1, 16, 8..=32, 4)
            | (_, 2, 16, ..=32, 1 | 2)
            | (_, 4, 8, ..=32, 1 | 2)
            | (_, 4, 16, ..=32, 1) => plain,
            _ => false,
        }
}

impl<'k, T: Kind> Pointer<'k, T> {
    /// The matrix here of `rows` by `columns` elements, whose rows start `pitch` elements apart.
    pub fn surface(
        self,
        rows: impl Operand<'k, i32>,
        columns: impl Operand<'k, i32>,
        pitch: impl Operand<'k, i32>,
    ) -> Surface<'k> {
        let (k, size) = (self.k, self.element().size());
        k.require(k.target().block_2d, "2D block I/O");
        k.check(k.subgroup_size() == 16, "2D block I/O needs sub-groups of 16");
        k.check(self.storage == StorageClass::CrossWorkgroup, "a surface is in global memory");
        let extent = [index(k, columns) * size, index(k, rows), index(k, pitch) * size];
        Surface { base: self.cast_to(self.element().unsigned()), extent }
    }
}

/// Positions are `[row, column]`. A load gives each lane its share as vectors of 8 rows, first
/// down each block and then across the blocks: the operands of a matrix instruction.
impl<'k> Surface<'k> {
    /// Loads blocks as they lie. A row of 32 bytes gives each lane a `u16`, except that two rows
    /// of eight 32-bit elements are spread over the sub-group, so that 8 rows are 4 components.
    pub fn load(self, block: Block, at: [Value<'k, i32>; 2]) -> Vec<Value<'k>> {
        let rows = block.height.min(8);
        let ty = match (self.base.element().size(), block.width) {
            (4, 8) => Type { element: Element::U32, width: rows.div_ceil(2) },
            (1, 32) => Type { element: Element::U16, width: rows },
            _ => Type { element: self.base.element(), width: rows },
        };
        self.read(Op::Subgroup2DBlockLoadINTEL, block, at, ty, block.height.div_ceil(8))
    }

    /// Loads blocks with consecutive rows of each column packed into `u32`s.
    pub fn load_packed(self, block: Block, at: [Value<'k, i32>; 2]) -> Vec<Value<'k>> {
        self.need(Capability::Subgroup2DBlockTransformINTEL);
        let vectors = block.height.saturating_mul(self.base.element().size()) / 32;
        self.read(Op::Subgroup2DBlockLoadTransformINTEL, block, at, WORDS, vectors)
    }

    /// Loads 16 rows of eight 32-bit elements, one row for each lane.
    pub fn load_transposed(self, at: [Value<'k, i32>; 2]) -> Value<'k> {
        self.need(Capability::Subgroup2DBlockTransposeINTEL);
        let block = Block { width: 8, height: 16, count: 1 };
        self.read(Op::Subgroup2DBlockLoadTransposeINTEL, block, at, WORDS, 1)[0]
    }

    /// This surface where `condition` holds, else `other`, which has elements of the same size.
    pub fn or_else(self, condition: Value<'k, bool>, other: Self) -> Self {
        let extent = std::array::from_fn(|i| condition.select(self.extent[i], other.extent[i]));
        Self { base: self.base.or_else(condition, other.base), extent }
    }

    /// The same matrix with another number of rows, which is at least 1.
    #[doc(hidden)]
    pub fn with_rows(mut self, rows: Value<'k, i32>) -> Self {
        self.extent[1] = rows;
        self
    }

    /// Starts to bring blocks into the cache.
    pub fn prefetch(self, block: Block, at: [Value<'k, i32>; 2]) {
        self.transfer(Op::Subgroup2DBlockPrefetchINTEL, block, at, None);
    }

    /// Stores a block 16 wide, with a row for each of the 1, 2, 4 or 8 components of `value`.
    pub fn store(self, value: Value<'k>, at: [Value<'k, i32>; 2]) {
        let (k, element) = (self.base.writable().k, self.base.element());
        let value = value.into_value(k, element);
        k.check(value.element().size() == element.size(), "a stored block has the wrong type");
        let value = value.bitcast_to(element);
        let ty = k.type_id(value.ty);
        let source = k.emitter().private(ty);
        k.statement(Op::Store, &[source, value.id()]);
        let block = Block { width: 16, height: value.width(), count: 1 };
        self.transfer(Op::Subgroup2DBlockStoreINTEL, block, at, Some((source, value.width() == 1)));
    }

    fn need(self, capability: Capability) {
        self.base.k.emitter().need_extension("SPV_INTEL_2d_block_io", capability as u32);
    }

    fn read(
        self,
        op: Op,
        block: Block,
        at: [Value<'k, i32>; 2],
        ty: Type,
        vectors_per_block: usize,
    ) -> Vec<Value<'k>> {
        let k = self.base.k;
        let vectors = vectors_per_block.saturating_mul(block.count).clamp(1, 16);
        let (vector, pointer) = (k.type_id(ty), k.pointer_type(StorageClass::Function, ty));
        let array = k.emitter().array_of(vector, vectors);
        let array = k.emitter().private(array);
        self.transfer(op, block, at, Some((array, false)));
        let part = |at| k.instruction(Op::InBoundsAccessChain, pointer, &[array, k.word(at)]);
        (0..vectors).map(|at| k.compute(Op::Load, ty, &[part(at).id])).collect()
    }

    /// `registers` is a private variable, and whether it already has the element's type.
    fn transfer(
        self,
        op: Op,
        block: Block,
        [row, column]: [Value<'k, i32>; 2],
        registers: Option<(Id, bool)>,
    ) {
        let (k, element) = (self.base.k, self.base.element());
        self.need(Capability::Subgroup2DBlockIOINTEL);
        k.check(
            is_listed(op, element.size(), block),
            format_args!("{op:?} has no {block:?} for {}-byte elements", element.size()),
        );
        let held = if op == Op::Subgroup2DBlockLoadTransformINTEL { Element::U32 } else { element };
        let pointer = k.pointer_type(StorageClass::Function, Type::scalar(held));
        let registers =
            registers.map(
                |(id, typed)| {
                    if typed { id } else { k.instruction(Op::Bitcast, pointer, &[id]).id }
                },
            );
        let storing = op == Op::Subgroup2DBlockStoreINTEL;
        let mut operands: Vec<Id> =
            [element.size(), block.width, block.height, block.count].map(|n| k.word(n)).into();
        operands.extend(registers.filter(|_| storing));
        operands.push(self.base.id());
        operands.extend(self.extent.map(Value::id));
        operands.push(k.vector(&[column, row]).id());
        operands.extend(registers.filter(|_| !storing));
        k.statement(op, &operands);
    }
}

const WORDS: Type = Type { element: Element::U32, width: 8 };
