//! Where a work-item is in its launch.

use spirv::{BuiltIn, Op};

use crate::types::Type;
use crate::{Element, Kernel, Kind, Value};

impl Kernel {
    /// This work-item's position in the whole launch, along axis 0, 1 or 2.
    pub fn global_id(&self, axis: usize) -> Value<'_, i32> {
        self.position(BuiltIn::GlobalInvocationId, axis)
    }

    /// This work-item's position in its work-group.
    pub fn local_id(&self, axis: usize) -> Value<'_, i32> {
        self.position(BuiltIn::LocalInvocationId, axis)
    }

    /// This work-group's position in the launch.
    pub fn group_id(&self, axis: usize) -> Value<'_, i32> {
        self.position(BuiltIn::WorkgroupId, axis)
    }

    /// How many work-groups the launch has.
    pub fn group_count(&self, axis: usize) -> Value<'_, i32> {
        self.position(BuiltIn::NumWorkgroups, axis)
    }

    fn position(&self, which: BuiltIn, axis: usize) -> Value<'_, i32> {
        // Under 64-bit addressing these are 64 bits wide; a narrower one aborts Intel's compiler.
        self.built_in::<u64>(which, Type { element: Element::U64, width: 3 }).component(axis).cast()
    }

    pub(crate) fn built_in<T: Kind>(&self, which: BuiltIn, ty: Type) -> Value<'_, T> {
        let variable = self.emitter().built_in(which, ty);
        self.compute(Op::Load, ty, &[variable])
    }
}
