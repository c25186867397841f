//! A partition of a session's graph, as an [`Executable`] that onnxruntime calls.

use std::ffi::c_void;
use std::ptr;

use zelith::{Array, Device, Executable, Model, Options};

use crate::error::{Error, Result, boundary};
use crate::sys::{
    ORT_API_VERSION, OrtGraph, OrtKernelContext, OrtNode, OrtNodeComputeContext,
    OrtNodeComputeInfo, OrtStatus,
};
use crate::translate;

/// onnxruntime may run it from several threads at once.
#[repr(C)]
pub struct Partition {
    /// First, so that a pointer to it is one to the partition.
    table: OrtNodeComputeInfo,
    /// Its inputs and outputs are in the order of the fused node's.
    model: Model,
    executable: Executable,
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
        Ok(Self { table, executable: device.compile(model.clone(), options)?, model })
    }

    fn run(&self, context: &mut OrtKernelContext) -> Result {
        let mut inputs = Vec::with_capacity(self.model.inputs().len());
        for (index, port) in self.model.inputs().iter().enumerate() {
            let view = context.input(index)?.view()?;
            let shape: Vec<usize> = view.dims.iter().map(|&len| len as usize).collect();
            // An executable keeps the inputs whose values decide its plan, so they cannot be lent.
            let array = Array::from_bytes(port.dtype, &shape, view.copy_bytes()?);
            inputs.push((port.name.as_str(), array.map_err(zelith::Error::from)?));
        }
        let outputs = self.executable.run(&inputs)?;
        for (index, port) in self.model.outputs().iter().enumerate() {
            let array = &outputs[index];
            if array.dtype() != port.dtype {
                return Err(Error::failed(format!("{port} came out as {}", array.dtype())));
            }
            let dims: Vec<i64> = array.shape().iter().map(|&len| len as i64).collect();
            context.write_output(index, &dims, array.bytes())?;
        }
        Ok(())
    }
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
