//! The compiler's form of a graph: tensors, and the nodes that compute them, in order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use zelith_ops::{Call, DType, Expr, Layout, Op};

use crate::formula::Formula;
use crate::view::{TensorId, View};
use crate::{Constant, ConstantId, Narrowing, Result};

#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Input(usize),
    Constant(Constant),
    /// The index of the node that writes all of the tensor, while that node exists.
    Node(usize),
}

/// A flat run of elements. Shapes belong to its views.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub origin: Origin,
    pub len: usize,
    /// Whether it is a result of the graph, and so must be stored just as it is.
    pub pinned: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub name: Arc<str>,
    /// The primitive. Its formulas are left empty until [`Node::call`] fills them in.
    pub op: Op,
    /// The primitive's own operands.
    pub operands: Vec<View>,
    pub value: Option<Formula>,
    pub epilogue: Option<Formula>,
    pub outputs: Vec<View>,
}

impl Node {
    /// A node with no outputs yet, and with an epilogue that changes nothing if it can have one.
    pub fn new(name: Arc<str>, op: Op, operands: Vec<View>, value: Option<Formula>) -> Self {
        let has_epilogue =
            matches!(op, Op::Reduce(_) | Op::Normalize(_) | Op::Gemm(_) | Op::Conv(_));
        let epilogue = has_epilogue.then(Formula::computed);
        Self { name, op, operands, value, epilogue, outputs: Vec::new() }
    }

    pub fn map(name: Arc<str>, value: Formula) -> Self {
        Self::new(name, Op::Map(Expr::default()), Vec::new(), Some(value))
    }

    /// The formula, if this is a map. A map's output is always row-major.
    pub fn formula(&self) -> Option<&Formula> {
        self.value.as_ref().filter(|_| matches!(self.op, Op::Map(_)))
    }

    pub fn reads(&self) -> impl Iterator<Item = &View> {
        let formulas = self.value.iter().chain(&self.epilogue);
        self.operands.iter().chain(formulas.flat_map(|formula| &formula.views))
    }

    pub fn reads_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let formulas = self.value.iter_mut().chain(&mut self.epilogue);
        self.operands.iter_mut().chain(formulas.flat_map(|formula| &mut formula.views))
    }

    /// The last operands, whose memory its last outputs must take over. They are no inputs of its call.
    pub fn overwritten(&self) -> &[View] {
        let count = if let Op::Append(append) = &self.op { append.cache_parts() } else { 0 };
        &self.operands[self.operands.len() - count..]
    }

    /// The call, and the tensor of each of its inputs.
    pub fn call(&self) -> (Call, Vec<TensorId>) {
        let mut inputs: Vec<&View> = self.operands.iter().collect();
        inputs.truncate(inputs.len() - self.overwritten().len());
        let [value, epilogue] = [&self.value, &self.epilogue].map(|formula| {
            formula.as_ref().map(|formula| formula.to_expr(&mut inputs)).unwrap_or_default()
        });
        let mut op = self.op.clone();
        match &mut op {
            Op::Map(map) => *map = value,
            Op::Reduce(reduce) => (reduce.value, reduce.epilogue) = (value, epilogue),
            Op::Normalize(norm) => (norm.value, norm.epilogue) = (value, epilogue),
            Op::Gemm(gemm) => gemm.epilogue = epilogue,
            Op::Conv(conv) => conv.epilogue = epilogue,
            Op::Scan { .. } | Op::TopK { .. } | Op::Scatter(_) | Op::Attention(_) => {}
            Op::Append(_) => {}
        }
        let call = Call {
            op,
            inputs: inputs.iter().map(|view| view.layout.clone()).collect(),
            outputs: self.outputs.iter().map(|view| view.layout.clone()).collect(),
        };
        (call, inputs.iter().map(|view| view.tensor).collect())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub tensors: Vec<Tensor>,
    pub nodes: Vec<Node>,
    pub narrowing: Option<Narrowing>,
    constants: HashMap<ConstantId, TensorId>,
}

