//! oneDNN's engine and stream around zelith's context and list.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use libloading::Library;
use zelith_error::lock;
use zelith_runtime::{Context, sys::ze_command_list_handle_t};

use super::sys::*;
use crate::shim::{self, Sycl};
use crate::{Error, Installation, Result, ffi};

/// Calls a function of oneDNN's that returns a status.
macro_rules! call {
    ($runtime:expr, $api:ident.$function:ident($($argument:expr),*)) => {
        $runtime.call(stringify!($function), || ($api.$function)($($argument),*))
    };
}

/// Calls a function that makes an object through its first parameter, and owns that object.
macro_rules! create {
    ($runtime:expr, $api:ident.$function:ident($($argument:expr),*), $destroy:ident) => {{
        let mut raw = std::ptr::null_mut();
        call!($runtime, $api.$function(&mut raw $(, $argument)*))
            .map(|()| Owned { raw, destroy: $runtime.api.$destroy })
    }};
}

pub(super) use {call, create};

/// An object of oneDNN's.
pub(crate) struct Owned<T> {
    pub raw: *mut T,
    pub destroy: unsafe extern "C-unwind" fn(*mut T) -> Status,
}

// SAFETY: oneDNN's objects belong to no thread, given scratch memory of ours.
unsafe impl<T> Send for Owned<T> {}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is alive, and this is its only owner.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// oneDNN as it was loaded.
pub(crate) struct Loaded {
    library: &'static Library,
    api: Api,
    /// Only a build for SYCL needs it.
    pub shim: Option<&'static Library>,
}

impl Loaded {
    pub fn new(installation: &Installation) -> Result<Self> {
        let path = installation.onednn()?;
        installation.load_support();
        // SAFETY: a library of this name is oneDNN 3, which asks nothing of who loads it.
        let library = unsafe { ffi::load(&path) }?;
        let api = Api::of(library)?;
        // Intel's builds for SYCL export the Level Zero interop too, but take its engine for a
        // SYCL one when they make a kernel, and crash. So go by the build, not by its exports.
        // SAFETY: the version is a constant of the library.
        let shim = match unsafe { (*(api.dnnl_version)()).gpu_runtime } {
            DNNL_RUNTIME_ZE => None,
            DNNL_RUNTIME_SYCL => Some(shim::load(installation)?),
            _ => {
                return Err(Error::Unsupported(format!(
                    "{} was built for neither SYCL nor Level Zero: `pip install onednn`",
                    path.display()
                )));
            }
        };
        Ok(Self { library, api, shim })
    }
}

enum Interop {
    LevelZero(ZeInterop),
    Sycl(SyclInterop, Sycl),
}

/// oneDNN's functions, and its way to the device.
pub(crate) struct Runtime {
    pub api: Api,
    interop: Interop,
}

impl Runtime {
    /// # Safety
    /// `function` only calls into oneDNN.
    pub unsafe fn call(
        &self,
        call: &'static str,
        mut function: impl FnMut() -> Status,
    ) -> Result<()> {
        let mut status = dnnl_success;
        match &self.interop {
            Interop::LevelZero(_) => status = function(),
            // SAFETY: a call into oneDNN does not panic.
            Interop::Sycl(_, sycl) => unsafe { sycl.guard(call, &mut || status = function()) }?,
        }
        if status == dnnl_success {
            return Ok(());
        }
        if status == dnnl_unimplemented {
            return Err(Error::Unsupported(
                "oneDNN has no kernel for this type and these sizes on this device".to_owned(),
            ));
        }
        // SAFETY: the text is a constant of the library.
        let word = unsafe { CStr::from_ptr((self.api.dnnl_status2str)(status)) }.to_string_lossy();
        Err(Error::Failed { call, reason: format!("{word} (ONEDNN_VERBOSE=error says more)") })
    }
}

