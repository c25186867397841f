//! Khronos' cooperative matrices.

use spirv::{Capability, CooperativeMatrixLayout, CooperativeMatrixUse, Op, Scope};

use crate::emit::Id;
use crate::kernel::Handle;
use crate::types::Type;
use crate::value::index;
use crate::{Element, Kernel, Kind, MatrixFormat, MatrixShape, Operand, Pointer, Value};

/// `JointMatrixBF16ComponentTypeINTEL`, which the Khronos grammar does not list.
const JOINT_MATRIX_BF16: u32 = 6437;

/// `PackedINTEL`. Intel's compiler takes it without its capability, which no validator knows.
const PACKED_LAYOUT: usize = 2;

/// How a matrix lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// Each row is contiguous.
    RowMajor,
    /// Each column is contiguous.
    ColumnMajor,
    /// For a right operand on an Intel GPU, and much the fastest there: row-major, with as many rows
    /// interleaved as fill 32 bits. The pitch is between such sets of rows.
    Packed,
}

/// A left or right cooperative-matrix operand, spread over the sub-group in an unknown way.
#[derive(Clone, Copy)]
#[must_use]
pub struct Fragment<'k> {
    k: &'k Kernel,
    handle: Handle,
    format: MatrixFormat,
    role: CooperativeMatrixUse,
}

/// A cooperative matrix of sums, of the target's [`MatrixShape`].
///
/// ```
/// use zelith_ir::{Kernel, MatrixFormat::F16, Order::RowMajor, Target, f16};
///
/// // One sub-group multiplies one tile.
/// let target = Target::named("bmg")?;
/// let (tile, lanes) = (target.cooperative_matrix.unwrap(), target.matrix_subgroup_size());
/// let k = Kernel::new("tile", &target, [lanes, 1, 1], lanes);
/// let (a, b, c) = (k.input::<f16>(), k.input::<f16>(), k.output::<f32>());
/// let (depth, columns) = (k.cooperative_depth(F16) as i32, tile.n as i32);
/// let sums = k.accumulator(F16);
/// sums.add_product(a.load_left(F16, RowMajor, depth), b.load_right(F16, RowMajor, columns));
/// sums.store(c, columns);
/// k.finish()?;
/// # Ok::<(), zelith_ir::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Accumulator<'k> {
    k: &'k Kernel,
    variable: Id,
    ty: Id,
    element: Element,
}

impl Kernel {
    /// A cooperative matrix of zeros, for sums of products in `format`.
    pub fn accumulator(&self, format: MatrixFormat) -> Accumulator<'_> {
        let (MatrixShape { m, n }, element) = (self.cooperative_shape(), format.sum());
        let ty = self.matrix_type(element, m, n, CooperativeMatrixUse::MatrixAccumulatorKHR);
        let variable = self.emitter().private(ty);
        let accumulator = Accumulator { k: self, variable, ty, element };
        accumulator.set(Op::CompositeConstruct, &[self.integer(element, 0).id()]);
        accumulator
    }

    fn cooperative_shape(&self) -> MatrixShape {
        let shape = self.target().cooperative_matrix;
        self.require(shape.is_some(), "cooperative matrices");
        self.expect_matrix_subgroups();
        shape.unwrap_or(MatrixShape { m: 8, n: 8 })
    }

    /// How far along the shared axis one cooperative product goes.
    pub fn cooperative_depth(&self, format: MatrixFormat) -> usize {
        if self.target().family == crate::Family::Nvidia { 16 } else { format.depth() }
    }

    fn matrix_type(
        &self,
        element: Element,
        rows: usize,
        columns: usize,
        role: CooperativeMatrixUse,
    ) -> Id {
        let capability = Capability::CooperativeMatrixKHR as u32;
        self.emitter().need_extension("SPV_KHR_cooperative_matrix", capability);
        let [scope, rows, columns, role] =
            [Scope::Subgroup as usize, rows, columns, role as usize].map(|n| self.word(n));
        let operands = [self.type_id(Type::scalar(element)), scope, rows, columns, role];
        self.emitter().declare(Op::TypeCooperativeMatrixKHR, None, &operands)
    }
}

