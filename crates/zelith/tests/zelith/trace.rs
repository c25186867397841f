//! Listens to the trace of a whole process: for use inside `Rig::run`.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::Registry;

/// Values from events.
#[derive(Clone)]
pub struct Trace {
    values: Arc<Mutex<Vec<String>>>,
    takes_event: fn(&Metadata<'_>) -> bool,
    takes_field: fn(&Field) -> bool,
}

impl Trace {
    pub fn of_warnings() -> Self {
        Self::collect(|event| *event.level() <= Level::WARN, |_| true)
    }

    /// The rows of each slab. The first member's comes last.
    pub fn of_slabs() -> Self {
        Self::collect(
            |event| event.is_event() && event.fields().field("rows").is_some(),
            |field| field.name() == "rows",
        )
    }

    fn collect(takes_event: fn(&Metadata<'_>) -> bool, takes_field: fn(&Field) -> bool) -> Self {
        let trace = Self { values: Arc::default(), takes_event, takes_field };
        let subscriber = tracing_subscriber::registry().with(trace.clone());
        tracing::subscriber::set_global_default(subscriber).unwrap();
        trace
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.values.lock().unwrap())
    }
}

impl<S: Subscriber> Layer<S> for Trace {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        (self.takes_event)(metadata)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if (self.takes_field)(field) {
                self.values.lock().unwrap().push(format!("{value:?}"));
            }
        });
    }
}

/// Each span as `parent/name field=value ...`.
#[derive(Clone, Default)]
pub struct Spans(Arc<Mutex<Vec<String>>>);

impl Spans {
    pub fn watch() -> Self {
        let spans = Self::default();
        tracing::subscriber::set_global_default(Registry::default().with(spans.clone())).unwrap();
        spans
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Layer<Registry> for Spans {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let span = context.span(id).unwrap();
        let mut text = format!("{}/{}", span.parent().map_or("", |it| it.name()), span.name());
        attributes.record(&mut |field: &Field, value: &dyn Debug| {
            write!(text, " {field}={value:?}").unwrap();
        });
        self.0.lock().unwrap().push(text);
    }
}
