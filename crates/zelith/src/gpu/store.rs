//! What has been learned about one model of GPU under one driver, kept between processes.
//!
//! A tuning key that ends in ` library plain` or ` library fused` holds `oneDNN` or `oneMKL` if
//! that beat our best kernel, and otherwise `none`. Any tuning key gets ` reduced` at its very end
//! while a feature of the hardware is left out. A verdict's key has a second line that names the
//! compiler, where that is a library of its own.

use zelith_runtime::{Device, Store};

/// Users keep their tuning results: raising this takes a migration. See docs/formats.md.
const FORMAT: u32 = 1;
const STORE_BYTES: u64 = 4 << 20;

pub(crate) struct TuningStore {
    /// Whether kernels passed their known-answer checks.
    pub verdicts: Section,
    /// The name of the fastest candidate, by tuning key.
    winners: Section,
    /// Whether some of the hardware's kernels are out of reach. The winners among the rest are
    /// stored apart, or they would go on winning once the faster ones are back.
    is_reduced: bool,
}

impl TuningStore {
    pub fn new(device: &Device) -> Self {
        let (info, driver) = (device.info(), device.driver_info());
        let hardware = (&info.name, info.vendor_id, info.device_id, info.eu_count);
        let versions = (info.ip_version.map(|ip| ip.0), driver.version, driver.api_version);
        let section = |name, suffix: &str| Section {
            store: Store::in_cache(name, STORE_BYTES),
            owner: format!("{FORMAT} {hardware:?} {versions:?}\n{suffix}"),
        };
        Self {
            verdicts: section("verdicts", &device.compiler().key_suffix()),
            // Tuning is the user's own work, and a winner is checked again before it is used.
            winners: section("tuning", ""),
            is_reduced: device.compiler().withholds_any(),
        }
    }

    pub fn winner(&self, key: &str) -> Option<String> {
        if self.is_reduced
            && let Some(winner) = self.winners.read(reduced(key).as_bytes())
        {
            return Some(winner);
        }
        self.winners.read(key.as_bytes())
    }

    pub fn set_winner(&self, key: &str, winner: &str) -> std::io::Result<()> {
        let key = if self.is_reduced { &reduced(key) } else { key };
        self.winners.write(key.as_bytes(), winner)
    }
}

fn reduced(key: &str) -> String {
    format!("{key} reduced")
}

pub(crate) struct Section {
    store: Option<Store>,
    owner: String,
}

impl Section {
    pub fn read(&self, key: &[u8]) -> Option<String> {
        String::from_utf8(self.store.as_ref()?.get(&self.full_key(key))?).ok()
    }

    pub fn write(&self, key: &[u8], text: &str) -> std::io::Result<()> {
        let store = self.store.as_ref().ok_or_else(|| std::io::Error::other("there is no home"))?;
        store.put(&self.full_key(key), text.as_bytes())
    }

    fn full_key(&self, key: &[u8]) -> Vec<u8> {
        [self.owner.as_bytes(), key].concat()
    }
}
