//! Engine load, the same whichever source counted it.

use std::collections::BTreeMap;

use crate::{Engine, EngineClass, Reading};

/// Busy time being added up by class.
#[derive(Clone, Debug, Default)]
pub(crate) struct Load(BTreeMap<EngineClass, (u32, f64)>);

impl Load {
    /// Adds one more engine, busy for `share` of the time.
    pub(crate) fn add_engine(&mut self, class: EngineClass, share: f64) {
        let (count, busy) = self.0.entry(class).or_default();
        *count += 1;
        *busy += share.min(1.0);
    }

    /// Adds one more user of a class that has `capacity` engines.
    #[cfg(unix)]
    pub(crate) fn add_user(&mut self, class: EngineClass, capacity: u32, engines_busy: f64) {
        let (count, busy) = self.0.entry(class).or_default();
        *count = capacity.max(*count);
        *busy += engines_busy;
    }

    pub(crate) fn engines(&self) -> Vec<Engine> {
        let engine = |(&class, &(count, busy)): (_, &(u32, f64))| {
            // A counter and its clock are not read in the same instant.
            let engines_busy = busy.min(count.into());
            let utilization_percent = 100.0 * engines_busy / f64::from(count);
            Engine { class, count, engines_busy, utilization_percent }
        };
        self.0.iter().map(engine).collect()
    }
}

/// The headline figure: the load of the busiest class. A mean would halve a saturated GPU.
pub(crate) fn busiest(engines: &Reading<Vec<Engine>>) -> Reading<f64> {
    engines.map(|engines| engines.iter().map(|e| e.utilization_percent).fold(0.0, f64::max))
}

/// Sets the load of `device` and its tiles from whole-engine counters: tile, class and busy share.
#[cfg(any(unix, feature = "sysman"))]
pub(crate) fn set_from_engines(
    device: &mut crate::Device,
    shares: &[(u32, EngineClass, crate::reading::Outcome<f64>)],
    source: crate::Source,
) {
    // An engine that could not be read might be the busy one, so it leaves its total unknown.
    let total = |only: Option<u32>| {
        let mut load = Load::default();
        for (_, class, share) in shares.iter().filter(|s| only.is_none_or(|tile| tile == s.0)) {
            load.add_engine(*class, share.clone()?);
        }
        Ok(load.engines())
    };
    device.engines = Reading::new(total(None), source);
    device.utilization_percent = busiest(&device.engines);
    for id in std::collections::BTreeSet::from_iter(shares.iter().map(|share| share.0)) {
        let tile = device.tile_mut(id);
        tile.engines = Reading::new(total(Some(id)), source);
        tile.utilization_percent = busiest(&tile.engines);
    }
}
