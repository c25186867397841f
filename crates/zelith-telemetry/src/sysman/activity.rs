//! A card's load, and the processes that make it.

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
