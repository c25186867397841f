//! What `shim.h` declares.

use std::ffi::{c_char, c_int, c_void};

use zelith_runtime::sys::foreign_constants;

/// The shim catches what this throws.
pub type Work = unsafe extern "C-unwind" fn(*mut c_void);

structures! {
    zelith_sycl {
        device: *mut c_void,
        context: *mut c_void,
        queue: *mut c_void,
    }

    zelith_matrices {
        first: *mut c_void,
        element: c_int,
        transposed: bool,
        leading: i64,
        stride: i64,
    }
}

foreign_constants! {
    zelith_f32: c_int = 0;
    zelith_f16: c_int = 1;
    zelith_bf16: c_int = 2;
}

functions! {
    SyclApi {
        zelith_open(sycl: *mut zelith_sycl, device: *mut c_void, context: *mut c_void, list: *mut c_void)
            -> *const c_char;
        zelith_wait(sycl: *const zelith_sycl) -> *const c_char;
        zelith_close(sycl: *const zelith_sycl) -> bool;
        zelith_guard(work: Work, state: *mut c_void) -> *const c_char;
    }

    /// Only in a shim that was built with oneMKL.
    MklApi {
        zelith_gemm(
            sycl: *const zelith_sycl, m: i64, n: i64, k: i64, batch: i64, alpha: f32,
            a: *const zelith_matrices, b: *const zelith_matrices, beta: f32,
            c: *const zelith_matrices
        ) -> *const c_char;
        zelith_empty_mkl_caches() -> *const c_char;
    }
}
