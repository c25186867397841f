//! The server's own series for Prometheus.

use axum::http::StatusCode;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
};

/// The type of a page in Prometheus's text format.
pub const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const SECONDS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

pub struct Metrics {
    registry: Registry,
    responses: IntCounterVec,
}

/// Those of one model.
#[derive(Clone)]
pub struct Series {
    pub prompt_tokens: IntCounter,
    pub cached_tokens: IntCounter,
    pub generated_tokens: IntCounter,
    pub abandoned: IntCounter,
    pub running: IntGauge,
    pub waiting: IntGauge,
    pub cache_used: IntGauge,
    pub cache_size: IntGauge,
    pub queue_seconds: Histogram,
    pub first_token_seconds: Histogram,
    pub request_seconds: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        let options = options("responses_total", "Responses, by their HTTP status.");
        let responses = register(&registry, IntCounterVec::new(options, &["status"]));
        Self { registry, responses }
    }

    /// At most once for each name.
    pub fn of_model(&self, model: &str) -> Series {
        let options = |name, help| options(name, help).const_label("model", model);
        let counter =
            |name, help| register(&self.registry, IntCounter::with_opts(options(name, help)));
        let gauge = |name, help| register(&self.registry, IntGauge::with_opts(options(name, help)));
        let histogram = |name, help| {
            let options = HistogramOpts::from(options(name, help)).buckets(SECONDS.into());
            register(&self.registry, Histogram::with_opts(options))
        };
        Series {
            prompt_tokens: counter(
                "prompt_tokens_total",
                "Tokens of prompts and of encoders' texts.",
            ),
            cached_tokens: counter(
                "cached_tokens_total",
                "Tokens of prompts that were in the KV cache.",
            ),
            generated_tokens: counter("generated_tokens_total", "Tokens of answers."),
            abandoned: counter(
                "abandoned_requests_total",
                "Answers whose client left before their end.",
            ),
            running: gauge("running_requests", "Requests that the model works on."),
            waiting: gauge("waiting_requests", "Requests in the queue."),
            cache_used: gauge("cache_used_tokens", "Room in the KV cache that is in use."),
            cache_size: gauge("cache_size_tokens", "All room in the KV cache."),
            queue_seconds: histogram("queue_seconds", "Time until the model took a request up."),
            first_token_seconds: histogram(
                "first_token_seconds",
                "Time until an answer's first token.",
            ),
            request_seconds: histogram("request_seconds", "Time until an answer's end."),
        }
    }

    pub fn count(&self, status: StatusCode) {
        self.responses.with_label_values(&[status.as_str()]).inc();
    }

    pub fn page(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("zelith_server")
}

fn register<T: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<T>) -> T {
    let series = made.expect("the names are valid");
    registry.register(Box::new(series.clone())).expect("each series is made once");
    series
}
