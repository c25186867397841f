//! Samples every source and merges the results.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

#[cfg(unix)]
use crate::linux::Linux as Baseline;
use crate::totals::Totals;
#[cfg(windows)]
use crate::windows::Windows as Baseline;
use crate::{Error, PciAddress, Snapshot};

/// The time since some fixed moment.
pub(crate) type Now = Arc<dyn Fn() -> Duration + Send + Sync>;

/// What a [`Monitor`] reads. The default is this machine, through the operating system alone.
#[derive(Clone)]
pub struct Options {
    pub(crate) root: Option<PathBuf>,
    pub(crate) now: Now,
    #[cfg(feature = "sysman")]
    sysman: bool,
}

impl Default for Options {
    fn default() -> Self {
        let start = Instant::now();
        Self {
            root: None,
            now: Arc::new(move || start.elapsed()),
            #[cfg(feature = "sysman")]
            sysman: false,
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

/// Watches all Intel GPUs. It holds the previous sample, from which rates are worked out.
pub struct Monitor {
    baseline: Baseline,
    #[cfg(feature = "sysman")]
    sysman: Option<crate::sysman::Sysman>,
    totals: HashMap<PciAddress, Totals>,
}

impl Monitor {
    /// Prepares to sample. No card is touched yet.
    ///
    /// # Errors
    /// If [`Options::root`] names a folder with no `sys` in it.
    pub fn open(options: Options) -> Result<Self, Error> {
        if let Some(root) = &options.root
            && !(cfg!(unix) && root.join("sys").is_dir())
        {
            return Err(Error::Root(root.clone()));
        }
        Ok(Self {
            baseline: Baseline::new(&options),
            #[cfg(feature = "sysman")]
            sysman: options.sysman.then(Default::default),
            totals: HashMap::new(),
        })
    }

    /// Reads every card that is awake. Rates cover the time since the previous call.
    ///
    /// This cannot fail: what cannot be read is [`crate::Missing`], and costs only itself.
    pub fn sample(&mut self) -> Snapshot {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut snapshot =
            Snapshot { unix_time_ms: since_1970.as_millis() as u64, ..Snapshot::default() };
        self.baseline.sample(&mut snapshot);
        #[cfg(feature = "sysman")]
        if let Some(sysman) = &mut self.sysman {
            sysman.add_to(&mut snapshot, Baseline::PAIRING);
        }
        snapshot.devices.sort_by_key(|device| device.pci);
        self.totals.retain(|&pci, _| snapshot.device(pci).is_some());
        for device in &mut snapshot.devices {
            self.totals.entry(device.pci).or_default().steady(device);
        }
        snapshot
    }
}
