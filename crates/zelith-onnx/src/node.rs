//! What an operator sees of its node: operands and attributes.

use std::cell::{Cell, OnceCell, RefMut};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use zelith_cpu::Array;
use zelith_graph::{DType, Graph, Value};

use crate::body::{self, Attribute, Body};
use crate::checked;
use crate::error::{Result, invalid, refuse, require};
use crate::form::Form;
use crate::held::HeldType;
use crate::importer::{Exponential, Importer};
use crate::packed::Stored;
use crate::quantized::Quantized;
use crate::scope::Scope;
use crate::stage::{HostFunction, NodeName};
use crate::traced::{Source, Traced};

pub type Lower<T> = fn(&Graph, &Node) -> Result<T>;

pub enum Lowering {
    One(Lower<Value>),
    Many(Lower<Vec<Value>>),
    /// It passes on tensors or sequences, with what each depends on.
    Passing(Lower<Traced>),
    /// It runs subgraphs, which say themselves what each result depends on.
    Flow(Lower<Vec<Traced>>),
}

/// Adds a subgraph with these inputs, and returns its results.
pub type AddSubgraph =
    for<'s> fn(&Importer, &'s Body, Scope<'s>, Vec<Option<Traced>>) -> Result<Vec<Traced>>;

pub struct Node<'a, 'i> {
    importer: &'a Importer<'i>,
    scope: &'a Scope<'a>,
    stored: &'a body::Node,
    operator: &'static str,
    inputs: Vec<Option<&'a Traced>>,
    add_subgraph: AddSubgraph,
    /// The most that any operand taken so far demands.
    source: Cell<Source>,
    /// The first attribute that was not of the kind asked for.
    mistyped: OnceCell<String>,
    /// What the operator has said of its one result.
    result_form: Cell<Option<Form>>,
    /// The first operand that was asked for as a tensor, and is a sequence. If it is optional, it
    /// would otherwise pass for one that is left out.
    stray_sequence: OnceCell<usize>,
}

/// Defines a getter for each kind of attribute.
macro_rules! attributes {
    ($($getter:ident -> $type:ty { $kind:ident($value:ident) => $result:expr })*) => {$(
        pub fn $getter(&self, name: &str) -> Option<$type> {
            match self.attribute(name)? {
                Attribute::$kind($value) => Some($result),
                _ => {
                    self.mistyped.get_or_init(|| name.into());
                    None
                }
            }
        }
    )*};
}

impl<'a, 'i> Node<'a, 'i> {
    pub fn new(
        importer: &'a Importer<'i>,
        scope: &'a Scope<'a>,
        stored: &'a body::Node,
        operator: &'static str,
        inputs: Vec<Option<&'a Traced>>,
        add_subgraph: AddSubgraph,
    ) -> Self {
        Self {
            importer,
            scope,
            stored,
            operator,
            inputs,
            add_subgraph,
            source: Cell::new(Source::Constant),
            mistyped: OnceCell::new(),
            result_form: Cell::new(None),
            stray_sequence: OnceCell::new(),
        }
    }

    pub fn lower(self, lowering: &Lowering) -> Result<Vec<Traced>> {
        let graph = self.importer.graph;
        let trace = |value| Traced::new(value, self.source.get());
        let results = match lowering {
            Lowering::One(lower) => lower(graph, &self).map(|value| {
                let form = self.result_form.take().or_else(|| self.form(0)?.after(self.operator));
                vec![Traced { form: form.map(Rc::new), ..trace(value) }]
            }),
            Lowering::Many(lower) => {
                lower(graph, &self).map(|values| values.into_iter().map(trace).collect())
            }
            Lowering::Passing(lower) => lower(graph, &self).map(|result| vec![result]),
            Lowering::Flow(lower) => lower(graph, &self),
        };
        if let Some(index) = self.stray_sequence.get() {
            refuse!("its operand {} is a sequence, not a tensor", index + 1);
        }
        match self.mistyped.get() {
            Some(name) => refuse!("its attribute {name} is of the wrong kind"),
            None => results,
        }
    }

    pub fn opset(&self) -> i64 {
        self.stored.opset
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.stored.outputs.len()
    }

    /// Whether this optional output has a name.
    pub fn wants(&self, output: usize) -> bool {
        self.stored.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    /// An operand, without making the results depend on its values.
    pub fn peek(&self, index: usize) -> Result<&'a Traced> {
        let input = self.tensor_or_sequence(index)?;
        if input.items.is_some() {
            self.stray_sequence.get_or_init(|| index);
        }
        input.require_tensor()
    }

