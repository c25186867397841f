//! MPI, through which the ranks of `mpirun` meet.

use std::{ffi::c_int, ptr};

use crate::{
    Error, Result,
    abi::*,
    error::{not_installed, require},
};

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
        // SAFETY: a library of this name has these functions, and asks nothing of its loader.
        let mpi = unsafe { Mpi::load(MPI_FILE.as_ref()) }.map_err(not_installed(MPI_FILE))?;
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
                "the launcher started {ranks} ranks, but {MPI_FILE} sees {size}: use the mpirun that \
                 came with it, or set ZELITH_RENDEZVOUS"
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