impl Drop for Runtime {
    /// oneDNN keeps a cache of its own for the process, whose kernels must not outlive our context.
    fn drop(&mut self) {
        static EMPTYING: Mutex<()> = Mutex::new(());
        let _alone = lock(&EMPTYING);
        let mut capacity = 0;
        // SAFETY: any thread may resize the cache, and primitives in use are not freed by it.
        unsafe {
            if (self.api.dnnl_get_primitive_cache_capacity)(&mut capacity) == dnnl_success {
                (self.api.dnnl_set_primitive_cache_capacity)(0);
                (self.api.dnnl_set_primitive_cache_capacity)(capacity);
            }
        }
    }
}

/// An engine and its one stream. The fields are in the order in which they must end.
pub(crate) struct Engine {
    pub stream: Owned<dnnl_stream>,
    pub engine: Owned<dnnl_engine>,
    pub runtime: Runtime,
}

impl Engine {
    /// # Safety
    /// `list` is an in-order immediate list of `context` that outlives the result, and that no
    /// other thread appends to while the result is made, executes or is dropped.
    pub unsafe fn on_gpu(
        loaded: &Loaded,
        context: &Context,
        list: ze_command_list_handle_t,
    ) -> Result<Self> {
        if let Some(shim) = loaded.shim {
            // SAFETY: the rule for the list is the same.
            return Self::on_sycl(loaded, unsafe { Sycl::on_gpu(shim, context, list) }?);
        }
        let ze = ZeInterop::of(loaded.library)?;
        let runtime = Runtime { api: loaded.api, interop: Interop::LevelZero(ze) };
        let (driver, device) = (context.device().raw_driver(), context.device().as_raw());
        let context = context.as_raw();
        // SAFETY: the handles belong together, and live as long as the list.
        unsafe {
            let engine = create!(
                runtime,
                ze.dnnl_ze_interop_engine_create(driver, device, context),
                dnnl_engine_destroy
            )?;
            let stream = create!(
                runtime,
                ze.dnnl_ze_interop_stream_create(engine.raw, list, 0),
                dnnl_stream_destroy
            )?;
            Ok(Self { stream, engine, runtime })
        }
    }

    pub fn on_sycl(loaded: &Loaded, sycl: Sycl) -> Result<Self> {
        let interop = SyclInterop::of(loaded.library)?;
        let shim::sys::zelith_sycl { device, context, queue } = sycl.objects;
        let runtime = Runtime { api: loaded.api, interop: Interop::Sycl(interop, sycl) };
        // SAFETY: the objects belong together, and `runtime` keeps them.
        unsafe {
            let engine = create!(
                runtime,
                interop.dnnl_sycl_interop_engine_create(device, context),
                dnnl_engine_destroy
            )?;
            let stream = create!(
                runtime,
                interop.dnnl_sycl_interop_stream_create(engine.raw, queue),
                dnnl_stream_destroy
            )?;
            Ok(Self { stream, engine, runtime })
        }
    }

    /// Describes memory of ours to oneDNN, which neither copies nor frees it.
    ///
    /// # Safety
    /// `layout` is alive, and the device can reach that much memory at `address`.
    pub unsafe fn wrap(
        &self,
        layout: *const dnnl_memory_desc,
        mut address: *mut c_void,
    ) -> Result<Owned<dnnl_memory>> {
        let (runtime, engine) = (&self.runtime, self.engine.raw);
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            match &runtime.interop {
                Interop::LevelZero(ze) => create!(
                    runtime,
                    ze.dnnl_ze_interop_memory_create(layout, engine, 1, &mut address),
                    dnnl_memory_destroy
                ),
                Interop::Sycl(sycl, _) => create!(
                    runtime,
                    sycl.dnnl_sycl_interop_memory_create(
                        layout,
                        engine,
                        dnnl_sycl_interop_usm,
                        address
                    ),
                    dnnl_memory_destroy
                ),
            }
        }
    }

    #[cfg(all(test, target_os = "linux"))]
    pub fn wait(&self) -> Result<()> {
        let Interop::Sycl(_, sycl) = &self.runtime.interop else { panic!("not a build for SYCL") };
        sycl.wait()
    }
}
