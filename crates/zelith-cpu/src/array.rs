//! Immutable arrays in host memory.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use half::{bf16, f16};
use zelith_ops::{Call, DType, Layout, element_count};

use crate::ops::run_valid_call;
use crate::storage::{Source, Stored};
use crate::{Error, HostBuffer, Result, try_collect};

/// A Rust type that arrays can hold.
pub trait Element: bytemuck::NoUninit + Send + Sync + sealed::FromBytes {
    /// Its name at run time.
    const DTYPE: DType;
}

mod sealed {
    pub trait FromBytes {
        fn from_bytes(bytes: &[u8]) -> Self;
    }
}

macro_rules! elements {
    ($read:expr; $($type:ty => $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::FromBytes for $type {
            #[inline]
            fn from_bytes(bytes: &[u8]) -> Self {
                $read(bytes)
            }
        }
    )*};
}

elements!(|bytes: &[u8]| bytes[0] != 0; bool => Bool);
elements!(Stored::read; i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16);
elements!(Stored::read; u32 => U32, u64 => U64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

/// A row-major array in host memory. Clones share their data, which never changes.
///
/// ```
/// use zelith_cpu::Array;
/// use zelith_ops::DType;
///
/// let array = Array::from_slice(&[2, 2], &[1.5f32, -2.0, 3.0, 70000.0])?;
/// let halves = array.cast(DType::F16)?;
/// assert_eq!(halves.to_f64_vec(), [1.5, -2.0, 3.0, f64::INFINITY]);
/// # Ok::<(), zelith_cpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
    data_id: u64,
}

impl Array {
    /// Wraps native-endian bytes without copying them. They need not be aligned.
    ///
    /// For part of a mapped file, pass `Bytes::from_owner(map).slice(range)`.
    pub fn from_bytes(dtype: DType, shape: &[usize], data: impl Into<Bytes>) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let data_id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { dtype, shape: Vec::new(), data: data.into(), data_id }.reshape(shape)
    }

    /// Takes over a vector without copying it.
    pub fn from_vec<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        struct Owner<T>(Vec<T>);
        impl<T: Element> AsRef<[u8]> for Owner<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self::from_bytes(T::DTYPE, shape, Bytes::from_owner(Owner(values)))
    }

    /// Copies a slice.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_vec(shape, try_collect(values.iter().copied())?)
    }

    /// An array of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(dtype, shape, HostBuffer::zeroed(size_in_bytes(dtype, shape))?)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.data.len() / self.dtype.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// The elements, native-endian and perhaps unaligned.
    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// Where the elements lie in [`bytes`](Self::bytes).
    #[doc(hidden)]
    pub fn layout(&self) -> Layout {
        Layout::contiguous(self.dtype, &self.shape)
    }

    /// A number that this array shares only with its clones and reshapes, within this process.
    #[doc(hidden)]
    pub fn data_id(&self) -> u64 {
        self.data_id
    }

    /// The same data under another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let (dtype, shape, bytes) = (self.dtype, shape.to_vec(), self.data.len());
        if size_in_bytes(dtype, &shape) != bytes {
            return Err(Error::WrongSize { dtype, shape, bytes });
        }
        Ok(Self { shape, ..self })
    }

    /// Copies the elements out. `T` must be their type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.dtype != T::DTYPE {
            return Err(Error::WrongType { found: self.dtype, wanted: T::DTYPE });
        }
        try_collect(self.data.chunks_exact(size_of::<T>()).map(T::from_bytes))
    }

    /// The nearest `f64` to each element, whatever their type.
    pub fn to_f64_vec(&self) -> Vec<f64> {
        Source::new(&self.layout(), &self.data).to_vec()
    }

    /// Each element as an `i64`, whatever their type. Floats are truncated.
    pub fn to_i64_vec(&self) -> Vec<i64> {
        Source::new(&self.layout(), &self.data).to_vec()
    }

    /// Converts the elements as [`Term::Cast`](zelith_ops::Term::Cast) does.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        let flat = |dtype| Layout::contiguous(dtype, &[self.len()]);
        let call = Call::copy(flat(self.dtype), flat(dtype));
        evaluate(&call, &[&self.data])?.remove(0).reshape(&self.shape)
    }

    /// Copies out the elements that `layout` selects from [`bytes`](Self::bytes).
    #[doc(hidden)]
    pub fn gather(&self, layout: &Layout) -> Result<Self> {
        let call = Call::copy(layout.clone(), Layout::contiguous(layout.dtype, &layout.shape));
        Ok(evaluate(&call, &[&self.data])?.remove(0))
    }
}

/// It saturates, so that an absurd shape fits no data and no allocation.
fn size_in_bytes(dtype: DType, shape: &[usize]) -> usize {
    element_count(shape).saturating_mul(dtype.size())
}

/// Arrays are equal when their types, shapes and bits are.
impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape, &self.data) == (other.dtype, &other.shape, &other.data)
    }
}

impl Eq for Array {}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let head = Layout::contiguous(self.dtype, &[self.len().min(SHOWN)]);
        let values: Vec<f64> = Source::new(&head, &self.data).to_vec();
        let more = if self.len() > SHOWN { " ..." } else { "" };
        write!(f, "{}{:?} {values:?}{more}", self.dtype, self.shape)
    }
}

/// Runs `call` and returns its results as row-major arrays, whatever strides it asks for.
pub fn evaluate(call: &Call, inputs: &[&[u8]]) -> Result<Vec<Array>> {
    let outputs = call.outputs.iter().map(|layout| Layout::contiguous(layout.dtype, &layout.shape));
    let call = Call { outputs: outputs.collect(), ..call.clone() };
    call.validate()?;
    let sizes = call.outputs.iter().map(Layout::packed_bytes);
    let mut buffers = sizes.map(HostBuffer::zeroed).collect::<Result<Vec<_>>>()?;
    run_valid_call(
        &call,
        inputs,
        &mut buffers.iter_mut().map(|buffer| &mut **buffer).collect::<Vec<_>>(),
    )?;
    let results = call.outputs.iter().zip(buffers);
    results.map(|(layout, buffer)| Array::from_bytes(layout.dtype, &layout.shape, buffer)).collect()
}
