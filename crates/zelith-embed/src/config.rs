//! The small files of a model's folder.
//!
//! From `sentence_bert_config.json` come `max_seq_length` and `do_lower_case`. From
//! `config_sentence_transformers.json` come `prompts`, `default_prompt_name`, `truncate_dim` and a
//! cross-encoder's `activation_fn`. From `tokenizer_config.json` come `model_max_length`,
//! `truncation_side`, `model_input_names`, and BERT's settings for case, accents and Chinese
//! characters.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use zelith_files::Settings;

use crate::Result;
use crate::error::invalid;
use crate::modules::Modules;

pub(crate) const MODEL: &str = zelith_files::names::CONFIG;
pub(crate) const PIPELINE: &str = "config_sentence_transformers.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
const TOKENIZER: &str = zelith_files::names::TOKENIZER_CONFIG;

/// What a model's settings say. Reading them needs none of its weights.
#[derive(Debug)]
pub struct Config {
    pub(crate) folder: PathBuf,
    pub(crate) modules: Modules,
    /// `config.json`.
    pub(crate) model: Settings,
    /// `config_sentence_transformers.json`.
    pub(crate) pipeline: Settings,
    /// `sentence_bert_config.json`.
    pub(crate) transformer: Settings,
    /// `tokenizer_config.json`.
    pub(crate) tokenizer: Settings,
}

impl Config {
    /// The ONNX files that are run unless another is chosen, in the order of preference.
    pub(crate) const ONNX_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
    /// The file of safetensors, and the list of shards that may stand in its place.
    pub const SAFETENSORS: [&str; 2] = zelith_files::SAFETENSORS;

    /// The settings that a model with these modules may have.
    pub fn files(modules: &Modules) -> Vec<String> {
        let own = [MODEL, TRANSFORMER, TOKENIZER].map(|file| modules.transformer.clone() + file);
        let others = modules.pooling.as_deref().into_iter().chain(modules.with_weights());
        let others = others.map(|folder| format!("{folder}{MODEL}"));
        own.into_iter().chain([PIPELINE.to_owned()]).chain(others).collect()
    }

    /// Reads those that are there.
    pub fn read(folder: &Path) -> Result<Self> {
        if !folder.is_dir() {
            return Err(zelith_files::Error::new(folder, "it is not a folder").into());
        }
        let modules = Modules::read(folder)?;
        let own = folder.join(&modules.transformer);
        let mut config = Self {
            model: optional(&own.join(MODEL))?,
            pipeline: optional(&folder.join(PIPELINE))?,
            transformer: optional(&own.join(TRANSFORMER))?,
            tokenizer: optional(&own.join(TOKENIZER))?,
            folder: folder.to_owned(),
            modules,
        };
        if let Some(file) = config.older_file() {
            config.transformer = optional(&folder.join(file))?;
        }
        Ok(config)
    }

    /// Where early models of sentence-transformers keep what `sentence_bert_config.json` would say.
    pub fn older_file(&self) -> Option<String> {
        const NAMED: [&str; 6] =
            ["albert", "camembert", "distilbert", "roberta", "xlm-roberta", "xlnet"];
        let name = NAMED.into_iter().find(|&name| self.model.json["model_type"] == name)?;
        let is_missing =
            self.modules.pooling.is_some() && !self.encoder_folder().join(TRANSFORMER).exists();
        is_missing.then(|| format!("{}sentence_{name}_config.json", self.modules.transformer))
    }

    /// The files that could be run, in the order of preference, given the one that a user chose.
    pub fn weight_files(chosen: Option<&str>) -> Result<Vec<&str>> {
        match chosen {
            None => Ok([Self::ONNX_FILES, Self::SAFETENSORS].concat()),
            Some(file) if is_onnx(file) => Ok(vec![file]),
            Some(file) if Self::SAFETENSORS.contains(&file) => Ok(Self::SAFETENSORS.to_vec()),
            Some(file) => Err(invalid!(
                "cannot run {file}: choose a file that ends in .onnx, or model.safetensors"
            )),
        }
    }

    pub(crate) fn encoder_folder(&self) -> PathBuf {
        self.folder.join(&self.modules.transformer)
    }

    /// The ONNX file to run, or `None` for the safetensors.
    pub(crate) fn onnx_file(&self, chosen: Option<&str>) -> Result<Option<PathBuf>> {
        let folder = self.encoder_folder();
        let candidates = Self::weight_files(chosen)?;
        match candidates.iter().find(|file| folder.join(file).is_file()) {
            Some(file) => Ok(is_onnx(file).then(|| folder.join(file))),
            None => {
                let problem = format!("it has no {}{}", candidates.join(" or "), self.choices());
                Err(zelith_files::Error::new(&self.folder, problem).into())
            }
        }
    }

    /// The end of a message that names the ONNX files in the folder, if there are any.
    pub fn choices(&self) -> String {
        let mut files = Vec::new();
        for prefix in ["", "onnx/"] {
            let entries = fs::read_dir(self.encoder_folder().join(prefix)).into_iter().flatten();
            files.extend(
                entries.flatten().map(|it| format!("{prefix}{}", it.file_name().display())),
            );
        }
        files.retain(|file| is_onnx(file));
        files.sort();
        if files.is_empty() {
            return String::new();
        }
        format!("; choose its weights from {}", files.join(", "))
    }

    /// The model's prompts by name, and the text of the one that applies by default.
    pub(crate) fn prompts(&self) -> Result<(BTreeMap<String, String>, String)> {
        let read = |value: &Value| BTreeMap::<String, Option<String>>::deserialize(value).ok();
        let stated = self.pipeline.get("prompts", "an object of texts", read)?.unwrap_or_default();
        let prompts: BTreeMap<_, _> =
            stated.into_iter().map(|(name, text)| (name, text.unwrap_or_default())).collect();
        let key = "default_prompt_name";
        let default = match self.pipeline.text(key)?.map(|name| prompts.get(name)) {
            Some(Some(text)) => text.clone(),
            Some(None) => return Err(self.pipeline.must_be(key, "the name of a prompt").into()),
            None => String::new(),
        };
        Ok((prompts, default))
    }
}

fn is_onnx(file: &str) -> bool {
    file.ends_with(".onnx")
}

/// A file that is absent states nothing.
pub(crate) fn optional(path: &Path) -> Result<Settings> {
    Ok(Settings::read(path)?.unwrap_or_default())
}

/// The `config.json` of a module, which must be there.
pub(crate) fn of_module(folder: &Path) -> Result<Settings> {
    Ok(Settings::require(&folder.join(MODEL))?)
}

/// The class that transformers saved the model from, or nothing.
pub(crate) fn class_of(model: &Settings) -> &str {
    model.json["architectures"][0].as_str().unwrap_or_default()
}

/// A flag that is true unless it is set.
pub(crate) fn flag_or_true(settings: &Settings, key: &str) -> Result<bool> {
    Ok(settings.json[key].is_null() || settings.flag(key)?)
}
