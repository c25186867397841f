//! A model's graphs and functions, checked and ready to be specialised any number of times.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet};

use zelith_cpu::Array;

use crate::error::{Result, refuse, require};
use crate::held::HeldType;
use crate::narrow::PackedArray;
use crate::{MAX_NESTING, Metadata, Port};

/// All that is kept of a file.
pub struct Contents {
    pub metadata: Metadata,
    pub inputs: Vec<Port>,
    /// For each input, its declared type if the graph lacks that.
    pub held_inputs: Vec<Option<HeldType>>,
    pub outputs: Vec<Port>,
    pub main: Body,
    pub functions: Vec<Function>,
    /// Whether it names a random operator.
    pub is_random: bool,
}

/// The main graph, a branch, a loop's body or a function's.
#[derive(Default)]
pub struct Body {
    pub inputs: Vec<String>,
    pub constants: Vec<(String, Array)>,
    pub packed: Vec<(String, PackedArray)>,
    /// Each after those whose results it uses. Nodes that no output needs are gone.
    pub nodes: Vec<Node>,
    pub outputs: Vec<String>,
    /// The names that it takes from the graphs around it.
    pub captured: BTreeSet<String>,
}

pub struct Node {
    pub name: String,
    pub callee: Callee,
    /// The version of the standard operators under which it is read.
    pub opset: i64,
    /// An empty name is an operand left out; so is it among the outputs.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Attributes,
    /// The values of its own body that no later node reads, its unread results among them.
    pub last_uses: Vec<String>,
}

pub enum Callee {
    Standard(Signature),
    /// An index into the model's functions.
    Function(usize),
}

/// What is known of an operator without lowering it.
#[derive(Clone, Copy)]
pub struct Signature {
    pub name: &'static str,
    /// Its place in the table of operators.
    pub row: usize,
    /// The oldest opset whose meaning of it is implemented.
    pub since: i64,
    /// Whether the host computes it, at a cut in the plan.
    pub is_on_host: bool,
    pub is_random: bool,
    pub runs_subgraphs: bool,
}

pub struct Function {
    pub name: String,
    pub defaults: Attributes,
    pub body: Body,
}

pub type Attributes = Vec<(String, Attribute)>;

pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Array),
    Graph(Box<Body>),
    /// Stands for this attribute of the enclosing function's caller.
    Reference(String),
    /// A kind that no supported operator takes.
    Other,
}

pub fn too_deep() -> String {
    format!("subgraphs and function calls nest more than {MAX_NESTING} deep, which is the limit")
}

impl Node {
    /// Every name that it reads, those that its subgraphs capture included.
    fn uses(&self) -> impl Iterator<Item = &String> {
        let bodies = self.attributes.iter().filter_map(|(_, attribute)| match attribute {
            Attribute::Graph(body) => Some(&body.captured),
            _ => None,
        });
        self.inputs.iter().filter(|name| !name.is_empty()).chain(bodies.flatten())
    }
}

impl Body {
    /// Sorts the nodes, drops the unused ones, and finds what is captured.
    pub fn finish(mut self) -> Result<Self> {
        let constants = self.constants.iter().map(|(name, _)| name);
        let constants = constants.chain(self.packed.iter().map(|(name, _)| name));
        let given: HashSet<&String> = self.inputs.iter().chain(constants).collect();
        let mut producers = HashMap::new();
        for (place, node) in self.nodes.iter().enumerate() {
            for name in node.outputs.iter().filter(|name| !name.is_empty()) {
                let fresh = producers.insert(name, place).is_none() && !given.contains(name);
                require!(fresh, "the value {name:?} is defined twice");
            }
        }
        let mut order = self.order(&producers)?;

        let mut needed: HashSet<&String> = self.outputs.iter().collect();
        order.reverse();
        order.retain(|&place| {
            let node = &self.nodes[place];
            let live = node.outputs.iter().any(|name| needed.contains(name));
            if live {
                needed.extend(node.uses());
            }
            live
        });
        needed.retain(|name| !given.contains(name) && !producers.contains_key(name));
        self.captured = needed.into_iter().cloned().collect();

        let mut nodes: Vec<_> = self.nodes.into_iter().map(Some).collect();
        self.nodes = order.into_iter().rev().filter_map(|place| nodes[place].take()).collect();
        // Whoever runs the body goes on to use its outputs.
        let kept = self.outputs.clone();
        self.find_last_uses(&kept);
        Ok(self)
    }

    /// Fills in each node's [`last_uses`](Node::last_uses), but for the names in `kept`.
    pub fn find_last_uses(&mut self, kept: &[String]) {
        let mut seen: HashSet<&String> = kept.iter().chain(&self.captured).collect();
        let mut lists: Vec<Vec<String>> = Vec::new();
        for node in self.nodes.iter().rev() {
            let names = node.uses().chain(&node.outputs).filter(|name| !name.is_empty());
            lists.push(names.filter(|name| seen.insert(name)).cloned().collect());
        }
        for (node, list) in self.nodes.iter_mut().rev().zip(lists) {
            node.last_uses = list;
        }
    }

    /// The file's own order, as far as the dependencies allow. A node for the host comes as late
    /// as it can, so that the stretch before its cut is as long as it can be.
    fn order(&self, producers: &HashMap<&String, usize>) -> Result<Vec<usize>> {
        let sources =
            |place: usize| self.nodes[place].uses().filter_map(|name| producers.get(name));
        let mut waiting = vec![0usize; self.nodes.len()];
        let mut users = vec![Vec::new(); self.nodes.len()];
        for (place, waiting) in waiting.iter_mut().enumerate() {
            for &source in sources(place) {
                *waiting += 1;
                users[source].push(place);
            }
        }
        let priority = |place: usize| {
            let callee = &self.nodes[place].callee;
            Reverse((matches!(callee, Callee::Standard(it) if it.is_on_host), place))
        };
        let mut ready: BinaryHeap<_> =
            (0..waiting.len()).filter(|&place| waiting[place] == 0).map(priority).collect();
        let mut order = Vec::with_capacity(waiting.len());
        while let Some(Reverse((_, place))) = ready.pop() {
            order.push(place);
            for &user in &users[place] {
                waiting[user] -= 1;
                if waiting[user] == 0 {
                    ready.push(priority(user));
                }
            }
        }
        // A stuck node may only follow a cycle: walk back until one repeats.
        let mut stuck = waiting.iter().position(|&count| count > 0);
        let mut seen = HashSet::new();
        while let Some(place) = stuck {
            if !seen.insert(place) {
                refuse!("the graph has a cycle through the node {:?}", self.nodes[place].name);
            }
            stuck = sources(place).copied().find(|&source| waiting[source] > 0);
        }
        Ok(order)
    }
}
