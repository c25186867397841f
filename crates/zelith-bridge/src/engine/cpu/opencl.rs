//! The part of OpenCL that builds and runs a kernel, called straight in Intel's CPU runtime.

use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Arc, LazyLock, Mutex};

use zelith_error::lock;
use zelith_sys::{foreign_functions, load_failure};

use crate::engine::{self, Argument, Error, Launch, Result};

const DEVICE_TYPE_CPU: u64 = 2;
const PROGRAM_BINARY_SIZES: u32 = 0x1165;
const PROGRAM_BINARIES: u32 = 0x1166;
const PROGRAM_BUILD_LOG: u32 = 0x1183;

/// Any OpenCL object. They may all be used from any thread.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Object(usize);

foreign_functions!(Functions {
    clGetPlatformIDs(u32, *mut Object, *mut u32) -> i32;
    clGetDeviceIDs(Object, u64, u32, *mut Object, *mut u32) -> i32;
    clCreateContext(*const isize, u32, *const Object, *const c_void, *mut c_void, *mut i32) -> Object;
    clCreateCommandQueueWithProperties(Object, Object, *const u64, *mut i32) -> Object;
    clReleaseCommandQueue(Object) -> i32;
    clCreateProgramWithIL(Object, *const c_void, usize, *mut i32) -> Object;
    clCreateProgramWithBinary(Object, u32, *const Object, *const usize, *const *const u8, *mut i32, *mut i32) -> Object;
    clBuildProgram(Object, u32, *const Object, *const c_char, *const c_void, *mut c_void) -> i32;
    clGetProgramBuildInfo(Object, Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clGetProgramInfo(Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clReleaseProgram(Object) -> i32;
    clCreateKernel(Object, *const c_char, *mut i32) -> Object;
    clReleaseKernel(Object) -> i32;
    clSetKernelArg(Object, u32, usize, *const c_void) -> i32;
    clSetKernelArgSVMPointer(Object, u32, *const c_void) -> i32;
    clEnqueueNDRangeKernel(Object, Object, u32, *const usize, *const usize, *const usize, u32, *const Object, *mut Object) -> i32;
    clFinish(Object) -> i32;
});

struct Runtime {
    cl: Functions,
    device: Object,
    context: Object,
}

/// Loaded by the first build, so that a process that runs no kernel does not need it.
static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    let path = library_path();
    let advice = |error: libloading::Error| {
        let cause = load_failure(&error);
        Error::Unavailable(format!(
            "cannot load Intel's OpenCL CPU runtime ({cause}); set ZELITH_BRIDGE_OPENCL to the path of libintelocl.so"
        ))
    };
    let (mut platform, mut device) = (Object::default(), Object::default());
    // SAFETY: the user names an OpenCL implementation, and each pointer is to one live value.
    unsafe {
        let cl = Functions::load(path.as_ref()).map_err(advice)?;
        check("clGetPlatformIDs", (cl.clGetPlatformIDs)(1, &mut platform, null_mut()))?;
        check(
            "clGetDeviceIDs",
            (cl.clGetDeviceIDs)(platform, DEVICE_TYPE_CPU, 1, &mut device, null_mut()),
        )?;
        let context = create("clCreateContext", |code| {
            (cl.clCreateContext)(null(), 1, &device, null(), null_mut(), code)
        })?;
        Ok(Runtime { cl, device, context })
    }
});

pub fn library_path() -> std::ffi::OsString {
    std::env::var_os("ZELITH_BRIDGE_OPENCL").unwrap_or_else(|| "libintelocl.so".into())
}

fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(Clone::clone)
}

fn check(call: &str, code: i32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Failed(format!("{call} gave OpenCL error {code}"))) }
}

fn create(call: &str, make: impl FnOnce(*mut i32) -> Object) -> Result<Object> {
    let mut code = 0;
    let object = make(&mut code);
    check(call, code).map(|()| object)
}

/// One reference to an object.
struct Owned(Object, unsafe extern "C" fn(Object) -> i32);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the release function of the object's type, called once.
        unsafe { self.1(self.0) };
    }
}

pub struct Program(Owned);

impl Program {
    pub fn from_spirv(words: &[u32]) -> Result<Self> {
        let Runtime { cl, context, .. } = runtime()?;
        // SAFETY: the size is that of `words`.
        Self::build(create("clCreateProgramWithIL", |code| unsafe {
            (cl.clCreateProgramWithIL)(*context, words.as_ptr().cast(), size_of_val(words), code)
        })?)
    }

    pub fn from_binary(binary: &[u8]) -> Result<Self> {
        let Runtime { cl, context, device } = runtime()?;
        // SAFETY: each array has the one element that is announced.
        Self::build(create("clCreateProgramWithBinary", |code| unsafe {
            (cl.clCreateProgramWithBinary)(
                *context,
                1,
                device,
                &binary.len(),
                &binary.as_ptr(),
                null_mut(),
                code,
            )
        })?)
    }

