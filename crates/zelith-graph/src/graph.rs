//! The graph builder: inputs, constants, outputs, and the way that every node is added.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use zelith_cpu::{Array, evaluate, require_room};
use zelith_error::lock;
use zelith_ops::{DType, Layout, Op, Term, check_shape};

use crate::error::{invalid, require};
use crate::formula::Formula;
use crate::program::{Node, Origin, Program};
use crate::value::only_element;
use crate::view::View;
use crate::{Constant, Port, Result, Value};

/// A node on constants is computed at once if no operand has more elements than this.
const FOLDED_ELEMENTS: usize = 1024;

/// A computation on tensors of fixed shapes, built by calling its operations.
///
/// Elementwise operations broadcast as NumPy's do, and negative axes count from the end.
/// Operands must have one type: nothing is promoted. Operations on small constants are computed
/// at once, and transposing, slicing and broadcasting are views that cost nothing.
///
/// ```
/// use zelith_graph::{DType, Graph, Window};
///
/// let g = Graph::new();
/// let images = g.input("images", DType::F32, &[1, 3, 32, 32])?;
/// let filters = g.input("filters", DType::F32, &[8, 3, 3, 3])?;
/// let bias = g.input("bias", DType::F32, &[8, 1, 1])?;
/// let halved = g.conv(&images, &filters, &[Window::new(2, 1); 2], 1)?;
/// let features = g.relu(&g.add(&halved, &bias)?)?;
/// assert_eq!(features.shape(), [1, 8, 16, 16]);
/// g.output("features", &features)?;
///
/// // A mistake is refused by the operation that makes it.
/// assert!(g.add(&features, &images).is_err());
/// # Ok::<(), zelith_graph::Error>(())
/// ```
#[derive(Debug)]
pub struct Graph {
    id: u64,
    state: Mutex<State>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub program: Program,
    pub inputs: Vec<Port>,
    pub outputs: Vec<(String, View)>,
    /// What each updated input holds after a run.
    pub updates: BTreeMap<usize, View>,
    /// The names of the inputs (`false`) and outputs (`true`).
    names: HashSet<(bool, String)>,
    label: Option<Arc<str>>,
    /// How many tensors it had when the host last showed room for more.
    tensors_at_last_check: usize,
}

impl State {
    /// Refuses, while an error can still be returned, a graph that the host has no room to plan.
    pub fn require_room_to_grow(&mut self) -> Result<()> {
        const CHECK_EVERY: usize = 1024;
        /// About what planning takes for each tensor of a long chain.
        const BYTES_PER_TENSOR: usize = 4096;
        /// The most that the tensors up to the next check can hold as folded constants.
        const GROWTH_BYTES: usize = CHECK_EVERY * FOLDED_ELEMENTS * size_of::<f64>();
        let tensors = self.program.tensors.len();
        if tensors >= self.tensors_at_last_check + CHECK_EVERY {
            require_room(tensors.saturating_mul(BYTES_PER_TENSOR).saturating_add(GROWTH_BYTES))?;
            self.tensors_at_last_check = tensors;
        }
        Ok(())
    }

    pub fn output_views(&self) -> Vec<View> {
        self.outputs.iter().map(|(_, view)| view.clone()).collect()
    }

    pub fn output_ports(&self) -> impl Iterator<Item = Port> {
        self.outputs.iter().map(|(name, View { layout, .. })| Port {
            name: name.clone(),
            dtype: layout.dtype,
            shape: layout.shape.clone(),
            updated: false,
        })
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::with_state(State::default())
    }

