//! One session's provider: it claims nodes, and compiles the partitions that they make.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};

use zelith::{Device, DeviceChoice};

use crate::boundary::{boundary, catching, release};
use crate::error::Result;
use crate::grouping::{self, Vertex};
use crate::partition::Partition;
use crate::settings::Settings;
use crate::sys::{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, ORT_API_VERSION,
    OrtEp, OrtEpGraphSupportInfo, OrtGraph, OrtLogger, OrtNode, OrtNodeComputeInfo,
    OrtSessionOptions, OrtStatus,
};
use crate::{api, support};

pub const NAME: &CStr = c"ZelithExecutionProvider";

#[repr(C)]
pub struct Provider<'a> {
    /// First, so that a pointer to it is one to the provider.
    table: OrtEp,
    /// `None` if the session is left to onnxruntime.
    device: Option<Device>,
    settings: Settings,
    logger: &'a OrtLogger,
}

impl<'a> Provider<'a> {
    pub fn new(session: &OrtSessionOptions, logger: &'a OrtLogger) -> Result<Self> {
        let settings = Settings::parse(&session.entries()?)?;
        let device = Device::open_with(settings.device.unwrap_or_default(), &settings.context)?;
        let (chosen, reason) = (device.name(), device.reason());
        match settings.device {
            None if !device.is_gpu() => {
                logger.warn(&format!("no GPU, so onnxruntime keeps the whole model: {reason}"));
            }
            Some(DeviceChoice::Auto) if !device.is_gpu() => {
                logger.warn(&format!("running on the CPU: {reason}"));
            }
            _ => logger.info(&format!("running on {chosen}: {reason}")),
        }
        let table = OrtEp {
            ort_version_supported: ORT_API_VERSION,
            GetName: Some(name),
            GetCapability: Some(claim),
            Compile: Some(compile),
            ReleaseNodeComputeInfos: Some(release_partitions),
            ..OrtEp::default()
        };
        let device = (device.is_gpu() || settings.device.is_some()).then_some(device);
        Ok(Self { table, device, settings, logger })
    }

    fn claim(&self, graph: &OrtGraph, claims: &mut OrtEpGraphSupportInfo) -> Result {
        let parent = graph.parent()?;
        if self.device.is_none() || !parent.map_or(Ok(true), |node| self.claims_inside(node))? {
            return Ok(());
        }
        let (nodes, opsets) = (graph.nodes()?, graph.opsets()?);
        let mut producers = HashMap::new();
        let mut vertices = Vec::new();
        for (place, node) in nodes.iter().enumerate() {
            let is_supported = !node.is_assigned()? && self.supports(node, &opsets)?;
            vertices.push(vertex(node, is_supported, &producers)?);
            for result in node.results()? {
                producers.insert(result.name()?, place);
            }
        }
        let groups = grouping::groups(&vertices, parent.is_some());
        for group in &groups {
            claims.claim(&group.iter().map(|&place| nodes[place]).collect::<Vec<_>>())?;
        }
        let (claimed, all) = (groups.iter().map(Vec::len).sum::<usize>(), nodes.len());
        self.logger
            .info(&format!("claimed {claimed} of {all} nodes; partitions: {}", groups.len()));
        Ok(())
    }

    /// Whether the subgraphs of `node` are claimed by themselves, while onnxruntime runs the node.
    ///
    /// zelith unrolls a loop and plans each course of a run, so it takes control flow whole only if
    /// nothing else may. Any other node with subgraphs is a function: onnxruntime copies them when
    /// it expands that, which it cannot do to a partition.
    fn claims_inside(&self, node: &OrtNode) -> Result<bool> {
        Ok(self.settings.has_fallback && matches!(&*node.operator()?, "If" | "Loop" | "Scan"))
    }

    fn supports(&self, node: &OrtNode, opsets: &[(String, i64)]) -> Result<bool> {
        if self.claims_inside(node)? {
            return Ok(false);
        }
        let Err(reason) = catching(|| support::check(node, opsets)) else { return Ok(true) };
        let (operator, name) = (node.operator()?, node.name()?);
        self.logger.info(&format!("{operator} node {name:?} is left to onnxruntime: {reason}"));
        Ok(false)
    }
}

/// `producers` has the place of the node that gives each value so far.
fn vertex(
    node: &OrtNode,
    is_supported: bool,
    producers: &HashMap<String, usize>,
) -> Result<Vertex> {
    let mut vertex = Vertex { is_supported, is_bookkeeping: true, ..Vertex::default() };
    for value in node.uses()? {
        match producers.get(&value.name()?) {
            Some(&source) => vertex.sources.push(source),
            None => vertex.reads_input |= !value.is_constant()?,
        }
    }
    for value in node.results()? {
        vertex.gives_output |= value.is_graph_output()?;
        vertex.is_bookkeeping &= is_supported
            && matches!(
                value.tensor_type()?.map(|tensor| tensor.element),
                Some(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 | ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL)
            );
    }
    Ok(vertex)
}

extern "system" fn name(_: *const OrtEp) -> *const c_char {
    NAME.as_ptr()
}

unsafe extern "system" fn claim(
    provider: *mut OrtEp,
    graph: *const OrtGraph,
    claims: *mut OrtEpGraphSupportInfo,
) -> *mut OrtStatus {
    // SAFETY: the table starts a `Provider`, and the others live through the call.
    boundary(|| unsafe { (*provider.cast::<Provider>()).claim(&*graph, &mut *claims) })
}

unsafe extern "system" fn compile(
    provider: *mut OrtEp,
    graphs: *mut *const OrtGraph,
    fused_nodes: *mut *const OrtNode,
    count: usize,
    partitions: *mut *mut OrtNodeComputeInfo,
    _context_nodes: *mut *mut OrtNode,
) -> *mut OrtStatus {
    // SAFETY: the table starts a `Provider`, and each array has `count` places.
    boundary(|| unsafe {
        let Provider { device, settings, .. } = &*provider.cast::<Provider>();
        let device = device.as_ref().expect("without a device, nothing was claimed");
        let mut compiled = Vec::new();
        for (&graph, &fused) in api::slice(graphs, count).iter().zip(api::slice(fused_nodes, count))
        {
            compiled.push(Partition::new(device, &settings.compile, &*graph, &*fused)?);
        }
        for (place, partition) in compiled.into_iter().enumerate() {
            partitions.add(place).write(Box::into_raw(Box::new(partition)).cast());
        }
        Ok(())
    })
}

unsafe extern "system" fn release_partitions(
    _: *mut OrtEp,
    partitions: *mut *mut OrtNodeComputeInfo,
    count: usize,
) {
    // SAFETY: `compile` made each of them.
    unsafe { api::slice(partitions, count).iter().for_each(|it| release(it.cast::<Partition>())) }
}