    fn build(object: Object) -> Result<Self> {
        let Runtime { cl, device, .. } = runtime()?;
        let program = Self(Owned(object, cl.clReleaseProgram));
        // SAFETY: the program is live, and the log is written to a buffer of the size given.
        unsafe {
            if (cl.clBuildProgram)(object, 1, device, c"".as_ptr(), null(), null_mut()) == 0 {
                return Ok(program);
            }
            let mut size = 0;
            (cl.clGetProgramBuildInfo)(
                object,
                *device,
                PROGRAM_BUILD_LOG,
                0,
                null_mut(),
                &mut size,
            );
            let mut log = vec![0u8; size];
            (cl.clGetProgramBuildInfo)(
                object,
                *device,
                PROGRAM_BUILD_LOG,
                size,
                log.as_mut_ptr().cast(),
                null_mut(),
            );
            Err(Error::Build(format!(
                "error: the OpenCL CPU runtime refused the module: {}",
                String::from_utf8_lossy(&log)
            )))
        }
    }
}

impl engine::Program for Program {
    fn binary(&self) -> Result<Vec<u8>> {
        let cl = &runtime()?.cl;
        let query = |name, word: *mut c_void| {
            // SAFETY: the program has one device, so each query takes one word; the second writes
            // through the pointer in that word, to a buffer of the size that the first gave.
            let code = unsafe { (cl.clGetProgramInfo)(self.0.0, name, 8, word, null_mut()) };
            check("clGetProgramInfo", code)
        };
        let mut size = 0usize;
        query(PROGRAM_BINARY_SIZES, (&raw mut size).cast())?;
        let mut binary = vec![0u8; size];
        let mut pointer = binary.as_mut_ptr();
        query(PROGRAM_BINARIES, (&raw mut pointer).cast())?;
        Ok(binary)
    }

    fn kernel(&self, name: &str) -> Result<Arc<dyn engine::Kernel>> {
        let (cl, name) = (&runtime()?.cl, CString::new(name).unwrap_or_default());
        // SAFETY: the program is live, and the name is a C string.
        let kernel = create("clCreateKernel", |code| unsafe {
            (cl.clCreateKernel)(self.0.0, name.as_ptr(), code)
        })?;
        Ok(Arc::new(Kernel(Mutex::new(Owned(kernel, cl.clReleaseKernel)))))
    }
}

/// The lock keeps a launch's arguments together until it is enqueued.
struct Kernel(Mutex<Owned>);

impl engine::Kernel for Kernel {}

pub struct Queue(Owned);

impl Queue {
    pub fn new() -> Result<Self> {
        let Runtime { cl, context, device } = runtime()?;
        // SAFETY: the context and device are live.
        let queue = create("clCreateCommandQueueWithProperties", |code| unsafe {
            (cl.clCreateCommandQueueWithProperties)(*context, *device, null(), code)
        })?;
        Ok(Self(Owned(queue, cl.clReleaseCommandQueue)))
    }

    /// Runs a kernel to its end. `reach` translates its pointer arguments.
    pub fn run(&self, launch: &Launch, reach: impl Fn(usize) -> *mut u8) -> Result<()> {
        let cl = &runtime()?.cl;
        let kernel = lock(&launch.kernel_as::<Kernel>()?.0);
        let local = launch.group_size.map(|size| size as usize);
        let global: [usize; 3] =
            std::array::from_fn(|axis| local[axis] * launch.group_count[axis] as usize);
        // SAFETY: the driver checked each argument against its parameter, and keeps the memory that
        // they name alive. What the kernel does with it is the client's promise.
        unsafe {
            for (index, argument) in (0..).zip(&launch.arguments) {
                let code = match argument {
                    Argument::Pointer(address) => {
                        (cl.clSetKernelArgSVMPointer)(kernel.0, index, reach(*address).cast())
                    }
                    Argument::Value(bytes) => {
                        (cl.clSetKernelArg)(kernel.0, index, bytes.len(), bytes.as_ptr().cast())
                    }
                    Argument::Local(size) => (cl.clSetKernelArg)(kernel.0, index, *size, null()),
                };
                check("clSetKernelArg", code)?;
            }
            let code = (cl.clEnqueueNDRangeKernel)(
                self.0.0,
                kernel.0,
                3,
                null(),
                global.as_ptr(),
                local.as_ptr(),
                0,
                null(),
                null_mut(),
            );
            drop(kernel);
            check("clEnqueueNDRangeKernel", code)?;
            check("clFinish", (cl.clFinish)(self.0.0))
        }
    }
}
