//! Self-attention, from its norm to its output projection.

use zelith::{DType, Value};

use super::ATTENTION_NORM;
use crate::Result;
use crate::graph::{Attention, HeadNorms, Module, Scope};
use crate::settings::{Fields, Heads};
use crate::weights::Rows;

/// Which projections have a bias.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Biases {
    pub qkv: bool,
    pub output: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SelfAttention {
    /// For each layer.
    pub heads: Vec<Heads>,
    pub biases: Biases,
}

impl Biases {
    /// All or none, as `attention_bias` says.
    pub fn read(fields: &Fields) -> Result<Self> {
        let has_bias = fields.flag("attention_bias")?;
        Ok(Self { qkv: has_bias, output: has_bias })
    }
}

impl SelfAttention {
    /// The projections to queries, keys and values. Some files have them as one.
    pub fn qkv(&self, layer: &Scope) -> [Module; 3] {
        let heads = &self.heads[layer.index()];
        self.qkv_of(layer, heads.queries * heads.size)
    }

    /// As [`Self::qkv`], where the first has so many outputs.
    pub fn qkv_of(&self, layer: &Scope, queries: usize) -> [Module; 3] {
        let heads = &self.heads[layer.index()];
        let keys = heads.keys * heads.size;
        let modules = layer.modules(
            ["self_attn.qkv_proj", "attn_qkv"],
            [
                (["self_attn.q_proj", "attn_q"], queries),
                (["self_attn.k_proj", "attn_k"], keys),
                (["self_attn.v_proj", "attn_v"], keys),
            ],
        );
        modules.map(|module| module.with_bias(self.biases.qkv))
    }

    /// As [`Self::qkv`], for the families whose conversion to GGUF makes RoPE pair neighbours.
    fn permuted_qkv(&self, layer: &Scope) -> [Module; 3] {
        let (mut modules, size) = (self.qkv(layer), self.heads[layer.index()].size);
        if layer.is_gguf() {
            for Module { weight, .. } in &mut modules[..2] {
                weight.rows = Rows::in_halves(&weight.rows, size);
            }
        }
        modules
    }

    /// Attention with no norms of its heads and no sinks, over its own keys.
    pub fn plain(&self, layer: &Scope) -> Attention<'_> {
        Attention { heads: &self.heads[layer.index()], norms: None, sinks: None, shares: None }
    }

    /// Attention with norms of its query and key heads.
    pub fn normalized(&self, layer: &Scope) -> Result<Attention<'_>> {
        let names = [["self_attn.q_norm", "attn_q_norm"], ["self_attn.k_norm", "attn_k_norm"]];
        let norms = layer.head_norms(&names, self.heads[layer.index()].size)?;
        Ok(Attention { norms: Some(norms), ..self.plain(layer) })
    }

    /// The block's result as `f32`, with no residual.
    pub fn forward(
        &self,
        layer: &Scope,
        qkv: &[Module],
        attention: &Attention,
        x: &Value,
    ) -> Result<Value> {
        let qkv = Self::project(layer, qkv, x)?;
        self.output(layer, &layer.attend(layer, attention, &qkv)?)
    }

    /// As [`Self::forward`] in Llama, with permuted projections and plain attention.
    pub fn forward_as_llama(&self, layer: &Scope, x: &Value) -> Result<Value> {
        self.forward(layer, &self.permuted_qkv(layer), &self.plain(layer), x)
    }

    pub fn project(layer: &Scope, modules: &[Module], x: &Value) -> Result<Value> {
        let norm = layer.norm(ATTENTION_NORM)?;
        layer.project(&layer.linear(modules)?, Some(&norm), x, layer.storage.dtype)
    }

    pub fn output(&self, layer: &Scope, attended: &Value) -> Result<Value> {
        let shape = [layer.hidden(), attended.shape()[1]];
        let module = Module::new(&layer.name(["self_attn.o_proj", "attn_output"]), &shape);
        let linear = layer.linear(&[module.with_bias(self.biases.output)])?;
        layer.project(&linear, None, attended, DType::F32)
    }
}

impl Scope<'_> {
    pub(in crate::architectures) fn head_norms(
        &self,
        names: &[[&str; 2]],
        size: usize,
    ) -> Result<HeadNorms> {
        let epsilon = self.storage.sizes.epsilon;
        Ok(HeadNorms { scales: self.norm_scales(names, size)?, epsilon, of_values: false })
    }
}
