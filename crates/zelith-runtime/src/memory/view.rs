//! The host's access to pinned and shared memory.

use std::{
    ops::{Deref, DerefMut},
    slice,
};

use bytemuck::Pod;

use super::{Allocation, Buffer};
use crate::{
    Result,
    kind::{HostVisible, Place},
    pool::Access,
};

/// The host's claim on an allocation, in the ledger until dropped.
pub(super) struct Loan<'a> {
    allocation: &'a Allocation,
    access: Access,
}

impl<'a> Loan<'a> {
    pub fn new(allocation: &'a Allocation, access: Access) -> Result<Self> {
        allocation.context.0.memory.lend_to_host(allocation.entry(), access)?;
        Ok(Self { allocation, access })
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let memory = &self.allocation.context.0.memory;
        memory.return_from_host(self.allocation.entry(), self.access);
    }
}

/// A buffer's elements, readable by the host. While it lives, nothing can write them.
pub struct HostView<'a, T> {
    // A pointer, since a reference would claim to be valid after the loan ends.
    elements: *const [T],
    _loan: Loan<'a>,
}

/// A buffer's elements, writable by the host. While it lives, nothing else can touch them.
pub struct HostViewMut<'a, T>(HostView<'a, T>);

// SAFETY: a view is a borrow of plain data, and its loan may end on any thread.
unsafe impl<T: Send + Sync> Send for HostView<'_, T> {}
// SAFETY: a shared view only gives out `&[T]`.
unsafe impl<T: Sync> Sync for HostView<'_, T> {}

impl<T: Pod, K: HostVisible> Buffer<T, K> {
    /// Waits for queued work that writes the allocation, and returns a view of the elements.
    ///
    /// Fails if the device was lost, or with [`Borrowed`](crate::Error::Borrowed) if the
    /// allocation has a writable view.
    pub fn read(&self) -> Result<HostView<'_, T>> {
        self.view(Access::Read)
    }

    /// Waits for all queued work on the allocation, and returns a writable view of the elements.
    ///
    /// Fails if the device was lost, or with [`Borrowed`](crate::Error::Borrowed) if the
    /// allocation has another view.
    pub fn write(&self) -> Result<HostViewMut<'_, T>> {
        self.view(Access::Write).map(HostViewMut)
    }

    fn view(&self, access: Access) -> Result<HostView<'_, T>> {
        let _loan = Loan::new(&self.region.allocation, access)?;
        if K::PLACE == Place::Shared && !self.is_empty() {
            // The driver brings the allocation back when the host faults on it. A system call takes
            // no fault, and would fail with "Bad address".
            // SAFETY: the byte is host-visible and alive, and the loan keeps out every writer.
            unsafe { self.as_ptr().cast::<u8>().read_volatile() };
        }
        Ok(HostView { _loan, elements: std::ptr::slice_from_raw_parts(self.as_ptr(), self.len()) })
    }
}

impl<T> Deref for HostView<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is host-visible, aligned and alive, any bytes are a `T`, and the loan
        // keeps out every writer.
        unsafe { &*self.elements }
    }
}

impl<T> Deref for HostViewMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for HostViewMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let elements = self.0.elements;
        // SAFETY: as for reading, and a loan for writing keeps out readers too.
        unsafe { slice::from_raw_parts_mut(elements.cast::<T>().cast_mut(), elements.len()) }
    }
}
