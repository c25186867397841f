//! Handles are numbers that are never reused, so a stale or mistyped one is refused, not followed.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_sys::*;

use super::{Status, ensure, explain};
use crate::counters;

static OBJECTS: Mutex<BTreeMap<usize, Arc<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());
static NEXT: AtomicUsize = AtomicUsize::new(0x2E00_0000_0000);

/// Gives a handle to an object that lasts as long as the process.
pub fn publish(object: Arc<dyn Any + Send + Sync>) -> *mut c_void {
    let handle = NEXT.fetch_add(64, Relaxed);
    lock(&OBJECTS).insert(handle, object);
    std::ptr::without_provenance_mut(handle)
}

/// Gives a handle to an object that the client must destroy.
pub fn create<T: Any + Send + Sync>(object: T) -> *mut c_void {
    counters::adjust("live_objects", 1);
    publish(Arc::new(object))
}

pub fn find<T: Any + Send + Sync>(handle: *mut c_void) -> Status<Arc<T>> {
    ensure(!handle.is_null(), ZE_RESULT_ERROR_INVALID_NULL_HANDLE)?;
    let object = lock(&OBJECTS).get(&handle.addr()).cloned();
    object.and_then(|object| object.downcast().ok()).ok_or_else(|| {
        let kind = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
        explain(
            ZE_RESULT_ERROR_INVALID_NULL_HANDLE,
            format!("validation error: {handle:?} is not a live {kind}"),
        )
    })
}

/// Ends a handle from [`create`].
pub fn destroy<T: Any + Send + Sync>(handle: *mut c_void) -> Status<Arc<T>> {
    let object = find(handle)?;
    lock(&OBJECTS).remove(&handle.addr());
    counters::adjust("live_objects", -1);
    Ok(object)
}

/// Every live object of one type.
pub fn all<T: Any + Send + Sync>() -> Vec<Arc<T>> {
    lock(&OBJECTS).values().filter_map(|object| object.clone().downcast().ok()).collect()
}

/// Lets a call take `Arc<$object>`, or `Option` of it, where C passes `$handle`.
macro_rules! handle {
    ($handle:ty => $object:ty) => {
        impl $crate::abi::FromRaw<$handle> for std::sync::Arc<$object> {
            unsafe fn from_raw(raw: $handle) -> $crate::abi::Status<Self> {
                $crate::abi::handles::find(raw.0)
            }
        }

        impl $crate::abi::FromRaw<$handle> for Option<std::sync::Arc<$object>> {
            unsafe fn from_raw(raw: $handle) -> $crate::abi::Status<Self> {
                (!raw.0.is_null()).then(|| $crate::abi::handles::find(raw.0)).transpose()
            }
        }
    };
}
