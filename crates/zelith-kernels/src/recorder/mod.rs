//! A kernel that notes the value of each argument as it declares it.

mod index;
mod trees;
mod view;

use std::cell::RefCell;
use std::ops::Deref;

use zelith_ir::{Access, Element, Kernel, Pointer, Target, Value};

use crate::program::{Argument, Buffer};
pub(crate) use index::{Divisor, Grid, constant_coordinates, div_rem, is_within};
pub(crate) use view::View;

pub(crate) type Index<'k> = Value<'k, i32>;
pub(crate) type Float<'k> = Value<'k, f32>;
pub(crate) type Word<'k> = Value<'k, u32>;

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

    fn pointer(&self, buffer: Buffer, element: Element, access: Access) -> Pointer<'_> {
        self.arguments.borrow_mut().push(Argument::Buffer(buffer));
        self.buffer(element, access)
    }
}
