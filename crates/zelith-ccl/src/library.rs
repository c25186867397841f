//! oneCCL as a loaded library.

use std::{
    ffi::{CStr, c_char},
    ptr,
};

use crate::{
    Error, Result,
    abi::*,
    error::{not_installed, require},
    survival::contain_terminate,
};

pub(crate) fn load_ccl() -> Result<Ccl> {
    if !cfg!(target_os = "linux") {
        return Err(Error::UnsupportedPlatform);
    }
    // SAFETY: a library of this name has these functions, and asks nothing of its loader.
    let ccl = unsafe { Ccl::load(CCL_FILE.as_ref()) }.map_err(not_installed(CCL_FILE))?;
    // Left to itself it looks for SYCL devices, and fails where it finds none. It can be told only
    // through the environment, which a library must not change.
    require!(
        std::env::var_os("CCL_PLUGIN").is_some(),
        "set CCL_PLUGIN=ONECCL_LEGACY_CPU: zelith hands oneCCL host memory"
    );
    contain_terminate().map_err(not_installed(CCL_FILE))?;
    Ok(ccl)
}

impl Ccl {
    pub(crate) fn check(&self, call: &'static str, result: onecclResult_t) -> Result<()> {
        if result == onecclSuccess {
            return Ok(());
        }
        // SAFETY: each returns null or a C string, which lasts until this thread's next call. The
        // last error is the thread's, and needs no communicator.
        let [kind, detail] = unsafe {
            [(self.onecclGetErrorString)(result), (self.onecclGetLastError)(ptr::null_mut())].map(
                |text: *const c_char| match text.is_null() {
                    true => String::new(),
                    false => CStr::from_ptr(text).to_string_lossy().into_owned(),
                },
            )
        };
        let reason = format!("{kind} ({result}) {detail}").trim().to_owned();
        Err(Error::Library { call, reason })
    }
}
