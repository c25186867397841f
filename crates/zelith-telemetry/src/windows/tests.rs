use super::*;
use crate::Cause;

const ARC: &str = "luid_0x00000000_0x0000C6F6_phys_0";
const IGPU: &str = "luid_0x00000001_0x0000AAAA_phys_0";
const OTHER_VENDOR: &str = "luid_0x00000000_0x0000BBBB_phys_0";

fn locate(luid: u64) -> Option<PciAddress> {
    let address = match luid {
        0xc6f6 => "0c:00.0",
        0x1_0000_aaaa => "00:02.0",
        _ => "01:00.0",
    };
    address.parse().ok()
}

/// A machine after `seconds`, on which process 7 keeps one of two compute engines busy.
fn rows(seconds: u64) -> Rows {
    let adapter = |vendor: &str, name: &str, location: &str| AdapterRow {
        device_id: Some(format!(r"PCI\VEN_{vendor}&DEV_FFFE&SUBSYS_00000000\6&1")),
        device_name: Some(name.into()),
        driver_version: Some("32.0.101.6790".into()),
        location: Some(location.into()),
    };
    let engine = |pid: u32, luid: &str, engine: &str, percent: u64| EngineRow {
        name: format!("pid_{pid}_{luid}_eng_{engine}"),
        running_time: seconds * percent * 100_000,
        timestamp: 133_000_000_000_000_000 + seconds * 10_000_000,
    };
    let memory = |name: String, dedicated_usage, shared_usage| MemoryRow {
        name,
        dedicated_usage,
        shared_usage,
    };
    Rows {
        adapters: vec![
            adapter("10DE", "Another vendor's", "PCI bus 1, device 0, function 0"),
            adapter("8086", "Intel(R) Arc(TM) B580", "PCI-Bus 12, Gerät 0, Funktion 0"),
            adapter("8086", "Intel(R) Arc(TM) B390", "PCI bus 0, device 2, function 0"),
        ],
        engines: Ok(vec![
            engine(7, ARC, "0_engtype_3D", 10),
            engine(8, ARC, "0_engtype_3D", 20),
            engine(7, ARC, "4_engtype_Compute_0", 100),
            engine(7, ARC, "5_engtype_Compute_1", 0),
            engine(7, IGPU, "1_engtype_Video Decode", 5),
            engine(7, OTHER_VENDOR, "0_engtype_3D", 90),
        ]),
        adapter_memory: Ok(vec![
            memory(ARC.into(), 6 << 30, 0),
            memory(IGPU.into(), 128 << 20, 1 << 30),
        ]),
        process_memory: Ok(vec![memory(format!("pid_7_{ARC}"), 5 << 30, 1 << 20)]),
        processes: vec![ProcessRow {
            process_id: 7,
            name: "game.exe".into(),
            command_line: Some("game.exe -fast".into()),
        }],
    }
}

fn second_sample() -> Vec<Device> {
    let mut counters = Counters::default();
    let first = counters.devices(&rows(1), locate);
    assert_eq!(first[0].utilization_percent.missing().map(Missing::cause), Some(Cause::Pending));
    counters.devices(&rows(2), locate)
}

#[test]
fn counters_reach_the_adapter_at_their_pci_location() {
    let [arc, igpu] = second_sample().try_into().unwrap();
    assert_eq!(
        (arc.pci.to_string(), igpu.pci.to_string()),
        ("0000:0c:00.0".into(), "0000:00:02.0".into())
    );
    let load = |device: &Device| -> Vec<_> {
        device
            .engines
            .value()
            .unwrap()
            .iter()
            .map(|e| (e.class, e.count, e.utilization_percent.round()))
            .collect()
    };
    assert_eq!(load(&arc), [(EngineClass::Render, 1, 30.0), (EngineClass::Compute, 2, 50.0)]);
    assert_eq!(load(&igpu), [(EngineClass::MediaDecode, 1, 5.0)]);
    assert_eq!((arc.memory_used_bytes.get(), igpu.memory_used_bytes.get()), (Some(6 << 30), None));
    assert_eq!(igpu.system_memory_used_bytes.get(), Some((1 << 30) + (128 << 20)));
    let game = &arc.processes.value().unwrap()[0];
    assert_eq!(game.name.value().unwrap(), "game.exe");
    assert_eq!((game.vram_bytes.get(), game.host_bytes.get()), (Some(5 << 30), Some(1 << 20)));
    assert_eq!(game.command.value().unwrap(), "game.exe -fast");
    assert_eq!(game.utilization_percent.get(), Some(50.0));
}

