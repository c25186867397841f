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

use std::path::Path;
use std::sync::Arc;

use zelith_files::Settings;
use zelith_gguf::Header;

use crate::graph::Architecture;
use crate::settings::{Fields, Sizes};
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

impl Family {
    pub fn of_json(settings: &Settings) -> Result<&'static Self> {
        let json = &settings.json;
        let (class, kind) = (json["architectures"][0].as_str(), json["model_type"].as_str());
        let name = class.or(kind).ok_or_else(|| settings.error("it names no architecture"))?;
        let names = |it: &Self| if class.is_some() { it.classes } else { it.model_types };
        let Some(family) = FAMILIES.iter().find(|family| names(family).contains(&name)) else {
            let kind = kind.map(|kind| format!(" (model type {kind})")).unwrap_or_default();
            return Err(Error::unsupported(&format!("the architecture {name}{kind}"), ADVICE));
        };
        let quantization = &json["quantization_config"];
        let is_gpt_oss = family.gguf == gpt_oss::FAMILY.gguf;
        if !(quantization.is_null() || is_gpt_oss && quantization["quant_method"] == "mxfp4") {
            let advice = "use a GGUF file, or have the original quantized as it is loaded";
            return Err(Error::unsupported("a folder of weights that are quantized", advice));
        }
        Ok(family)
    }

    /// Also gives the name, with which the file's settings start.
    pub fn of_gguf<'a>(header: &'a Header, path: &Path) -> Result<(&'static Self, &'a str)> {
        let name = header.get("general.architecture").and_then(|name| name.as_str());
        let name =
            name.ok_or_else(|| zelith_files::Error::new(path, "it names no architecture"))?;
        let Some(family) = FAMILIES.iter().find(|family| family.gguf == Some(name)) else {
            return Err(Error::unsupported(&format!("the architecture {name}"), ADVICE));
        };
        let causal = header.get(&format!("{name}.attention.causal")).and_then(|it| it.as_bool());
        if causal == Some(false) {
            return Err(Error::unsupported(&format!("{name} as an encoder"), ADVICE));
        }
        if header.get("prism.hadamard.version").is_some() {
            let advice = "use a file that was converted without one";
            return Err(Error::unsupported("a Hadamard rotation of the weights", advice));
        }
        Ok((family, name))
    }
}
