//! Writes to onnxruntime's logs, and passes the library's warnings on to them.

use std::fmt::{self, Write};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::api::{call, check};
use crate::error::c_string;
use crate::sys::{
    ORT_LOGGING_LEVEL_INFO, ORT_LOGGING_LEVEL_WARNING, ORTCHAR_T, OrtLogger, OrtLoggingLevel,
};

impl OrtLogger {
    pub fn info(&self, message: &str) {
        self.log(ORT_LOGGING_LEVEL_INFO, message);
    }

    pub fn warn(&self, message: &str) {
        self.log(ORT_LOGGING_LEVEL_WARNING, message);
    }

    fn log(&self, level: OrtLoggingLevel, message: &str) {
        let (message, no_file): (_, [ORTCHAR_T; 1]) = (c_string(message), [0]);
        let (message, file, function) = (message.as_ptr(), no_file.as_ptr(), c"".as_ptr());
        // SAFETY: each string ends in a NUL. A log that fails has nowhere to say so.
        let _ = unsafe { check(call!(Logger_LogMessage(self, level, message, file, 0, function))) };
    }
}

static DEFAULT_LOGGER: AtomicPtr<OrtLogger> = AtomicPtr::new(ptr::null_mut());

/// Sends zelith's warnings, such as a kernel that was dropped, to `logger` from now on.
///
/// # Safety
/// `logger` is null, or outlives every session until this is called again.
pub unsafe fn forward_warnings(logger: *const OrtLogger) {
    DEFAULT_LOGGER.store(logger.cast_mut(), Ordering::Release);
    // This library has its own copy of `tracing`, so the only subscriber before is this one.
    let _ = tracing::subscriber::set_global_default(Forwarder);
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            let _ = write!(message, "{value:?}");
        });
        // SAFETY: only a session's work makes events, and the logger outlives the sessions.
        if let Some(logger) = unsafe { DEFAULT_LOGGER.load(Ordering::Acquire).as_ref() } {
            logger.warn(&message);
        }
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
