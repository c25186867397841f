//! Checked forms of a call's C arguments.

use std::ffi::{c_char, c_void};

use zelith_sys::*;

use super::{Status, ensure};
use crate::faults;

/// An argument type that a C argument of type `Raw` converts to.
pub trait FromRaw<Raw>: Sized {
    /// # Safety
    /// A pointer must be null or valid for the call, for as many elements as the call's
    /// specification says.
    unsafe fn from_raw(raw: Raw) -> Status<Self>;
}

impl<T> FromRaw<T> for T {
    unsafe fn from_raw(raw: T) -> Status<T> {
        Ok(raw)
    }
}

macro_rules! pointer_argument {
    ($raw:ty => $checked:ty, $borrow:ident) => {
        impl<T> FromRaw<$raw> for Option<$checked> {
            unsafe fn from_raw(raw: $raw) -> Status<Self> {
                // SAFETY: the pointer is null or valid, by this function's contract.
                Ok(unsafe { raw.$borrow() })
            }
        }

        impl<T> FromRaw<$raw> for $checked {
            unsafe fn from_raw(raw: $raw) -> Status<Self> {
                // SAFETY: the pointer is null or valid, by this function's contract.
                unsafe { raw.$borrow() }.ok_or_else(|| ZE_RESULT_ERROR_INVALID_NULL_POINTER.into())
            }
        }
    };
}

pointer_argument!(*const T => &T, as_ref);
pointer_argument!(*mut T => &mut T, as_mut);

macro_rules! array_argument {
    ($raw:ty => $array:ident) => {
        impl<T> FromRaw<$raw> for $array<T> {
            unsafe fn from_raw(raw: $raw) -> Status<Self> {
                Ok(Self(raw))
            }
        }
    };
}

array_argument!(*const T => Items);
array_argument!(*mut T => Items);
array_argument!(*mut T => Slots);

impl FromRaw<*const c_void> for Items<u8> {
    unsafe fn from_raw(raw: *const c_void) -> Status<Self> {
        Ok(Self(raw.cast()))
    }
}

/// An input array, whose length is another argument of the call.
pub struct Items<T>(*const T);

impl<T> Items<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// `length` must be the argument that the specification pairs with this array.
    pub fn get(&self, length: usize) -> Status<&[T]> {
        if length == 0 {
            return Ok(&[]);
        }
        ensure(!self.0.is_null(), ZE_RESULT_ERROR_INVALID_NULL_POINTER)?;
        // SAFETY: the client vouched for that many elements when it made the call.
        Ok(unsafe { std::slice::from_raw_parts(self.0, length) })
    }
}

/// An output array, whose capacity is another argument of the call.
pub struct Slots<T>(*mut T);

impl<T> Slots<T> {
    /// Answers an enumeration: the count alone if that is what is asked, else as many items as fit.
    pub fn fill_with<Item>(
        self,
        count: &mut u32,
        items: impl IntoIterator<Item = Item>,
        mut write: impl FnMut(&mut T, Item),
    ) -> Status {
        let capacity = if self.0.is_null() { 0 } else { *count as usize };
        let mut total = 0;
        for item in items {
            if total < capacity {
                // SAFETY: the client vouched for `count` elements when it made the call.
                write(unsafe { &mut *self.0.add(total) }, item);
            }
            total += 1;
        }
        *count = match capacity {
            _ if faults::wants_absurd_count() => 0x7FFF_FFF0,
            0 => total as u32,
            _ => total.min(capacity) as u32,
        };
        Ok(())
    }

    /// [`Slots::fill_with`] for items that are written whole.
    pub fn fill(self, count: &mut u32, items: impl IntoIterator<Item = T>) -> Status {
        self.fill_with(count, items, |slot, item| *slot = item)
    }

    /// Answers a call that reports a size in bytes, and copies the bytes if there is room.
    pub fn fill_bytes(self, size: &mut usize, bytes: &[u8]) -> Status {
        if !self.0.is_null() {
            ensure(*size >= bytes.len(), ZE_RESULT_ERROR_INVALID_SIZE)?;
            // SAFETY: the client vouched for `size` bytes when it made the call.
            unsafe { self.0.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        *size = if faults::wants_absurd_count() { 1 << 46 } else { bytes.len() };
        Ok(())
    }
}

/// # Safety
/// As for [`read_extension`].
unsafe fn find_extension<T: Default>(mut next: *const c_void) -> Option<*mut T> {
    // SAFETY: `T` and every link of the chain start as `ze_base_desc_t` does.
    unsafe {
        let wanted = std::ptr::from_ref(&T::default()).cast::<ze_structure_type_t>().read();
        while let Some(link) = next.cast::<ze_base_desc_t>().as_ref() {
            if link.stype == wanted {
                return Some(next.cast_mut().cast());
            }
            next = link.pNext;
        }
    }
    None
}

/// The structure of type `T` in a `pNext` chain.
///
/// # Safety
/// `next` must be a client's chain, and `T` a Level Zero structure with an `stype`.
pub unsafe fn read_extension<T: Default + Copy>(next: *const c_void) -> Option<T> {
    // SAFETY: a link with `T`'s tag is a `T`.
    unsafe { find_extension::<T>(next).map(|found| *found) }
}

/// Fills in the structure of type `T` in a `pNext` chain, if there is one.
///
/// # Safety
/// As for [`read_extension`], and the chain must be writable.
pub unsafe fn update_extension<T: Default>(next: *mut c_void, update: impl FnOnce(&mut T)) {
    // SAFETY: a link with `T`'s tag is a `T`.
    if let Some(found) = unsafe { find_extension::<T>(next).map(|found| &mut *found) } {
        update(found);
    }
}

/// Writes as much of `text` as fits a `char` array, with its NUL.
pub fn set_text(field: &mut [c_char], text: &str) {
    field.fill(0);
    let room = field.len() - 1;
    field[..room].iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte as c_char);
}
