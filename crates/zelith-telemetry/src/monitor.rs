//! Samples every source and merges the results.

use std::collections::HashMap;
use std::time::SystemTime;

#[cfg(unix)]
use crate::linux::Linux as Baseline;
use crate::totals::Totals;
#[cfg(windows)]
use crate::windows::Windows as Baseline;
use crate::{Device, Error, Options, PciAddress, Snapshot, State};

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
    cards: HashMap<PciAddress, Remembered>,
}

#[derive(Default)]
struct Remembered {
    totals: Totals,
    last_read: Option<Device>,
}

impl Remembered {
    /// Completes a card that was left alone from its last reading, or remembers this one.
    fn update(&mut self, device: &mut Device) {
        match &self.last_read {
            Some(last) if device.repeated => {
                let mut repeated = Device { repeated: true, ..last.clone() };
                // The processor's sensors are read all the same.
                if device.cpu_package_power_w.value().is_some() {
                    repeated.cpu_package_power_w = device.cpu_package_power_w.clone();
                }
                if device.cpu_package_temperature_c.value().is_some() {
                    repeated.cpu_package_temperature_c = device.cpu_package_temperature_c.clone();
                }
                *device = repeated;
            }
            last if device.state == State::Suspended => {
                last.iter().for_each(|last| device.keep_constants(last));
                self.totals.steady(device);
            }
            _ => {
                self.totals.steady(device);
                self.last_read = Some(device.clone());
            }
        }
    }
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
            sysman: options.sysman.then(|| crate::sysman::Sysman::new(options.sysman_at_once)),
            cards: HashMap::new(),
        })
    }

    /// Reads every card that is awake. Rates cover the time since the previous call.
    ///
    /// A suspended card is left asleep, and an idle one is left alone for long enough to fall
    /// asleep (see [`Device::repeated`]), unless [`Options::wake`] says otherwise.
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
        self.cards.retain(|&pci, _| snapshot.device(pci).is_some());
        for device in &mut snapshot.devices {
            self.cards.entry(device.pci).or_default().update(device);
        }
        snapshot
    }
}
