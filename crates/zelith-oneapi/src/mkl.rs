//! oneMKL's GEMM.

use std::fmt;
use std::sync::{PoisonError, RwLock};

use zelith_runtime::sys::{Api, ZE_RESULT_SUCCESS, ze_command_list_handle_t};
use zelith_runtime::{Arg, DeviceBuffer, Stream};

use crate::installation::require_intel_driver;
use crate::problem::DataType;
use crate::shim::sys::{MklApi, zelith_bf16, zelith_f16, zelith_f32};
use crate::shim::{self, Sycl, outcome};
use crate::{Element, Error, Installation, Matmul, Result};

/// oneMKL's caches are the process's. Products share this lock, and emptying them takes it whole.
static CACHES: RwLock<()> = RwLock::new(());

/// oneMKL in the context of a [`Stream`].
///
/// A call follows the stream's earlier work and blocks until its own is done, because oneMKL works
/// on a queue of its own. The context's timeout does not cover oneMKL's part.
///
/// ```no_run
/// # use zelith_oneapi::{Installation, Matmul, OneMkl};
/// # let stream = zelith_runtime::Context::new(&zelith_runtime::Device::preferred()?)?.stream()?;
/// let mut onemkl = OneMkl::new(&Installation::find(), &stream)?;
/// let ones = stream.to_device(&[half::bf16::ONE; 64 * 64])?;
/// let product = stream.alloc(64 * 64)?;
/// onemkl.matmul(Matmul::new(64, 64, 64), &ones, &ones, &product)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct OneMkl<'a> {
    stream: &'a Stream,
    blas: Blas,
}

impl<'a> OneMkl<'a> {
    /// Loads oneMKL through the [shim](Installation::build_shim).
    pub fn new(installation: &Installation, stream: &'a Stream) -> Result<Self> {
        installation.onemkl()?;
        require_intel_driver(stream)?;
        let shim = shim::load(installation)?;
        let api = MklApi::load(shim)?;
        // SAFETY: no list is given.
        let sycl = unsafe { Sycl::on_gpu(shim, stream.context(), ze_command_list_handle_t::NULL) }?;
        Ok(Self { stream, blas: Blas { api, sycl } })
    }

    /// Computes `c = a·b`. Each buffer has exactly the elements of its matrix, and `c` overlaps
    /// neither of the others.
    pub fn matmul<T: Element>(
        &mut self,
        sizes: Matmul,
        a: &DeviceBuffer<T>,
        b: &DeviceBuffer<T>,
        c: &DeviceBuffer<T>,
    ) -> Result<()> {
        self.matmul_repeatedly(1, sizes, a, b, c)
    }

    /// As [`matmul`](Self::matmul), queued `times` times before one wait: the way to time it.
    pub fn matmul_repeatedly<T: Element>(
        &mut self,
        times: u32,
        sizes: Matmul,
        a: &DeviceBuffer<T>,
        b: &DeviceBuffer<T>,
        c: &DeviceBuffer<T>,
    ) -> Result<()> {
        sizes.check([a, b, c])?;
        let uses = [Arg::read(a), Arg::read(b), Arg::write(c)];
        let level_zero = Api::get().map_err(|error| Error::Load(error.to_string()))?;
        // SAFETY: the first command appends nothing. It orders the stream after other users of the
        // buffers, so that the long wait is the one with a timeout. The second ends only when the
        // stream and oneMKL are both idle, and oneMKL keeps within the sizes that were checked.
        unsafe {
            self.stream.with_raw(&uses, drop)?;
            self.stream.event()?.wait()?;
            self.stream.with_raw(&uses, |list| {
                match level_zero.zeCommandListHostSynchronize(list, u64::MAX) {
                    ZE_RESULT_SUCCESS => {
                        self.blas.gemm(times, sizes, [a, b, c].map(|x| x.as_ptr()))
                    }
                    code => {
                        let call = "zeCommandListHostSynchronize";
                        Err(zelith_runtime::Error::from_code(call, code).into())
                    }
                }
            })?
        }
    }
}

impl fmt::Debug for OneMkl<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OneMkl").field(self.stream).finish()
    }
}

/// oneMKL on a SYCL queue.
pub(crate) struct Blas {
    pub api: MklApi,
    pub sycl: Sycl,
}

impl Blas {
    /// Multiplies `times` times, and waits even if that fails.
    ///
    /// # Safety
    /// The queue's device can reach the matrices, which have these sizes and no other user.
    pub unsafe fn gemm<T: Element>(
        &self,
        times: u32,
        sizes: Matmul,
        [a, b, c]: [*mut T; 3],
    ) -> Result<()> {
        let data_type = match T::DATA_TYPE {
            DataType::F32 => zelith_f32,
            DataType::F16 => zelith_f16,
            DataType::BF16 => zelith_bf16,
        };
        let [m, n, k] = [sizes.m, sizes.n, sizes.k].map(|size| size as i64);
        let (ta, tb, sycl) = (sizes.transpose_a, sizes.transpose_b, &self.sycl.objects);
        let (a, b, c) = (a.cast(), b.cast(), c.cast());
        let _shared = CACHES.read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller vouches for the matrices.
        let queued = (0..times).try_for_each(|_| unsafe {
            outcome(
                "oneMKL's GEMM",
                (self.api.zelith_gemm)(sycl, data_type, m, n, k, ta, tb, a, b, c),
            )
        });
        queued.and(self.sycl.wait())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        let _alone = CACHES.write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: no product of ours is running. If this fails, `Sycl` keeps the context alive.
        unsafe { (self.api.zelith_empty_mkl_caches)() };
    }
}
