//! oneCCL's calls on host memory. They block for as long as the other ranks take.

use std::{ffi::c_int, ptr};

use zelith::DType;
use zelith_cpu::HostBuffer;

use crate::{Combine, Result, abi::*, error::invalid, launch::Place, mpi::RunningMpi};

/// The most that one call moves. It bounds the padding of a gather, and keeps counts inside the 31
/// bits that MPI has for them.
const STEP_BYTES: usize = 16 << 20;

/// Every rank must make the same calls with the same sizes: oneCCL does not check.
pub(crate) struct Session {
    ccl: Ccl,
    place: Place,
    /// Null until the ranks have met.
    communicator: onecclComm_t,
    mpi: Option<RunningMpi>,
}

macro_rules! call {
    ($session:expr, $function:ident($($argument:expr),*)) => {
        $session.ccl.check(stringify!($function), ($session.ccl.$function)($($argument),*))
    };
}

/// A reduction in oneCCL's terms.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    /// The type to cast the elements to: their own, or a wider one.
    pub dtype: DType,
    raw_dtype: onecclDataType_t,
    operation: onecclRedOp_t,
}

impl Reduction {
    pub fn new(dtype: DType, combine: Combine) -> Result<Self> {
        let unsupported = || invalid!("oneCCL has no {combine:?} of {dtype}");
        // oneCCL would round 16-bit floats after each addition.
        let (dtype, raw_dtype) = match dtype.computed_as() {
            DType::I8 => (dtype, onecclInt8),
            DType::U8 => (dtype, onecclUint8),
            DType::Bool | DType::I16 | DType::U16 | DType::I32 => (DType::I32, onecclInt32),
            DType::U32 => (dtype, onecclUint32),
            DType::I64 => (dtype, onecclInt64),
            DType::U64 => (dtype, onecclUint64),
            DType::F32 => (DType::F32, onecclFloat32),
            DType::F64 => (dtype, onecclFloat64),
            _ => return Err(unsupported()),
        };
        let operation = match combine {
            Combine::Sum => onecclSum,
            Combine::Product => onecclProd,
            Combine::Max => onecclMax,
            Combine::Min => onecclMin,
            _ => return Err(unsupported()),
        };
        Ok(Self { dtype, raw_dtype, operation })
    }
}

impl Session {
    pub fn new(ccl: Ccl, place: Place) -> Self {
        Self { ccl, place, communicator: ptr::null_mut(), mpi: None }
    }

    /// Has oneCCL listen for the other ranks.
    pub fn listen(&self) -> Result<onecclUniqueId> {
        let mut id = onecclUniqueId([0; _]);
        // SAFETY: the call writes one identifier.
        unsafe { call!(self, onecclGetUniqueId(&mut id)) }.map(|()| id)
    }

    /// Has rank 0 listen, and tells the others where.
    pub fn meet_through_mpi(&mut self) -> Result<onecclUniqueId> {
        let mpi = RunningMpi::start(self.place.ranks)?;
        let mut id = if self.place.rank == 0 { self.listen()? } else { onecclUniqueId([0; _]) };
        self.mpi.insert(mpi).share(&mut id).map(|()| id)
    }

    pub fn join(&mut self, id: onecclUniqueId) -> Result<()> {
        let (mut communicator, Place { rank, ranks, .. }) = (ptr::null_mut(), self.place);
        // SAFETY: the call writes one handle.
        unsafe { call!(self, onecclCommInitRank(&mut communicator, ranks, id, rank as c_int)) }?;
        self.communicator = communicator;
        Ok(())
    }

    pub fn all_reduce(&self, data: &[u8], reduction: Reduction) -> Result<HostBuffer> {
        let Reduction { dtype, raw_dtype, operation } = reduction;
        // The copy is aligned for any type, which the data need not be.
        let mut result = HostBuffer::zeroed(data.len())?;
        result.copy_from_slice(data);
        for part in result.chunks_mut(STEP_BYTES) {
            let (at, count) = (part.as_mut_ptr().cast(), part.len() / dtype.size());
            let (all, no_stream) = (self.communicator, ptr::null_mut());
            // SAFETY: the part holds `count` elements, and with no stream the call is done on return.
            unsafe {
                call!(self, onecclAllReduce(at, at, count, raw_dtype, operation, all, no_stream))
            }?;
        }
        Ok(result)
    }

    /// Hands `receive` the data of every rank, which has one of `sizes`. Each rank's comes in
    /// pieces, each with the rank and its offset.
    pub fn all_gather(
        &self,
        data: &[u8],
        sizes: &[usize],
        mut receive: impl FnMut(usize, usize, &[u8]),
    ) -> Result<()> {
        let longest = sizes.iter().copied().max().unwrap_or(0);
        let step = (STEP_BYTES / self.place.ranks).min(longest).max(1);
        let (mut sent, mut arrived) = (vec![0; step], vec![0; step * self.place.ranks]);
        for offset in (0..longest).step_by(step) {
            let (count, all) = (step.min(longest - offset), self.communicator);
            let filled = |size: usize| size.saturating_sub(offset).min(count);
            let own = data.get(offset..).unwrap_or_default();
            sent[..filled(data.len())].copy_from_slice(&own[..filled(data.len())]);
            let (from, to) = (sent.as_ptr().cast(), arrived.as_mut_ptr().cast());
            // SAFETY: there are `count` bytes to send, and room for as many from each rank.
            unsafe {
                call!(self, onecclAllGather(from, to, count, onecclUint8, all, ptr::null_mut()))
            }?;
            for (rank, (piece, &size)) in arrived.chunks(count).zip(sizes).enumerate() {
                receive(rank, offset, &piece[..filled(size)]);
            }
        }
        Ok(())
    }

    /// The `bytes` of the `root`, whose `data` alone is read.
    pub fn broadcast(&self, data: &[u8], bytes: usize, root: usize) -> Result<HostBuffer> {
        let mut result = HostBuffer::zeroed(bytes)?;
        if self.place.rank == root {
            result.copy_from_slice(data);
        }
        for part in result.chunks_mut(STEP_BYTES) {
            let (at, count, root) = (part.as_mut_ptr().cast(), part.len(), root as c_int);
            let (all, no_stream) = (self.communicator, ptr::null_mut());
            // SAFETY: the part holds `count` bytes.
            unsafe {
                call!(self, onecclBroadcast(at, at, count, onecclUint8, root, all, no_stream))
            }?;
        }
        Ok(result)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.communicator.is_null() {
            // SAFETY: no call is under way, and the handle is not used again.
            unsafe { (self.ccl.onecclCommDestroy)(self.communicator) };
        }
    }
}
