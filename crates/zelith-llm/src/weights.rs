//! What lies on the device: the weights as they are stored there, and the cache.
//!
//! Matrices keep the files' orientation, `[outputs, inputs]`. So a piece of a file is a piece of a
//! tensor, matrices that share an input are fused by stacking them, and a tied embedding table is
//! stored once.

use zelith::{DType, Device, Graph, Precision};

use crate::{Config, Error, LoadOptions, Quantization, Result};

/// How many weights of a row share a scale.
pub(crate) const GROUP: usize = 32;
/// The most tokens in one run.
pub(crate) const LARGEST_CHUNK: usize = 256;

/// One input of the graphs that stays on the device.
pub(crate) struct Resident {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// A matrix or vector of the model, stacked from tensors of the checkpoint.
pub(crate) struct Weight {
    /// The name and shape of each.
    pub parts: Vec<(String, Vec<usize>)>,
    /// Its floats, or its codes.
    pub values: Resident,
    /// Where it is quantized: the bits of a code, and the scales.
    pub scales: Option<(usize, Resident)>,
}

/// `x · matrixᵀ + bias`.
pub(crate) struct Linear {
    pub matrix: Weight,
    pub bias: Option<Weight>,
}

pub(crate) struct Layer {
    pub attention_norm: Weight,
    /// Queries, keys and values.
    pub qkv: Linear,
    /// The scales of a query head's norm, then of a key head's.
    pub head_norms: Option<Weight>,
    pub output: Linear,
    pub mlp_norm: Weight,
    pub gate_up: Linear,
    pub down: Linear,
    /// The key heads, then the value heads: `[2 · key heads, context, head size]`.
    pub cache: Resident,
}

/// A configuration, with the options decided.
pub(crate) struct Layout {
    pub config: Config,
    /// The type of matrix operands.
    pub dtype: DType,
    pub context: usize,
    pub embeddings: Weight,
    pub layers: Vec<Layer>,
    pub norm: Weight,
    /// `None` where it is tied to the embeddings.
    pub head: Option<Weight>,
    /// How many tokens the cache holds.
    pub position: Resident,
}

impl Resident {
    fn new(name: String, dtype: DType, shape: &[usize]) -> Self {
        Self { name, dtype, shape: shape.to_vec() }
    }

    fn bytes(&self) -> u64 {
        self.shape.iter().fold(self.dtype.size() as u64, |bytes, &len| bytes * len as u64)
    }
}

impl Weight {
    /// `parts` are names and lengths. Vectors are small, so they are kept as `f32`.
    fn vector(name: String, parts: &[(String, usize)]) -> Self {
        let values = Resident::new(name, DType::F32, &[parts.iter().map(|part| part.1).sum()]);
        let parts = parts.iter().map(|(name, len)| (name.clone(), vec![*len])).collect();
        Self { parts, values, scales: None }
    }

    fn norm(name: String, len: usize) -> Self {
        Self::vector(name.clone(), &[(name + ".weight", len)])
    }

    /// `parts` are modules and their outputs.
    fn matrix(name: String, parts: &[(String, usize)], inputs: usize, format: Format) -> Self {
        let rows: usize = parts.iter().map(|part| part.1).sum();
        let part =
            |(module, rows): &(String, usize)| (format!("{module}.weight"), vec![*rows, inputs]);
        let (values, scales) = match format {
            Format::Floats(dtype) => (Resident::new(name, dtype, &[rows, inputs]), None),
            Format::Codes { bits } => {
                let scales =
                    Resident::new(name.clone() + ".scales", DType::F16, &[rows, inputs / GROUP]);
                (Resident::new(name, DType::U8, &[rows, inputs * bits / 8]), Some((bits, scales)))
            }
        };
        Self { parts: parts.iter().map(part).collect(), values, scales }
    }

