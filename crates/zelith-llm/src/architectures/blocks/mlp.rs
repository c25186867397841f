//! The gated MLP.

use zelith::Value;

use crate::graph::{Activation, Gated, Module, Scope};
use crate::settings::{Fields, Key, MAX_SIZE};
use crate::{Error, Result};

pub(crate) const WIDTH: Key = Key("intermediate_size", "feed_forward_length");

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mlp {
    pub width: usize,
    pub has_bias: bool,
    pub activation: Activation,
}

impl Activation {
    /// Refuses a configuration that names another.
    pub(in crate::architectures) fn check(self, fields: &Fields) -> Result<Self> {
        let (key, names) = match self {
            Self::Gelu => ("hidden_activation", ["gelu_pytorch_tanh", "gelu_new"]),
            _ => ("hidden_act", ["silu", "swish"]),
        };
        match &fields.settings.json[key] {
            stated if stated.is_null() || names.iter().any(|name| stated == name) => Ok(self),
            stated => Err(Error::Unsupported(format!(
                "the activation {stated} is not supported for this architecture: only {} is",
                names[0]
            ))),
        }
    }
}

impl Mlp {
    /// One with no biases.
    pub fn read(fields: &Fields, activation: Activation) -> Result<Self> {
        let (width, activation) = (fields.size(WIDTH, MAX_SIZE)?, activation.check(fields)?);
        Ok(Self { width, has_bias: false, activation })
    }

    /// The MLP of the `norm` of `x`, as `f32` with no residual.
    pub fn forward(&self, layer: &Scope, norm: [&str; 2], x: &Value) -> Result<Value> {
        let names = [["mlp.gate_proj", "ffn_gate"], ["mlp.up_proj", "ffn_up"]];
        let [gate, up] = names.map(|names| layer.module(names, self.width));
        self.of_modules(layer, [gate, up], ["mlp.down_proj", "ffn_down"], norm, x)
    }

    /// As [`Self::forward`], for weights with other names.
    pub fn of_modules(
        &self,
        layer: &Scope,
        [gate, up]: [Module; 2],
        down: [&str; 2],
        norm: [&str; 2],
        x: &Value,
    ) -> Result<Value> {
        let linear = |module: Module| layer.linear(&[module.with_bias(self.has_bias)]);
        let mlp = Gated {
            gate: linear(gate)?,
            up: linear(up)?,
            down: linear(Module::new(&layer.name(down), &[layer.hidden(), self.width]))?,
            activation: self.activation,
        };
        layer.gated(&mlp, &layer.norm(norm)?, x)
    }
}
