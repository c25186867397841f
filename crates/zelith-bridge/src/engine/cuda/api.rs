//! The part of the CUDA driver API that the engine calls, loaded from `libcuda.so.1`.

use crate::engine::{Error, Result};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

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

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> c_int,)*
            _library: Library,
        }

        impl Api {
            pub fn load() -> std::result::Result<Self, libloading::Error> {
                // SAFETY: NVIDIA's driver is safe to load, each signature is that of cuda.h, and the library lives
                // as long as the pointers into it.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    cuInit(c_uint);
    cuGetErrorString(c_int, *mut *const c_char);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxSetCurrent(Handle);
    cuMemAlloc_v2(*mut usize, usize);
    cuMemFree_v2(usize);
    cuMemHostAlloc(*mut usize, usize, c_uint);
    cuMemFreeHost(usize);
    cuMemHostRegister_v2(usize, usize, c_uint);
    cuMemHostUnregister(usize);
    cuPointerGetAttribute(*mut c_uint, c_int, usize);
    cuMemcpyAsync(usize, usize, usize, Handle);
    cuMemcpy2DAsync_v2(*const Copy2d, Handle);
    cuMemsetD8Async(usize, u8, usize, Handle);
    cuMemsetD16Async(usize, u16, usize, Handle);
    cuMemsetD32Async(usize, u32, usize, Handle);
    cuLinkCreate_v2(c_uint, *mut c_int, *mut usize, *mut Handle);
    cuLinkAddData_v2(Handle, c_int, *const c_char, usize, *const c_char, c_uint, *mut c_int, *mut usize);
    cuLinkComplete(Handle, *mut *const u8, *mut usize);
    cuLinkDestroy(Handle);
    cuModuleLoadData(*mut Handle, *const u8);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuFuncSetAttribute(Handle, c_int, c_int);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, *const c_void
    );
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamSynchronize(Handle);
    cuStreamBeginCapture_v2(Handle, c_int);
    cuStreamEndCapture(Handle, *mut Handle);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphLaunch(Handle, Handle);
    cuGraphDestroy(Handle);
    cuGraphExecDestroy(Handle);
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
    cuEventDestroy_v2(Handle);
}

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
