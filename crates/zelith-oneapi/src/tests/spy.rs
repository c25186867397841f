//! Watches what the libraries ask of Level Zero, through the loader's tracing layer.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use zelith_runtime::sys::{ZE_RESULT_SUCCESS, ze_result_t};

use crate::ffi;

/// The rig needs this variable set to 1.
pub const TRACING: &str = "ZE_ENABLE_TRACING_LAYER";

/// The calls since they were last taken.
#[derive(Debug, Default)]
pub struct Calls {
    /// The context of each module that was created.
    pub modules: Vec<usize>,
    /// The list of each launch.
    pub launches: Vec<usize>,
    /// The list of each barrier.
    pub barriers: Vec<usize>,
    /// Each kernel argument of the size of an address.
    pub arguments: Vec<usize>,
}

static CALLS: Mutex<Calls> = Mutex::new(Calls {
    modules: Vec::new(),
    launches: Vec::new(),
    barriers: Vec::new(),
    arguments: Vec::new(),
});

/// A callback is given the address of each of the call's parameters.
type Parameters = *const *const usize;
type Data = *mut c_void;
type Callback = unsafe extern "C" fn(Parameters, ze_result_t, Data, Data);

unsafe extern "C" fn module(parameters: Parameters, _: ze_result_t, _: Data, _: Data) {
    // SAFETY: the context comes first.
    CALLS.lock().unwrap().modules.push(unsafe { **parameters });
}

unsafe extern "C" fn launch(parameters: Parameters, _: ze_result_t, _: Data, _: Data) {
    // SAFETY: the list comes first.
    CALLS.lock().unwrap().launches.push(unsafe { **parameters });
}

unsafe extern "C" fn barrier(parameters: Parameters, _: ze_result_t, _: Data, _: Data) {
    // SAFETY: the list comes first.
    CALLS.lock().unwrap().barriers.push(unsafe { **parameters });
}

unsafe extern "C" fn argument(parameters: Parameters, _: ze_result_t, _: Data, _: Data) {
    // SAFETY: the third parameter is a size, and the fourth is null or points to so many bytes.
    unsafe {
        let (size, value) = (**parameters.add(2), *(*parameters.add(3)).cast::<*const usize>());
        if size == size_of::<usize>() && !value.is_null() {
            CALLS.lock().unwrap().arguments.push(value.read_unaligned());
        }
    }
}

/// Starts watching, once Level Zero is initialised.
pub fn start() {
    /// `zel_tracer_desc_t`, whose one tag is 1 and whose user data must not be null.
    #[repr(C)]
    struct Description(u32, *const c_void, *const c_void);
    type Create = unsafe extern "C" fn(&Description, &mut *mut c_void) -> ze_result_t;
    type Register = unsafe extern "C" fn(*mut c_void, u32, Callback) -> ze_result_t;
    type Enable = unsafe extern "C" fn(*mut c_void, u8) -> ze_result_t;
    const BEFORE_THE_CALL: u32 = 0;

    // SAFETY: the signatures are those of `layers/zel_tracing_api.h` and its companion.
    unsafe {
        let loader = ffi::load("libze_loader.so.1".as_ref()).unwrap();
        let (description, mut tracer) =
            (Description(1, null(), (&raw const CALLS).cast()), null_mut());
        let create: Create = *loader.get("zelTracerCreate").unwrap();
        assert_eq!(create(&description, &mut tracer), ZE_RESULT_SUCCESS);
        for (call, callback) in [
            ("ModuleCreate", module as Callback),
            ("CommandListAppendLaunchKernel", launch),
            ("CommandListAppendLaunchKernelWithArguments", launch),
            ("CommandListAppendBarrier", barrier),
            ("KernelSetArgumentValue", argument),
        ] {
            let name = format!("zelTracer{call}RegisterCallback");
            let register: Register = *loader.get(name.as_str()).unwrap();
            assert_eq!(register(tracer, BEFORE_THE_CALL, callback), ZE_RESULT_SUCCESS);
        }
        let enable: Enable = *loader.get("zelTracerSetEnabled").unwrap();
        assert_eq!(enable(tracer, 1), ZE_RESULT_SUCCESS);
    }
}

/// The calls that `work` makes.
pub fn calls_of(work: impl FnOnce() -> crate::Result<()>) -> Calls {
    *CALLS.lock().unwrap() = Calls::default();
    work().unwrap();
    std::mem::take(&mut CALLS.lock().unwrap())
}
