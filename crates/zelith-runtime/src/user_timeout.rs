//! The timeout as users of the command and of the execution provider give it.

use std::time::Duration;

use crate::ContextOptions;

/// In seconds.
pub const DEFAULT: &str = "300";

/// A time that is given in seconds.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, such as 30 or 0.5")
}

/// The default options with this timeout, where zero waits for ever.
pub fn context_options(timeout: Duration) -> ContextOptions {
    let options = ContextOptions::default();
    if timeout.is_zero() { options } else { options.timeout(timeout) }
}
