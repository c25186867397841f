//! Loads oneCCL and MPI, and turns their results into errors.

use std::{
    error::Error as _,
    ffi::{CStr, c_char, c_int},
    ptr,
};

use crate::{Error, Result, abi::*, error::require, survival::contain_terminate};

pub(crate) fn load_ccl() -> Result<Ccl> {
    if !cfg!(target_os = "linux") {
        return Err(Error::UnsupportedPlatform);
    }
    let ccl = Ccl::load().map_err(not_installed(Ccl::FILE))?;
    // Left to itself it looks for SYCL devices, and fails where it finds none. It can be told only
    // through the environment, which a library must not change.
    require!(
        std::env::var_os("CCL_PLUGIN").is_some(),
        "set CCL_PLUGIN=ONECCL_LEGACY_CPU: zelith hands oneCCL host memory"
    );
    contain_terminate().map_err(not_installed(Ccl::FILE))?;
    Ok(ccl)
}

fn not_installed(library: &'static str) -> impl Fn(libloading::Error) -> Error {
    move |error| Error::NotInstalled {
        library,
        reason: error.source().unwrap_or(&error).to_string(),
    }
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

/// MPI, while it runs. It is ended on drop, unless the program had started it.
pub(crate) struct RunningMpi {
    mpi: Mpi,
    is_ours: bool,
}

fn check(call: &'static str, code: c_int) -> Result<()> {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(Error::Library { call, reason: format!("MPI's error {code}") }),
    }
}

/// Makes a call whose last parameter receives a number.
macro_rules! ask {
    ($mpi:expr, $function:ident($($argument:expr),*)) => {{
        let mut answer = 0;
        check(stringify!($function), ($mpi.$function)($($argument,)* &mut answer)).map(|()| answer)
    }};
}

impl RunningMpi {
    pub fn start(ranks: usize) -> Result<Self> {
        let mpi = Mpi::load().map_err(not_installed(Mpi::FILE))?;
        // SAFETY: MPI takes the first two questions at any time, and the others while it runs.
        unsafe {
            require!(
                ask!(mpi, MPI_Finalized())? == 0,
                "MPI has ended, and cannot start again: keep one communicator for the whole run"
            );
            let is_ours = ask!(mpi, MPI_Initialized())? == 0;
            if is_ours {
                ask!(mpi, MPI_Init_thread(ptr::null_mut(), ptr::null_mut(), MPI_THREAD_MULTIPLE))?;
            }
            let running = Self { mpi, is_ours };
            require!(
                ask!(running.mpi, MPI_Query_thread())? == MPI_THREAD_MULTIPLE,
                "oneCCL calls MPI from several threads: start MPI with MPI_THREAD_MULTIPLE"
            );
            let size = ask!(running.mpi, MPI_Comm_size(MPI_COMM_WORLD))?;
            require!(
                size as usize == ranks,
                "the launcher started {ranks} ranks, but {} sees {size}: use the mpirun that came \
                 with it, or set ZELITH_RENDEZVOUS",
                Mpi::FILE
            );
            Ok(running)
        }
    }

    /// Gives every rank the `id` of rank 0.
    pub fn share(&self, id: &mut onecclUniqueId) -> Result<()> {
        let (bytes, len) = (id.0.as_mut_ptr().cast(), id.0.len() as c_int);
        // SAFETY: MPI runs, and the length is the buffer's.
        check("MPI_Bcast", unsafe { (self.mpi.MPI_Bcast)(bytes, len, MPI_BYTE, 0, MPI_COMM_WORLD) })
    }
}

impl Drop for RunningMpi {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: this thread started MPI, and oneCCL has finished with it.
            unsafe { (self.mpi.MPI_Finalize)() };
        }
    }
}