/// Cooperative loads take an address aligned to 32 bytes, and a `pitch` (in elements, between
/// rows or columns) that is a multiple of 16 bytes.
impl<'k, T: Kind> Pointer<'k, T> {
    /// Loads the left operand of [`Accumulator::add_product`].
    pub fn load_left(
        self,
        format: MatrixFormat,
        order: Order,
        pitch: impl Operand<'k, i32>,
    ) -> Fragment<'k> {
        let shape = [self.k.cooperative_shape().m, self.k.cooperative_depth(format)];
        self.load_fragment(format, CooperativeMatrixUse::MatrixAKHR, shape, order, pitch)
    }

    /// Loads the right operand of [`Accumulator::add_product`].
    pub fn load_right(
        self,
        format: MatrixFormat,
        order: Order,
        pitch: impl Operand<'k, i32>,
    ) -> Fragment<'k> {
        let shape = [self.k.cooperative_depth(format), self.k.cooperative_shape().n];
        self.load_fragment(format, CooperativeMatrixUse::MatrixBKHR, shape, order, pitch)
    }

    fn load_fragment(
        self,
        format: MatrixFormat,
        role: CooperativeMatrixUse,
        [rows, columns]: [usize; 2],
        order: Order,
        pitch: impl Operand<'k, i32>,
    ) -> Fragment<'k> {
        use MatrixFormat::{BF16, F16, I8, U8};
        let k = self.k;
        let known = matches!(format, F16 | BF16 | I8 | U8);
        k.require(known, format_args!("cooperative matrices of {format:?}"));
        if order == Order::Packed {
            k.check(role == CooperativeMatrixUse::MatrixBKHR, "only a right operand can be packed");
            k.require(k.target().family != crate::Family::Nvidia, "packed cooperative matrices");
        }
        let ty = k.matrix_type(format.element(), rows, columns, role);
        let operands = self.matrix_operands(format.element(), order, pitch);
        let handle = k.instruction(Op::CooperativeMatrixLoadKHR, ty, &operands);
        Fragment { k, handle, format, role }
    }

    fn matrix_operands(
        self,
        element: Element,
        order: Order,
        pitch: impl Operand<'k, i32>,
    ) -> [Id; 3] {
        let k = self.k;
        k.check(self.element() == element, format_args!("a matrix here is made of {element:?}"));
        let layout = match order {
            Order::RowMajor => CooperativeMatrixLayout::RowMajorKHR as usize,
            Order::ColumnMajor => CooperativeMatrixLayout::ColumnMajorKHR as usize,
            Order::Packed => PACKED_LAYOUT,
        };
        [self.id(), k.word(layout), index(k, pitch).id()]
    }
}

impl<'k> Accumulator<'k> {
    /// Adds `left · right`.
    pub fn add_product(self, left: Fragment<'k>, right: Fragment<'k>) {
        let k = self.k;
        k.check(
            left.role == CooperativeMatrixUse::MatrixAKHR
                && right.role == CooperativeMatrixUse::MatrixBKHR
                && left.format.pairs_with(right.format)
                && left.format.sum() == self.element,
            "cooperative matrices that do not fit each other are multiplied",
        );
        let mut operands = vec![k.id(left.k, left.handle), k.id(right.k, right.handle), self.get()];
        if left.format == MatrixFormat::BF16 {
            // Intel's compiler fails on Khronos' bfloat16 type, and takes this form instead.
            k.emitter().need_extension("SPV_INTEL_joint_matrix", JOINT_MATRIX_BF16);
            operands.push(0x40);
        } else if self.element == Element::I32 {
            let signed = |fragment: Fragment| u32::from(fragment.format == MatrixFormat::I8);
            let sums_are_signed = 0xc;
            operands.push(signed(left) | signed(right) << 1 | sums_are_signed);
        }
        self.set(Op::CooperativeMatrixMulAddKHR, &operands);
    }

    /// Replaces the sums by those of a row-major matrix in memory.
    pub fn load<T: Kind>(self, from: Pointer<'k, T>, pitch: impl Operand<'k, i32>) {
        self.k.check(std::ptr::eq(self.k, from.k), "it uses a pointer of another kernel");
        let operands = from.matrix_operands(self.element, Order::RowMajor, pitch);
        self.set(Op::CooperativeMatrixLoadKHR, &operands);
    }

