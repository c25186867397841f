//! A bare Level Zero client, which can make the mistakes that the safe runtime rules out.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::os::fd::AsRawFd;
use std::ptr::{null, null_mut};

use bytemuck::Pod;
use zelith_rigs::{Rig, assert_refused};
pub use zelith_rigs::{counter, set_faults};
use zelith_sys::*;

pub const NO_EVENT: ze_event_handle_t = ze_event_handle_t::NULL;
pub const SECOND: u64 = 1_000_000_000;

/// Makes a call, and gives its result code.
macro_rules! ze {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let api = zelith_sys::Api::get().expect("the loader");
        // SAFETY: the tests pass live memory of the size that each call is told. The bridge checks
        // handles and device addresses itself.
        unsafe { api.$function($($argument),*) }
    }};
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($function:ident($($argument:expr),* $(,)?)) => {
        assert_eq!(ze!($function($($argument),*)), zelith_sys::ZE_RESULT_SUCCESS, stringify!($function))
    };
}

/// Makes a call that must succeed, and gives what it wrote through its last argument.
macro_rules! get {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut value = Default::default();
        ok!($function($($argument,)* &mut value));
        value
    }};
}

/// Runs an enumeration.
macro_rules! list {
    ($function:ident($($argument:expr),*)) => {{
        let mut count = 0;
        ok!($function($($argument,)* &mut count, std::ptr::null_mut()));
        let mut items = vec![Default::default(); count as usize];
        ok!($function($($argument,)* &mut count, items.as_mut_ptr()));
        items
    }};
}

/// Runs `body` on the tests' usual engine, and on the interpreter.
pub fn on_each_engine(profile: &str, body: impl Fn()) {
    Rig::bridge(profile).run(&body);
    Rig::bridge(&format!("{profile}@interpreter")).run(&body);
}

/// Every device of every driver.
pub fn devices() -> Vec<(ze_driver_handle_t, ze_device_handle_t)> {
    ok!(zeInit(0));
    let drivers: Vec<ze_driver_handle_t> = list!(zeDriverGet());
    drivers
        .into_iter()
        .flat_map(|driver| {
            list!(zeDeviceGet(driver)).into_iter().map(move |device| (driver, device))
        })
        .collect()
}

/// What the process prints to standard error during `body`.
pub fn standard_error(body: impl FnOnce()) -> String {
    struct Restore(i32);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the descriptor is the copy made below.
            unsafe { libc::dup2(self.0, 2) };
        }
    }
    let log = tempfile::NamedTempFile::new().unwrap();
    // SAFETY: both descriptors are open, and a rig's closure has the process to itself.
    let restore = unsafe { (Restore(libc::dup(2)), libc::dup2(log.as_raw_fd(), 2)).0 };
    body();
    drop(restore);
    std::fs::read_to_string(log).unwrap()
}

/// The bytes of a pointer argument.
pub fn pointer(address: *mut c_void) -> Vec<u8> {
    (address as usize).to_ne_bytes().to_vec()
}

/// A device in a context, which destroys what was made through it.
pub struct Gpu {
    pub device: ze_device_handle_t,
    pub context: ze_context_handle_t,
    /// Immediate, on the compute engine, with no in-order flag.
    pub list: ze_command_list_handle_t,
    cleanups: RefCell<Vec<Box<dyn FnOnce()>>>,
}

impl Gpu {
    /// One of [`devices`], in a new context that holds all of its driver's.
    pub fn open(index: usize) -> Self {
        let (driver, device) = devices()[index];
        Self::in_context(device, get!(zeContextCreate(driver, &Default::default())))
    }

    /// One of [`devices`], alone in a new context.
    pub fn on_its_own(index: usize) -> Self {
        let (driver, device) = devices()[index];
        Self::in_context(
            device,
            get!(zeContextCreateEx(driver, &Default::default(), 1, &mut { device })),
        )
    }

    fn in_context(device: ze_device_handle_t, context: ze_context_handle_t) -> Self {
        let mut gpu =
            Self { device, context, list: Default::default(), cleanups: RefCell::default() };
        gpu.later(move || ok!(zeContextDestroy(context)));
        gpu.list = gpu.immediate(0, 0);
        gpu
    }

    pub fn later(&self, cleanup: impl FnOnce() + 'static) {
        self.cleanups.borrow_mut().push(Box::new(cleanup));
    }

    pub fn immediate(&self, ordinal: u32, flags: u32) -> ze_command_list_handle_t {
        let desc = ze_command_queue_desc_t { ordinal, flags, ..Default::default() };
        let list = get!(zeCommandListCreateImmediate(self.context, self.device, &desc));
        self.later(move || ok!(zeCommandListDestroy(list)));
        list
    }

    pub fn event(&self) -> ze_event_handle_t {
        let flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP;
        let desc = ze_event_pool_desc_t { flags, count: 1, ..Default::default() };
        let pool = get!(zeEventPoolCreate(self.context, &desc, 0, null_mut()));
        let event = get!(zeEventCreate(pool, &Default::default()));
        self.later(move || {
            ok!(zeEventDestroy(event));
            ok!(zeEventPoolDestroy(pool));
        });
        event
    }

    /// Device memory, with `chain` as its descriptor's extension.
    pub fn try_allocate(
        &self,
        size: usize,
        chain: *const c_void,
    ) -> Result<*mut c_void, ze_result_t> {
        let (desc, context, mut memory) = (
            ze_device_mem_alloc_desc_t { pNext: chain, ..Default::default() },
            self.context,
            null_mut(),
        );
        match ze!(zeMemAllocDevice(context, &desc, size, 0, self.device, &mut memory)) {
            ZE_RESULT_SUCCESS => self.later(move || ok!(zeMemFree(context, memory))),
            code => return Err(code),
        }
        Ok(memory)
    }

