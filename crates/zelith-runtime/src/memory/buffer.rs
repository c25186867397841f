//! Typed buffers.

use std::{
    ffi::c_void,
    fmt,
    marker::PhantomData,
    mem::{self, ManuallyDrop},
    ops::{Bound, RangeBounds},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytemuck::Pod;

use crate::{
    Context, MemoryStats, Result,
    error::{invalid, require},
    kind::{self, Kind},
    pool::{
        Access, Claim,
        block::{ALIGNMENT, Address, Block, Origin},
    },
    timeline::Timeline,
};

/// A block while any buffer or recorded list holds it.
pub(crate) struct Allocation {
    block: ManuallyDrop<(Block, Origin)>,
    /// Set once another process may have it mapped, after which it is never reused.
    exported: AtomicBool,
    /// Set once the driver has hints about it, which another buffer must not inherit.
    advised: AtomicBool,
    pub context: Context,
}

impl Allocation {
    pub(super) fn entry(&self) -> usize {
        self.block.0.entry
    }

    pub fn claim(&self, access: Access) -> Claim<'_> {
        Claim { owner: &self.context.0.raw, entry: self.entry(), access }
    }

    pub fn bytes(&self) -> usize {
        self.block.0.bytes
    }

    pub fn mark_advised(&self) {
        self.advised.store(true, Ordering::Relaxed);
    }

    /// Notes that another process may map it. Returns false for borrowed memory, which need not
    /// begin where an allocation of the driver does.
    #[cfg(target_os = "linux")]
    pub(super) fn mark_exported(&self) -> bool {
        self.exported.store(true, Ordering::Relaxed);
        matches!(self.block.1, Origin::Pool)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let (block, origin) = unsafe { ManuallyDrop::take(&mut self.block) };
        let memory = &self.context.0.memory;
        match origin {
            Origin::Pool if self.exported.load(Ordering::Relaxed) => memory.discard(block),
            Origin::Pool => memory.release(block, !self.advised.load(Ordering::Relaxed)),
            Origin::Foreign { .. } if memory.settle(&block) => drop(origin),
            Origin::Foreign { .. } => mem::forget(origin),
        }
    }
}

/// A range of bytes in an allocation.
#[derive(Clone)]
pub(crate) struct Region {
    pub allocation: Arc<Allocation>,
    pub offset: usize,
    pub bytes: usize,
}

impl Region {
    pub fn address(&self) -> *mut c_void {
        self.allocation.block.0.address.0.wrapping_byte_add(self.offset)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation)
            && self.offset < other.offset + other.bytes
            && other.offset < self.offset + self.bytes
    }
}

/// A run of `T`s in memory of the [`kind`] `K`.
///
/// A buffer is a shared handle, like an `Arc`: clones, [slices](Self::slice) and
/// [casts](Self::cast) name the same allocation. The allocation knows which queued work uses it,
/// so it may be dropped at any time, and is neither freed nor handed out again before that work
/// is done.
///
/// ```no_run
/// # let context = zelith_runtime::Context::new(&zelith_runtime::Device::preferred()?)?;
/// use zelith_runtime::Commands;
///
/// let (stream, shared) = (context.stream()?, context.alloc_shared::<u32>(4)?);
/// shared.write()?.copy_from_slice(&[1, 2, 3, 4]);
/// stream.fill(&shared.slice(2..)?, 0)?;
/// // The view waits for the fill.
/// assert_eq!(*shared.read()?, [1, 2, 0, 0]);
/// # Ok::<(), zelith_runtime::Error>(())
/// ```
pub struct Buffer<T, K = kind::Device> {
    pub(crate) region: Region,
    element: PhantomData<(T, K)>,
}

/// A buffer in the device's own memory.
pub type DeviceBuffer<T> = Buffer<T, kind::Device>;
/// A buffer in pinned host memory.
pub type HostBuffer<T> = Buffer<T, kind::Host>;
/// A buffer that migrates between the host and the device.
pub type SharedBuffer<T> = Buffer<T, kind::Shared>;

impl<T: Pod, K: Kind> Buffer<T, K> {
    const ELEMENT_BYTES: usize = {
        assert!(size_of::<T>() > 0, "a buffer's elements cannot be empty");
        assert!(align_of::<T>() <= ALIGNMENT, "a buffer is aligned to 256 bytes at most");
        size_of::<T>()
    };

    pub(crate) fn allocate(
        context: &Context,
        len: usize,
        stream: Option<&Arc<Timeline>>,
    ) -> Result<Self> {
        let bytes = Self::bytes_of(len)?;
        let _span = tracing::trace_span!("allocate", bytes, kind = ?K::PLACE).entered();
        let block = context.0.memory.acquire(K::PLACE, bytes, stream)?;
        Ok(Self::around(context, block, Origin::Pool, bytes))
    }

