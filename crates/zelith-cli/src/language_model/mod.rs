//! What the commands that run a language model share, starting with what `--model` names.

mod gguf;
mod options;
pub mod print;
mod quantization_tag;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use zelith::Device;
use zelith_files::names;
use zelith_llm::{Config, Engine, LanguageModel, LoadOptions, Sampler, Sampling, Tokenizer};

pub use gguf::GgufSource;
pub use options::{ModelOptions, SamplingOptions, StorageOptions};

use crate::hub::ModelFiles;
use crate::in_use::folder_of;

/// A model of which only the settings have been fetched, so that it can still be refused cheaply.
pub struct ModelSource {
    pub config: Config,
    files: Files,
}

enum Files {
    Gguf(GgufSource),
    /// `folder` is where they all go.
    Safetensors {
        files: ModelFiles,
        folder: PathBuf,
    },
}

impl ModelSource {
    /// `model` is a GGUF file, a folder or an id. The last two may end in a tag such as `:Q4_K_M`.
    pub fn open(model: &Path) -> Result<Self> {
        if GgufSource::is_named_by(model) {
            return Self::of_gguf(GgufSource::open(model)?);
        }
        ensure!(
            !model.is_file(),
            "{} is a file, but not GGUF: give --model a GGUF file, or the folder of the whole model",
            model.display()
        );
        let files = ModelFiles::locate(model)?;
        if gguf::is_all_there_is(model, &files)? {
            return Self::of_gguf(GgufSource::among(files, None)?);
        }
        let config = files.require(&[names::CONFIG])?;
        files.optional(names::GENERATION_CONFIG)?;
        let folder = folder_of(&config).to_owned();
        Ok(Self { config: Config::read(&folder)?, files: Files::Safetensors { files, folder } })
    }

    fn of_gguf(source: GgufSource) -> Result<Self> {
        let config = Config::of_gguf(&source.header, &source.name)?;
        Ok(Self { config, files: Files::Gguf(source) })
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        match &self.files {
            Files::Gguf(source) => Ok(Tokenizer::of_gguf(&source.header, &source.name)?),
            Files::Safetensors { files, folder } => {
                files.require(&[names::TOKENIZER])?;
                for file in names::BESIDE_TOKENIZER {
                    files.optional(file)?;
                }
                Ok(Tokenizer::load(folder)?)
            }
        }
    }

    /// Also fetches the template that some models keep for conversations with tools. Few caches
    /// record its absence, so a command that has no tools would warn of it offline for nothing.
    pub fn tokenizer_for_tools(&self) -> Result<Tokenizer> {
        if let Files::Safetensors { files, .. } = &self.files {
            files.optional(names::TOOL_TEMPLATE)?;
        }
        self.tokenizer()
    }

    /// The model's own way of sampling, with the user's options over it.
    pub fn sampling(&self, options: &SamplingOptions) -> Result<Sampling> {
        let sampling = options.over(self.config.sampling());
        // The options have been checked, so only the model's own numbers can be wrong.
        Sampler::new(&sampling).with_context(|| {
            let file = match &self.files {
                Files::Gguf(source) => source.name.clone(),
                Files::Safetensors { folder, .. } => folder.join(names::GENERATION_CONFIG),
            };
            format!(
                "cannot sample as {} says (--temperature and --top-p override it)",
                file.display()
            )
        })?;
        Ok(sampling)
    }

    /// Downloads the weights if need be, and returns the path to load.
    pub fn weights(&self) -> Result<PathBuf> {
        match &self.files {
            Files::Gguf(source) => source.fetch(),
            Files::Safetensors { files, folder } => {
                files.require(&zelith_files::SAFETENSORS)?;
                files.find_shards(folder, "")?;
                files.tidy();
                Ok(folder.clone())
            }
        }
    }

    /// Refuses a model that is too large before its weights are downloaded.
    pub fn load(&self, device: &Device, options: &LoadOptions) -> Result<LanguageModel> {
        self.load_by(device, options, |path, progress| {
            LanguageModel::load_with_progress(path, device, options, progress)
        })
    }

    /// As [`load`](Self::load), for many sessions.
    pub fn load_engine(&self, device: &Device, options: &LoadOptions) -> Result<Engine> {
        self.load_by(device, options, |path, progress| {
            Engine::load_with_progress(path, device, options, progress)
        })
    }

    fn load_by<T>(
        &self,
        device: &Device,
        options: &LoadOptions,
        load: impl FnOnce(PathBuf, &dyn Fn(u64, u64)) -> zelith_llm::Result<T>,
    ) -> Result<T> {
        self.config.check_fits(device, options)?;
        let path = self.weights()?;
        let bar = crate::progress::byte_progress("loading", None)?;
        Ok(load(path, &|done, total| {
            bar.set_length(total);
            bar.set_position(done);
            if done == total {
                bar.set_message("preparing kernels");
            }
        })?)
    }
}
