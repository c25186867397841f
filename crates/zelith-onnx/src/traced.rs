//! A value during an import, with what it would take to know it.

use std::rc::Rc;

use zelith_graph::{DType, Graph, Value};

use crate::error::{Result, require};
use crate::form::Form;
use crate::held::HeldType;
use crate::narrow::PackedArray;
use crate::packed::Packed;

/// The most elements in a tensor that can still pass for a shape or a list of settings.
const SETTING_ELEMENTS: usize = 64;

/// What it would take to know a value while the graph is being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Nothing but the model and the inputs' shapes.
    Constant,
    /// A small input, or a little integer arithmetic on such.
    Setting,
    /// Some of the model's real work.
    Computed,
}

#[derive(Clone)]
pub struct Traced {
    pub value: Value,
    pub source: Source,
    /// Clones share it. While one of them is left, a cut keeps the value for later nodes.
    pub token: Rc<()>,
    pub form: Option<Rc<Form>>,
    /// The tensors of a sequence, whose own `value` is an empty placeholder.
    pub items: Option<Rc<[Rc<Traced>]>>,
}

impl Traced {
    pub fn new(value: Value, source: Source) -> Self {
        let large = source == Source::Setting && value.elements() > SETTING_ELEMENTS;
        let source = if large { Source::Computed } else { source };
        Self { value, source, token: Rc::default(), form: None, items: None }
    }

    /// The caller gives a held type in the wider one, which has more values.
    pub fn input(graph: &Graph, value: Value, held: Option<HeldType>) -> Result<Self> {
        let Some(kind) = held else { return Ok(Self::new(value, Source::Setting)) };
        let value = graph.apply(&value, |given| kind.convert(given, true))?;
        Ok(Self { form: Some(Rc::new(Form::of(kind))), ..Self::new(value, Source::Computed) })
    }

    pub fn packed(graph: &Graph, array: &PackedArray) -> Result<Self> {
        let packed = Packed::constant(graph, array)?;
        let plain = Self::new(packed.unpacked(graph)?, Source::Constant);
        Ok(Self { form: Some(Rc::new(Form::Narrow(array.kind, Some(packed)))), ..plain })
    }

    pub fn sequence(graph: &Graph, items: Vec<Rc<Self>>) -> Result<Self> {
        let placeholder = Self::new(graph.full(DType::Bool, &[0], 0.0)?, Source::Constant);
        Ok(Self { items: Some(items.into()), ..placeholder })
    }

    pub fn require_tensor(&self) -> Result<&Self> {
        require!(self.items.is_none(), "a sequence stands where a tensor must");
        Ok(self)
    }

    /// Lets go of its tensors, so that no cut keeps them for this name.
    pub fn release(&mut self) {
        (self.token, self.form) = (Rc::default(), None);
        if let Some(items) = &mut self.items {
            *items = Rc::new([]);
        }
    }
}
