//! The layers that encoders and the modules after them are made of.

use zelith::{Array, DType, Graph, Value, graph};
use zelith_files::Checkpoint;

use crate::{Error, Result};

/// A whole tensor, in the type that it was saved in.
pub(crate) fn read(checkpoint: &Checkpoint, name: &str, shape: &[usize]) -> Result<Array> {
    let saved = checkpoint.find(name, shape)?;
    Ok(saved.read(0..saved.rows())?)
}

pub(crate) fn read_f32(checkpoint: &Checkpoint, name: &str, shape: &[usize]) -> Result<Array> {
    read(checkpoint, name, shape)?.cast(DType::F32).map_err(Error::device)
}

pub(crate) struct Linear {
    /// `[outputs, inputs]`.
    weight: Array,
    bias: Option<Array>,
}

impl Linear {
    pub fn read(
        checkpoint: &Checkpoint,
        name: &str,
        inputs: usize,
        outputs: usize,
    ) -> Result<Self> {
        let bias = read_f32(checkpoint, &format!("{name}.bias"), &[outputs]);
        let unbiased = Self::read_unbiased(checkpoint, name, inputs, outputs)?;
        Ok(Self { bias: Some(bias?), ..unbiased })
    }

    pub fn read_unbiased(
        checkpoint: &Checkpoint,
        name: &str,
        inputs: usize,
        outputs: usize,
    ) -> Result<Self> {
        let weight = read_f32(checkpoint, &format!("{name}.weight"), &[outputs, inputs])?;
        Ok(Self { weight, bias: None })
    }

    pub fn inputs(&self) -> usize {
        self.weight.shape()[1]
    }

    pub fn apply(&self, g: &Graph, x: &Value) -> graph::Result<Value> {
        let bias = self.bias.clone().map(|bias| g.constant(bias)).transpose()?;
        g.linear(x, &g.constant(self.weight.clone())?, bias.as_ref())
    }
}

pub(crate) struct LayerNorm {
    scale: Array,
    bias: Array,
    epsilon: f32,
}

impl LayerNorm {
    pub fn read(checkpoint: &Checkpoint, name: &str, size: usize, epsilon: f32) -> Result<Self> {
        // The first BERT models kept TensorFlow's names.
        let is_old = checkpoint.contains(&format!("{name}.gamma"));
        let [scale, bias] = if is_old { ["gamma", "beta"] } else { ["weight", "bias"] };
        let part = |part| read_f32(checkpoint, &format!("{name}.{part}"), &[size]);
        Ok(Self { scale: part(scale)?, bias: part(bias)?, epsilon })
    }

    pub fn size(&self) -> usize {
        self.scale.len()
    }

    pub fn apply(&self, g: &Graph, x: &Value) -> graph::Result<Value> {
        let (scale, bias) = (g.constant(self.scale.clone())?, g.constant(self.bias.clone())?);
        g.affine(&g.layer_norm(x, &[-1], self.epsilon)?, &scale, &bias)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    Identity,
    Gelu,
    GeluTanh,
    Relu,
    Sigmoid,
    Silu,
    Tanh,
}

impl Activation {
    /// By its name in transformers, such as `gelu`, or its class, such as `torch.nn.Tanh`.
    pub fn named(name: &str) -> Result<Self> {
        let class = name.strip_prefix("torch.").and_then(|path| path.rsplit('.').next());
        Ok(match class.unwrap_or(name) {
            "Identity" | "linear" => Self::Identity,
            "GELU" | "gelu" | "gelu_python" => Self::Gelu,
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Self::GeluTanh,
            "ReLU" | "relu" => Self::Relu,
            "Sigmoid" | "sigmoid" => Self::Sigmoid,
            "SiLU" | "silu" | "swish" => Self::Silu,
            "Tanh" | "tanh" => Self::Tanh,
            _ => {
                let advice = "use a model with GELU, ReLU, SiLU, Tanh, Sigmoid or Identity";
                return Err(Error::unsupported(&format!("the activation {name}"), advice));
            }
        })
    }

    pub fn apply(self, g: &Graph, x: &Value) -> graph::Result<Value> {
        match self {
            Self::Identity => Ok(x.clone()),
            Self::Gelu => g.gelu(x),
            Self::GeluTanh => g.gelu_tanh(x),
            Self::Relu => g.relu(x),
            Self::Sigmoid => g.sigmoid(x),
            Self::Silu => g.silu(x),
            Self::Tanh => g.tanh(x),
        }
    }
}
