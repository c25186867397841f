//! A partition of a session's graph, as an [`Executable`] that onnxruntime calls.

use std::ffi::c_void;
use std::ptr;

use zelith::onnx::HeldType;
use zelith::{Array, Device, Executable, Options};

use crate::api::onnx_code;
use crate::boundary::boundary;
use crate::error::{Error, Result};
use crate::sys::{
    ORT_API_VERSION, OrtGraph, OrtKernelContext, OrtNode, OrtNodeComputeContext,
    OrtNodeComputeInfo, OrtStatus, OrtValueInfo,
};
use crate::translate;

/// onnxruntime may run it from several threads at once.
#[repr(C)]
pub struct Partition {
    /// First, so that a pointer to it is one to the partition.
    table: OrtNodeComputeInfo,
    /// Its inputs and outputs are in the order of the fused node's.
    executable: Executable,
    /// For each output, its type if the model gives its values in a wider one.
    held_outputs: Vec<Option<HeldType>>,
}

impl Partition {
    /// `fused` is the node that stands for `graph` in the session.
    pub fn new(
        device: &Device,
        options: &Options,
        graph: &OrtGraph,
        fused: &OrtNode,
    ) -> Result<Self> {
        let (inputs, outputs) = (fused.uses()?, fused.results()?);
        let model = translate::model(&graph.nodes()?, &graph.opsets()?, &inputs, &outputs)?;
        let table = OrtNodeComputeInfo {
            ort_version_supported: ORT_API_VERSION,
            CreateState: Some(create_state),
            Compute: Some(compute),
            ReleaseState: Some(release_state),
        };
        let held_outputs = outputs.into_iter().map(held_type).collect::<Result<_>>()?;
        Ok(Self { table, executable: device.compile(model, options)?, held_outputs })
    }

    fn run(&self, context: &mut OrtKernelContext) -> Result {
        let mut inputs = Vec::with_capacity(self.executable.inputs().len());
        for (index, port) in self.executable.inputs().iter().enumerate() {
            let view = context.input(index)?.view()?;
            let shape: Vec<usize> = view.dims.iter().map(|&len| len as usize).collect();
            let array = match HeldType::of(onnx_code(view.element).into()) {
                Some(kind) => kind.unpack(&shape, view.bytes).map_err(Error::failed)?,
                // An executable keeps the inputs that decide its plan, so they cannot be lent.
                None => Array::from_bytes(port.dtype, &shape, view.copy_bytes()?)?,
            };
            inputs.push((port.name.as_str(), array));
        }
        let outputs = self.executable.run(&inputs)?;
        for (index, port) in self.executable.outputs().iter().enumerate() {
            let array = &outputs[index];
            if array.dtype() != port.dtype {
                return Err(Error::failed(format!("{port} came out as {}", array.dtype())));
            }
            let dims: Vec<i64> = array.shape().iter().map(|&len| len as i64).collect();
            let packed = self.held_outputs[index].map(|kind| kind.pack(array));
            let packed = packed.transpose().map_err(Error::failed)?;
            context.write_output(index, &dims, packed.as_deref().unwrap_or(array.bytes()))?;
        }
        Ok(())
    }
}

fn held_type(value: &OrtValueInfo) -> Result<Option<HeldType>> {
    Ok(value.tensor_type()?.and_then(|tensor| HeldType::of(onnx_code(tensor.element).into())))
}

unsafe extern "system" fn compute(
    partition: *mut OrtNodeComputeInfo,
    _state: *mut c_void,
    context: *mut OrtKernelContext,
) -> *mut OrtStatus {
    // SAFETY: the table starts a `Partition`, and the context is this call's alone.
    boundary(|| unsafe { (*partition.cast::<Partition>()).run(&mut *context) })
}

/// The partition is all the state that there is.
unsafe extern "system" fn create_state(
    _: *mut OrtNodeComputeInfo,
    _: *mut OrtNodeComputeContext,
    state: *mut *mut c_void,
) -> *mut OrtStatus {
    // SAFETY: it is the result's place.
    unsafe { state.write(ptr::null_mut()) };
    ptr::null_mut()
}

extern "system" fn release_state(_: *mut OrtNodeComputeInfo, _: *mut c_void) {}
