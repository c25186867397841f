//! Keeps this library loaded until the process ends.
//!
//! onnxruntime unloads a plugin that is unregistered, but the CPU executor's threads go on
//! running its code.

use std::ffi::c_void;

#[cfg(unix)]
pub fn pin_library() {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `found` if it succeeds, and `RTLD_NOLOAD` runs no code.
    unsafe {
        if libc::dladdr(pin_library as *const c_void, found.as_mut_ptr()) != 0 {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            libc::dlopen(found.assume_init().dli_fname, flags);
        }
    }
}

#[cfg(windows)]
pub fn pin_library() {
    const PIN: u32 = 1;
    const FROM_ADDRESS: u32 = 4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const c_void, module: *mut *mut c_void) -> i32;
    }
    let mut module = std::ptr::null_mut();
    // SAFETY: the address is in this library.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, pin_library as *const c_void, &mut module) };
}