impl Program {
    /// A new tensor, seen whole through `layout`.
    pub fn tensor(&mut self, origin: Origin, layout: Layout) -> View {
        self.tensors.push(Tensor { origin, len: layout.elements(), pinned: false });
        View { tensor: self.tensors.len() - 1, layout }
    }

    /// A row-major tensor for a node that is yet to be pushed.
    pub fn result(&mut self, dtype: DType, shape: &[usize]) -> View {
        self.tensor(Origin::Node(self.nodes.len()), Layout::contiguous(dtype, shape))
    }

    /// The tensor of a constant, seen whole through `layout`. Equal constants share one.
    pub fn constant(&mut self, constant: Constant, layout: Layout) -> View {
        if let Some(&tensor) = self.constants.get(&constant.id()) {
            return View { tensor, layout };
        }
        self.constants.insert(constant.id(), self.tensors.len());
        self.tensor(Origin::Constant(constant), layout)
    }

    pub fn push(&mut self, node: Node) {
        for output in &node.outputs {
            self.tensors[output.tensor].origin = Origin::Node(self.nodes.len());
        }
        self.nodes.push(node);
    }

    pub fn push_map(
        &mut self,
        name: Arc<str>,
        value: Formula,
        dtype: DType,
        shape: &[usize],
    ) -> View {
        let output = self.result(dtype, shape);
        self.push(Node { outputs: vec![output.clone()], ..Node::map(name, value) });
        output
    }

    /// Takes the nodes out and hands each to `rewrite`, which pushes whatever is to stand for it.
    pub fn rewrite(&mut self, mut rewrite: impl FnMut(&mut Self, Node)) {
        for node in std::mem::take(&mut self.nodes) {
            rewrite(self, node);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Node) -> bool) {
        self.rewrite(|program, node| {
            if keep(&node) {
                program.push(node);
            }
        });
    }

    pub fn producer_index(&self, tensor: TensorId) -> Option<usize> {
        match self.tensors[tensor].origin {
            Origin::Node(index) => Some(index),
            _ => None,
        }
    }

    pub fn producer(&self, tensor: TensorId) -> Option<&Node> {
        self.producer_index(tensor).map(|index| &self.nodes[index])
    }

    /// The nodes that lead to `tensors`. `visit` is shown each tensor on the way once, and says
    /// whether to go on to the node that computes it.
    pub fn nodes_behind(
        &self,
        tensors: impl IntoIterator<Item = TensorId>,
        mut visit: impl FnMut(TensorId) -> Result<bool>,
    ) -> Result<BTreeSet<usize>> {
        let mut pending = Vec::from_iter(tensors);
        let (mut seen, mut nodes) = (HashSet::new(), BTreeSet::new());
        while let Some(tensor) = pending.pop() {
            if seen.insert(tensor)
                && visit(tensor)?
                && let Some(index) = self.producer_index(tensor)
            {
                nodes.insert(index);
                pending.extend(self.nodes[index].reads().map(|view| view.tensor));
            }
        }
        Ok(nodes)
    }

    /// How many views of each tensor are read. Being a result counts as one more.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses: Vec<usize> = self.tensors.iter().map(|tensor| tensor.pinned.into()).collect();
        self.nodes.iter().flat_map(Node::reads).for_each(|view| uses[view.tensor] += 1);
        uses
    }

    pub fn constant_of(&self, tensor: TensorId) -> Option<&Constant> {
        match &self.tensors[tensor].origin {
            Origin::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// Whether `view` is of the input of this number.
    pub fn is_input(&self, view: &View, input: usize) -> bool {
        matches!(self.tensors[view.tensor].origin, Origin::Input(read) if read == input)
    }

    /// Whether `view` shows each element of its tensor once, in order.
    pub fn is_whole(&self, view: &View) -> bool {
        let layout = &view.layout;
        layout.offset == 0
            && layout.is_contiguous()
            && layout.elements() == self.tensors[view.tensor].len
    }
}
