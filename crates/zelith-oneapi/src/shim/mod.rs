//! SYCL's objects around zelith's handles, by way of a small C++ library.

mod recipe;
pub(crate) mod sys;

use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::{mem, ptr::null_mut};

use libloading::Library;
use zelith_runtime::{Context, sys::ze_command_list_handle_t};

use crate::{Error, Installation, Result, ffi};
pub(crate) use recipe::Recipe;
use sys::{SyclApi, zelith_sycl};

impl Installation {
    /// The file of the shim, if one has been built for these very libraries.
    pub fn shim(&self) -> Option<PathBuf> {
        Recipe::new(self).ok().map(|recipe| recipe.output).filter(|path| path.is_file())
    }

    /// Builds the shim into zelith's cache folder with `CXX`, or else `c++`, and returns its file.
    ///
    /// It is the way to oneMKL, which has no C interface, and to Intel's own builds of oneDNN,
    /// which take SYCL's objects. Building takes some seconds, and is needed again when the
    /// libraries change.
    pub fn build_shim(&self) -> Result<PathBuf> {
        Recipe::new(self)?.build()
    }
}

/// Loads the shim that was built for `installation`.
pub(crate) fn load(installation: &Installation) -> Result<&'static Library> {
    let path = Recipe::new(installation)?.output;
    if !path.is_file() {
        return Err(Error::ShimNotBuilt);
    }
    installation.load_support();
    // SAFETY: the file's name says that it was built from this version's source.
    unsafe { ffi::load(&path) }
}

/// A SYCL queue, with its device and context.
pub(crate) struct Sycl {
    api: SyclApi,
    pub objects: zelith_sycl,
    /// The context that SYCL's wraps.
    context: Option<Context>,
}

// SAFETY: SYCL's objects belong to no thread.
unsafe impl Send for Sycl {}

impl Sycl {
    /// A queue in `context` that appends to `list`, or a queue of SYCL's own if that is null.
    ///
    /// # Safety
    /// `list` is null, or an in-order immediate list of `context` that outlives the result and
    /// that no other thread appends to while the result is made, used or dropped.
    pub unsafe fn on_gpu(
        shim: &'static Library,
        context: &Context,
        list: ze_command_list_handle_t,
    ) -> Result<Self> {
        let (device, raw) = (context.device().as_raw().0.cast(), context.as_raw().0.cast());
        // SAFETY: the result keeps the context alive, and the caller vouches for the list.
        let mut sycl = unsafe { Self::open(shim, [device, raw, list.0.cast()]) }?;
        sycl.context = Some(context.clone());
        Ok(sycl)
    }

    /// A queue on the OpenCL CPU device, which takes the host's own addresses.
    #[cfg(all(test, target_os = "linux"))]
    pub fn on_cpu(shim: &'static Library) -> Result<Self> {
        // SAFETY: there are no handles.
        unsafe { Self::open(shim, [null_mut(); 3]) }
    }

    unsafe fn open(
        shim: &'static Library,
        [device, context, list]: [*mut c_void; 3],
    ) -> Result<Self> {
        let api = SyclApi::of(shim)?;
        let mut objects =
            zelith_sycl { device: null_mut(), context: null_mut(), queue: null_mut() };
        // SAFETY: the caller vouches for the handles.
        unsafe {
            outcome(
                "opening the device in SYCL",
                (api.zelith_open)(&mut objects, device, context, list),
            )
        }?;
        Ok(Self { api, objects, context: None })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the objects are open.
        unsafe { outcome("waiting for SYCL", (self.api.zelith_wait)(&self.objects)) }
    }

    /// Makes an error of any C++ exception that `work` lets through.
    ///
    /// # Safety
    /// `work` does not panic, which the shim would take for an exception.
    pub unsafe fn guard(&self, call: &'static str, mut work: &mut dyn FnMut()) -> Result<()> {
        unsafe extern "C-unwind" fn run(state: *mut c_void) {
            // SAFETY: this is the address of `work`, which outlives the call.
            unsafe { (*state.cast::<&mut dyn FnMut()>())() }
        }
        // SAFETY: `run` is given what it expects.
        unsafe { outcome(call, (self.api.zelith_guard)(run, (&raw mut work).cast())) }
    }
}

impl Drop for Sycl {
    fn drop(&mut self) {
        // SAFETY: the objects are open, and are not used again.
        if !unsafe { (self.api.zelith_close)(&self.objects) } {
            // Whatever still holds SYCL's context will free memory in ours when the process ends.
            mem::forget(self.context.take());
        }
    }
}

/// # Safety
/// `message` is what a function of the shim has just returned on this thread.
pub(crate) unsafe fn outcome(call: &'static str, message: *const c_char) -> Result<()> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: the shim's text lasts until this thread's next failure.
    let reason = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    Err(Error::Failed { call, reason })
}
