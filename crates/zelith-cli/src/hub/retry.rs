//! Which failures are worth another try, and when.
//!
//! A connection that breaks or stalls, or an answer of 408, 429 or 5xx, gets five more tries. They
//! wait 0.5 to 8 seconds, or as long as the hub asks, up to five minutes.

use std::time::Duration;
use std::{error, fmt, thread};

use crate::console;

const RETRIES: u32 = 5;
/// With no network at all, the user should not have to wait for long.
const RETRIES_WHEN_UNREACHABLE: u32 = 2;
/// It doubles with each failure in a row.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Hugging Face counts requests over five minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Why a request failed. The cause is text, so that a broken connection cannot pass for a closed
/// output pipe.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: Kind,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Another try would end the same way.
    Permanent,
    /// No connection could be made, and the hub has not answered once.
    Unreachable,
    /// It may pass, and the hub may have said when.
    Transient { pause: Option<Duration> },
}

impl Failure {
    pub fn permanent(cause: impl fmt::Display) -> Self {
        Self { kind: Kind::Permanent, cause: cause.to_string() }
    }

    pub fn transient(cause: impl fmt::Display) -> Self {
        Self { kind: Kind::Transient { pause: None }, cause: cause.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = match self.kind {
            Kind::Permanent => "",
            Kind::Unreachable => "; check the network",
            Kind::Transient { .. } => "; try again later",
        };
        write!(f, "{}{advice}", self.cause)
    }
}

impl error::Error for Failure {}

/// The failures in a row of one piece of work.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Says what failed, and returns how long to wait. If there is to be no more try, it fails.
    pub fn pause_after(&mut self, failure: Failure) -> Result<Duration, Failure> {
        let (retries, asked) = match failure.kind {
            Kind::Permanent => (0, None),
            Kind::Unreachable => (RETRIES_WHEN_UNREACHABLE, None),
            Kind::Transient { pause } => (RETRIES, pause),
        };
        let pause = asked.unwrap_or(FIRST_PAUSE * (1 << self.failures));
        if self.failures >= retries || pause > LONGEST_PAUSE {
            return Err(failure);
        }
        self.failures += 1;
        console::note(format_args!("{}; trying again in {} s", failure.cause, pause.as_secs_f32()));
        Ok(pause)
    }
}

pub fn with_retries<T>(mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    let mut backoff = Backoff::default();
    loop {
        match attempt() {
            Err(failure) => thread::sleep(backoff.pause_after(failure)?),
            done => return done,
        }
    }
}
