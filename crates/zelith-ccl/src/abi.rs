//! The parts of oneCCL's C interface, and of MPICH's, that are used. A test has a compiler compare
//! all of it with their headers.
#![allow(non_camel_case_types, reason = "the C names")]

use std::ffi::{c_char, c_int, c_void};

use zelith::runtime::sys::{foreign_constants, foreign_functions};

pub const CCL_FILE: &str = "libccl.so.2";
pub const MPI_FILE: &str = "libmpi.so.12";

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

foreign_constants! {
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

foreign_functions!(Ccl {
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

foreign_functions!(Mpi {
    MPI_Initialized(*mut c_int) -> c_int;
    MPI_Finalized(*mut c_int) -> c_int;
    MPI_Init_thread(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int) -> c_int;
    MPI_Query_thread(*mut c_int) -> c_int;
    MPI_Comm_size(MPI_Comm, *mut c_int) -> c_int;
    MPI_Bcast(*mut c_void, c_int, MPI_Datatype, c_int, MPI_Comm) -> c_int;
    MPI_Finalize() -> c_int;
});
