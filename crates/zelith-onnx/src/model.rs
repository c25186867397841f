//! A loaded model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use zelith_cpu::{Array, Bytes};
use zelith_graph::Graph;
use zelith_ops::DType;

use crate::body::Contents;
use crate::cut::RunStage;
use crate::file::{self, Access};
use crate::import::import;
use crate::importer::{Importer, Summary};
use crate::stage::Stage;
use crate::{Error, Metadata, Port, port, random_key};

/// An ONNX model whose operators are all supported. Clones share it.
#[derive(Clone)]
pub struct Model(Arc<Contents>);

/// A [`Model`] as a graph for inputs of certain shapes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Specialized {
    /// It has the model's inputs and outputs, in their order and under their names.
    pub graph: Graph,
    /// The inputs whose values decided a shape, an attribute or a branch, as ascending indices into
    /// [`Model::inputs`]. The graph is right only for those same values.
    pub inputs_read: Vec<usize>,
    /// The nodes for which more than shape arithmetic on the inputs was done on the host.
    pub host_ops: Vec<String>,
}

/// What is left to run of a [`Model`] once it has been imported.
pub enum Imported {
    /// No data decides a shape or a branch, so this graph is all of it.
    Whole(Arc<Graph>),
    /// The stage that follows the last cut.
    LastStage(Stage),
}

impl Model {
    /// Reads a model into memory, with any weights that it keeps in files inside its own folder.
    /// What happens to the files afterwards does not matter.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open(path.as_ref(), Access::READ)
    }

    /// As [`load`](Self::load), but maps the files. Only the pages that are used take memory, and
    /// the system can reclaim them once a GPU has its copy.
    ///
    /// # Safety
    /// No process may write to or truncate the files while the model, or anything made from it,
    /// is alive. Renaming or deleting them is harmless.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self, Error> {
        // SAFETY: the caller keeps the files as they are.
        Self::open(path.as_ref(), unsafe { Access::mapping() })
    }

    fn open(path: &Path, access: Access) -> Result<Self, Error> {
        let bytes = access.model(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        Ok(Self(Arc::new(file::read(bytes, Some(path), access)?)))
    }

    /// Reads a model that holds all of its weights itself.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self, Error> {
        Ok(Self(Arc::new(file::read(bytes.into(), None, Access::READ)?)))
    }

    /// What the file says about itself.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// What a run must be given. Inputs for which the model stores a value are not among them.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// Whether the graphs of [`stages`](Self::stages) take a [`random_key`] after the inputs.
    #[doc(hidden)]
    pub fn is_random(&self) -> bool {
        self.0.is_random
    }

    /// Builds the graph for inputs of these names, types and shapes, given in any order.
    ///
    /// `values` is asked, by index into [`inputs`](Self::inputs), only for those whose values
    /// decide the graph: the shape for a `Reshape`, say. Where computed data decides it, all that
    /// leads there is computed on the CPU. Random operators draw as in the first run with seed 0.
    /// A run uses [`stages`](Self::stages) instead.
    #[doc(hidden)]
    pub fn graph(
        &self,
        given: &[(&str, DType, &[usize])],
        mut values: impl FnMut(usize) -> Option<Array>,
    ) -> Result<Specialized, Error> {
        let graph = Graph::new();
        let Summary { inputs_read, host_ops, .. } =
            self.import(&graph, given, &mut values, None)?;
        Ok(Specialized { graph, inputs_read, host_ops })
    }

    /// As [`graph`](Self::graph), but cuts the model wherever computed data decides the graph.
    ///
    /// `run_stage` gets each stage that ends in a cut, and gives the results of its host step, or
    /// `None` to make the import fail. Given the same results, an import makes the same stages.
    /// `values` is asked only before the first cut.
    #[doc(hidden)]
    pub fn stages(
        &self,
        given: &[(&str, DType, &[usize])],
        mut values: impl FnMut(usize) -> Option<Array>,
        mut run_stage: impl FnMut(Stage) -> Option<Vec<Array>>,
    ) -> Result<Imported, Error> {
        let graph = Graph::new();
        Ok(match self.import(&graph, given, &mut values, Some(&mut run_stage))?.last_stage {
            Some(stage) => Imported::LastStage(stage),
            None => Imported::Whole(Arc::new(graph)),
        })
    }

    fn import<'a>(
        &'a self,
        graph: &'a Graph,
        given: &[(&str, DType, &[usize])],
        values: &'a mut dyn FnMut(usize) -> Option<Array>,
        run_stage: Option<RunStage<'a>>,
    ) -> Result<Summary, Error> {
        let mut given = given.to_vec();
        given.retain(|(name, ..)| !self.is_random() || *name != random_key::NAME);
        let shapes = port::bind(self.inputs(), &given)?;
        import(Importer::new(graph, &self.0, values, run_stage), &shapes).map_err(|error| {
            match port::disagreement(self.inputs(), &shapes) {
                Some(cause) => Error::Input(format!("the inputs disagree: {cause} ({error})")),
                None => error,
            }
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut model = f.debug_struct("Model");
        model.field("inputs", &self.inputs()).field("outputs", &self.outputs());
        model.finish_non_exhaustive()
    }
}
