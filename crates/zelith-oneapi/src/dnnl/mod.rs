//! oneDNN's products and convolutions.

pub(crate) mod engine;
pub(crate) mod primitive;
pub(crate) mod sys;

use std::ffi::c_void;
use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::num::NonZeroUsize;

use lru::LruCache;
use zelith::library::{Library, Memory, Product};
use zelith::{Device, Gemm, Tensor};
use zelith_runtime::{Arg, Context, DeviceBuffer, Stream};

use crate::error::require;
use crate::library::{StreamRef, first_elements, require_intel_driver, uses};
use crate::{Convolution, Element, Error, Installation, Matmul, Result};
use engine::{Engine, Loaded};
use primitive::{ALIGNMENT, Operation, Primitive, can_describe};

const CACHED_PRIMITIVES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// oneDNN on a [`Stream`].
///
/// A call queues its work on the stream and returns, as a launch does: buffers may be dropped at
/// once. Each buffer has exactly the elements of its tensor and starts at a multiple of 64 bytes,
/// as all do but some slices. The output overlaps no input.
///
/// The first call with given sizes builds kernels, and those of the 64 most recent are kept.
/// Dropping this waits for the stream.
///
/// ```no_run
/// # use zelith_oneapi::{Convolution, Installation, OneDnn};
/// # let stream = zelith_runtime::Context::new(&zelith_runtime::Device::preferred()?)?.stream()?;
/// let mut onednn = OneDnn::new(&Installation::find(), &stream)?;
/// let sizes = Convolution::new([1, 3, 32, 32], [8, 3, 3, 3]).padding([1, 1]).relu(true);
/// let image = stream.to_device(&[0.5f32; 3 * 32 * 32])?;
/// let (weights, bias) = (stream.to_device(&[0.1; 8 * 27])?, stream.to_device(&[-1.0; 8])?);
/// let output = stream.alloc(sizes.output_shape()?.iter().product())?;
/// onednn.convolve(sizes, &image, &weights, Some(&bias), &output)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct OneDnn<'a> {
    stream: StreamRef<'a>,
    engine: ManuallyDrop<Engine>,
    pub(crate) primitives: LruCache<Operation, Primitive>,
    /// oneDNN's cache for the process holds kernels of this context until the engine is dropped, and
    /// destroys them later if it never is. So forgetting this value must leak the context too.
    context: Context,
}

impl<'a> OneDnn<'a> {
    /// Loads oneDNN. Intel's own builds are for SYCL, and need the
    /// [shim](Installation::build_shim); one for Level Zero does not.
    ///
    /// A build for OpenCL, or for the CPU alone, is refused. The driver needs Level Zero 1.7, and
    /// the stream must come from `Context::stream`.
    pub fn new(installation: &Installation, stream: &'a Stream) -> Result<Self> {
        Self::open(installation, StreamRef::Borrowed(stream))
    }

