//! onnxruntime's tensors, and those of a running node.

use std::ptr;

use super::{api, call, check, filled, get, nothing_given, slice};
use crate::error::{Error, Result};
use crate::sys::{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2, ONNXTensorElementDataType, OrtKernelContext,
    OrtTensorTypeAndShapeInfo, OrtValue,
};

/// The number that ONNX's files give a type. onnxruntime has the same, but for three.
pub fn onnx_code(element: ONNXTensorElementDataType) -> i32 {
    /// It is newer than the oldest headers that the provider serves.
    const FLOAT8E8M0: ONNXTensorElementDataType = 26;
    match element {
        FLOAT8E8M0 => 24,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2 => 25,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 => 26,
        same => same,
    }
}

/// What a graph knows of a tensor before it runs.
pub struct TensorType {
    pub element: ONNXTensorElementDataType,
    /// `None` if even the rank is open. An open length is negative.
    pub dims: Option<Vec<i64>>,
}

impl TensorType {
    pub(super) fn read(info: &OrtTensorTypeAndShapeInfo) -> Result<Self> {
        let mut dims = vec![0; get(api().GetDimensionsCount, info)?];
        // SAFETY: the array has the length that is given.
        let has_shape = unsafe {
            check(call!(GetDimensions(info, dims.as_mut_ptr(), dims.len())))?;
            call!(TensorTypeAndShape_HasShape(info))
        };
        let element = get(api().GetTensorElementType, info)?;
        Ok(Self { element, dims: has_shape.then_some(dims) })
    }
}

/// A tensor in the host's memory, which is the only kind that this provider asks for.
pub struct TensorView<'a> {
    pub element: ONNXTensorElementDataType,
    pub dims: &'a [i64],
    pub bytes: &'a [u8],
}

impl TensorView<'_> {
    pub fn copy_bytes(&self) -> Result<Vec<u8>> {
        Ok(zelith_cpu::try_collect(self.bytes.iter().copied())?)
    }
}

impl OrtValue {
    pub fn view(&self) -> Result<TensorView<'_>> {
        let (mut element, mut dims, mut rank) = (0, ptr::null(), 0);
        let describe = filled(api().GetTensorElementTypeAndShapeDataReference);
        // SAFETY: each pointer is to a result's place.
        unsafe { check(describe(self, &mut element, &mut dims, &mut rank)) }?;
        if element == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING {
            return Err(Error::failed("strings are not supported"));
        }
        let (data, len) = (get(api().GetTensorData, self)?, get(api().GetTensorSizeInBytes, self)?);
        // SAFETY: the value owns both arrays.
        Ok(unsafe {
            TensorView { element, dims: slice(dims, rank), bytes: slice(data.cast(), len) }
        })
    }
}

impl OrtKernelContext {
    pub fn input(&self, index: usize) -> Result<&OrtValue> {
        let mut value = ptr::null();
        // SAFETY: the context owns its inputs, and checks the index.
        unsafe {
            check(call!(KernelContext_GetInput(self, index, &mut value)))?;
            value.as_ref().ok_or_else(nothing_given)
        }
    }

    /// Has onnxruntime allocate an output of this shape, and copies `bytes` there.
    pub fn write_output(&mut self, index: usize, dims: &[i64], bytes: &[u8]) -> Result {
        let (mut value, mut data) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the context owns its outputs, and checks the index.
        let room = unsafe {
            check(call!(KernelContext_GetOutput(
                self,
                index,
                dims.as_ptr(),
                dims.len(),
                &mut value
            )))?;
            get(api().GetTensorSizeInBytes, value.as_ref().ok_or_else(nothing_given)?)?
        };
        if room != bytes.len() {
            return Err(Error::failed(format!(
                "output {index} takes {room} bytes, not {}",
                bytes.len()
            )));
        }
        if room > 0 {
            // SAFETY: the tensor has exactly that much room.
            unsafe {
                check(call!(GetTensorMutableData(value, &mut data)))?;
                ptr::copy_nonoverlapping(bytes.as_ptr(), data.cast(), room);
            }
        }
        Ok(())
    }
}
