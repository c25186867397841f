//! Weights by the names that their files give them.

use std::ops::Deref;

use zelith::graph::Operand;
use zelith::{Array, DType, Value};

use super::linear::Matrix;
use super::{Builder, Linear, Norm};
use crate::Result;
use crate::settings::{Divisors, Rotary};
use crate::weights::{Format, Part, Role, Rows, Weight};

/// The weights of the whole model or of one layer, under the names that their files give them.
pub(crate) struct Scope<'a> {
    builder: &'a Builder<'a>,
    layer: Option<usize>,
}

/// A matrix of a file with its bias, or some of their rows.
#[derive(Clone)]
pub(crate) struct Module {
    pub weight: Part,
    pub bias: String,
    /// Whether it must have that bias. In a GGUF file, one that is there counts anyway.
    pub has_bias: bool,
}

impl Module {
    pub fn new(name: &str, shape: &[usize]) -> Self {
        let weight = Part::whole(format!("{name}.weight"), shape);
        Self { weight, bias: format!("{name}.bias"), has_bias: false }
    }

    /// Weights that are a tensor of this very name.
    pub fn bare(name: String, shape: &[usize]) -> Self {
        Self { bias: format!("{name}_bias"), weight: Part::whole(name, shape), has_bias: false }
    }

    pub fn with_bias(self, has_bias: bool) -> Self {
        Self { has_bias, ..self }
    }

    pub fn rows(mut self, rows: Rows) -> Self {
        self.weight.rows = rows;
        self
    }
}

impl<'a> Deref for Scope<'a> {
    type Target = Builder<'a>;

    fn deref(&self) -> &Builder<'a> {
        self.builder
    }
}

impl<'a> Scope<'a> {
    pub(super) fn of_model(builder: &'a Builder<'a>) -> Self {
        Self { builder, layer: None }
    }

    pub(super) fn layer(&self, index: usize) -> Self {
        Self { builder: self.builder, layer: Some(index) }
    }

    /// The number of its layer.
    pub fn index(&self) -> usize {
        self.layer.unwrap_or_default()
    }

    /// The width of the residual stream.
    pub fn hidden(&self) -> usize {
        self.storage.sizes.hidden
    }

    pub fn is_gguf(&self) -> bool {
        self.storage.inventory.is_gguf
    }

    /// The full name of what safetensors and GGUF files call so within this scope.
    pub fn name(&self, [safetensors, gguf]: [&str; 2]) -> String {
        match (self.is_gguf(), self.layer) {
            (false, None) => safetensors.to_owned(),
            (false, Some(layer)) => format!("model.layers.{layer}.{safetensors}"),
            (true, None) => gguf.to_owned(),
            (true, Some(layer)) => format!("blk.{layer}.{gguf}"),
        }
    }

    /// Whether the files are known to hold a tensor.
    pub fn has(&self, tensor: &str) -> bool {
        self.storage.inventory.get(tensor).is_some()
    }

    /// A module that takes the residual stream.
    pub fn module(&self, names: [&str; 2], outputs: usize) -> Module {
        Module::new(&self.name(names), &[outputs, self.hidden()])
    }

    /// Such modules, whose rows follow one another in the files' one module.
    pub fn split_module<const N: usize>(&self, names: [&str; 2], lens: [usize; N]) -> [Module; N] {
        let (whole, mut end) = (self.module(names, lens.iter().sum()), 0);
        lens.map(|len| {
            end += len;
            whole.clone().rows(Rows::range(end - len..end))
        })
    }

    /// Such modules, with their names and outputs, which some files hold as one called `fused`.
    pub fn modules<const N: usize>(
        &self,
        fused: [&str; 2],
        apart: [([&str; 2], usize); N],
    ) -> [Module; N] {
        match self.has(&format!("{}.weight", self.name(fused))) {
            true => self.split_module(fused, apart.map(|(_, outputs)| outputs)),
            false => apart.map(|(names, outputs)| self.module(names, outputs)),
        }
    }

    /// Notes a tensor that a file may hold though nothing needs it.
    pub fn ignore(&self, tensor: String) {
        self.declared.borrow_mut().residents.ignored.push(tensor);
    }

    /// A small tensor, as `f32`.
    pub fn floats(&self, tensor: String, shape: &[usize]) -> Result<Value> {
        self.stacked_floats(vec![Part::whole(tensor, shape)], None)
    }

    /// Small tensors one after the other, as `f32`, with `adjust` applied as they are loaded.
    pub fn stacked_floats(
        &self,
        parts: Vec<Part>,
        adjust: Option<fn(f32) -> f32>,
    ) -> Result<Value> {
        for part in &parts {
            self.storage.format_of(part, Role::Small)?;
        }
        let weight = Weight { adjust, ..Weight::new(parts, Format::Floats(DType::F32)) };
        let shape = match &weight.parts[..] {
            [only] if only.rows.count() == only.stored_rows() => only.shape.clone(),
            _ => vec![weight.rows() * weight.parts[0].row_len()],
        };
        Ok(self.g.reshape(&self.inputs_of(weight)?[0], &shape)?)
    }