    /// Makes oneDNN a candidate when `device` tunes a matrix product, and lets it serve wherever it
    /// has won, in this process or an earlier one. It is checked as zelith's own kernels are.
    ///
    /// ```no_run
    /// # use zelith::{Device, Model, Options};
    /// # use zelith_oneapi::{Installation, OneDnn};
    /// let device = Device::gpu(0)?;
    /// OneDnn::add_to(&Installation::find(), &device)?;
    /// let model = device.compile(Model::load("model.onnx")?, &Options::default())?;
    /// for tuning in model.tune(&[], |_, _| {})? {
    ///     println!("{}: {}", tuning.name, tuning.winner);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn add_to(installation: &Installation, device: &Device) -> Result<()> {
        Ok(device
            .add_library(|stream| Ok(OneDnn::open(installation, StreamRef::Shared(stream))?))?)
    }

    fn open(installation: &Installation, stream: StreamRef<'a>) -> Result<Self> {
        installation.onednn()?;
        require_intel_driver(&stream)?;
        if !(stream.queue_group().compute && stream.is_natively_ordered()) {
            return Err(Error::Unsupported(
                "oneDNN needs a stream from `Context::stream`, on a driver of Level Zero 1.7 or later"
                    .to_owned(),
            ));
        }
        let (loaded, context) = (Loaded::new(installation)?, stream.context().clone());
        // SAFETY: the stream outlives the engine, which uses the list only inside `with_raw`.
        let engine =
            unsafe { stream.with_raw(&[], |list| Engine::on_gpu(&loaded, &context, list)) }??;
        let (engine, primitives) = (ManuallyDrop::new(engine), LruCache::new(CACHED_PRIMITIVES));
        Ok(Self { stream, engine, primitives, context })
    }

    /// Queues `gemm` as [`Gemm::run`] would, with oneDNN for the product. `a` and `b` are `f32`,
    /// `f16` or `bf16`, and the tensors are of the context of this stream.
    ///
    /// oneDNN applies alpha and beta, and follows batches, transposes and leading dimensions. A bias,
    /// an activation or another type of `c` takes one more kernel of zelith's. `a` and `b` are copied
    /// first if one starts off a multiple of 64 bytes, or if its matrices overlap.
    ///
    /// ```no_run
    /// # use zelith::{DType, Device, Gemm, Tensor};
    /// # use zelith_oneapi::{Installation, OneDnn};
    /// let device = Device::gpu(0)?;
    /// let mut onednn = OneDnn::new(&Installation::find(), device.stream().expect("a GPU"))?;
    /// let x = Tensor::from_slice(&device, &[8, 64, 64], &[1.0f32; 8 * 64 * 64])?;
    /// let mut y = Tensor::zeros(&device, DType::F32, &[8, 64, 64])?;
    /// onednn.gemm(&Gemm::new(64, 64, 64).batch(8).alpha(0.5).beta(1.0), &x, &x, &mut y)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn gemm(&mut self, gemm: &Gemm, a: &Tensor, b: &Tensor, c: &mut Tensor) -> Result<()> {
        Ok(gemm.run_in(self, a, b, c)?)
    }

    /// Queues `c = a·b`.
    pub fn matmul<T: Element>(
        &mut self,
        sizes: Matmul,
        a: &DeviceBuffer<T>,
        b: &DeviceBuffer<T>,
        c: &DeviceBuffer<T>,
    ) -> Result<()> {
        sizes.check([a, b, c])?;
        self.queue(Operation::Matmul(sizes.product(T::DTYPE)), [a, b, c], None)
    }

    /// Queues a convolution, fused with a bias for each filter and with
    /// [ReLU](Convolution::relu).
    pub fn convolve<T: Element>(
        &mut self,
        sizes: Convolution,
        input: &DeviceBuffer<T>,
        weights: &DeviceBuffer<T>,
        bias: Option<&DeviceBuffer<T>>,
        output: &DeviceBuffer<T>,
    ) -> Result<()> {
        sizes.check([input, weights, output], bias)?;
        let operation = Operation::Convolution { data_type: T::DTYPE, sizes, bias: bias.is_some() };
        self.queue(operation, [input, weights, output], bias)
    }

    fn queue<T: Element>(
        &mut self,
        operation: Operation,
        operands @ [input, weights, output]: [&DeviceBuffer<T>; 3],
        bias: Option<&DeviceBuffer<T>>,
    ) -> Result<()> {
        let buffers = operands.into_iter().chain(bias);
        let addresses: Vec<*mut c_void> = buffers.map(|x| x.as_ptr().cast()).collect();
        require!(
            addresses.iter().all(|address| address.addr().is_multiple_of(ALIGNMENT)),
            "oneDNN needs buffers that start at a multiple of {ALIGNMENT} bytes: copy the slice"
        );
        let mut uses = vec![Arg::read(input), Arg::read(weights), Arg::write(output)];
        uses.extend(bias.map(Arg::read));
        // SAFETY: the sizes were checked, and every buffer is declared.
        unsafe { self.execute(operation, &uses, &addresses) }
    }

    /// # Safety
    /// The addresses are aligned, and have the operation's sizes within the buffers of `uses`.
    unsafe fn execute(
        &mut self,
        operation: Operation,
        uses: &[Arg<'_>],
        addresses: &[*mut c_void],
    ) -> Result<()> {
        self.prepare(operation)?;
        let primitive = self.primitives.peek(&operation).expect("it has just been put there");
        let bytes = primitive.scratch_bytes;
        let scratch = (bytes > 0).then(|| self.stream.alloc::<u8>(bytes)).transpose()?;

        let uses: Vec<_> = uses.iter().cloned().chain(scratch.as_ref().map(Arg::write)).collect();
        let scratch = scratch.as_ref().map(|scratch| scratch.as_ptr().cast());
        // SAFETY: the caller vouches for the memory, and a primitive is dropped only after the
        // stream has been waited for.
        unsafe {
            self.stream.with_raw(&uses, |_| self.engine.execute(primitive, addresses, scratch))
        }?
    }

    /// Makes the primitive of `operation` the cache's most recent.
    fn prepare(&mut self, operation: Operation) -> Result<()> {
        if self.primitives.promote(&operation) {
            return Ok(());
        }
        let primitive = self.engine.primitive(operation)?;
        if self.primitives.len() == self.primitives.cap().get() {
            // The kernels of the one that is dropped may still be running.
            self.wait()?;
        }
        self.primitives.put(operation, primitive);
        Ok(())
    }

    fn wait(&self) -> zelith_runtime::Result<()> {
        self.stream.event()?.wait()
    }
}

#[doc(hidden)]
impl Library for OneDnn<'_> {
    fn name(&self) -> &'static str {
        "oneDNN"
    }

    fn accepts(&mut self, product: &Product) -> zelith::Result<bool> {
        if !can_describe(product) {
            return Ok(false);
        }
        match self.prepare(Operation::Matmul(*product)) {
            Ok(()) => Ok(true),
            Err(Error::Unsupported(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    unsafe fn multiply(&mut self, product: &Product, memories: [&Memory; 3]) -> zelith::Result<()> {
        let addresses = first_elements(product, memories.map(Memory::as_ptr));
        // SAFETY: the offsets of an accepted product are aligned, and the caller vouches for the sizes.
        Ok(unsafe { self.execute(Operation::Matmul(*product), &uses(memories), &addresses) }?)
    }
}

impl Drop for OneDnn<'_> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let engine = unsafe { ManuallyDrop::take(&mut self.engine) };
        let primitives = mem::replace(&mut self.primitives, LruCache::unbounded());
        let parts = ManuallyDrop::new((primitives, engine));
        let release = |_| drop(ManuallyDrop::into_inner(parts));
        // SAFETY: the stream is idle, and nothing is left queued by the release.
        if self.wait().and_then(|()| unsafe { self.stream.with_raw(&[], release) }).is_err() {
            // Kernels may still be running, so they are leaked, and their context with them.
            mem::forget(self.context.clone());
        }
    }
}

impl fmt::Debug for OneDnn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OneDnn").field(&*self.stream).finish()
    }
}
