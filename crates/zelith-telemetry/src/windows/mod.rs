//! The Windows baseline: adapters and GPU performance counters from WMI.
//!
//! Only `system` talks to Windows. The rest turns its rows into devices, on any platform.

#[cfg(windows)]
mod system;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

#[cfg(windows)]
pub(crate) use self::system::Windows;
use crate::counter::{Counter, Fall};
use crate::load::{Load, busiest};
use crate::reading::Outcome;
use crate::{
    Device, Engine, EngineClass, Kind, Missing, PciAddress, Process, Reading, Source, product,
};

/// A row of `Win32_PnPSignedDriver`. `Win32_VideoController` has no location, and its 32-bit
/// `AdapterRAM` is wrong for any card.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AdapterRow {
    #[serde(rename = "DeviceID")]
    device_id: Option<String>,
    device_name: Option<String>,
    driver_version: Option<String>,
    location: Option<String>,
}

impl AdapterRow {
    /// The PCI id in `PCI\VEN_8086&DEV_E20B&...`.
    fn product_id(&self) -> Option<u16> {
        u16::from_str_radix(self.device_id.as_ref()?.split_once("&DEV_")?.1.get(..4)?, 16).ok()
    }
}

/// One process's time on one engine. Both numbers count 100 ns.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EngineRow {
    name: String,
    running_time: u64,
    #[serde(rename = "Timestamp_Sys100NS")]
    timestamp: u64,
}

/// The memory of one adapter, or of one process on it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MemoryRow {
    name: String,
    dedicated_usage: u64,
    shared_usage: u64,
}

/// A row of `Win32_Process`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ProcessRow {
    process_id: u32,
    name: String,
    command_line: Option<String>,
}

/// Everything that one sample asks of Windows.
struct Rows {
    adapters: Vec<AdapterRow>,
    engines: Outcome<Vec<EngineRow>>,
    adapter_memory: Outcome<Vec<MemoryRow>>,
    process_memory: Outcome<Vec<MemoryRow>>,
    processes: Vec<ProcessRow>,
}

/// What a counter's name says, as in `pid_7_luid_0x00000000_0x0000C6F6_phys_0_eng_2_engtype_Copy`.
struct Instance {
    pid: Option<u32>,
    luid: u64,
    engine: Option<EngineId>,
}

/// The engine's type, such as `videodecode`, then the physical adapter's and the engine's numbers.
type EngineId = (String, u32, u32);

impl Instance {
    fn parse(name: &str) -> Option<Self> {
        let after = |key| name.split_once(key).map(|(_, rest)| rest);
        let number = |key| after(key)?.split('_').next()?.parse().ok();
        let mut halves = after("luid_")?.split('_');
        let mut half = || u32::from_str_radix(halves.next()?.strip_prefix("0x")?, 16).ok();
        let luid = u64::from(half()?) << 32 | u64::from(half()?);
        let engine =
            || Some((engine_type(after("_engtype_")?), number("_phys_")?, number("_eng_")?));
        Some(Self { pid: number("pid_"), luid, engine: engine() })
    }
}

/// `Compute_0` and `Compute_1` are of one type.
fn engine_type(name: &str) -> String {
    let name = name.to_ascii_lowercase().replace(' ', "");
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_').to_owned()
}

fn engine_class(name: &str) -> EngineClass {
    let classes = [
        ("3d", EngineClass::Render),
        ("compute", EngineClass::Compute),
        // What newer drivers call the GPU's compute engine. The NPU is another adapter.
        ("neural", EngineClass::Compute),
        ("copy", EngineClass::Copy),
        ("videodecode", EngineClass::MediaDecode),
        ("videoencode", EngineClass::MediaEncode),
        ("videocodec", EngineClass::Media),
        ("videoprocessing", EngineClass::MediaEnhance),
    ];
    classes
        .into_iter()
        .find(|(prefix, _)| name.starts_with(prefix))
        .map_or(EngineClass::Other, |c| c.1)
}

/// The address in `PCI bus 3, device 0, function 0`, whose words are in the user's language.
fn parse_location(text: &str) -> Option<PciAddress> {
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty());
    let numbers: Vec<u32> = numbers.map(str::parse).collect::<Result<_, _>>().ok()?;
    let [bus, device, function] = numbers.try_into().ok()?;
    PciAddress::checked(0, bus, device, function)
}

fn reading<T>(outcome: Outcome<T>) -> Reading<T> {
    Reading::new(outcome, Source::Wmi)
}

/// One process's share of one engine.
struct Share {
    pid: u32,
    engine: EngineId,
    share: Outcome<f64>,
}

/// Adds up each engine's users. A process that is new counts from its second sample.
fn load<'a>(shares: impl Iterator<Item = &'a Share>) -> Outcome<Vec<Engine>> {
    let mut by_engine = BTreeMap::<_, f64>::new();
    let mut unknown = Missing::unsupported("Windows has no engine counters for this");
    for Share { engine, share, .. } in shares {
        match share {
            Ok(share) => *by_engine.entry(engine).or_default() += share,
            Err(why) => unknown = why.clone(),
        }
    }
    let mut by_type = BTreeMap::<_, Load>::new();
    for ((name, ..), share) in by_engine {
        by_type.entry(name).or_default().add_engine(engine_class(name), share);
    }
    // Engines of different types cannot take each other's work, so a class shows its busiest type.
    let mut engines: Vec<Engine> = by_type.values().flat_map(Load::engines).collect();
    engines.sort_by(|a, b| {
        a.class.cmp(&b.class).then(b.utilization_percent.total_cmp(&a.utilization_percent))
    });
    engines.dedup_by_key(|engine| engine.class);
    if engines.is_empty() { Err(unknown) } else { Ok(engines) }
}

