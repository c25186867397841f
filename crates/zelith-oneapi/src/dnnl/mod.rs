//! oneDNN's products and convolutions.

pub(crate) mod engine;
pub(crate) mod primitive;
pub(crate) mod sys;

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::num::NonZeroUsize;

use lru::LruCache;
use zelith_runtime::{Arg, Context, DeviceBuffer, Stream};

use crate::installation::require_intel_driver;
use crate::{Convolution, Element, Error, Installation, Matmul, Result};
use engine::{Engine, Loaded};
use primitive::{Operation, Primitive};

const CACHED_PRIMITIVES: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// oneDNN's GPU kernels assume this of every address, and do not check it.
const ALIGNMENT: usize = 64;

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
    stream: &'a Stream,
    engine: ManuallyDrop<Engine>,
    pub(crate) primitives: LruCache<Operation, Primitive>,
    /// oneDNN's cache for the process holds kernels of this context until the engine is dropped, and
    /// destroys them later if it never is. So forgetting this value must leak the context too.
    context: Context,
}

impl<'a> OneDnn<'a> {
    /// Loads oneDNN. Intel's own builds are for SYCL, and need the
    /// [shim](Installation::build_shim); one for Level Zero does not.
    pub fn new(installation: &Installation, stream: &'a Stream) -> Result<Self> {
        installation.onednn()?;
        require_intel_driver(stream)?;
        if !(stream.queue_group().compute && stream.is_natively_ordered()) {
            return Err(Error::Unsupported(
                "oneDNN needs a stream from `Context::stream`, on a driver of Level Zero 1.7 or later"
                    .to_owned(),
            ));
        }
        let (loaded, context) = (Loaded::new(installation)?, stream.context());
        // SAFETY: the stream outlives the engine, which uses the list only inside `with_raw`.
        let engine =
            unsafe { stream.with_raw(&[], |list| Engine::on_gpu(&loaded, context, list)) }??;
        let (engine, primitives) = (ManuallyDrop::new(engine), LruCache::new(CACHED_PRIMITIVES));
        Ok(Self { stream, engine, primitives, context: context.clone() })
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
        self.queue(Operation::Matmul(T::DATA_TYPE, sizes), [a, b, c], None)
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
        let operation =
            Operation::Convolution { data_type: T::DATA_TYPE, sizes, bias: bias.is_some() };
        self.queue(operation, [input, weights, output], bias)
    }

    fn queue<T: Element>(
        &mut self,
        operation: Operation,
        operands @ [input, weights, output]: [&DeviceBuffer<T>; 3],
        bias: Option<&DeviceBuffer<T>>,
    ) -> Result<()> {
        let buffers = operands.into_iter().chain(bias);
        let addresses: Vec<*mut std::ffi::c_void> = buffers.map(|x| x.as_ptr().cast()).collect();
        if addresses.iter().any(|address| !address.addr().is_multiple_of(ALIGNMENT)) {
            return Err(Error::Invalid(format!(
                "oneDNN needs buffers that start at a multiple of {ALIGNMENT} bytes: copy the slice"
            )));
        }
        self.prepare(operation)?;
        let primitive = self.primitives.peek(&operation).expect("it has just been put there");
        let bytes = primitive.scratch_bytes;
        let scratch = (bytes > 0).then(|| self.stream.alloc::<u8>(bytes)).transpose()?;

        let mut uses = vec![Arg::read(input), Arg::read(weights), Arg::write(output)];
        uses.extend(bias.map(Arg::read).into_iter().chain(scratch.as_ref().map(Arg::write)));
        let scratch = scratch.as_ref().map(|scratch| scratch.as_ptr().cast());
        // SAFETY: the sizes were checked, every buffer is declared, and a primitive is dropped
        // only after the stream has been waited for.
        unsafe {
            self.stream.with_raw(&uses, |_| self.engine.execute(primitive, &addresses, scratch))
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
        f.debug_tuple("OneDnn").field(self.stream).finish()
    }
}