    /// Wraps memory that another library allocated. `owner` is dropped when the last handle is
    /// gone and the queued work has finished: use it to free the memory, or to release a count.
    ///
    /// Dropping the last handle blocks until then. If the work hangs, `owner` is leaked.
    ///
    /// # Safety
    /// `pointer` addresses `len` elements of the kind `K` in `context`, valid until `owner` is
    /// dropped. No other buffer wraps them. The other library does not touch them while work
    /// that is queued here, or a view that is held here, conflicts.
    pub unsafe fn from_raw(
        context: &Context,
        pointer: *mut T,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        require!(!pointer.is_null() && pointer.is_aligned(), "{pointer:p} is null or misaligned");
        let bytes = Self::bytes_of(len)?;
        let block = context.0.memory.adopt(Address(pointer.cast()), K::PLACE, bytes);
        let origin = Origin::Foreign { _owner: Box::new(owner) };
        Ok(Self::around(context, block, origin, bytes))
    }

    fn bytes_of(len: usize) -> Result<usize> {
        let bytes =
            len.checked_mul(Self::ELEMENT_BYTES).filter(|&bytes| bytes <= isize::MAX as usize);
        bytes.ok_or_else(|| invalid!("{len} elements exceed the address space"))
    }

    fn around(context: &Context, block: Block, origin: Origin, bytes: usize) -> Self {
        let allocation = Arc::new(Allocation {
            block: ManuallyDrop::new((block, origin)),
            exported: AtomicBool::new(false),
            advised: AtomicBool::new(false),
            context: context.clone(),
        });
        Self::over(Region { allocation, offset: 0, bytes })
    }

    fn over(region: Region) -> Self {
        Self { region, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.bytes / Self::ELEMENT_BYTES
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.region.bytes == 0
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.region.allocation.context
    }

    /// The address of the first element. Uses of it are not tracked: see
    /// [`Stream::with_raw`](crate::Stream::with_raw).
    ///
    /// Shared memory that lies on a discrete GPU comes back only when the host faults on it. A
    /// system call takes no fault, and fails with "Bad address" on this pointer, so give it a view
    /// instead.
    pub fn as_ptr(&self) -> *mut T {
        self.region.address().cast()
    }

    /// A handle to some of the elements. Work is still ordered by whole allocation.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        let len = self.len();
        require!(
            start <= end && end <= len,
            "{start}..{end} is outside a buffer of {len} elements"
        );
        Ok(Self::over(Region {
            allocation: Arc::clone(&self.region.allocation),
            offset: self.region.offset + start * Self::ELEMENT_BYTES,
            bytes: (end - start) * Self::ELEMENT_BYTES,
        }))
    }

    /// A handle to the same bytes as another type, if their size and alignment suit it.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U, K>> {
        let Region { offset, bytes, .. } = self.region;
        require!(
            bytes.is_multiple_of(Buffer::<U, K>::ELEMENT_BYTES)
                && self.as_ptr().cast::<U>().is_aligned(),
            "{bytes} bytes at offset {offset} are not whole, aligned values of {}",
            std::any::type_name::<U>()
        );
        Ok(Buffer::over(self.region.clone()))
    }
}

impl<T: Pod, K: Kind> Clone for Buffer<T, K> {
    fn clone(&self) -> Self {
        Self::over(self.region.clone())
    }
}

impl<T: Pod, K: Kind> fmt::Debug for Buffer<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = std::any::type_name::<T>();
        write!(f, "{:?}Buffer<{element}>({} at {:p})", K::PLACE, self.len(), self.as_ptr())
    }
}

impl Context {
    /// Allocates `len` elements of device memory, aligned to 256 bytes. Their values are
    /// unspecified.
    pub fn alloc_device<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        Buffer::allocate(self, len, None)
    }

    /// As [`alloc_device`](Self::alloc_device), in pinned host memory.
    pub fn alloc_host<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        Buffer::allocate(self, len, None)
    }

    /// As [`alloc_device`](Self::alloc_device), in shared memory.
    pub fn alloc_shared<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        Buffer::allocate(self, len, None)
    }

    /// What the context has allocated.
    pub fn memory_stats(&self) -> MemoryStats {
        self.0.memory.stats()
    }

    /// How many more bytes of device and shared memory its
    /// [budget](crate::ContextOptions::budget) allows.
    pub fn memory_available(&self) -> u64 {
        self.0.memory.available()
    }

    /// Gives pooled memory back to the driver, after waiting for any work that still uses it.
    /// Returns the number of bytes.
    pub fn trim(&self) -> Result<u64> {
        let _span = tracing::debug_span!("trim").entered();
        self.0.memory.trim()
    }
}
