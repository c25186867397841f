//! The architectures, one file each. `blocks` has what several of them share.
//!
//! To add one, write its file, with a [`Family`] that names it and reads its settings, and list
//! that in [`FAMILIES`].

mod blocks;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod granite;
mod llama;
mod mistral;
mod mixtral;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_5;

use std::any::Any;
use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use zelith::Value;
use zelith_files::Settings;
use zelith_gguf::Header;

use crate::config::{Fields, Sizes};
use crate::graph::{Scope, Stream};
use crate::{Error, Result};

const FAMILIES: [Family; 14] = [
    llama::FAMILY,
    mistral::FAMILY,
    mixtral::FAMILY,
    qwen2::FAMILY,
    qwen3::FAMILY,
    qwen3::MIXTURE,
    qwen3_5::FAMILY,
    qwen3_5::MIXTURE,
    granite::FAMILY,
    granite::MIXTURE,
    gemma3::FAMILY,
    gemma4::FAMILY,
    gpt_oss::FAMILY,
    phi3::FAMILY,
];
const ADVICE: &str = "use a Llama, Mistral, Mixtral, Qwen2, Qwen3, Qwen3.5, Granite, Gemma 3, \
                      Gemma 4, gpt-oss or Phi-3 model for causal generation";

/// How files name an architecture, and how its settings are read.
pub(crate) struct Family {
    /// As in `architectures` and `model_type` of `config.json`.
    classes: &'static [&'static str],
    model_types: &'static [&'static str],
    /// As in `general.architecture`, unless GGUF files count it as another family.
    gguf: Option<&'static str>,
    /// What transformers assumes for the settings that `config.json` leaves out.
    pub defaults: fn() -> serde_json::Value,
    pub read: fn(&Fields, &Sizes) -> Result<Arc<dyn Architecture>>,
}

/// A model's settings, and the graph that they stand for.
pub(crate) trait Architecture: Comparable + Debug + Send + Sync + RefUnwindSafe {
    fn embed(&self, model: &Scope, tokens: &Value) -> Result<Stream> {
        Ok(Stream { hidden: blocks::embed(model, tokens, 1.0)?, per_layer: None })
    }

    /// The half of a layer in which tokens see each other, with its residual.
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value>;

    /// The half that takes each token alone, with its residual.
    fn feed_forward(&self, layer: &Scope, stream: &Stream) -> Result<Value>;

    fn logits(&self, model: &Scope, x: &Value) -> Result<Value> {
        blocks::logits(model, x)
    }

    /// The columns of [`Stream::per_layer`] that one layer takes.
    fn per_layer_width(&self) -> Option<usize> {
        None
    }

    /// The first layer whose cache later ones read. No device may take over after it.
    fn first_shared_cache(&self) -> Option<usize> {
        None
    }

    /// Whether some layers keep a state, from which no token can be taken back.
    fn is_recurrent(&self) -> bool {
        false
    }

    /// Whether safetensors hold a norm's scales less 1.
    fn has_centred_norms(&self) -> bool {
        false
    }

    /// Whether the activations of trained models are too large for `f16`.
    fn overflows_f16(&self) -> bool {
        false
    }
}

/// `PartialEq`, in a form that a trait object can have.
pub(crate) trait Comparable: Any {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> Comparable for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

fn unsupported(what: String, advice: &str) -> Error {
    Error::Unsupported(format!("{what} is not supported: {advice}"))
}

impl Family {
    pub fn of_json(settings: &Settings) -> Result<&'static Self> {
        let json = &settings.json;
        let (class, kind) = (json["architectures"][0].as_str(), json["model_type"].as_str());
        let name = class.or(kind).ok_or_else(|| settings.error("it names no architecture"))?;
        let names = |it: &Self| if class.is_some() { it.classes } else { it.model_types };
        let Some(family) = FAMILIES.iter().find(|family| names(family).contains(&name)) else {
            let kind = kind.map(|kind| format!(" (model type {kind})")).unwrap_or_default();
            return Err(unsupported(format!("the architecture {name}{kind}"), ADVICE));
        };
        let quantization = &json["quantization_config"];
        let is_gpt_oss = family.gguf == gpt_oss::FAMILY.gguf;
        if !(quantization.is_null() || is_gpt_oss && quantization["quant_method"] == "mxfp4") {
            let advice = "use a GGUF file, or have the original quantized as it is loaded";
            return Err(unsupported("a folder of weights that are quantized".to_owned(), advice));
        }
        Ok(family)
    }

    /// Also gives the name, with which the file's settings start.
    pub fn of_gguf<'a>(header: &'a Header, path: &Path) -> Result<(&'static Self, &'a str)> {
        let name = header.get("general.architecture").and_then(|name| name.as_str());
        let name =
            name.ok_or_else(|| zelith_files::Error::new(path, "it names no architecture"))?;
        let Some(family) = FAMILIES.iter().find(|family| family.gguf == Some(name)) else {
            return Err(unsupported(format!("the architecture {name}"), ADVICE));
        };
        let causal = header.get(&format!("{name}.attention.causal")).and_then(|it| it.as_bool());
        if causal == Some(false) {
            return Err(unsupported(format!("{name} as an encoder"), ADVICE));
        }
        if header.get("prism.hadamard.version").is_some() {
            let advice = "use a file that was converted without one";
            return Err(unsupported("a Hadamard rotation of the weights".to_owned(), advice));
        }
        Ok((family, name))
    }
}
