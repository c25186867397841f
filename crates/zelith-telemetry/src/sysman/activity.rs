//! What a card is doing: engines, memory and processes.

use zelith_sys::*;

use super::calls::{get, list};
use super::card::{Card, parts};
use super::{History, Lists, reading};
use crate::load::set_from_engines;
use crate::reading::Outcome;
use crate::{Device, EngineClass, Kind, Missing, Process, Reading, Source};

pub(super) fn read(card: &Card, lists: Lists, history: &mut History, device: &mut Device) {
    match lists.engines.then(|| engine_shares(card, history)) {
        Some(Ok(shares)) => set_from_engines(device, &shares, Source::Sysman),
        Some(Err(why)) => {
            device.engines = Reading::Missing(why.clone());
            device.utilization_percent = Reading::Missing(why);
        }
        None => {}
    }
    read_memory(card, history, device);
    if lists.processes {
        let integrated = device.kind.get() == Some(Kind::Integrated);
        device.processes = reading(processes(card, integrated));
    }
}

/// The class of a group, and whether the group is one engine or the mean of several.
fn classify(group: zes_engine_group_t) -> Option<(EngineClass, bool)> {
    Some(match group {
        ZES_ENGINE_GROUP_RENDER_SINGLE => (EngineClass::Render, true),
        ZES_ENGINE_GROUP_COMPUTE_SINGLE => (EngineClass::Compute, true),
        ZES_ENGINE_GROUP_COPY_SINGLE => (EngineClass::Copy, true),
        // Linux has one kind of video engine, and Sysman lists each under both names.
        ZES_ENGINE_GROUP_MEDIA_DECODE_SINGLE if cfg!(unix) => (EngineClass::Media, true),
        ZES_ENGINE_GROUP_MEDIA_ENCODE_SINGLE if cfg!(unix) => return None,
        ZES_ENGINE_GROUP_MEDIA_DECODE_SINGLE => (EngineClass::MediaDecode, true),
        ZES_ENGINE_GROUP_MEDIA_ENCODE_SINGLE => (EngineClass::MediaEncode, true),
        ZES_ENGINE_GROUP_MEDIA_CODEC_SINGLE => (EngineClass::Media, true),
        ZES_ENGINE_GROUP_MEDIA_ENHANCEMENT_SINGLE => (EngineClass::MediaEnhance, true),
        ZES_ENGINE_GROUP_RENDER_ALL => (EngineClass::Render, false),
        ZES_ENGINE_GROUP_COMPUTE_ALL => (EngineClass::Compute, false),
        ZES_ENGINE_GROUP_COPY_ALL => (EngineClass::Copy, false),
        ZES_ENGINE_GROUP_MEDIA_ALL => (EngineClass::Media, false),
        // The others span several classes.
        _ => return None,
    })
}

/// The class whose aggregate group covers engines of `class`.
fn aggregate_of(class: EngineClass) -> EngineClass {
    match class {
        EngineClass::MediaDecode | EngineClass::MediaEncode | EngineClass::MediaEnhance => {
            EngineClass::Media
        }
        other => other,
    }
}

fn engine_shares(
    card: &Card,
    history: &mut History,
) -> Outcome<Vec<(u32, EngineClass, Outcome<f64>)>> {
    let groups = parts!(
        card,
        zesDeviceEnumEngineGroups,
        zesEngineGetProperties: zes_engine_properties_t,
        |p| classify(p.r#type)
    )?;
    let mut shares = Vec::new();
    for group in &groups {
        let Some((class, single)) = group.about else { continue };
        // An aggregate stands in only where the driver lists nothing finer.
        let has_finer = groups.iter().any(|other| {
            other.about.is_some_and(|(other_class, other_single)| {
                aggregate_of(other_class) == class
                    && (other_single || (group.tile.is_none() && other.tile.is_some()))
            })
        });
        if single || !has_finer {
            let share = get!(card.api, zesEngineGetActivity(group.handle)).and_then(
                |stats: zes_engine_stats_t| {
                    history.rate(
                        ("engine", group.handle.0.addr()),
                        stats.activeTime,
                        stats.timestamp,
                    )
                },
            );
            shares.push((group.tile.unwrap_or(0), class, share));
        }
    }
    if shares.is_empty() {
        return Err(
            Missing::unsupported("Sysman lists no engines").with_fix("on Linux, run as root")
        );
    }
    Ok(shares)
}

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

fn read_memory(card: &Card, history: &mut History, device: &mut Device) {
    let modules = match device.kind.get() {
        Some(Kind::Integrated) => Err(Missing::shared_memory()),
        _ => modules(card, history),
    };
    let modules = || modules.as_ref().map_err(Missing::clone);
    let bytes = |tile: Option<u32>, part: fn(&Module) -> &Outcome<u64>| {
        reading(modules().and_then(|modules| {
            let mut chosen = modules.iter().filter(|m| tile.is_none_or(|tile| tile == m.tile));
            chosen.try_fold(0_u64, |sum, module| Ok(sum.saturating_add(part(module).clone()?)))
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

fn processes(card: &Card, integrated: bool) -> Outcome<Vec<Process>> {
    let mut states = list!(card.api, zesDeviceProcessesGetState(card.handle))?;
    states.sort_by_key(|state| state.processId);
    let process = |state: &zes_process_state_t| Process {
        pid: state.processId,
        vram_bytes: reading(if integrated {
            Err(Missing::shared_memory())
        } else {
            Ok(state.memSize)
        }),
        ..Process::default()
    };
    Ok(states.iter().map(process).collect())
}
