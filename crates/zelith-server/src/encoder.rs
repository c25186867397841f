//! An embedder or a reranker, which takes its requests one at a time and in order.

use std::sync::Arc;
use std::time::Instant;

use prometheus::IntGauge;
use tokio::sync::Mutex;

use crate::blocking::off_thread;
use crate::error::is_final;
use crate::health::Health;
use crate::metrics::Series;
use crate::places::Places;
use crate::response::{ApiError, ApiResult};

pub struct Encoder<M> {
    pub name: String,
    model: Arc<Mutex<M>>,
    places: Places,
    series: Series,
}

impl<M: Send + 'static> Encoder<M> {
    pub fn new(name: &str, model: M, queue: usize, series: Series) -> Arc<Self> {
        let (name, model) = (name.to_owned(), Arc::new(Mutex::new(model)));
        Arc::new(Self { name, model, places: Places::new(queue + 1), series })
    }

    /// `work` gives its result, and how many tokens it read. If the client leaves while it waits,
    /// it is never run.
    pub async fn run<T: Send + 'static>(
        self: Arc<Self>,
        health: Arc<Health>,
        work: impl FnOnce(&M) -> zelith_embed::Result<(T, usize)> + Send + 'static,
    ) -> ApiResult<T> {
        let (place, arrival) = (self.places.take(1)?, Instant::now());
        let waiting = Counted::new(&self.series.waiting);
        let model = self.model.clone().lock_owned().await;
        drop(waiting);
        health.check()?;
        self.series.queue_seconds.observe(arrival.elapsed().as_secs_f64());
        off_thread(move || {
            let (_place, _running) = (place, Counted::new(&self.series.running));
            let (result, tokens) = work(&model).map_err(|error| {
                let (kind, reply) = (error.kind(), ApiError::of_kind(error.kind(), &error));
                if is_final(kind) {
                    health.fail(&self.name, kind, error.into());
                }
                reply
            })?;
            self.series.prompt_tokens.inc_by(tokens as u64);
            self.series.request_seconds.observe(arrival.elapsed().as_secs_f64());
            Ok(result)
        })
        .await
    }
}

/// Adds one to a gauge while it lives.
struct Counted(IntGauge);

impl Counted {
    fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