    /// Writes the sums as a row-major matrix.
    pub fn store<T: Kind>(self, to: Pointer<'k, T>, pitch: impl Operand<'k, i32>) {
        self.k.check(std::ptr::eq(self.k, to.k), "it uses a pointer of another kernel");
        let [to, layout, pitch] =
            to.writable().matrix_operands(self.element, Order::RowMajor, pitch);
        self.k.statement(Op::CooperativeMatrixStoreKHR, &[to, self.get(), layout, pitch]);
    }

    fn get(self) -> Id {
        self.k.instruction(Op::Load, self.ty, &[self.variable]).id
    }

    fn set(self, op: Op, operands: &[u32]) {
        let value = self.k.instruction(op, self.ty, operands);
        self.k.statement(Op::Store, &[self.variable, value.id]);
    }
}

/// The elements that a lane has of a cooperative matrix on an NVIDIA card.
const LANE_ELEMENTS: usize = 8;

/// Single elements, which only the bridge's NVIDIA target numbers in a known way. Element `e` of lane
/// `l` lies in row `l / 4 + 8 (e / 2 % 2)` and column `2 (l % 4) + e % 2 + 8 (e / 4)`.
#[doc(hidden)]
impl<'k> Accumulator<'k> {
    pub fn element(self, index: usize) -> Value<'k> {
        self.k.expect_element(index);
        self.k.compute(
            Op::CompositeExtract,
            Type::scalar(self.element),
            &[self.get(), index as u32],
        )
    }

    pub fn elements(self) -> Vec<Value<'k>> {
        (0..LANE_ELEMENTS).map(|index| self.element(index)).collect()
    }

    pub fn set_element(self, index: usize, value: Value<'k>) {
        self.k.expect_element(index);
        value.expect(Type::scalar(self.element));
        let value = value.into_value(self.k, self.element);
        self.set(Op::CompositeInsert, &[value.id(), self.get(), index as u32]);
    }
}

#[doc(hidden)]
impl Kernel {
    /// A left operand from this lane's elements, which are numbered as an accumulator's are.
    pub fn left_fragment<'k>(
        &'k self,
        format: MatrixFormat,
        elements: &[Value<'k>],
    ) -> Fragment<'k> {
        let shape = [self.cooperative_shape().m, self.cooperative_depth(format)];
        self.fragment(format, CooperativeMatrixUse::MatrixAKHR, shape, elements)
    }

    /// A right operand. Element `e` of lane `l` lies in column `l / 4 + 8 (e / 4)` and row
    /// `2 (l % 4) + e % 2 + 8 (e / 2 % 2)`.
    pub fn right_fragment<'k>(
        &'k self,
        format: MatrixFormat,
        elements: &[Value<'k>],
    ) -> Fragment<'k> {
        let shape = [self.cooperative_depth(format), self.cooperative_shape().n];
        self.fragment(format, CooperativeMatrixUse::MatrixBKHR, shape, elements)
    }

    fn fragment<'k>(
        &'k self,
        format: MatrixFormat,
        role: CooperativeMatrixUse,
        [rows, columns]: [usize; 2],
        elements: &[Value<'k>],
    ) -> Fragment<'k> {
        let element = format.element();
        let ty = self.matrix_type(element, rows, columns, role);
        let mut handle =
            self.instruction(Op::CompositeConstruct, ty, &[self.integer(element, 0).id()]);
        for (index, value) in elements.iter().enumerate() {
            self.expect_element(index);
            value.expect(Type::scalar(element));
            let operands = [value.into_value(self, element).id(), handle.id, index as u32];
            handle = self.instruction(Op::CompositeInsert, ty, &operands);
        }
        Fragment { k: self, handle, format, role }
    }

    fn expect_element(&self, index: usize) {
        self.require(self.target().family == crate::Family::Nvidia, "numbered matrix elements");
        self.check(index < LANE_ELEMENTS, format_args!("a lane has no matrix element {index}"));
    }
}
