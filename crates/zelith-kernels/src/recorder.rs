//! A kernel that notes the value of each argument as it declares it.

use std::cell::RefCell;
use std::ops::Deref;

use zelith_ir::{Access, Element, Family, Kernel, Pointer, Target, Value};
use zelith_ops::DType;

use crate::program::{Argument, Buffer};
use crate::storage;
use crate::tensor::Tensor;

pub(crate) type Index<'k> = Value<'k, i32>;
pub(crate) type Float<'k> = Value<'k, f32>;
pub(crate) type Word<'k> = Value<'k, u32>;

/// Quotient and remainder of a non-negative index by a constant.
pub(crate) fn div_rem(x: Index<'_>, divisor: usize) -> (Index<'_>, Index<'_>) {
    if divisor.is_power_of_two() {
        (x >> divisor.ilog2() as usize, x & (divisor - 1))
    } else {
        let quotient = (x.cast::<u32>() / divisor as u32).cast();
        (quotient, x - quotient * divisor)
    }
}

pub(crate) struct Recorder {
    kernel: Kernel,
    arguments: RefCell<Vec<Argument>>,
}

impl Deref for Recorder {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

impl Recorder {
    pub fn new(name: &str, target: &Target, group_size: usize, lanes: usize) -> Self {
        let kernel = Kernel::new(name, target, [group_size, 1, 1], lanes);
        Self { kernel, arguments: RefCell::default() }
    }

    pub fn arguments(&self) -> Vec<Argument> {
        self.arguments.borrow().clone()
    }

    pub fn group_size(&self) -> usize {
        self.work_group()[0]
    }

    /// A constant index.
    pub fn fixed(&self, value: usize) -> Index<'_> {
        self.constant(value as i32)
    }

    /// A size that is passed at launch, so that other sizes can share the kernel.
    pub fn size(&self, value: usize) -> Index<'_> {
        self.signed(value as isize)
    }

    pub fn signed(&self, value: isize) -> Index<'_> {
        self.arguments.borrow_mut().push(Argument::I32(value as i32));
        self.argument()
    }

    pub fn factor(&self, value: f32) -> Value<'_, f32> {
        self.arguments.borrow_mut().push(Argument::F32(value));
        self.argument()
    }

    /// Where a bad index is reported, and the number to report.
    pub fn status(&self) -> (Pointer<'_, i32>, Index<'_>) {
        let status = self.pointer(Buffer::Status, Element::I32, Access::Write).cast();
        self.arguments.borrow_mut().push(Argument::Step);
        (status, self.argument())
    }

    pub fn reading(&self, tensor: &Tensor) -> View<'_> {
        self.view(tensor, Access::Read)
    }

    /// As [`Recorder::reading`], for loads that are to be in flight when a barrier is reached.
    /// NVIDIA's compiler would put those of a read-only buffer off until each is needed.
    pub fn reading_early(&self, tensor: &Tensor) -> View<'_> {
        let is_lazy = self.target().family == Family::Nvidia;
        self.view(tensor, if is_lazy { Access::Write } else { Access::Read })
    }

    pub fn writing(&self, tensor: &Tensor) -> View<'_> {
        self.view(tensor, Access::Write)
    }

    /// Turns flat positions in a space of this shape into coordinates.
    pub fn grid(&self, shape: &[usize]) -> Grid<'_> {
        let inner = shape.iter().skip(1).map(|&len| self.divisor(len.max(1))).collect();
        Grid { inner, is_scalar: shape.is_empty() }
    }

    /// A divisor from 1 to `i32::MAX` that is passed at launch.
    pub fn divisor(&self, value: usize) -> Divisor<'_> {
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (1u64 << (31 + shift)).div_ceil(value as u64);
        Divisor {
            value: self.size(value),
            multiplier: self.signed(multiplier as isize).cast(),
            shift: self.size(shift as usize).cast(),
        }
    }

    fn pointer(&self, buffer: Buffer, element: Element, access: Access) -> Pointer<'_> {
        self.arguments.borrow_mut().push(Argument::Buffer(buffer));
        self.buffer(element, access)
    }

    fn view(&self, tensor: &Tensor, access: Access) -> View<'_> {
        let layout = &tensor.layout;
        let base = self.pointer(tensor.buffer, storage::stored_as(layout.dtype), access);
        let stride = |&stride: &isize| match stride {
            0 | 1 => self.fixed(stride as usize),
            _ => self.signed(stride),
        };
        View {
            tensor: tensor.clone(),
            base,
            offset: self.size(layout.offset),
            strides: layout.strides.iter().map(stride).collect(),
        }
    }
}