    pub fn allocate(&self, size: usize) -> *mut c_void {
        self.try_allocate(size, null()).unwrap()
    }

    /// Waits for [`Gpu::list`].
    pub fn finish(&self) -> ze_result_t {
        let done = self.event();
        match ze!(zeCommandListAppendBarrier(self.list, done, 0, null_mut())) {
            ZE_RESULT_SUCCESS => ze!(zeEventHostSynchronize(done, 60 * SECOND)),
            code => code,
        }
    }

    /// Appends a copy.
    pub fn start_copy(&self, to: *mut c_void, from: *const c_void, size: usize) -> ze_result_t {
        ze!(zeCommandListAppendMemoryCopy(
            self.list,
            to,
            from,
            size,
            Default::default(),
            0,
            null_mut()
        ))
    }

    pub fn copy(&self, to: *mut c_void, from: *const c_void, size: usize) {
        assert_eq!([self.start_copy(to, from, size), self.finish()], [ZE_RESULT_SUCCESS; 2]);
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> *mut c_void {
        let memory = self.allocate(size_of_val(values));
        self.copy(memory, values.as_ptr().cast(), size_of_val(values));
        memory
    }

    pub fn download<T: Pod>(&self, memory: *mut c_void, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        self.copy(values.as_mut_ptr().cast(), memory, count * size_of::<T>());
        values
    }

    /// Builds `input` as `desc` says; an error holds the build log.
    pub fn try_module(
        &self,
        input: &[u8],
        desc: ze_module_desc_t,
    ) -> Result<ze_module_handle_t, String> {
        let desc =
            ze_module_desc_t { inputSize: input.len(), pInputModule: input.as_ptr(), ..desc };
        let (mut module, mut log) = Default::default();
        let code = ze!(zeModuleCreate(self.context, self.device, &desc, &mut module, &mut log));
        let mut buffer = vec![0; 1 << 16];
        ok!(zeModuleBuildLogGetString(log, &mut buffer.len(), buffer.as_mut_ptr()));
        ok!(zeModuleBuildLogDestroy(log));
        if code != ZE_RESULT_SUCCESS {
            return Err(format!("{code:?}: {}", text(&buffer)));
        }
        self.later(move || ok!(zeModuleDestroy(module)));
        Ok(module)
    }

    /// Builds SPIR-V with these flags.
    pub fn module(&self, spirv: &[u8], flags: &CStr) -> ze_module_handle_t {
        let desc = ze_module_desc_t { pBuildFlags: flags.as_ptr(), ..Default::default() };
        self.try_module(spirv, desc).unwrap()
    }

    /// Loads a native binary; an error holds the build log.
    pub fn try_native(&self, binary: &[u8]) -> Result<ze_module_handle_t, String> {
        let desc = ze_module_desc_t { format: ZE_MODULE_FORMAT_NATIVE, ..Default::default() };
        self.try_module(binary, desc)
    }

    /// Asserts that the SPIR-V does not build, with `reason` in the log.
    #[track_caller]
    pub fn assert_refuses(&self, spirv: &[u8], reason: &str) {
        assert_refused(self.try_module(spirv, Default::default()), &[reason]);
    }

    pub fn kernel_of(&self, module: ze_module_handle_t, name: &str) -> ze_kernel_handle_t {
        let name = CString::new(name).unwrap();
        let kernel = get!(zeKernelCreate(
            module,
            &ze_kernel_desc_t { pKernelName: name.as_ptr(), ..Default::default() }
        ));
        self.later(move || ok!(zeKernelDestroy(kernel)));
        kernel
    }

    pub fn kernel(&self, spirv: &[u8], name: &str) -> ze_kernel_handle_t {
        self.kernel_of(self.try_module(spirv, Default::default()).unwrap(), name)
    }

    /// Runs one work-group to its end.
    pub fn run(
        &self,
        kernel: ze_kernel_handle_t,
        work_items: u32,
        arguments: &[Vec<u8>],
    ) -> ze_result_t {
        prepare(kernel, work_items, arguments);
        match launch(self.list, kernel, Default::default(), &[]) {
            ZE_RESULT_SUCCESS => self.finish(),
            code => code,
        }
    }

    /// Runs one work-group, and reads `count` values from the buffer in its first argument.
    pub fn results<T: Pod>(
        &self,
        kernel: ze_kernel_handle_t,
        work_items: u32,
        arguments: &[Vec<u8>],
        count: usize,
    ) -> Vec<T> {
        assert_eq!(self.run(kernel, work_items, arguments), ZE_RESULT_SUCCESS);
        self.download(
            usize::from_ne_bytes(arguments[0][..].try_into().unwrap()) as *mut c_void,
            count,
        )
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.cleanups.take().into_iter().rev().for_each(|cleanup| cleanup());
    }
}

pub fn prepare(kernel: ze_kernel_handle_t, work_items: u32, arguments: &[Vec<u8>]) {
    ok!(zeKernelSetGroupSize(kernel, work_items, 1, 1));
    for (index, bytes) in (0..).zip(arguments) {
        ok!(zeKernelSetArgumentValue(kernel, index, bytes.len(), bytes.as_ptr().cast()));
    }
}

/// Appends one work-group.
pub fn launch(
    list: ze_command_list_handle_t,
    kernel: ze_kernel_handle_t,
    signal: ze_event_handle_t,
    waits: &[ze_event_handle_t],
) -> ze_result_t {
    let groups = ze_group_count_t { groupCountX: 1, groupCountY: 1, groupCountZ: 1 };
    ze!(zeCommandListAppendLaunchKernel(
        list,
        kernel,
        &groups,
        signal,
        waits.len() as u32,
        waits.as_ptr().cast_mut()
    ))
}