    /// The tensors of an operand that is a sequence.
    pub fn sequence(&self, index: usize) -> Result<&'a [Rc<Traced>]> {
        let items = self.tensor_or_sequence(index)?.items.as_deref();
        items.ok_or_else(|| invalid!("its operand {} is a tensor, not a sequence", index + 1))
    }

    pub fn tensor_or_sequence(&self, index: usize) -> Result<&'a Traced> {
        let input = self.inputs.get(index).copied().flatten();
        input.ok_or_else(|| invalid!("its operand {} is missing", index + 1))
    }

    pub fn input(&self, index: usize) -> Result<&'a Value> {
        let input = self.peek(index)?;
        // Arithmetic on floats is real work, however few they are.
        let is_data = input.source == Source::Setting && input.value.dtype().is_float();
        self.source.set(self.source.get().max(if is_data {
            Source::Computed
        } else {
            input.source
        }));
        Ok(&input.value)
    }

    pub fn optional(&self, index: usize) -> Option<&'a Value> {
        self.input(index).ok()
    }

    pub fn form(&self, index: usize) -> Option<&'a Form> {
        self.peek(index).ok()?.form.as_deref()
    }

    pub fn set_result_form(&self, form: Form) {
        self.result_form.set(Some(form));
    }

    /// The type of an operand, if the graph lacks it.
    pub fn held_type(&self, index: usize) -> Option<HeldType> {
        self.form(index)?.held_type()
    }

    /// An operand that is codes or zero points, as it lies in memory.
    pub fn stored_input(&self, index: usize) -> Result<Stored> {
        let value = self.input(index)?;
        Ok(match self.form(index) {
            Some(Form::Narrow(_, Some(packed))) => Stored::Packed(packed.clone()),
            _ => Stored::Plain(value.clone()),
        })
    }

    /// The codes of an operand that a `DequantizeLinear` made.
    pub fn dequantized(&self, index: usize) -> Option<&'a Quantized> {
        self.input(index).ok()?;
        match self.form(index)? {
            Form::Dequantized { codes, .. } => Some(codes),
            Form::Narrow(..) | Form::Fnuz(_) => None,
        }
    }

    /// The first `N` operands.
    pub fn inputs<const N: usize>(&self) -> Result<[&'a Value; N]> {
        let mut inputs = [self.input(0)?; N];
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = self.input(index)?;
        }
        Ok(inputs)
    }

    /// All operands, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<&'a Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    fn name(&self) -> NodeName {
        NodeName { name: self.stored.name.clone(), operator: self.operator }
    }

    /// The elements of a value that decides the graph.
    pub fn evaluate(&self, traced: &Traced) -> Result<Array> {
        self.importer.decide(self.name(), traced)
    }

    /// The results of `function`, which the host calls in each run with these operands.
    pub fn on_host(
        &self,
        operands: &[usize],
        function: impl Fn(&[Array]) -> Result<Vec<Array>> + Send + Sync + 'static,
    ) -> Result<Vec<Value>> {
        let body::Node { inputs, outputs, last_uses, .. } = self.stored;
        let mut taken = Vec::new();
        for &index in operands {
            taken.push((self.peek(index)?, last_uses.contains(&inputs[index])));
        }
        // An operand that the host does not take is worked on by the device, with these results.
        let takes_all = operands.len() == self.inputs.iter().flatten().count();
        let is_read = |name: &String| !name.is_empty() && !last_uses.contains(name);
        let shapes_matter = !takes_all || outputs.iter().any(is_read);
        let function = HostFunction(Arc::new(function));
        let results =
            self.importer.compute_on_host(self.name(), function, &taken, shapes_matter)?;
        for result in &results {
            self.source.set(self.source.get().max(result.source));
        }
        Ok(results.into_iter().map(|result| result.value).collect())
    }

    /// Calls `add` for nodes that may turn out not to be wanted, and so cannot use the host.
    pub fn speculate<T>(&self, add: impl FnOnce() -> T) -> T {
        self.importer.speculate(add)
    }

    /// The elements of an operand, if they follow from the model alone.
    pub fn constant(&self, index: usize) -> Result<Option<Array>> {
        let input = self.peek(index).ok().filter(|input| input.source == Source::Constant);
        input.map(|input| self.evaluate(input)).transpose()
    }

    /// The elements of an optional operand that decides the graph.
    pub fn setting(&self, index: usize) -> Result<Option<Array>> {
        const MOST: usize = 1 << 20;
        let Ok(input) = self.peek(index) else { return Ok(None) };
        require!(input.value.elements() <= MOST, "its operand {} is absurdly long", index + 1);
        self.evaluate(input).map(Some)
    }

    pub fn optional_integers(&self, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.setting(index)?.map(|array| array.to_i64_vec()))
    }

    pub fn integers(&self, index: usize) -> Result<Vec<i64>> {
        self.peek(index)?;
        Ok(self.optional_integers(index)?.unwrap_or_default())
    }

    /// An optional operand of one element that decides the graph.
    pub fn optional_scalar(&self, index: usize) -> Result<Option<Array>> {
        let array = self.setting(index)?;
        let single = array.as_ref().is_none_or(|array| array.len() == 1);
        require!(single, "its operand {} must be a single value", index + 1);
        Ok(array)
    }

    pub fn integer(&self, index: usize) -> Result<i64> {
        self.peek(index)?;
        Ok(self.optional_scalar(index)?.map_or(0, |array| array.to_i64_vec()[0]))
    }

    pub fn optional_number(&self, index: usize) -> Result<Option<f64>> {
        Ok(self.optional_scalar(index)?.map(|array| array.to_f64_vec()[0]))
    }

    /// A list that older opsets give as an attribute, and newer ones as an operand.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        self.ints(name).map_or_else(|| self.optional_integers(index), |list| Ok(Some(list.into())))
    }

    fn attribute(&self, wanted: &str) -> Option<&'a Attribute> {
        let (_, attribute) = self.stored.attributes.iter().find(|(name, _)| name == wanted)?;
        self.scope.resolve(attribute)
    }

    attributes! {
        int -> i64 { Int(value) => *value }
        float -> f64 { Float(value) => f64::from(*value) }
        text -> &'a str { Text(value) => value }
        ints -> &'a [i64] { Ints(values) => values }
        floats -> &'a [f32] { Floats(values) => values }
        texts -> &'a [String] { Texts(values) => values }
        tensor -> &'a Array { Tensor(array) => array }
        subgraph -> &'a Body { Graph(body) => body }
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name).map_or(default, |value| value != 0)
    }

    pub fn axis(&self, default: isize) -> isize {
        self.int("axis").map_or(default, |axis| axis as isize)
    }

    /// A positive attribute that is small enough to be the length of an axis.
    pub fn size(&self, name: &str, default: Option<usize>) -> Result<usize> {
        match self.int(name) {
            Some(size @ 1..=0x7fff_ffff) => Ok(size as usize),
            Some(size) => refuse!("its {name} cannot be {size}"),
            None => default.ok_or_else(|| missing(name)),
        }
    }

    /// What goes with the text of this attribute. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name).unwrap_or(choices[0].0);
        let found = choices.iter().find(|(choice, _)| *choice == text);
        found
            .map(|&(_, value)| value)
            .ok_or_else(|| invalid!("its {name} {text:?} is not supported"))
    }

    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        let dtype = self.int(name).filter(|&code| code != 0).map(checked::dtype).transpose();
        dtype.map_err(|name| invalid!("{name} is not supported"))
    }

    /// Adds a subgraph, which sees the values around this node.
    pub fn run(&self, body: &Body, inputs: Vec<Traced>) -> Result<Vec<Traced>> {
        let (takes, given) = (body.inputs.len(), inputs.len());
        require!(takes == given, "its subgraph takes {takes} inputs, not {given}");
        let inputs = inputs.into_iter().map(Some).collect();
        (self.add_subgraph)(self.importer, body, self.scope.inner(), inputs)
    }

    /// The values so far that are known to be exponentials.
    pub fn exponentials(&self) -> RefMut<'a, HashMap<Value, Exponential>> {
        self.importer.exponentials.borrow_mut()
    }

    /// The run's [key](crate::random_key), and the number of a new draw from it.
    pub fn next_draw(&self, has_own_seed: bool) -> Result<(Value, u32)> {
        self.source.set(Source::Computed);
        self.importer.next_draw(has_own_seed.then_some(self.stored))
    }

    /// Counts the steps of a recurrence against the limit on nodes.
    pub fn count_steps(&self, steps: usize) -> Result {
        self.importer.count_nodes(steps)
    }
}

pub fn missing(attribute: &str) -> zelith_graph::Error {
    invalid!("its attribute {attribute} is missing")
}