/// Divides non-negative indices by a launch-time value with a multiplication: GPUs have no
/// instruction for integer division.
///
/// This is Granlund and Montgomery's method. With `shift = ⌈log₂ d⌉`, the multiplier
/// `m = ⌈2^(31 + shift) / d⌉` fits 32 bits, and exceeds the exact ratio by less than 1. For
/// `x < 2³¹`, `x · m / 2^(31 + shift)` then exceeds `x / d` by less than `1 / d`, which is too
/// little to reach the next whole number. Doubling `x` makes the division by 2³¹ one by 2³²:
/// the high word of the product.
#[derive(Clone, Copy)]
pub(crate) struct Divisor<'k> {
    value: Index<'k>,
    multiplier: Value<'k, u32>,
    shift: Value<'k, u32>,
}

impl<'k> Divisor<'k> {
    pub fn div_rem(self, x: Index<'k>) -> (Index<'k>, Index<'k>) {
        let quotient = ((x.cast::<u32>() << 1).mul_high(self.multiplier) >> self.shift).cast();
        (quotient, x - quotient * self.value)
    }

    /// For any `x`. The quotient is truncated, and the remainder has the sign of `x`.
    pub fn signed_div_rem(self, x: Index<'k>) -> (Index<'k>, Index<'k>) {
        // `i32::MIN` has no negation. So a negative `x` is divided as `-x - 1`, which is `!x`, and
        // the missing 1 adds to the quotient only if it completes a multiple of the divisor.
        let is_negative = x.less(0);
        let (quotient, remainder) = self.div_rem(is_negative.select(!x, x));
        let negated = (remainder + 1).equal(self.value).select(!quotient, -quotient);
        let quotient = is_negative.select(negated, quotient);
        (quotient, x - quotient * self.value)
    }
}

pub(crate) struct Grid<'k> {
    inner: Vec<Divisor<'k>>,
    is_scalar: bool,
}

impl<'k> Grid<'k> {
    pub fn coordinates(&self, flat: Index<'k>) -> Vec<Index<'k>> {
        let mut rest = flat;
        let mut coordinates = Vec::new();
        for divisor in self.inner.iter().rev() {
            let (quotient, remainder) = divisor.div_rem(rest);
            coordinates.push(remainder);
            rest = quotient;
        }
        coordinates.extend((!self.is_scalar).then_some(rest));
        coordinates.reverse();
        coordinates
    }
}

/// A tensor as a kernel sees it.
#[derive(Clone)]
pub(crate) struct View<'k> {
    pub tensor: Tensor,
    pub base: Pointer<'k>,
    offset: Index<'k>,
    pub strides: Vec<Index<'k>>,
}

impl<'k> View<'k> {
    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// The element's place in the buffer. Coordinates left off the end are zero.
    pub fn position(&self, at: &[Index<'k>]) -> Index<'k> {
        at.iter().zip(&self.strides).fold(self.offset, |sum, (&at, &stride)| sum + at * stride)
    }

    pub fn address(&self, at: &[Index<'k>]) -> Pointer<'k> {
        self.base.at(self.position(at))
    }

    /// The values at `at` and its next `width - 1` neighbours along the last axis, where that
    /// coordinate is a multiple of `width`.
    pub fn load(&self, at: &[Index<'k>], width: usize) -> Vec<Value<'k>> {
        let (address, widen) = (self.address(at), |bits| storage::widen(self.dtype(), bits));
        match (self.tensor.layout.strides.last(), self.strides.last()) {
            (None | Some(0), _) | (_, None) => vec![widen(address.load()); width],
            (_, Some(&stride)) => {
                let run = self.run(width);
                let runs = (0..width).step_by(run).map(|i| address.at(stride * i).load_vector(run));
                runs.flat_map(Value::components).map(widen).collect()
            }
        }
    }

    /// The counterpart of [`View::load`].
    pub fn store(&self, at: &[Index<'k>], values: &[Value<'k>]) {
        let (k, address, run) = (self.offset.kernel(), self.address(at), self.run(values.len()));
        let stride = self.strides.last().copied().unwrap_or(k.constant(0));
        for (i, values) in values.chunks(run).enumerate() {
            let stored: Vec<_> = values.iter().map(|&x| storage::narrow(self.dtype(), x)).collect();
            address.at(stride * (i * run)).store(k.vector(&stored));
        }
    }

    fn run(&self, width: usize) -> usize {
        let limit = width.min(16 / self.dtype().size());
        self.strides.len().checked_sub(1).map_or(1, |last| self.tensor.widest_vector(last, limit))
    }
}
