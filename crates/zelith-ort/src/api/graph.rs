//! onnxruntime's graphs, nodes, values and attributes.

use std::ptr;

use super::{
    Owned, TensorType, api, call, check, ep_api, filled, get, get_owned, get_part, get_parts,
    get_text, text,
};
use crate::error::Result;
use crate::sys::{
    ORT_API_VERSION, OrtEpGraphSupportInfo, OrtGraph, OrtNode, OrtNodeFusionOptions, OrtOpAttr,
    OrtOpAttrType, OrtValue, OrtValueInfo,
};

fn present<T>(parts: Result<Vec<Option<T>>>) -> Result<Vec<T>> {
    Ok(parts?.into_iter().flatten().collect())
}

impl OrtGraph {
    /// Each comes after those whose results it uses.
    pub fn nodes(&self) -> Result<Vec<&OrtNode>> {
        present(get_parts(api().Graph_GetNumNodes, api().Graph_GetNodes, self))
    }

    pub fn inputs(&self) -> Result<Vec<&OrtValueInfo>> {
        present(get_parts(api().Graph_GetNumInputs, api().Graph_GetInputs, self))
    }

    pub fn outputs(&self) -> Result<Vec<&OrtValueInfo>> {
        present(get_parts(api().Graph_GetNumOutputs, api().Graph_GetOutputs, self))
    }

    pub fn initializers(&self) -> Result<Vec<&OrtValueInfo>> {
        present(get_parts(api().Graph_GetNumInitializers, api().Graph_GetInitializers, self))
    }

    /// The node whose branch or body it is.
    pub fn parent(&self) -> Result<Option<&OrtNode>> {
        get_part(api().Graph_GetParentNode, self)
    }

    /// Each domain of operators, with its version.
    pub fn opsets(&self) -> Result<Vec<(String, i64)>> {
        let count = get(api().Graph_GetNumOperatorSets, self)?;
        let (mut domains, mut versions) = (vec![ptr::null(); count], vec![0; count]);
        let (domains_at, versions_at) = (domains.as_mut_ptr(), versions.as_mut_ptr());
        // SAFETY: both arrays have `count` places, and the graph owns the strings.
        unsafe {
            check(call!(Graph_GetOperatorSets(self, domains_at, versions_at, count)))?;
            Ok(domains.into_iter().map(|domain| text(domain)).zip(versions).collect())
        }
    }
}

impl OrtNode {
    pub fn name(&self) -> Result<String> {
        get_text(api().Node_GetName, self)
    }

    pub fn operator(&self) -> Result<String> {
        get_text(api().Node_GetOperatorType, self)
    }

    pub fn domain(&self) -> Result<String> {
        get_text(api().Node_GetDomain, self)
    }

    /// Whether a provider has it already.
    pub fn is_assigned(&self) -> Result<bool> {
        Ok(!get_text(api().Node_GetEpName, self)?.is_empty())
    }

    /// Each with the name of its attribute.
    pub fn subgraphs(&self) -> Result<Vec<(String, &OrtGraph)>> {
        let count = get(api().Node_GetNumSubgraphs, self)?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let (mut names, mut graphs) = (vec![ptr::null(); count], vec![ptr::null(); count]);
        // SAFETY: both arrays have `count` places, and the node owns what they get.
        unsafe {
            check(call!(Node_GetSubgraphs(self, graphs.as_mut_ptr(), count, names.as_mut_ptr())))?;
            Ok(names.into_iter().zip(graphs).map(|(name, graph)| (text(name), &*graph)).collect())
        }
    }

    /// `None` is an operand that is left out.
    pub fn inputs(&self) -> Result<Vec<Option<&OrtValueInfo>>> {
        get_parts(api().Node_GetNumInputs, api().Node_GetInputs, self)
    }

    /// All that it reads, with what its subgraphs capture.
    pub fn uses(&self) -> Result<Vec<&OrtValueInfo>> {
        let captured =
            get_parts(api().Node_GetNumImplicitInputs, api().Node_GetImplicitInputs, self)?;
        Ok(self.inputs()?.into_iter().chain(captured).flatten().collect())
    }

    /// `None` is a result that is not wanted.
    pub fn outputs(&self) -> Result<Vec<Option<&OrtValueInfo>>> {
        get_parts(api().Node_GetNumOutputs, api().Node_GetOutputs, self)
    }

    /// Its outputs that are wanted.
    pub fn results(&self) -> Result<Vec<&OrtValueInfo>> {
        present(self.outputs())
    }

    pub fn attributes(&self) -> Result<Vec<&OrtOpAttr>> {
        present(get_parts(api().Node_GetNumAttributes, api().Node_GetAttributes, self))
    }
}

impl OrtValueInfo {
    pub fn name(&self) -> Result<String> {
        get_text(api().GetValueInfoName, self)
    }

    /// `None` unless it is known to be a tensor.
    pub fn tensor_type(&self) -> Result<Option<TensorType>> {
        let Some(info) = get_part(api().GetValueInfoTypeInfo, self)? else { return Ok(None) };
        get_part(api().CastTypeInfoToTensorInfo, info)?.map(TensorType::read).transpose()
    }

    pub fn is_graph_output(&self) -> Result<bool> {
        get(api().ValueInfo_IsGraphOutput, self)
    }

    /// Whether it is an initializer that no run can replace.
    pub fn is_constant(&self) -> Result<bool> {
        get(api().ValueInfo_IsConstantInitializer, self)
    }

    pub fn initializer(&self) -> Result<Option<&OrtValue>> {
        get_part(api().ValueInfo_GetInitializerValue, self)
    }
}

impl OrtOpAttr {
    pub fn name(&self) -> Result<String> {
        get_text(api().OpAttr_GetName, self)
    }

    pub fn kind(&self) -> Result<OrtOpAttrType> {
        get(api().OpAttr_GetType, self)
    }

    /// Its numbers, or the bytes of its text. In a list of texts, each ends in a NUL.
    pub fn read<T: Number>(&self) -> Result<Vec<T>> {
        let (kind, mut bytes) = (self.kind()?, 0);
        // SAFETY: it writes no more than the length that it is given, and any bits are a `T`.
        unsafe {
            // With no room it fails, but says how much it needs.
            let _ = check(call!(ReadOpAttr(self, kind, ptr::null_mut(), 0, &mut bytes)));
            let mut values = vec![T::default(); bytes.div_ceil(size_of::<T>())];
            check(call!(ReadOpAttr(self, kind, values.as_mut_ptr().cast(), bytes, &mut bytes)))?;
            Ok(values)
        }
    }

    pub fn tensor(&self) -> Result<Owned<OrtValue>> {
        get_owned(api().OpAttr_GetTensorAttributeAsOrtValue, api().ReleaseValue, self)
    }
}

/// A type of which any bits are a value.
pub trait Number: Copy + Default {}
impl Number for u8 {}
impl Number for i64 {}
impl Number for f32 {}

impl OrtEpGraphSupportInfo {
    /// Claims nodes as one partition, which will keep its own copy of their weights.
    pub fn claim(&mut self, nodes: &[&OrtNode]) -> Result {
        let options = OrtNodeFusionOptions {
            ort_version_supported: ORT_API_VERSION,
            drop_constant_initializers: true,
        };
        let fuse = filled(ep_api().EpGraphSupportInfo_AddNodesToFuse);
        // SAFETY: references have the layout of pointers.
        unsafe { check(fuse(self, nodes.as_ptr().cast(), nodes.len(), &options)) }
    }
}