/// The previous engine counters, by name.
#[derive(Default)]
struct Counters(HashMap<String, Counter>);

impl Counters {
    /// The Intel adapters in `rows`. `locate` gives the address of the adapter with a LUID.
    fn devices(&mut self, rows: &Rows, locate: impl Fn(u64) -> Option<PciAddress>) -> Vec<Device> {
        let mut previous = std::mem::take(&mut self.0);
        let is_intel = |row: &&AdapterRow| {
            row.device_id
                .as_ref()
                .is_some_and(|id| id.to_ascii_uppercase().starts_with(r"PCI\VEN_8086"))
        };
        let devices = rows.adapters.iter().filter(is_intel).filter_map(|adapter| {
            let pci = parse_location(adapter.location.as_deref()?)?;
            let own = |name: &str| {
                Instance::parse(name).filter(|instance| locate(instance.luid) == Some(pci))
            };
            let shares = rows.engines.as_ref().map_err(Missing::clone).map(|engines| {
                let shares = engines.iter().filter_map(|row| {
                    let instance = own(&row.name)?;
                    let counter = self
                        .0
                        .entry(row.name.clone())
                        .or_insert(previous.remove(&row.name).unwrap_or_default());
                    let step = counter.advance(row.running_time, row.timestamp, Fall::Reset);
                    Some(Share {
                        pid: instance.pid?,
                        engine: instance.engine?,
                        share: step.map(|step| step.rate()),
                    })
                });
                shares.collect::<Vec<_>>()
            });
            Some(device(pci, adapter, rows, &shares, own))
        });
        devices.collect()
    }
}

fn device(
    pci: PciAddress,
    adapter: &AdapterRow,
    rows: &Rows,
    shares: &Outcome<Vec<Share>>,
    own: impl Fn(&str) -> Option<Instance>,
) -> Device {
    let engines = |pid: Option<u32>| {
        let shares = shares.as_ref().map_err(Missing::clone);
        reading(
            shares.and_then(|all| load(all.iter().filter(|s| pid.is_none_or(|pid| pid == s.pid)))),
        )
    };
    // Dedicated and shared bytes, by process; `None` is the adapter.
    let usage = |rows: &Outcome<Vec<MemoryRow>>| {
        let mut usage = BTreeMap::<_, (u64, u64)>::new();
        for row in rows.as_ref().map_err(Missing::clone)? {
            if let Some(instance) = own(&row.name) {
                let (dedicated, shared) = usage.entry(instance.pid).or_default();
                *dedicated = dedicated.saturating_add(row.dedicated_usage);
                *shared = shared.saturating_add(row.shared_usage);
            }
        }
        let none = || Missing::unsupported("Windows has no memory counters for this adapter");
        if usage.is_empty() { Err(none()) } else { Ok(usage) }
    };
    let kind = product::kind(adapter.product_id(), pci);
    let integrated = kind == Some(Kind::Integrated);
    let unknown_kind =
        || Missing::unsupported("Windows does not say whether this GPU has its own memory");
    let vram = |bytes| if integrated { Err(Missing::shared_memory()) } else { bytes };
    let adapter_bytes = |part: fn(&(u64, u64)) -> u64| {
        let sum = |all: BTreeMap<_, _>| all.values().map(part).fold(0, u64::saturating_add);
        usage(&rows.adapter_memory).map(sum)
    };
    let process = |(pid, (dedicated, shared)): (Option<u32>, (u64, u64))| {
        let row = rows.processes.iter().find(|row| Some(row.process_id) == pid);
        let row = row.ok_or_else(|| Missing::unsupported("Windows no longer lists the process"));
        let hidden = || Missing::unsupported("Windows does not give its command line");
        let engines = engines(pid);
        Some(Process {
            pid: pid?,
            name: reading(row.clone().map(|row| row.name.clone())),
            command: reading(row.and_then(|row| row.command_line.clone().ok_or_else(hidden))),
            vram_bytes: reading(vram(Ok(dedicated))),
            host_bytes: reading(Ok(shared)),
            utilization_percent: busiest(&engines),
            engines,
            ..Process::default()
        })
    };
    let version = adapter.driver_version.clone();
    let engines = engines(None);
    Device {
        pci,
        kind: reading(kind.ok_or_else(unknown_kind)),
        name: adapter.device_name.clone().unwrap_or_else(|| crate::snapshot::UNNAMED.into()),
        driver_version: reading(
            version.ok_or_else(|| Missing::unsupported("Windows gives no version")),
        ),
        utilization_percent: busiest(&engines),
        engines,
        memory_used_bytes: reading(vram(adapter_bytes(|bytes| bytes.0))),
        system_memory_used_bytes: if integrated {
            reading(adapter_bytes(|bytes| bytes.0.saturating_add(bytes.1)))
        } else {
            Reading::default()
        },
        processes: reading(
            usage(&rows.process_memory).map(|all| all.into_iter().filter_map(process).collect()),
        ),
        ..Device::default()
    }
}