    pub fn residents(&self) -> impl Iterator<Item = &Resident> {
        [&self.values].into_iter().chain(self.scales.as_ref().map(|(_, scales)| scales))
    }
}

#[derive(Clone, Copy)]
enum Format {
    Floats(DType),
    Codes { bits: usize },
}

impl Layer {
    fn new(config: &Config, index: usize, format: Format, cache: Resident) -> Self {
        let &Config { hidden, intermediate, head_size, .. } = config;
        let (queries, keys) = (config.heads * head_size, config.key_heads * head_size);
        let within = |name: &str| format!("model.layers.{index}.{name}");
        let linear = |name: &str, parts: &[(&str, usize)], inputs: usize, has_bias: bool| {
            let named = |suffix: &str| -> Vec<_> {
                parts.iter().map(|&(module, len)| (within(module) + suffix, len)).collect()
            };
            Linear {
                matrix: Weight::matrix(within(name), &named(""), inputs, format),
                bias: has_bias.then(|| Weight::vector(within(name) + ".bias", &named(".bias"))),
            }
        };
        let qkv =
            [("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)];
        let head_norms = ["self_attn.q_norm.weight", "self_attn.k_norm.weight"];
        let head_norms = head_norms.map(|name| (within(name), head_size));
        let gate_up = [("mlp.gate_proj", intermediate), ("mlp.up_proj", intermediate)];
        Self {
            attention_norm: Weight::norm(within("input_layernorm"), hidden),
            qkv: linear("qkv", &qkv, hidden, config.qkv_bias),
            head_norms: (config.normalizes_heads)
                .then(|| Weight::vector(within("head_norms"), &head_norms)),
            output: linear("output", &[("self_attn.o_proj", hidden)], queries, config.output_bias),
            mlp_norm: Weight::norm(within("post_attention_layernorm"), hidden),
            gate_up: linear("gate_up", &gate_up, hidden, config.mlp_bias),
            down: linear("down", &[("mlp.down_proj", hidden)], intermediate, config.mlp_bias),
            cache,
        }
    }

    fn weights(&self) -> impl Iterator<Item = &Weight> {
        let linears = [&self.qkv, &self.output, &self.gate_up, &self.down].into_iter();
        let linears = linears.flat_map(|it| [&it.matrix].into_iter().chain(&it.bias));
        [&self.attention_norm, &self.mlp_norm].into_iter().chain(&self.head_norms).chain(linears)
    }
}

impl Layout {
    /// `saved` is the type of the files, for a configuration that states none.
    pub fn new(config: &Config, options: &LoadOptions, saved: Precision) -> Result<Self> {
        let dtype = options.precision.or(config.precision).unwrap_or(saved).dtype();
        let context = options.context.min(config.max_context());
        let [format, table_format] = match options.quantization {
            None => [Format::Floats(dtype); 2],
            Some(Quantization::Int8) => [8, 8].map(|bits| Format::Codes { bits }),
            Some(Quantization::Int4) => [4, 8].map(|bits| Format::Codes { bits }),
        };
        let widths = [config.hidden, config.intermediate, config.heads * config.head_size];
        if options.quantization.is_some()
            && let Some(width) = widths.iter().find(|width| !width.is_multiple_of(GROUP))
        {
            return Err(Error::Unsupported(format!(
                "this model cannot be quantized: it has rows of {width}, and a group is {GROUP}"
            )));
        }
        let table = |name: &str| {
            let parts = [(name.to_owned(), config.vocabulary)];
            Weight::matrix(name.to_owned(), &parts, config.hidden, table_format)
        };
        let layer = |index| {
            let shape = [2 * config.key_heads, context, config.head_size];
            Layer::new(
                config,
                index,
                format,
                Resident::new(format!("cache.{index}"), dtype, &shape),
            )
        };
        Ok(Self {
            config: config.clone(),
            dtype,
            context,
            embeddings: table("model.embed_tokens"),
            layers: (0..config.layers()).map(layer).collect(),
            norm: Weight::norm("model.norm".to_owned(), config.hidden),
            head: (!config.tied).then(|| table("lm_head")),
            position: Resident::new("position".to_owned(), DType::I32, &[1]),
        })
    }

    pub fn weights(&self) -> impl Iterator<Item = &Weight> {
        let ends = [&self.embeddings, &self.norm].into_iter().chain(&self.head);
        ends.chain(self.layers.iter().flat_map(Layer::weights))
    }

    /// What a run changes, with the position first.
    pub fn state(&self) -> impl Iterator<Item = &Resident> {
        [&self.position].into_iter().chain(self.layers.iter().map(|layer| &layer.cache))
    }

    pub fn weight_bytes(&self) -> u64 {
        self.weights().flat_map(Weight::residents).map(Resident::bytes).sum()
    }

    pub fn check_fits(&self, device: &Device) -> Result<()> {
        let Config { hidden, intermediate, vocabulary, .. } = self.config;
        let cache: u64 = self.state().map(Resident::bytes).sum();
        // A generous count of the floats that the largest chunk has alive at once.
        let floats = LARGEST_CHUNK * (4 * hidden + 3 * intermediate) + vocabulary;
        let needed = self.weight_bytes() + cache + (floats * size_of::<f32>()) as u64;
        match device.memory_available() {
            Some(available) if available < needed => {
                let (device, context) = (device.name().to_owned(), self.context);
                Err(Error::TooLarge { device, needed, cache, context, available })
            }
            _ => Ok(()),
        }
    }
}

impl Config {
    /// Refuses a model that `device` has no room for, and says how much it needs.
    pub fn check_fits(&self, device: &Device, options: &LoadOptions) -> Result<()> {
        Layout::new(self, options, Precision::BF16)?.check_fits(device)
    }

    /// The graph that takes one token, for [`zelith::kernels_for`] or to print its plan. The names
    /// and shapes of its inputs may change from one version to the next.
    pub fn decode_graph(&self, options: &LoadOptions) -> Result<Graph> {
        let layout = Layout::new(self, options, Precision::BF16)?;
        crate::layers::graph(&layout, 1)
    }
}
