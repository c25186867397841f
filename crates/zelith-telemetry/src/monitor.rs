//! Samples every source and merges the results.

use std::collections::HashMap;
use std::time::SystemTime;

#[cfg(unix)]
use crate::linux::Linux as Baseline;
use crate::totals::Totals;
#[cfg(windows)]
use crate::windows::Windows as Baseline;
use crate::{Error, Options, PciAddress, Snapshot};

/// Watches all Intel GPUs. It holds the previous sample, from which rates are worked out.
///
/// ```
/// use zelith_telemetry::{Monitor, Options};
///
/// for device in Monitor::open(Options::default())?.sample().devices {
///     if let Some(mhz) = device.frequency_mhz.value() {
///         println!("{} at {}: {mhz:.0} MHz", device.name, device.pci);
///     }
/// }
/// # Ok::<(), zelith_telemetry::Error>(())
/// ```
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
