//! Arrays that live on a device.

mod buffer;
mod index_check;
mod storage;
mod transfer;

use std::fmt;
use std::sync::Arc;

use zelith_cpu::{Array, Element};
use zelith_ops::{DType, MAX_ELEMENTS, MAX_RANK, element_count};
use zelith_runtime::Arg;

pub(crate) use index_check::{IndexCheck, IndexChecks};
pub(crate) use storage::Storage;

use crate::error::{invalid, require};
use crate::gpu::Memory;
use crate::{Device, Error, Result};

/// A row-major array on a [`Device`].
///
/// On a GPU, operations are queued and return at once; reading a result waits for it. A clone
/// shares its data until one of the two is changed, so it costs nothing and behaves as a copy.
///
/// ```
/// use zelith::{Device, Tensor};
///
/// let device = Device::auto();
/// let x = Tensor::from_slice(&device, &[2, 2], &[1.0f32, -2.0, 3.0, -4.0])?;
/// let y = x.matmul(&x)?.relu()?;
/// assert_eq!(y.to_vec::<f32>()?, [0.0, 6.0, 0.0, 10.0]);
/// # Ok::<(), zelith::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    device: Device,
    dtype: DType,
    shape: Vec<usize>,
    pub(crate) storage: Arc<Storage>,
    /// The queued work behind it that may yet find an index out of range.
    pub(crate) checks: IndexChecks,
}

impl Tensor {
    /// Puts an array on a device. On the CPU nothing is copied.
    pub fn from_array(device: &Device, array: &Array) -> Result<Self> {
        byte_size(array.dtype(), array.shape())?;
        let storage = match device.as_gpu() {
            Some(gpu) => Storage::on_gpu(gpu.upload(array.bytes())?),
            None => Storage::Array(array.clone()),
        };
        Ok(Self::around(device, array.dtype(), array.shape(), storage))
    }

    /// Copies a slice to a device.
    pub fn from_slice<T: Element>(device: &Device, shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_array(device, &Array::from_slice(shape, values)?)
    }

    /// A tensor of zeros.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        let tensor = Self::unwritten(device, dtype, shape)?;
        if let Some(stream) = device.stream() {
            tensor.memory().fill(stream, 0)?;
        }
        Ok(tensor)
    }

    /// A tensor whose every element is about to be written. On the CPU it starts as zeros.
    pub(crate) fn unwritten(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(Self::around(device, dtype, shape, Storage::new(device, byte_size(dtype, shape)?)?))
    }

    fn around(device: &Device, dtype: DType, shape: &[usize], storage: Storage) -> Self {
        let (device, shape, storage) = (device.clone(), shape.to_vec(), Arc::new(storage));
        Self { device, dtype, shape, storage, checks: IndexChecks::default() }
    }

    /// Where it lives.
    pub fn device(&self) -> &Device {
        &self.device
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
        element_count(&self.shape)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The same elements under another shape. Nothing is copied or queued.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        require!(
            byte_size(self.dtype, shape)? == self.bytes(),
            "cannot reshape {:?} to {shape:?}",
            self.shape
        );
        Ok(Self { shape: shape.to_vec(), ..self.clone() })
    }

    /// Waits for the tensor, and brings it to the host. Fails if an operation that led to it met
    /// an index out of range.
    pub fn to_array(&self) -> Result<Array> {
        self.checks.wait()?;
        let bytes = self.storage.to_host(&self.device, self.bytes())?;
        Ok(Array::from_bytes(self.dtype, &self.shape, bytes)?)
    }

    /// As [`to_array`](Self::to_array), into a vector of the elements' own type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.to_array()?.to_vec()?)
    }

    /// Overwrites the rows from `first` on, along the first axis. A tensor that is larger than the
    /// host should hold at once can be filled this way. Its clones keep their values.
    ///
    /// ```
    /// use zelith::{Array, DType, Device, Tensor};
    ///
    /// let mut x = Tensor::zeros(&Device::auto(), DType::I32, &[3, 2])?;
    /// x.write_rows(1, &Array::from_slice(&[1, 2], &[7, 8])?)?;
    /// assert_eq!(x.to_vec::<i32>()?, [0, 0, 7, 8, 0, 0]);
    /// # Ok::<(), zelith::Error>(())
    /// ```
    pub fn write_rows(&mut self, first: usize, rows: &Array) -> Result<()> {
        let offset = match (self.shape.split_first(), rows.shape().split_first()) {
            (Some((&len, row)), Some((&count, given)))
                if (self.dtype, row) == (rows.dtype(), given)
                    && first.saturating_add(count) <= len =>
            {
                first * (self.bytes() / len.max(1))
            }
            _ => {
                let (dtype, shape) = (rows.dtype(), rows.shape());
                return Err(invalid!("{dtype}{shape:?} does not fit {self:?} from row {first}"));
            }
        };
        let (device, data) = (self.device.clone(), rows.bytes());
        let storage = self.make_writable()?;
        match device.stream() {
            Some(stream) => storage.memory().write_at(stream, offset, data)?,
            None => storage.host_mut()[offset..][..data.len()].copy_from_slice(data),
        }
        Ok(())
    }

    /// The tensor as an argument that your own kernel reads, on [`Device::stream`].
    ///
    /// Nothing can follow an error through your kernel. So if an operation that led to the tensor
    /// checks indices, this waits for it, and fails if one was out of range.
    pub fn as_arg(&self) -> Result<Arg<'_>> {
        self.require_gpu()?;
        self.checks.wait()?;
        Ok(self.memory().to_read())
    }

    /// The tensor as an argument that your own kernel may write. Its clones keep their values.
    /// It waits and fails as [`as_arg`](Self::as_arg) does.
    pub fn as_arg_mut(&mut self) -> Result<Arg<'_>> {
        self.require_gpu()?;
        self.checks.wait()?;
        self.make_writable()?;
        Ok(self.memory().to_write())
    }

    fn require_gpu(&self) -> Result<()> {
        require!(self.device.is_gpu(), "a kernel cannot take a tensor on the CPU");
        Ok(())
    }

    pub(crate) fn require_on(&self, device: &Device) -> Result<()> {
        if self.device == *device {
            return Ok(());
        }
        let [found, wanted] = [&self.device, device].map(|device| device.name().to_owned());
        Err(Error::WrongDevice { found, wanted })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// The memory of a tensor that is known to be on a GPU.
    pub(crate) fn memory(&self) -> &Memory {
        self.storage.memory()
    }

    /// Whether nothing else shares its data.
    pub(crate) fn is_writable(&mut self) -> bool {
        Arc::get_mut(&mut self.storage).is_some_and(|storage| !matches!(storage, Storage::Array(_)))
    }

    /// Gives it data that nothing else shares, by copying if need be.
    pub(crate) fn make_writable(&mut self) -> Result<&mut Storage> {
        if !self.is_writable() {
            self.storage = Arc::new(self.storage.duplicate(&self.device)?);
        }
        let storage = Arc::get_mut(&mut self.storage).expect("nothing else holds it");
        storage.forget_replicas();
        Ok(storage)
    }
}

pub(crate) fn span(operation: &str, operands: &[&Tensor]) -> tracing::Span {
    tracing::debug_span!("Tensor", operation, ?operands)
}

fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    let elements = element_count(shape);
    require!(
        elements <= MAX_ELEMENTS && shape.len() <= MAX_RANK,
        "a tensor has at most {MAX_RANK} axes and {MAX_ELEMENTS} elements: split {shape:?}"
    );
    Ok(elements * dtype.size())
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on {}", self.dtype, self.shape, self.device.name())
    }
}