#[test]
fn the_neural_engine_is_compute_and_unlike_engines_are_not_averaged() {
    let shares =
        [("Neural", 1.0), ("Compute_0", 0.0), ("GSC", 0.5), ("", 0.0), ("Security_1", 0.0)];
    let shares: Vec<Share> = (0..)
        .zip(shares)
        .map(|(number, (name, share))| {
            let instance = Instance::parse(&format!("pid_7_{ARC}_eng_{number}_engtype_{name}"));
            Share { pid: 7, engine: instance.unwrap().engine.unwrap(), share: Ok(share) }
        })
        .collect();
    let engines = load(shares.iter()).unwrap();
    let loads: Vec<_> = engines.iter().map(|e| (e.class, e.utilization_percent)).collect();
    assert_eq!(loads, [(EngineClass::Compute, 100.0), (EngineClass::Other, 50.0)]);
}

#[test]
fn a_discrete_card_at_the_address_of_processor_graphics_keeps_its_memory() {
    let mut rows = rows(1);
    rows.adapters[2].device_id = Some(r"PCI\VEN_8086&DEV_E20B&SUBSYS_00000000\6&1".into());
    let devices = Counters::default().devices(&rows, locate);
    assert_eq!(devices[1].memory_used_bytes.get(), Some(128 << 20));
}

#[test]
fn a_failed_query_costs_only_its_values_and_its_counters_are_dropped() {
    let mut counters = Counters::default();
    counters.devices(&rows(1), locate);
    let failed = Missing::new(Cause::Failed, "WMI gave an error");
    let devices = counters.devices(&Rows { engines: Err(failed.clone()), ..rows(2) }, locate);
    assert_eq!(devices[0].utilization_percent.missing(), Some(&failed));
    assert_eq!(devices[0].memory_used_bytes.get(), Some(6 << 30));
    assert!(counters.0.is_empty());
}

#[test]
fn a_location_needs_exactly_three_numbers_in_range() {
    for text in ["", "Port_#0001.Hub_#0002", "PCI bus 300, device 0, function 0", "1 2 3 4"] {
        assert_eq!(parse_location(text), None, "{text}");
    }
}

#[cfg(feature = "sysman")]
mod pairing {
    use super::*;
    use crate::Kind;
    use crate::merge::{Pairing, merge};

    fn sysman<T>(value: T) -> Reading<T> {
        Reading::new(Ok(value), Source::Sysman)
    }

    fn pair(cards: &[&str]) -> Vec<Option<usize>> {
        let cards: Vec<PciAddress> = cards.iter().map(|card| card.parse().unwrap()).collect();
        cards.iter().map(|&card| Pairing::Location.find(&second_sample(), &cards, card)).collect()
    }

    #[test]
    fn cards_pair_by_location_whatever_their_order_and_segment() {
        assert_eq!(
            pair(&["0000:00:02.0", "0000:09:00.0", "0001:0c:00.0"]),
            [Some(1), None, Some(0)]
        );
    }

    #[test]
    fn cards_that_differ_only_in_segment_are_not_guessed_at() {
        assert_eq!(pair(&["0000:0c:00.0", "0001:0c:00.0"]), [None, None]);
    }

    #[test]
    fn sysman_supplies_what_wmi_lacks_and_an_unsupported_process_list_erases_nothing() {
        let mut arc = second_sample().remove(0);
        let extra = Device {
            pci: arc.pci,
            power_w: sysman(150.0),
            memory_total_bytes: sysman(12 << 30),
            memory_used_bytes: sysman(1),
            processes: Reading::Missing(Missing::unsupported("not on Windows")),
            ..Device::default()
        };
        merge(&mut arc, extra);
        assert_eq!((arc.power_w, arc.memory_total_bytes), (sysman(150.0), sysman(12 << 30)));
        assert_eq!(arc.memory_used_bytes, reading(Ok(6 << 30)));
        assert_eq!(arc.processes.value().map(Vec::len), Some(1));
    }

    #[test]
    fn an_unknown_product_takes_its_kind_from_the_driver_and_gets_no_invented_vram() {
        // The second has the address of processor graphics.
        for (mut device, kind) in second_sample().into_iter().zip([None, Some(Kind::Integrated)]) {
            assert_eq!((device.kind.get(), device.memory_total_bytes.get()), (kind, None));
            merge(&mut device, Device { kind: sysman(Kind::Integrated), ..Device::default() });
            assert_eq!(device.kind, sysman(Kind::Integrated));
            assert_eq!(
                (device.memory_used_bytes.get(), device.memory_total_bytes.get()),
                (None, None)
            );
            assert!(device.utilization_percent.get() > Some(0.0));
        }
    }
}
