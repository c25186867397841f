//! Which sources are read, where, and by what clock.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The time since some fixed moment.
pub(crate) type Now = Arc<dyn Fn() -> Duration + Send + Sync>;

/// What a [`Monitor`](crate::Monitor) reads. The default is this machine, through the operating system alone.
#[derive(Clone)]
pub struct Options {
    pub(crate) root: Option<PathBuf>,
    pub(crate) now: Now,
    pub(crate) wake: bool,
    #[cfg(feature = "sysman")]
    pub(crate) sysman: bool,
    #[cfg(feature = "sysman")]
    pub(crate) sysman_at_once: bool,
}

impl Default for Options {
    fn default() -> Self {
        let start = Instant::now();
        Self {
            root: None,
            now: Arc::new(move || start.elapsed()),
            #[cfg(feature = "sysman")]
            sysman: false,
            #[cfg(feature = "sysman")]
            sysman_at_once: false,
            wake: false,
        }
    }
}

impl Options {
    /// Adds Level Zero Sysman as a source. It is started at the first sample that finds every
    /// card awake, because starting it opens them all. The environment is never changed.
    #[cfg(feature = "sysman")]
    #[must_use]
    pub fn sysman(mut self, enabled: bool) -> Self {
        self.sysman = enabled;
        self
    }

    /// Starts Sysman, if it is a source, at the first sample. That wakes each sleeping card once.
    #[cfg(feature = "sysman")]
    #[must_use]
    pub fn sysman_at_once(mut self, enabled: bool) -> Self {
        self.sysman_at_once = enabled;
        self
    }

    /// Reads every card at every sample, though that wakes it and keeps it awake. On xe it also
    /// allows the driver's own load counters, which hold the GPU out of its idle state.
    #[must_use]
    pub fn wake(mut self, enabled: bool) -> Self {
        self.wake = enabled;
        self
    }

    /// Reads `root/sys` and `root/proc` in place of this machine's, and makes no driver calls.
    #[must_use]
    pub fn root(mut self, root: impl Into<PathBuf>) -> Self {
        self.root = Some(root.into());
        self
    }

    /// Times the kernel's counters with `now` in place of the monotonic clock, for a tree that is
    /// simulated or played back.
    #[must_use]
    pub fn clock(mut self, now: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        self.now = Arc::new(now);
        self
    }
}
