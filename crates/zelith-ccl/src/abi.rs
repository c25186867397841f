//! The parts of oneCCL's C interface, and of MPICH's, that are used. A test has a compiler compare
//! all of it with their headers.
#![allow(non_snake_case, non_upper_case_globals, non_camel_case_types, reason = "the C names")]

use std::ffi::{c_char, c_int, c_void};

use libloading::Library;

pub type onecclResult_t = u32;
pub type onecclDataType_t = u32;
pub type onecclRedOp_t = u32;
pub type onecclComm_t = *mut c_void;
pub type MPI_Comm = c_int;
pub type MPI_Datatype = c_int;

/// Tells the other ranks where rank 0 listens. It is passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct onecclUniqueId(pub [u8; ONECCL_UNIQUE_ID_BYTES]);

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        #[allow(dead_code, reason = "the test of the ABI includes this file")]
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}

constants! {
    ONECCL_UNIQUE_ID_BYTES: usize = 4096;
    onecclSuccess: onecclResult_t = 0;
    onecclInt8: onecclDataType_t = 0;
    onecclUint8: onecclDataType_t = 1;
    onecclInt32: onecclDataType_t = 2;
    onecclUint32: onecclDataType_t = 3;
    onecclInt64: onecclDataType_t = 4;
    onecclUint64: onecclDataType_t = 5;
    onecclFloat32: onecclDataType_t = 7;
    onecclFloat64: onecclDataType_t = 8;
    onecclSum: onecclRedOp_t = 0;
    onecclProd: onecclRedOp_t = 1;
    onecclMax: onecclRedOp_t = 2;
    onecclMin: onecclRedOp_t = 3;
    MPI_SUCCESS: c_int = 0;
    MPI_THREAD_MULTIPLE: c_int = 3;
    MPI_COMM_WORLD: MPI_Comm = 0x4400_0000;
    MPI_BYTE: MPI_Datatype = 0x4c00_010d;
}

macro_rules! functions {
    ($table:ident in $file:literal { $($name:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            pub const FILE: &str = $file;

            /// Each function's name, result and parameters.
            #[cfg(test)]
            #[allow(dead_code, reason = "the test of the ABI includes this file")]
            pub const SIGNATURES: &[(&str, &str, &[&str])] =
                &[$((stringify!($name), stringify!($result), &[$(stringify!($parameter)),*])),*];

            /// The library is never unloaded: it has threads of its own.
            pub fn load() -> Result<Self, libloading::Error> {
                // SAFETY: a library of this name has these functions, and asks nothing of its loader.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(Self::FILE)?));
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* })
                }
            }
        }
    };
}

functions!(Ccl in "libccl.so.2" {
    onecclGetUniqueId(*mut onecclUniqueId) -> onecclResult_t;
    onecclCommInitRank(*mut onecclComm_t, usize, onecclUniqueId, c_int) -> onecclResult_t;
    onecclCommDestroy(onecclComm_t) -> onecclResult_t;
    onecclGetErrorString(onecclResult_t) -> *const c_char;
    onecclGetLastError(onecclComm_t) -> *const c_char;
    onecclAllReduce(
        *mut c_void, *mut c_void, usize, onecclDataType_t, onecclRedOp_t, onecclComm_t, *mut c_void
    ) -> onecclResult_t;
    onecclAllGather(
        *const c_void, *mut c_void, usize, onecclDataType_t, onecclComm_t, *mut c_void
    ) -> onecclResult_t;
    onecclBroadcast(
        *const c_void, *mut c_void, usize, onecclDataType_t, c_int, onecclComm_t, *mut c_void
    ) -> onecclResult_t;
});

functions!(Mpi in "libmpi.so.12" {
    MPI_Initialized(*mut c_int) -> c_int;
    MPI_Finalized(*mut c_int) -> c_int;
    MPI_Init_thread(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int) -> c_int;
    MPI_Query_thread(*mut c_int) -> c_int;
    MPI_Comm_size(MPI_Comm, *mut c_int) -> c_int;
    MPI_Bcast(*mut c_void, c_int, MPI_Datatype, c_int, MPI_Comm) -> c_int;
    MPI_Finalize() -> c_int;
});
