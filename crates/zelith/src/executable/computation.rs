//! What gets compiled: a model or a graph.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use zelith_cpu::Array;
use zelith_graph::Graph;
use zelith_onnx::stage::Stage;
use zelith_onnx::{Dim, Imported, Model, Port, match_inputs};
use zelith_ops::DType;

use crate::error::invalid;
use crate::{Error, Result};

/// The name, type and shape of an input.
pub(super) type Signature<'a> = (&'a str, DType, &'a [usize]);

pub(super) fn signatures_of<'a>(arrays: &'a [(&str, Array)]) -> Vec<Signature<'a>> {
    arrays.iter().map(|(name, array)| (*name, array.dtype(), array.shape())).collect()
}

/// What a device can compile. A [`Model`] and a [`Graph`] convert by themselves.
#[derive(Debug)]
pub struct Computation(Kind);

#[derive(Debug)]
enum Kind {
    Model(Model),
    Graph(Arc<Graph>),
    ByShape(Builder),
}

type Build = dyn Fn(&[usize]) -> zelith_graph::Result<Graph> + Send + Sync;

struct Builder {
    ports: [Vec<Port>; 2],
    build: Box<Build>,
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("ports", &self.ports).finish_non_exhaustive()
    }
}

impl From<Model> for Computation {
    fn from(model: Model) -> Self {
        Self(Kind::Model(model))
    }
}

impl From<Graph> for Computation {
    fn from(graph: Graph) -> Self {
        Self(Kind::Graph(Arc::new(graph)))
    }
}

/// How far a computation can be built for some inputs before anything has run.
pub(super) enum Built {
    Whole(Arc<Graph>),
    /// The first stage of a model whose data decides what follows.
    FirstStage(Stage),
}

impl Built {
    /// The graph that a run starts with, unless the host works first.
    pub fn first_graph(self) -> Option<Arc<Graph>> {
        match self {
            Self::Whole(graph) => Some(graph),
            Self::FirstStage(stage) => stage.stretch.map(|stretch| stretch.graph),
        }
    }
}

impl Computation {
    /// A graph that `build` makes for each shape of its first input, so that its plans share one
    /// arena and one report, as a model's do. All have the ports of the one for the `example`.
    #[doc(hidden)]
    pub fn by_shape(
        example: &[usize],
        build: impl Fn(&[usize]) -> zelith_graph::Result<Graph> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut ports = Self::from(build(example)?).ports();
        for dims in ports.iter_mut().flatten().filter_map(|port| port.shape.as_mut()) {
            dims.fill(Dim::Unknown);
        }
        Ok(Self(Kind::ByShape(Builder { ports, build: Box::new(build) })))
    }

    /// The name and type of each input, and its shape unless a caller chooses that.
    pub(super) fn inputs(&self) -> Vec<(String, DType, Option<Vec<usize>>)> {
        let [inputs, _] = self.ports();
        inputs.iter().map(|port| (port.name.clone(), port.dtype, port.fixed_shape())).collect()
    }

    pub(super) fn is_random(&self) -> bool {
        matches!(&self.0, Kind::Model(model) if model.is_random())
    }

    /// The inputs and the outputs, as they are declared.
    pub(super) fn ports(&self) -> [Vec<Port>; 2] {
        match &self.0 {
            Kind::Model(model) => [model.inputs().to_vec(), model.outputs().to_vec()],
            Kind::Graph(graph) => [graph.inputs(), graph.outputs()]
                .map(|ports| ports.into_iter().map(Port::from).collect()),
            Kind::ByShape(builder) => builder.ports.clone(),
        }
    }

    /// Refuses inputs that it does not take. `values` gives an input whose values shape the graph,
    /// by its place in [`Computation::inputs`].
    pub(super) fn build(
        &self,
        given: &[Signature<'_>],
        values: impl FnMut(usize) -> Result<Option<Array>>,
    ) -> Result<Built> {
        let mut first = None;
        let stop = |stage| {
            first = Some(stage);
            Ok(None)
        };
        let imported = self.import(given, values, stop);
        if let Some(stage) = first {
            return Ok(Built::FirstStage(stage));
        }
        match imported? {
            Imported::Whole(graph) => Ok(Built::Whole(graph)),
            Imported::LastStage(_) => unreachable!("the import was stopped at its first cut"),
        }
    }

    /// As [`Model::stages`]. An error of either function is the import's own.
    pub(super) fn import(
        &self,
        given: &[Signature<'_>],
        mut values: impl FnMut(usize) -> Result<Option<Array>>,
        mut run_stage: impl FnMut(Stage) -> Result<Option<Vec<Array>>>,
    ) -> Result<Imported> {
        let model = match &self.0 {
            Kind::Model(model) => model,
            Kind::Graph(graph) => {
                check_inputs(graph, given)?;
                return Ok(Imported::Whole(Arc::clone(graph)));
            }
            Kind::ByShape(Builder { ports: [inputs, _], build }) => {
                let first = inputs.first().map_or("", |port| &port.name);
                let Some((.., shape)) = given.iter().find(|(name, ..)| *name == first) else {
                    return Err(invalid!("missing input: {first}"));
                };
                let graph = build(shape)?;
                check_inputs(&graph, given)?;
                return Ok(Imported::Whole(Arc::new(graph)));
            }
        };
        let failure = Cell::new(None);
        let imported = model.stages(
            given,
            |index| divert(values(index), &failure),
            |stage| divert(run_stage(stage), &failure),
        );
        match failure.into_inner() {
            Some(error) => Err(error),
            None => Ok(imported?),
        }
    }

    /// The inputs of these shapes with their types, and then the others whose shapes are fixed.
    pub(super) fn inputs_with(
        &self,
        shapes: &[(&str, &[usize])],
    ) -> Vec<(String, DType, Vec<usize>)> {
        let ports = self.inputs();
        // Building refuses an unknown name, and says which there are.
        let dtype =
            |name| ports.iter().find(|port| port.0 == name).map_or(DType::F32, |port| port.1);
        let mut inputs: Vec<_> = shapes
            .iter()
            .map(|&(name, shape)| (name.to_owned(), dtype(name), shape.to_vec()))
            .collect();
        for (name, dtype, fixed) in ports {
            if shapes.iter().all(|(given, _)| *given != name) {
                inputs.extend(fixed.map(|shape| (name, dtype, shape)));
            }
        }
        inputs
    }

    /// Builds it for inputs of these shapes. Those that are left out must have fixed ones.
    pub(super) fn build_for_shapes(&self, shapes: &[(&str, &[usize])]) -> Result<Built> {
        let inputs = self.inputs_with(shapes);
        let given: Vec<Signature<'_>> =
            inputs.iter().map(|(name, dtype, shape)| (&**name, *dtype, &**shape)).collect();
        self.build(&given, |_| Ok(None))
    }
}

/// Carries an error around the importer, which knows only that it got nothing.
fn divert<T>(result: Result<Option<T>>, failure: &Cell<Option<Error>>) -> Option<T> {
    result.unwrap_or_else(|error| {
        failure.set(Some(error));
        None
    })
}

fn check_inputs(graph: &Graph, given: &[Signature<'_>]) -> Result<()> {
    let ports: Vec<_> = graph.inputs().into_iter().map(Port::from).collect();
    let matched = match_inputs(&ports, given, |(name, dtype, shape), namesake| {
        let takes = match namesake {
            Some((port, _)) => port.to_string(),
            None => ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", "),
        };
        format!("the graph has no input {name}: {dtype}{shape:?}; it takes {takes}")
    });
    matched.map(drop).map_err(Error::Invalid)
}