    /// An RMS norm of the residual stream.
    pub fn norm(&self, names: [&str; 2]) -> Result<Norm> {
        self.norm_of(names, self.hidden())
    }

    pub fn norm_of(&self, names: [&str; 2], len: usize) -> Result<Norm> {
        let (name, scales) = (self.name(names), self.norm_scales(&[names], len)?);
        Ok(Norm { name, scales, epsilon: self.storage.sizes.epsilon })
    }

    /// The scales of several norms, one after the other.
    pub fn norm_scales(&self, names: &[[&str; 2]], len: usize) -> Result<Value> {
        let parts = names.iter().map(|&it| Part::whole(self.name(it) + ".weight", &[len]));
        // The conversion to GGUF has added the 1.
        let adds_one = self.storage.architecture.has_centred_norms() && !self.is_gguf();
        self.stacked_floats(parts.collect(), adds_one.then_some(|scale| scale + 1.0))
    }

    /// One product for all of `modules`, which share their input.
    pub fn linear(&self, modules: &[Module]) -> Result<Linear> {
        self.stack(modules, Role::Layer, None)
    }

    /// A pool of `count` experts, whose rows follow one another in `modules`.
    pub fn pool_of_experts(&self, modules: &[Module], count: usize) -> Result<Linear> {
        self.stack(modules, Role::Layer, Some(count))
    }

    /// Embeddings, or the head.
    pub fn table(&self, module: Module) -> Result<Linear> {
        self.stack(&[module], Role::Table, None)
    }

    /// A small matrix whose product stays `f32` in any precision, as a router's must.
    pub fn exact_linear(&self, module: Module) -> Result<Linear> {
        self.stack(&[module], Role::Small, None)
    }

    fn stack(&self, modules: &[Module], role: Role, experts: Option<usize>) -> Result<Linear> {
        let by_expert = |x: Value| match experts {
            Some(count) => {
                let shape = [&[count, x.shape()[0] / count], &x.shape()[1..]].concat();
                self.g.reshape(&x, &shape)
            }
            None => Ok(x),
        };
        let mut parts = Vec::new();
        for Module { weight, .. } in modules {
            parts.push((self.storage.format_of(weight, role)?, weight.clone()));
        }
        let mut stack = Vec::new();
        for alike in parts.chunk_by(|a, b| a.0 == b.0) {
            let (format, parts) = (alike[0].0, alike.iter().map(|(_, part)| part.clone()));
            let inputs = self.inputs_of(Weight::new(parts.collect(), format))?;
            let inputs = inputs.into_iter().map(by_expert).collect::<Result<Vec<_>, _>>()?;
            stack.push(self.matrix(format, &inputs));
        }
        let has_bias =
            |module: &Module| module.has_bias || self.is_gguf() && self.has(&module.bias);
        let mut bias = None;
        if modules.iter().any(has_bias) {
            let parts = modules.iter().map(|module| module.weight.bias(module.bias.clone()));
            let biases = self.stacked_floats(parts.collect(), None)?;
            bias = Some(by_expert(self.g.reshape(&biases, &[biases.elements()])?)?);
        }
        let name = modules[0].weight.tensor.trim_end_matches(".weight").to_owned();
        Ok(Linear { name, stack, bias })
    }

    fn matrix(&self, format: Format, inputs: &[Value]) -> Matrix {
        let storage = self.storage;
        match format {
            Format::Floats(dtype) => Matrix { operand: Operand::dense(&inputs[0]), dtype },
            Format::Blocks(blocks) if storage.quantizes_activations => Matrix {
                operand: Operand::blocks(blocks, inputs).allow_quantized_activations(),
                // The CPU computes in `f32`, and would only round twice.
                dtype: if storage.is_gpu { storage.dtype } else { DType::F32 },
            },
            Format::Blocks(blocks) => {
                Matrix { operand: Operand::blocks(blocks, inputs), dtype: storage.dtype }
            }
        }
    }

    /// The radians by which each pair of a head turns from one position to the next.
    pub(super) fn frequencies(&self, rotary: &Rotary) -> Result<Value> {
        let constant = |values: &[f32]| -> Result<Value> {
            let array = Array::from_slice(&[values.len()], values).map_err(zelith::Error::from)?;
            Ok(self.g.constant(array)?)
        };
        let frequencies = constant(&rotary.frequencies)?;
        let divisors = match rotary.divisors(self.storage.context) {
            None => return Ok(frequencies),
            Some(Divisors::Listed(divisors)) => constant(divisors)?,
            Some(Divisors::Tensor(name)) => self.floats((*name).to_owned(), &[rotary.pairs()])?,
        };
        Ok(self.g.div(&frequencies, &divisors)?)
    }
}
