//! The state of a card's own memory.

use zelith_sys::*;

use super::calls::get;
use super::card::{Card, parts};
use super::{History, reading};
use crate::reading::{Outcome, sum_of};
use crate::{Device, Kind, Missing};

/// One memory module's figures.
struct Module {
    tile: u32,
    total: Outcome<u64>,
    used: Outcome<u64>,
    health: Outcome<zes_mem_health_t>,
    /// Bytes per second: read, written and possible.
    traffic: [Outcome<f64>; 3],
}

impl Module {
    fn read(card: &Card, history: &mut History, handle: zes_mem_handle_t, tile: u32) -> Self {
        let state: Outcome<zes_mem_state_t> = get!(card.api, zesMemoryGetState(handle));
        let sized = state.clone().and_then(|state| match state.size {
            0 => Err(Missing::invalid("Sysman gives the memory a size of 0")),
            _ => Ok(state),
        });
        let used = sized.clone().and_then(|state| match state.size.checked_sub(state.free) {
            Some(0) => Err(Missing::hidden_memory_use()),
            used => used
                .ok_or_else(|| Missing::invalid("Sysman reports more free memory than there is")),
        });
        let counters: Outcome<zes_mem_bandwidth_t> = get!(card.api, zesMemoryGetBandwidth(handle));
        let mut rate = |name, count: fn(&zes_mem_bandwidth_t) -> u64| {
            let counters = counters.clone()?;
            let rate = 1e6
                * history.rate((name, handle.0.addr()), count(&counters), counters.timestamp)?;
            if counters.maxBandwidth > 0 && rate > 1.5 * counters.maxBandwidth as f64 {
                return Err(Missing::invalid("the memory's traffic counter jumped"));
            }
            Ok(rate)
        };
        let (read, written) =
            (rate("read", |c| c.readCounter), rate("written", |c| c.writeCounter));
        let possible = counters.and_then(|counters| match counters.maxBandwidth {
            0 => Err(Missing::unsupported("Sysman does not know the memory's bandwidth")),
            bytes => Ok(bytes as f64),
        });
        let (total, health) = (sized.map(|state| state.size), state.map(|state| state.health));
        Self { tile, total, used, health, traffic: [read, written, possible] }
    }
}

fn modules(card: &Card, history: &mut History) -> Outcome<Vec<Module>> {
    let all = parts!(
        card,
        zesDeviceEnumMemoryModules,
        zesMemoryGetProperties: zes_mem_properties_t,
        |p| p.location
    )?;
    let own = all.iter().filter(|part| part.about == ZES_MEM_LOC_DEVICE);
    let modules: Vec<_> =
        own.map(|part| Module::read(card, history, part.handle, part.tile.unwrap_or(0))).collect();
    if modules.is_empty() {
        return Err(Missing::unsupported("Sysman lists no memory on the card"));
    }
    Ok(modules)
}

pub(super) fn read(card: &Card, history: &mut History, device: &mut Device) {
    let modules = match device.kind.get() {
        Some(Kind::Integrated) => Err(Missing::shared_memory()),
        _ => modules(card, history),
    };
    let modules = || modules.as_ref().map_err(Missing::clone);
    let bytes = |tile: Option<u32>, part: fn(&Module) -> &Outcome<u64>| {
        reading(modules().and_then(|modules| {
            let chosen = modules.iter().filter(|m| tile.is_none_or(|tile| tile == m.tile));
            sum_of(chosen.map(|module| part(module).clone()))
        }))
    };
    device.memory_total_bytes = bytes(None, |module| &module.total);
    device.memory_used_bytes = bytes(None, |module| &module.used);
    for module in modules().into_iter().flatten() {
        let tile = device.tile_mut(module.tile);
        tile.memory_total_bytes = bytes(Some(tile.id), |module| &module.total);
        tile.memory_used_bytes = bytes(Some(tile.id), |module| &module.used);
    }
    [
        device.memory_read_bytes_per_s,
        device.memory_write_bytes_per_s,
        device.memory_max_bytes_per_s,
    ] = [0, 1, 2].map(|which| {
        reading(modules().and_then(|all| all.iter().map(|m| m.traffic[which].clone()).sum()))
    });
    device.memory_health = reading(modules().and_then(|modules| worst_health(modules)));
}

fn worst_health(modules: &[Module]) -> Outcome<String> {
    let states: Vec<_> =
        modules.iter().map(|module| module.health.clone()).collect::<Outcome<_>>()?;
    let word = match states.into_iter().max() {
        Some(ZES_MEM_HEALTH_OK) => "ok",
        Some(ZES_MEM_HEALTH_DEGRADED) => "degraded",
        Some(ZES_MEM_HEALTH_CRITICAL) => "critical",
        Some(ZES_MEM_HEALTH_REPLACE) => "replace",
        _ => return Err(Missing::unsupported("Sysman does not know the memory's health")),
    };
    Ok(word.to_owned())
}
