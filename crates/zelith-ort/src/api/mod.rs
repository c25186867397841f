//! Safe calls into onnxruntime.
//!
//! Its objects are opaque types with methods. A reference to one can only have come from
//! onnxruntime, and what a method returns lives as long as the object that it was asked of.

mod graph;
mod tensor;

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

pub use tensor::{TensorType, onnx_code};

use crate::error::{Error, Result};
use crate::sys::{
    ORT_API_VERSION, OrtApi, OrtApiBase, OrtEpApi, OrtKeyValuePairs, OrtSessionOptions, OrtStatus,
};

static API: OnceLock<&'static OrtApi> = OnceLock::new();

/// Takes the table of functions from the onnxruntime that has loaded this library.
pub fn connect(base: &OrtApiBase) -> Result {
    // SAFETY: it returns null, or a static table of at least that version.
    let Some(table) = (unsafe { filled(base.GetApi)(ORT_API_VERSION).as_ref() }) else {
        // SAFETY: the string is static.
        let version = unsafe { text(filled(base.GetVersionString)()) };
        return Err(Error::failed(format!(
            "onnxruntime {version} is too old for this provider: install 1.{ORT_API_VERSION} or later"
        )));
    };
    if ptr::eq(*API.get_or_init(|| table), table) {
        return Ok(());
    }
    Err(Error::failed(
        "another onnxruntime in this process has loaded this library: give each its own copy",
    ))
}

pub fn api() -> &'static OrtApi {
    API.get().expect("no factory exists before `connect` has succeeded")
}

pub fn ep_api() -> &'static OrtEpApi {
    // SAFETY: the table is static.
    unsafe { &*call!(GetEpApi()) }
}

pub fn filled<F>(function: Option<F>) -> F {
    function.expect("onnxruntime fills its tables")
}

/// Calls a function of [`OrtApi`], which is unsafe.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::api::filled($crate::api::api().$function)($($argument),*)
    };
}
pub(crate) use call;

/// # Safety
/// `status` is what one of onnxruntime's functions has just returned.
pub unsafe fn check(status: *mut OrtStatus) -> Result {
    let Some(status) = NonNull::new(status) else { return Ok(()) };
    let status = Owned { object: status, release: filled(api().ReleaseStatus) };
    // SAFETY: the message is copied while the status lives.
    Err(Error::failed(unsafe { text(call!(GetErrorMessage(&*status))) }))
}

/// # Safety
/// `string` is null or ends in a NUL.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// One of onnxruntime's functions that reads a property of an object.
type Getter<O, T> = Option<unsafe extern "system" fn(*const O, *mut T) -> *mut OrtStatus>;
/// One that fills an array of a given length.
type Lister<O, T> = Option<unsafe extern "system" fn(*const O, *mut T, usize) -> *mut OrtStatus>;

/// `T` is a number, a `bool` or a raw pointer.
fn get<O, T: Copy>(getter: Getter<O, T>, object: &O) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    // SAFETY: a getter needs only a live object and room for its result, of which zero is one.
    unsafe {
        check(filled(getter)(object, value.as_mut_ptr()))?;
        Ok(value.assume_init())
    }
}

fn get_text<O>(getter: Getter<O, *const c_char>, object: &O) -> Result<String> {
    // SAFETY: the object owns the string.
    get(getter, object).map(|string| unsafe { text(string) })
}

fn get_part<O, T>(getter: Getter<O, *const T>, object: &O) -> Result<Option<&T>> {
    // SAFETY: the object, or the graph that it is in, owns the part.
    get(getter, object).map(|part| unsafe { part.as_ref() })
}

fn get_parts<O, T>(
    count: Getter<O, usize>,
    list: Lister<O, *const T>,
    object: &O,
) -> Result<Vec<Option<&T>>> {
    let mut parts = vec![ptr::null(); get(count, object)?];
    // SAFETY: the array has the length that is given, and the object owns the parts.
    unsafe {
        check(filled(list)(object, parts.as_mut_ptr(), parts.len()))?;
        Ok(parts.into_iter().map(|part| part.as_ref()).collect())
    }
}

fn get_owned<O, T>(
    getter: Getter<O, *mut T>,
    release: Option<unsafe extern "system" fn(*mut T)>,
    object: &O,
) -> Result<Owned<T>> {
    let object = NonNull::new(get(getter, object)?).ok_or_else(nothing_given)?;
    Ok(Owned { object, release: filled(release) })
}

fn nothing_given() -> Error {
    Error::failed("onnxruntime gave a null pointer")
}

/// An object that onnxruntime has made for us to release.
pub struct Owned<T> {
    object: NonNull<T>,
    release: unsafe extern "system" fn(*mut T),
}

impl<T> std::ops::Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it lives until it is released.
        unsafe { self.object.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any more.
        unsafe { (self.release)(self.object.as_ptr()) }
    }
}

/// An array that C has passed, which may be null if it is empty.
///
/// # Safety
/// As for [`std::slice::from_raw_parts`], unless `len` is zero.
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

impl OrtSessionOptions {
    /// Its configuration, which holds every provider's options.
    pub fn entries(&self) -> Result<Vec<(String, String)>> {
        let pairs: Owned<OrtKeyValuePairs> =
            get_owned(api().GetSessionOptionsConfigEntries, api().ReleaseKeyValuePairs, self)?;
        let (mut keys, mut values, mut count) = (ptr::null(), ptr::null(), 0);
        // SAFETY: `pairs` owns both arrays of `count` strings.
        unsafe {
            call!(GetKeyValuePairs(&*pairs, &mut keys, &mut values, &mut count));
            let entries = slice(keys, count).iter().zip(slice(values, count));
            Ok(entries.map(|(&key, &value)| (text(key), text(value))).collect())
        }
    }
}
