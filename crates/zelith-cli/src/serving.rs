//! `zelith serve --model`: loads the models, and hands them to zelith-server.

use std::env;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args as _, Command};
use zelith::{Device, DeviceChoice};
use zelith_embed::{Embedder, ModelKind, Reranker};
use zelith_llm::{MAX_SESSIONS, Sampler};
use zelith_server::{Options, Server};

use crate::embed::{fetch, note_assumed_pooling};
use crate::gpus::{self, GpuOptions};
use crate::hub::ModelFiles;
use crate::language_model::{GgufSource, ModelSource, StorageOptions};
use crate::options::CompileOptions;
use crate::{console, ending, interrupt};

const KEY_VARIABLE: &str = "ZELITH_API_KEY";

#[derive(clap::Args)]
#[command(next_help_heading = "Models")]
pub struct Models {
    /// A language, embedding or reranking model to serve through OpenAI's API; may be repeated
    #[arg(long, short, value_name = "FILE|ID|DIR")]
    model: Vec<String>,
    /// Where to run: auto, cpu, gpu, gpu:N or gpu:all
    #[arg(long, default_value_t)]
    device: DeviceChoice,
    #[command(flatten)]
    gpus: GpuOptions,
    #[command(flatten)]
    compile: CompileOptions,
    #[command(flatten)]
    storage: StorageOptions,
    /// The tokens that a model's requests share in the KV cache [default: twice the context]
    #[arg(long, value_name = "N")]
    cache: Option<NonZeroUsize>,
    /// How many requests a language model answers at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_SESSIONS as u64))]
    sessions: usize,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access to the models")]
struct Access {
    /// What clients must send as their key [default: ZELITH_API_KEY, which ps does not show]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Listen beyond loopback with no key, so that anyone who can reach the address may use the models
    #[arg(long, conflicts_with = "api_key")]
    no_api_key: bool,
    /// A name other than localhost by which clients call this machine, or *; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// A web page that may call the server, such as http://localhost:3000, or *; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The most bytes in a request
    #[arg(long, value_name = "BYTES", default_value_t = Options::MAX_BODY)]
    max_body: usize,
    /// How many requests may wait for each model
    #[arg(long, value_name = "N", default_value_t = Options::MAX_QUEUE)]
    max_queue: usize,
}

impl Access {
    fn options(&self, address: SocketAddr) -> Result<Options> {
        let mut options = Options::default().max_body(self.max_body).max_queue(self.max_queue);
        let inherited = env::var_os(KEY_VARIABLE).map(|key| key.to_string_lossy().into_owned());
        if self.no_api_key {
            options = options.no_api_key();
        } else if let Some(key) = self.api_key.clone().or(inherited) {
            options = options.api_key(key);
        }
        options = self.allow_host.iter().fold(options, Options::allow_host);
        options = self.allow_origin.iter().fold(options, Options::allow_origin);
        options.check(address).map_err(|error| match error {
            zelith_server::Error::NoKey(_) => {
                anyhow!("{error}: give --api-key or set {KEY_VARIABLE}, or say --no-api-key")
            }
            other => other.into(),
        })?;
        Ok(options)
    }
}

impl Models {
    /// Makes every other option here need `--model`. The exporter would ignore them, and a key that
    /// is ignored guards nothing.
    pub fn options_that_need_one() -> ArgGroup {
        let all = Self::augment_args(Command::new("models"));
        let others = all.get_arguments().map(|it| it.get_id().clone()).filter(|id| *id != "model");
        ArgGroup::new("for_models").multiple(true).requires("model").args(others)
    }

    /// A server with no model yet, if any is named. This refuses what it can before anything
    /// listens or is loaded.
    pub fn server(&self, address: SocketAddr) -> Result<Option<Server>> {
        if self.model.is_empty() {
            return Ok(None);
        }
        for (at, name) in self.model.iter().enumerate() {
            ensure!(!self.model[..at].contains(name), "--model {name} is given twice");
        }
        Ok(Some(Server::new(self.access.options(address)?)))
    }

    pub fn run(&self, mut server: Server, listener: TcpListener) -> Result<()> {
        interrupt::catch()?;
        let device = self.gpus.open(self.device)?;
        gpus::announce(&device, self.device);
        for name in &self.model {
            server =
                self.add(server, name, &device).with_context(|| format!("cannot serve {name}"))?;
        }
        ending::defer_termination()?;
        interrupt::deferred(|ctrl_c| {
            console::line(format_args!("serving http://{}/v1", listener.local_addr()?));
            Ok(server.run(listener, || ending::was_terminated() || ctrl_c.was_pressed())?)
        })
    }

    fn add(&self, server: Server, name: &str, device: &Device) -> Result<Server> {
        let path = Path::new(name);
        if GgufSource::is_named_by(path) || path.is_file() {
            return self.add_language_model(server, name, device);
        }
        let files = ModelFiles::locate(path)?;
        let options = zelith_embed::LoadOptions::default().precision(self.compile.precision);
        Ok(match fetch::kind(&files)? {
            None => self.add_language_model(server, name, device)?,
            Some(ModelKind::Reranker) => server
                .reranker(name, Reranker::load(fetch::model(&files, None)?, device, &options)?),
            Some(_) => {
                let embedder = Embedder::load(fetch::model(&files, None)?, device, &options)?;
                // A model that cannot run then fails here, and not at each request.
                embedder.dimensions()?;
                note_assumed_pooling(&embedder, Path::new(name));
                server.embedder(name, embedder)
            }
        })
    }

    fn add_language_model(&self, server: Server, name: &str, device: &Device) -> Result<Server> {
        let source = ModelSource::open(Path::new(name))?;
        let (config, tokenizer) = (&source.config, source.tokenizer_for_tools()?);
        Sampler::new(&config.sampling()).context("its own settings for sampling are wrong")?;
        let context = self.storage.chat_context(config);
        let cache = self.cache.map_or(context * self.sessions.min(2), NonZeroUsize::get);
        ensure!(
            cache >= context,
            "--cache is less than the context of {context} tokens: lower --context"
        );
        let options = self.storage.load_options(self.compile.precision, context);
        let options = options.sessions(self.sessions).cache(cache);
        Ok(server.language_model(name, source.load_engine(device, &options)?, tokenizer))
    }
}
