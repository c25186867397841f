//! oneMKL's GEMM.

use std::ffi::c_void;
use std::fmt;
use std::sync::RwLock;

use half::f16;
use zelith::library::{Library, Matrix, Memory, Product};
use zelith::{DType, Device, Gemm, Tensor};
use zelith_error::unpoisoned;
use zelith_runtime::sys::{Api, ZE_RESULT_SUCCESS, ze_command_list_handle_t};
use zelith_runtime::{Arg, DeviceBuffer, Stream};

use crate::library::{StreamRef, first_elements, require_intel_driver, uses};
use crate::shim::sys::{MklApi, zelith_bf16, zelith_f16, zelith_f32, zelith_matrices};
use crate::shim::{self, Sycl, outcome};
use crate::{Element, Error, Installation, Matmul, Result};

/// oneMKL's caches are the process's. Products share this lock, and emptying them takes it whole.
static CACHES: RwLock<()> = RwLock::new(());

/// oneMKL in the context of a [`Stream`].
///
/// A call follows the stream's earlier work and blocks until its own is done, because oneMKL works
/// on a queue of its own. The context's timeout does not cover oneMKL's part.
///
/// Dropping this empties oneMKL's process-wide caches, which costs its other users a rebuild. Under
/// the second of SYCL's two Level Zero adapters, the default for a B580, oneMKL holds the context
/// all the same, which is then leaked with its memory pool.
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
    stream: StreamRef<'a>,
    blas: Blas,
}

impl<'a> OneMkl<'a> {
    /// Loads oneMKL through the [shim](Installation::build_shim).
    pub fn new(installation: &Installation, stream: &'a Stream) -> Result<Self> {
        Self::open(installation, StreamRef::Borrowed(stream))
    }

    /// As [`OneDnn::add_to`](crate::OneDnn::add_to), for a device of one GPU. oneMKL's calls block,
    /// so several GPUs would take turns where they should work at once.
    pub fn add_to(installation: &Installation, device: &Device) -> Result<()> {
        if device.members().len() > 1 {
            let why = "oneMKL's calls block, so it serves only a device of one GPU";
            return Err(Error::Unsupported(why.to_owned()));
        }
        Ok(device
            .add_library(|stream| Ok(OneMkl::open(installation, StreamRef::Shared(stream))?))?)
    }

    fn open(installation: &Installation, stream: StreamRef<'a>) -> Result<Self> {
        installation.onemkl()?;
        require_intel_driver(&stream)?;
        let shim = shim::load(installation)?;
        let api = MklApi::of(shim)?;
        // SAFETY: no list is given.
        let sycl = unsafe { Sycl::on_gpu(shim, stream.context(), ze_command_list_handle_t::NULL) }?;
        Ok(Self { stream, blas: Blas { api, sycl } })
    }

    /// As [`OneDnn::gemm`](crate::OneDnn::gemm), but it waits for the product. `a` and `b` are
    /// copied first only if the matrices of a batch overlap or interleave.
    pub fn gemm(&mut self, gemm: &Gemm, a: &Tensor, b: &Tensor, c: &mut Tensor) -> Result<()> {
        Ok(gemm.run_in(self, a, b, c)?)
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
        let addresses = [a, b, c].map(|buffer| buffer.as_ptr().cast());
        // SAFETY: the sizes were checked.
        unsafe { self.execute(times, &sizes.product(T::DTYPE), &uses, addresses) }
    }

