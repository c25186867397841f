//! A mixture of experts, in each of the ways that files store one.

use zelith::{DType, Value};

use crate::Result;
use crate::graph::{Activation, Gated, Module, Norm, Routing, Scope};
use crate::settings::{Fields, Key, LAYERS, MAX_COUNT, MAX_SIZE};
use crate::weights::Rows;

pub(crate) const EXPERT_WIDTH: Key = Key("moe_intermediate_size", "expert_feed_forward_length");
/// Over all layers. Files may hold each apart, and all are listed before any is read.
const MAX_EXPERTS_IN_ALL: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mixture {
    pub experts: usize,
    /// How many of them a token takes.
    pub used: usize,
    pub width: usize,
    /// Whether the weights of a token's experts add up to 1.
    pub normalizes: bool,
    pub activation: Activation,
}

/// The gates, the up projections and the down projections. In each, the experts follow one another.
pub(crate) type Experts = [Vec<Module>; 3];

impl Mixture {
    pub fn read(fields: &Fields, width: Key, activation: Activation) -> Result<Self> {
        // transformers knows each of the two settings by two names.
        let key = |names: [&'static str; 2], gguf| {
            let is_stated = |name: &&str| !fields.settings.json[name].is_null();
            Key(names.into_iter().find(is_stated).unwrap_or(names[0]), gguf)
        };
        let experts = key(["num_local_experts", "num_experts"], "expert_count");
        let layers = fields.size(LAYERS, MAX_COUNT)?;
        let experts = fields.size(experts, MAX_COUNT.min(MAX_EXPERTS_IN_ALL / layers))?;
        let used = key(["num_experts_per_tok", "top_k_experts"], "expert_used_count");
        Ok(Self {
            experts,
            used: fields.size(used, experts)?,
            width: fields.size(width, MAX_SIZE)?,
            normalizes: true,
            activation: activation.check(fields)?,
        })
    }

    /// The mixture of the `norm` of `x`, as `f32` with no residual.
    pub fn forward(
        &self,
        layer: &Scope,
        router: Module,
        experts: Experts,
        norm: &Norm,
        x: &Value,
    ) -> Result<Value> {
        let scores = layer.project(&layer.exact_linear(router)?, Some(norm), x, DType::F32)?;
        self.apply(layer, &layer.route(&scores, self.used, self.normalizes)?, experts, norm, x)
    }

    pub fn apply(
        &self,
        layer: &Scope,
        routing: &Routing,
        experts: Experts,
        norm: &Norm,
        x: &Value,
    ) -> Result<Value> {
        let [gate, up, down] = experts.map(|modules| layer.pool_of_experts(&modules, self.experts));
        let mlp = Gated { gate: gate?, up: up?, down: down?, activation: self.activation };
        layer.experts(&mlp, routing, norm, x)
    }

    /// The router, which safetensors call `name`.
    pub fn router(&self, layer: &Scope, name: &str) -> Module {
        layer.module([name, "ffn_gate_inp"], self.experts)
    }

    /// The experts of a GGUF file, or those that safetensors hold one by one, in `folder`, under
    /// these names for the gate, up and down. transformers may also have saved them fused.
    pub fn stored_apart(&self, layer: &Scope, folder: &str, names: [&str; 3]) -> Experts {
        let fused = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"];
        if layer.is_gguf() || layer.has(&layer.name([fused[0], ""])) {
            return self.stored_fused(layer, fused);
        }
        let [widening, narrowing] = [[self.width, layer.hidden()], [layer.hidden(), self.width]];
        [(names[0], widening), (names[1], widening), (names[2], narrowing)].map(|(name, shape)| {
            let name = |expert| layer.name([&format!("{folder}.{expert}.{name}"), ""]);
            (0..self.experts).map(|expert| Module::new(&name(expert), &shape)).collect()
        })
    }

    /// The experts of a GGUF file, or those that safetensors hold in two tensors of these names.
    pub fn stored_fused(&self, layer: &Scope, [gate_up, down]: [&str; 2]) -> Experts {
        let &Self { experts, width, .. } = self;
        let pool = |safetensors, gguf, [outputs, inputs]: [usize; 2]| {
            let (name, shape) = (layer.name([safetensors, gguf]), [experts, outputs, inputs]);
            if layer.is_gguf() { Module::new(&name, &shape) } else { Module::bare(name, &shape) }
        };
        let both = pool(gate_up, "ffn_gate_up_exps", [2 * width, layer.hidden()]);
        let [gate, up] = match layer.is_gguf() && !layer.has(&both.weight.tensor) {
            true => {
                ["ffn_gate_exps", "ffn_up_exps"].map(|it| pool("", it, [width, layer.hidden()]))
            }
            false => [0, width].map(|first| {
                both.clone().rows(Rows::of_each(experts, 2 * width, first..first + width))
            }),
        };
        [gate, up, pool(down, "ffn_down_exps", [layer.hidden(), width])].map(|module| vec![module])
    }
}
