//! The part of the CUDA driver API that the engine calls, loaded from `libcuda.so.1`.

use crate::engine::{Error, Result};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use zelith_sys::foreign_functions;

const OUT_OF_MEMORY: c_int = 2;
pub const NOT_READY: c_int = 600;

/// A context, stream, event, module, function or graph. CUDA lets any thread use one.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    /// The calling thread's own stream.
    pub const PER_THREAD_STREAM: Self = Self(2);
}

/// One side of a `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Rows {
    x: usize,
    y: usize,
    memory_type: c_uint,
    host: usize,
    address: usize,
    array: usize,
    pitch: usize,
}

impl Rows {
    /// Rows in any kind of memory.
    pub fn at(address: usize, pitch: usize) -> Self {
        const UNIFIED: c_uint = 4;
        Self { x: 0, y: 0, memory_type: UNIFIED, host: 0, address, array: 0, pitch }
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2d {
    pub source: Rows,
    pub destination: Rows,
    pub width: usize,
    pub height: usize,
}

foreign_functions!(Api {
    cuInit(c_uint) -> c_int;
    cuGetErrorString(c_int, *mut *const c_char) -> c_int;
    cuDeviceGet(*mut c_int, c_int) -> c_int;
    cuDeviceGetName(*mut c_char, c_int, c_int) -> c_int;
    cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> c_int;
    cuDeviceTotalMem_v2(*mut usize, c_int) -> c_int;
    cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> c_int;
    cuCtxSetCurrent(Handle) -> c_int;
    cuMemAlloc_v2(*mut usize, usize) -> c_int;
    cuMemFree_v2(usize) -> c_int;
    cuMemHostAlloc(*mut usize, usize, c_uint) -> c_int;
    cuMemFreeHost(usize) -> c_int;
    cuMemHostRegister_v2(usize, usize, c_uint) -> c_int;
    cuMemHostUnregister(usize) -> c_int;
    cuPointerGetAttribute(*mut c_uint, c_int, usize) -> c_int;
    cuMemcpyAsync(usize, usize, usize, Handle) -> c_int;
    cuMemcpy2DAsync_v2(*const Copy2d, Handle) -> c_int;
    cuMemsetD8Async(usize, u8, usize, Handle) -> c_int;
    cuMemsetD16Async(usize, u16, usize, Handle) -> c_int;
    cuMemsetD32Async(usize, u32, usize, Handle) -> c_int;
    cuLinkCreate_v2(c_uint, *mut c_int, *mut usize, *mut Handle) -> c_int;
    cuLinkAddData_v2(Handle, c_int, *const c_char, usize, *const c_char, c_uint, *mut c_int, *mut usize) -> c_int;
    cuLinkComplete(Handle, *mut *const u8, *mut usize) -> c_int;
    cuLinkDestroy(Handle) -> c_int;
    cuModuleLoadData(*mut Handle, *const u8) -> c_int;
    cuModuleUnload(Handle) -> c_int;
    cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> c_int;
    cuFuncSetAttribute(Handle, c_int, c_int) -> c_int;
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, *const c_void
    ) -> c_int;
    cuStreamCreate(*mut Handle, c_uint) -> c_int;
    cuStreamDestroy_v2(Handle) -> c_int;
    cuStreamSynchronize(Handle) -> c_int;
    cuStreamBeginCapture_v2(Handle, c_int) -> c_int;
    cuStreamEndCapture(Handle, *mut Handle) -> c_int;
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64) -> c_int;
    cuGraphLaunch(Handle, Handle) -> c_int;
    cuGraphDestroy(Handle) -> c_int;
    cuGraphExecDestroy(Handle) -> c_int;
    cuEventCreate(*mut Handle, c_uint) -> c_int;
    cuEventRecord(Handle, Handle) -> c_int;
    cuEventQuery(Handle) -> c_int;
    cuEventSynchronize(Handle) -> c_int;
    cuEventElapsedTime(*mut f32, Handle, Handle) -> c_int;
    cuEventDestroy_v2(Handle) -> c_int;
});

impl Api {
    /// Turns the status of the call `name` into a result.
    pub fn check(&self, name: &str, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            OUT_OF_MEMORY => Err(Error::OutOfMemory),
            _ => {
                let mut text = ptr::null();
                // SAFETY: on success CUDA writes a pointer to a static C string.
                let meaning = unsafe {
                    ((self.cuGetErrorString)(status, &mut text) == 0).then(|| CStr::from_ptr(text))
                };
                Err(Error::Failed(format!(
                    "{name}: {} (CUDA error {status})",
                    meaning.unwrap_or_default().to_string_lossy()
                )))
            }
        }
    }
}
