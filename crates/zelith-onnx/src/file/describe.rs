//! Says what a file holds, whether or not zelith can run it.

use std::collections::BTreeMap;
use std::path::Path;

use super::census::Census;
use super::declared::{dim, drop_stored_inputs, metadata};
use super::decode::decode;
use super::reader::read;
use super::storage::Access;
use super::{external, proto};
use crate::checked::{OtherType, dtype};
use crate::{Dim, Error, Metadata};

/// An account of an ONNX file.
#[derive(Debug, Default)]
pub struct Description {
    /// What it says about itself.
    pub metadata: Metadata,
    /// What a run must be given.
    pub inputs: Vec<DeclaredPort>,
    /// What a run gives.
    pub outputs: Vec<DeclaredPort>,
    /// The size of the file, with those that hold its weights.
    pub bytes: u64,
    /// The elements of all stored tensors.
    pub parameters: u64,
    /// How many nodes call each operator, in subgraphs and functions too.
    pub operators: BTreeMap<String, usize>,
    /// What makes [`Model::load`](crate::Model::load) refuse it.
    pub unsupported: Vec<String>,
}

/// As [`Port`](crate::Port), for any type.
#[derive(Debug)]
pub struct DeclaredPort {
    /// Its name.
    pub name: String,
    /// The name of its type.
    pub dtype: String,
    /// Its axes, unless even their number is open.
    pub shape: Option<Vec<Dim>>,
}

/// Describes the model at `path`. It fails where loading does, except for what is unsupported.
pub fn describe(path: impl AsRef<Path>) -> Result<Description, Error> {
    let path = path.as_ref();
    let bytes = Access::READ.model(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
    let unsupported = match read(bytes.clone(), Some(path), Access::READ) {
        Ok(_) => Vec::new(),
        Err(Error::Unsupported { features, .. }) => features,
        Err(error) => return Err(error),
    };
    let own_bytes = bytes.len() as u64;
    let mut model =
        decode(bytes).map_err(|why| Error::in_model(path.display().to_string(), why))?;

    let mut description =
        Description { metadata: metadata(&model), unsupported, ..Description::default() };
    if let Some(graph) = &mut model.graph {
        drop_stored_inputs(graph);
        description.inputs = graph.inputs.iter().map(declared).collect();
        description.outputs = graph.outputs.iter().map(declared).collect();
    }
    let census = Census::of(&model);
    let names = census.files.iter().filter(|name| external::require_downward(name).is_ok());
    let files = names.filter_map(|name| path.with_file_name(name).metadata().ok());
    description.bytes = files.map(|file| file.len()).fold(own_bytes, u64::saturating_add);
    Ok(Description { parameters: census.parameters, operators: census.operators, ..description })
}

fn declared(value: &proto::ValueInfo) -> DeclaredPort {
    let name = value.name.clone();
    let Some(tensor) = value.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
        return DeclaredPort { name, dtype: "not a tensor".into(), shape: None };
    };
    let dtype = match dtype(tensor.data_type.into()) {
        Ok(dtype) => dtype.to_string(),
        Err(OtherType(name)) => name,
    };
    let shape = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(dim).collect());
    DeclaredPort { name, dtype, shape }
}