    /// # Safety
    /// The matrices that start at `addresses` lie within the buffers of `uses`.
    unsafe fn execute(
        &mut self,
        times: u32,
        product: &Product,
        uses: &[Arg<'_>],
        addresses: [*mut c_void; 3],
    ) -> Result<()> {
        let level_zero = Api::get().map_err(|error| Error::Load(error.to_string()))?;
        // SAFETY: the first command appends nothing. It orders the stream after other users of the
        // buffers, so that the long wait is the one with a timeout. The second ends only when the
        // stream and oneMKL are both idle, and oneMKL keeps within the matrices.
        unsafe {
            self.stream.with_raw(uses, drop)?;
            self.stream.event()?.wait()?;
            self.stream.with_raw(uses, |list| {
                match level_zero.zeCommandListHostSynchronize(list, u64::MAX) {
                    ZE_RESULT_SUCCESS => self.blas.gemm(times, product, addresses),
                    code => {
                        let call = "zeCommandListHostSynchronize";
                        Err(zelith_runtime::Error::from_code(call, code).into())
                    }
                }
            })?
        }
    }
}

#[doc(hidden)]
impl Library for OneMkl<'_> {
    fn name(&self) -> &'static str {
        "oneMKL"
    }

    fn accepts(&mut self, product: &Product) -> zelith::Result<bool> {
        Ok(Blas::takes(product))
    }

    unsafe fn multiply(&mut self, product: &Product, memories: [&Memory; 3]) -> zelith::Result<()> {
        let addresses = first_elements(product, memories.map(Memory::as_ptr));
        // SAFETY: the caller vouches for the sizes.
        Ok(unsafe { self.execute(1, product, &uses(memories), addresses) }?)
    }
}

impl fmt::Debug for OneMkl<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OneMkl").field(&*self.stream).finish()
    }
}

/// oneMKL on a SYCL queue.
pub(crate) struct Blas {
    pub api: MklApi,
    pub sycl: Sycl,
}

impl Blas {
    /// The matrices of a batch must lie one after another, or all be the same. With gaps in a batch
    /// of 16-bit results, oneMKL 2026.2 on the CPU gives wrong numbers and writes past the end, so it
    /// is not trusted with them on a GPU either. It scales an `f16` result by `f16`s.
    pub fn takes(product: &Product) -> bool {
        let [m, n, k] = product.sizes;
        let is_in_turn = |(matrix, [rows, columns]): (&Matrix, [usize; 2])| {
            let stored_rows = if matrix.transposed { columns } else { rows };
            matrix.batch_stride == 0 || matrix.batch_stride >= matrix.leading * stored_rows
        };
        let is_exact = |factor: f32| f16::from_f32(factor).to_f32() == factor;
        let can_scale = is_exact(product.alpha()) && is_exact(product.beta());
        let c = product.matrices[2];
        let has_gaps = product.batch > 1 && (c.leading, c.batch_stride) != (n, m * n);
        product.matrices.iter().zip([[m, k], [k, n], [m, n]]).all(is_in_turn)
            && (product.result_type == DType::F32 || !has_gaps)
            && (product.result_type != DType::F16 || can_scale)
    }

    /// Multiplies `times` times, and waits even if that fails.
    ///
    /// # Safety
    /// The queue's device can reach the matrices, which have these sizes and no other user.
    pub unsafe fn gemm(
        &self,
        times: u32,
        product: &Product,
        first_elements: [*mut c_void; 3],
    ) -> Result<()> {
        let matrices = |index: usize, dtype| {
            let element = match dtype {
                DType::F32 => zelith_f32,
                DType::F16 => zelith_f16,
                DType::BF16 => zelith_bf16,
                other => return Err(Error::Unsupported(format!("oneMKL is not used for {other}"))),
            };
            let matrix = product.matrices[index];
            Ok(zelith_matrices {
                first: first_elements[index],
                element,
                transposed: matrix.transposed,
                leading: matrix.leading as i64,
                stride: matrix.batch_stride as i64,
            })
        };
        let (a, b) = (matrices(0, product.factor_type)?, matrices(1, product.factor_type)?);
        let c = matrices(2, product.result_type)?;
        let ([m, n, k], batch) = (product.sizes.map(|size| size as i64), product.batch as i64);
        let (alpha, beta, sycl) = (product.alpha(), product.beta(), &self.sycl.objects);
        let _shared = unpoisoned(CACHES.read());
        // SAFETY: the caller vouches for the matrices.
        let queued = (0..times).try_for_each(|_| unsafe {
            let message = (self.api.zelith_gemm)(sycl, m, n, k, batch, alpha, &a, &b, beta, &c);
            outcome("oneMKL's GEMM", message)
        });
        queued.and(self.sycl.wait())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        let _alone = unpoisoned(CACHES.write());
        // SAFETY: no product of ours is running. If this fails, `Sycl` keeps the context alive.
        unsafe { (self.api.zelith_empty_mkl_caches)() };
    }
}
