//! Putting a server together, and its life from the first connection to the last.

use std::fmt;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use zelith_embed::{Embedder, Reranker};
use zelith_llm::{Engine, Tokenizer};

use crate::encoder::Encoder;
use crate::error::require;
use crate::health::Health;
use crate::language::Language;
use crate::metrics::Metrics;
use crate::state::{Model, OtherMetrics, State};
use crate::{Options, Result, api, http};

/// How soon the server notices that it is to stop.
const POLL: Duration = Duration::from_millis(50);
/// These threads read JSON, tokenize, compile grammars and run encoders.
const WORKERS: usize = 16;
/// Schemas are compiled by recursion, in large frames. Only what is used takes memory.
const WORKER_STACK_BYTES: usize = 128 << 20;

enum Loaded {
    Language(Box<(Engine, Tokenizer)>),
    Embedder(Box<Embedder>),
    Reranker(Box<Reranker>),
}

/// Models, each under the name by which requests choose it.
#[must_use]
pub struct Server {
    options: Options,
    models: Vec<(String, Loaded)>,
    other_metrics: OtherMetrics,
}

impl Server {
    /// A server with no model yet.
    pub fn new(options: Options) -> Self {
        Self { options, models: Vec::new(), other_metrics: Box::new(String::new) }
    }

    /// Adds a model for `/v1/chat/completions` and `/v1/completions`. It answers as many requests at
    /// once as `engine` has sessions.
    pub fn language_model(
        self,
        name: impl Into<String>,
        engine: Engine,
        tokenizer: Tokenizer,
    ) -> Self {
        self.with(name.into(), Loaded::Language(Box::new((engine, tokenizer))))
    }

    /// Adds a model for `/v1/embeddings`.
    pub fn embedder(self, name: impl Into<String>, embedder: Embedder) -> Self {
        self.with(name.into(), Loaded::Embedder(Box::new(embedder)))
    }

    /// Adds a model for `/v1/rerank`.
    pub fn reranker(self, name: impl Into<String>, reranker: Reranker) -> Self {
        self.with(name.into(), Loaded::Reranker(Box::new(reranker)))
    }

    /// `page` gives more series for `/metrics`, in Prometheus's text format.
    pub fn metrics(mut self, page: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.other_metrics = Box::new(page);
        self
    }

    /// Serves until `should_stop`, which is asked twenty times a second, and then finishes the
    /// requests that it has taken. If a model's device is lost, its requests get 503 and the
    /// server stops with that error.
    pub fn run(self, listener: TcpListener, should_stop: impl Fn() -> bool) -> Result<()> {
        let Self { options, models: loaded, other_metrics } = self;
        let address = listener.local_addr()?;
        options.check(address)?;
        let (health, metrics) = (Arc::new(Health::default()), Metrics::new());
        let (mut models, mut threads) = (Vec::<(String, Model)>::new(), Vec::new());
        for (name, model) in loaded {
            require!(models.iter().all(|it| it.0 != name), "the model {name} is given twice");
            let (series, queue) = (metrics.of_model(&name), options.max_queue);
            let model = match model {
                Loaded::Language(both) => {
                    let (engine, tokenizer) = *both;
                    let (language, thread) =
                        Language::start(&name, engine, tokenizer, queue, series, health.clone())?;
                    threads.push(thread);
                    Model::Language(Arc::new(language))
                }
                Loaded::Embedder(it) => Model::Embedder(Encoder::new(&name, *it, queue, series)),
                Loaded::Reranker(it) => Model::Reranker(Encoder::new(&name, *it, queue, series)),
            };
            models.push((name, model));
        }
        let started = api::now();
        let state = State {
            options,
            address,
            models,
            health: health.clone(),
            metrics,
            other_metrics,
            started,
        };

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(WORKERS)
            .thread_stack_size(WORKER_STACK_BYTES)
            .build()?;
        let stop = async {
            while !should_stop() && health.check().is_ok() {
                tokio::time::sleep(POLL).await;
            }
        };
        runtime.block_on(http::serve(listener, Arc::new(state), stop))?;
        // With the runtime go the last senders of jobs, which ends the engines' threads.
        drop(runtime);
        for thread in threads {
            let _ = thread.join();
        }
        health.take_failure().map_or(Ok(()), Err)
    }

    fn with(mut self, name: String, model: Loaded) -> Self {
        self.models.push((name, model));
        self
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.models.iter().map(|it| &it.0).collect();
        f.debug_struct("Server").field("options", &self.options).field("models", &names).finish()
    }
}