    pub(crate) fn with_state(state: State) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), state: Mutex::new(state) }
    }

    /// Declares an input.
    pub fn input(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<Value> {
        check_shape(shape)?;
        let mut state = self.state();
        require!(state.names.insert((false, name.into())), "there is already an input '{name}'");
        let origin = Origin::Input(state.inputs.len());
        state.inputs.push(Port { name: name.into(), dtype, shape: shape.to_vec(), updated: false });
        Ok(self.value(state.program.tensor(origin, Layout::contiguous(dtype, shape))))
    }

    /// The inputs declared so far.
    pub fn inputs(&self) -> Vec<Port> {
        self.state().inputs.clone()
    }

    /// The outputs declared so far.
    pub fn outputs(&self) -> Vec<Port> {
        self.state().output_ports().collect()
    }

    /// Adds weights or other fixed data, without copying them.
    ///
    /// Graphs that are given clones of one array share its copy on a device.
    pub fn constant(&self, array: Array) -> Result<Value> {
        check_shape(array.shape())?;
        let (layout, scalar, mut state) = (array.layout(), only_element(&array), self.state());
        state.require_room_to_grow()?;
        Ok(Value { scalar, ..self.value(state.program.constant(Constant::new(array), layout)) })
    }

    /// A tensor whose every element is `value`. Only one is stored.
    pub fn full(&self, dtype: DType, shape: &[usize], value: f64) -> Result<Value> {
        self.constant(Array::from_vec(&[], vec![value])?.cast(dtype)?)?.broadcast(shape)
    }

    /// Declares an output.
    pub fn output(&self, name: &str, value: &Value) -> Result<()> {
        let (view, mut state) = (self.view(value)?, self.state());
        require!(state.names.insert((true, name.into())), "there is already an output '{name}'");
        state.outputs.push((name.into(), view));
        Ok(())
    }

    /// Makes each run leave `value` in the memory of `input`: state that stays on the device.
    ///
    /// If `value` is a scatter into `input`, and only `value` is read afterwards, nothing is copied.
    pub fn update(&self, input: &Value, value: &Value) -> Result<()> {
        let (target, view, mut state) = (self.view(input)?, self.view(value)?, self.state());
        let (Origin::Input(index), true) =
            (&state.program.tensors[target.tensor].origin, state.program.is_whole(&target))
        else {
            return Err(invalid!("only an input of the graph can be updated"));
        };
        let (index, Port { name, dtype, shape, .. }) = (*index, &state.inputs[*index]);
        require!(
            (value.dtype(), value.shape()) == (*dtype, shape),
            "input '{name}' is {dtype} {shape:?}, and cannot become {} {:?}",
            value.dtype(),
            value.shape()
        );
        require!(!state.updates.contains_key(&index), "input '{name}' is already updated");
        state.updates.insert(index, view);
        Ok(())
    }

    /// Names the nodes that are added from now on, for errors and profiles.
    pub fn label(&self, name: &str) {
        self.state().label = Some(name.into());
    }

    /// Calls `build`, and tells whether any node that it adds can fail a run for a bad index.
    #[doc(hidden)]
    pub fn watch_index_checks<T>(&self, build: impl FnOnce() -> T) -> (T, bool) {
        let first = self.state().program.nodes.len();
        let (built, state) = (build(), self.state());
        let added = &state.program.nodes[first..];
        let formulas = added.iter().flat_map(|node| node.value.iter().chain(&node.epilogue));
        let mut terms = formulas.flat_map(|formula| &formula.terms);
        (built, terms.any(|term| matches!(term, Term::CheckedIndex { .. })))
    }

    /// A row-major copy.
    pub(crate) fn copy(&self, x: &Value) -> Result<Value> {
        self.add_one(Node::map(self.name("copy"), Formula::of(self.view(x)?)), x.dtype(), x.shape())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(crate) fn view(&self, value: &Value) -> Result<View> {
        require!(value.graph == self.id, "a value of one graph was used in another");
        Ok(value.view.clone())
    }

    pub(crate) fn value(&self, view: View) -> Value {
        Value { graph: self.id, view, scalar: None }
    }

    pub(crate) fn name(&self, primitive: &str) -> Arc<str> {
        let state = self.state();
        state
            .label
            .clone()
            .unwrap_or_else(|| format!("{primitive} {}", state.program.nodes.len()).into())
    }

    /// A node that is yet to be added.
    pub(crate) fn node(&self, op: Op, operands: &[&Value], value: Option<Formula>) -> Result<Node> {
        let operands = operands.iter().map(|operand| self.view(operand)).collect::<Result<_>>()?;
        Ok(Node::new(self.name(op.name()), op, operands, value))
    }

    pub(crate) fn add_one(&self, node: Node, dtype: DType, shape: &[usize]) -> Result<Value> {
        Ok(self.add_node(node, &[dtype], shape)?.remove(0))
    }

    /// Checks a node and adds it, or its results if they are empty, or small and constant.
    pub(crate) fn add_node(
        &self,
        mut node: Node,
        dtypes: &[DType],
        shape: &[usize],
    ) -> Result<Vec<Value>> {
        check_shape(shape)?;
        let mut state = self.state();
        state.require_room_to_grow()?;
        let program = &mut state.program;
        node.outputs = dtypes.iter().map(|&dtype| program.result(dtype, shape)).collect();
        let (call, inputs) = node.call();
        call.validate()?;
        let work = match &call.op {
            Op::Map(_) => call.outputs[0].elements(),
            Op::Reduce(reduce) => reduce.space.iter().product(),
            _ => call.inputs.iter().chain(&call.outputs).map(Layout::elements).fold(0, usize::max),
        };
        let constant = |&tensor: &usize| Some(program.constant_of(tensor)?.array()?.bytes());
        let results = if shape.contains(&0) {
            dtypes
                .iter()
                .map(|&dtype| Array::zeros(dtype, shape))
                .collect::<std::result::Result<_, _>>()?
        } else if work <= FOLDED_ELEMENTS
            && let Some(inputs) = inputs.iter().map(constant).collect::<Option<Vec<_>>>()
        {
            evaluate(&call, &inputs)?
        } else {
            let values = node.outputs.iter().map(|view| self.value(view.clone())).collect();
            program.push(node);
            return Ok(values);
        };
        drop(state);
        results.into_iter().map(|array| self.constant(array)).collect()
    }
}
