//! Engines, memory and error counters. A card's second tile is half as busy as its first.

use std::sync::Arc;

use zelith_sys::*;

use super::{Part, Parts, script};
use crate::abi::{Status, demand};

/// A group, and the percentage of the time that it is busy.
type Engine = Part<(zes_engine_group_t, u64)>;
type Memory = Part<zes_mem_loc_t>;
type ErrorSet = Part<zes_ras_error_type_t>;

handle!(zes_engine_handle_t => Engine);
handle!(zes_mem_handle_t => Memory);
handle!(zes_ras_handle_t => ErrorSet);

const SINGLE_ENGINES: [(zes_engine_group_t, u64); 6] = [
    (ZES_ENGINE_GROUP_RENDER_SINGLE, 10),
    (ZES_ENGINE_GROUP_COMPUTE_SINGLE, 100),
    (ZES_ENGINE_GROUP_COMPUTE_SINGLE, 60),
    (ZES_ENGINE_GROUP_COPY_SINGLE, 20),
    // One video engine, which the driver lists under both names.
    (ZES_ENGINE_GROUP_MEDIA_DECODE_SINGLE, 40),
    (ZES_ENGINE_GROUP_MEDIA_ENCODE_SINGLE, 40),
];

/// The means of the engines above.
const AGGREGATES: [(zes_engine_group_t, u64); 5] = [
    (ZES_ENGINE_GROUP_ALL, 45),
    (ZES_ENGINE_GROUP_RENDER_ALL, 10),
    (ZES_ENGINE_GROUP_COMPUTE_ALL, 80),
    (ZES_ENGINE_GROUP_COPY_ALL, 20),
    (ZES_ENGINE_GROUP_MEDIA_ALL, 40),
];

pub struct Handles {
    pub engines: Vec<zes_engine_handle_t>,
    pub memories: Vec<zes_mem_handle_t>,
    pub error_sets: Vec<zes_ras_handle_t>,
}

impl Handles {
    pub fn new(parts: &Parts) -> Self {
        let singles = if script::is_set("aggregates-only") { &[][..] } else { &SINGLE_ENGINES };
        let errors = || vec![ZES_RAS_ERROR_TYPE_CORRECTABLE, ZES_RAS_ERROR_TYPE_UNCORRECTABLE];
        Self {
            engines: parts.on_tiles(zes_engine_handle_t, || [&AGGREGATES, singles].concat()),
            memories: parts
                .if_discrete(parts.on_tiles(zes_mem_handle_t, || vec![ZES_MEM_LOC_DEVICE])),
            error_sets: parts.if_discrete(parts.on_tiles(zes_ras_handle_t, errors)),
        }
    }
}

fn engine_properties(engine: Arc<Engine>, properties: &mut zes_engine_properties_t) -> Status {
    properties.r#type = engine.kind.0;
    (properties.onSubdevice, properties.subdeviceId) = engine.place();
    Ok(())
}

fn engine_activity(engine: Arc<Engine>, stats: &mut zes_engine_stats_t) -> Status {
    let read = engine.read()?;
    stats.activeTime = read.counter("engine", engine.for_tile(engine.kind.1 * 10_000));
    stats.timestamp = read.micros("engine");
    Ok(())
}

fn memory_properties(memory: Arc<Memory>, properties: &mut zes_mem_properties_t) -> Status {
    properties.location = memory.kind;
    (properties.onSubdevice, properties.subdeviceId) = memory.place();
    Ok(())
}

fn memory_state(memory: Arc<Memory>, state: &mut zes_mem_state_t) -> Status {
    let used = script::constant("used", memory.for_tile(4 << 30));
    state.size = memory.card.profile.memory_bytes;
    (state.free, state.health) = (state.size.wrapping_sub(used), ZES_MEM_HEALTH_OK);
    memory.card.check()
}

fn memory_bandwidth(memory: Arc<Memory>, bandwidth: &mut zes_mem_bandwidth_t) -> Status {
    let read = memory.read()?;
    *bandwidth = zes_mem_bandwidth_t {
        readCounter: read.counter("traffic", memory.for_tile(160_000_000_000)),
        writeCounter: read.counter("traffic", memory.for_tile(40_000_000_000)),
        maxBandwidth: 400_000_000_000,
        timestamp: read.micros("traffic"),
    };
    Ok(())
}

fn error_properties(set: Arc<ErrorSet>, properties: &mut zes_ras_properties_t) -> Status {
    properties.r#type = set.kind;
    (properties.onSubdevice, properties.subdeviceId) = set.place();
    Ok(())
}

fn error_state(set: Arc<ErrorSet>, clear: ze_bool_t, state: &mut zes_ras_state_t) -> Status {
    demand(
        clear == 0,
        "validation error: clearing the counters takes them from every other reader",
    )?;
    let count = set.read()?.gauge("errors", 2);
    state.category.fill(0);
    if set.kind == ZES_RAS_ERROR_TYPE_CORRECTABLE {
        state.category[ZES_RAS_ERROR_CAT_CACHE_ERRORS.0 as usize] = count;
    } else {
        state.category[ZES_RAS_ERROR_CAT_RESET.0 as usize] = script::constant("resets", 0);
    }
    Ok(())
}

table! {
    zesGetEngineProcAddrTable: zes_engine_dditable_t {
        pfnGetProperties: zesEngineGetProperties = engine_properties,
        pfnGetActivity: zesEngineGetActivity = engine_activity,
    }
}

table! {
    zesGetMemoryProcAddrTable: zes_memory_dditable_t {
        pfnGetProperties: zesMemoryGetProperties = memory_properties,
        pfnGetState: zesMemoryGetState = memory_state,
        pfnGetBandwidth: zesMemoryGetBandwidth = memory_bandwidth,
    }
}

table! {
    zesGetRasProcAddrTable: zes_ras_dditable_t {
        pfnGetProperties: zesRasGetProperties = error_properties,
        pfnGetState: zesRasGetState = error_state,
    }
}
