//! Sysman through Intel's loader, on the bridge's scripted devices.

use zelith_rigs::{FakeLinux, Rig, bridge_log};
use zelith_telemetry::{Cause, Device, Kind, Options, Reading, Source, State};

use crate::{PCI, Watch, cause, classes, process};

pub const DENIED: &str = "fail:0x70010000";
pub const UNSUPPORTED: &str = "fail:0x78000003";

pub fn scripted(devices: &str, script: &str, faults: &str) -> Rig {
    Rig::bridge(devices).env("ZELITH_BRIDGE_SYSMAN", script).env("ZELITH_BRIDGE_FAULTS", faults)
}

/// How many calls so far have names that start with `prefix`.
pub fn calls(prefix: &str) -> usize {
    bridge_log().lines().filter(|line| line.starts_with(prefix)).count()
}

fn watch(tree: &FakeLinux) -> Watch {
    Watch::with(tree, Options::default().sysman(true))
}

/// The first card at each of `N` samples, with only Sysman to go by.
fn samples<const N: usize>() -> [Device; N] {
    let tree = FakeLinux::default();
    let mut watch = watch(&tree);
    std::array::from_fn(|_| watch.next())
}

fn sysman<T>(value: T) -> Reading<T> {
    Reading::Known { value, source: Source::Sysman }
}

#[test]
fn every_kind_of_figure_is_read_and_rates_wait_for_a_second_sample() {
    Rig::bridge("bmg").run(|| {
        let [first, card] = samples();
        for rate in [
            &first.utilization_percent,
            &first.power_w,
            &first.memory_read_bytes_per_s,
            &first.pcie_rx_bytes_per_s,
        ] {
            assert_eq!(cause(rate), Cause::Pending);
        }
        let engines =
            [("render", 1, 10.0), ("compute", 2, 80.0), ("copy", 1, 20.0), ("media", 1, 40.0)];
        assert_eq!(
            (classes(&card.engines), &card.utilization_percent),
            (engines.to_vec(), &sysman(80.0))
        );
        assert_eq!(
            [&card.power_w, &card.power_limit_w, &card.power_default_limit_w].map(Reading::get),
            [150.0, 190.0, 190.0].map(Some)
        );
        assert_eq!(
            [&card.temperature_c, &card.frequency_mhz, &card.fan_rpm].map(Reading::get),
            [70.0, 1200.0, 1500.0].map(Some)
        );
        assert_eq!(
            (card.fans[1].rpm.get(), card.voltage_v.get(), card.ecc_enabled.get()),
            (None, None, None)
        );
        assert_eq!(card.throttle_reasons, sysman(vec!["pl1".into()]));
        assert_eq!(
            (card.memory_used_bytes.get(), card.memory_health.value().unwrap().as_str()),
            (Some(4 << 30), "ok")
        );
        let traffic = [
            &card.memory_read_bytes_per_s,
            &card.memory_write_bytes_per_s,
            &card.pcie_rx_bytes_per_s,
            &card.pcie_tx_bytes_per_s,
        ];
        assert_eq!(traffic.map(Reading::get), [160e9, 40e9, 2e9, 0.5e9].map(Some));
        assert_eq!(
            (card.pcie_generation.get(), card.pcie_width.get(), card.pcie_replays.get()),
            (Some(4), Some(8), Some(3))
        );
        let errors: Vec<_> =
            card.errors.value().unwrap().iter().filter(|error| error.count > 0).collect();
        assert_eq!(
            (errors.len(), errors[0].correctable, &*errors[0].category, errors[0].count),
            (1, true, "cache", 2)
        );
        assert_eq!(process(&card, 4100).vram_bytes, sysman(2 << 30));
        assert!(card.tiles.is_empty());
    });
}

#[test]
fn aggregate_groups_stand_in_only_when_there_are_no_single_engines() {
    scripted("bmg", "aggregates-only", "").run(|| {
        let [_, card] = samples();
        assert_eq!(
            classes(&card.engines),
            [("render", 1, 10.0), ("compute", 1, 80.0), ("copy", 1, 20.0), ("media", 1, 40.0)]
        );
    });
}

#[test]
fn tiles_are_told_apart_and_the_cards_power_counts_once() {
    Rig::bridge("pvc").run(|| {
        let [_, card] = samples();
        let tiles: Vec<_> = card
            .tiles
            .iter()
            .map(|t| {
                [&t.utilization_percent, &t.power_w, &t.temperature_c].map(|r| r.get().unwrap())
            })
            .collect();
        assert_eq!(tiles, [[80.0, 80.0, 70.0], [40.0, 40.0, 65.0]]);
        assert_eq!(
            (card.power_w.get(), classes(&card.engines)[1]),
            (Some(150.0), ("compute", 4, 60.0))
        );
        assert_eq!(
            (card.memory_used_bytes.get(), card.tiles[1].memory_used_bytes.get()),
            (Some(6 << 30), Some(2 << 30))
        );
        assert_eq!((card.temperature_c.get(), card.ecc_enabled.get()), (Some(70.0), Some(true)));
    });
}

#[test]
fn a_counter_that_resets_wraps_or_loses_its_clock_costs_one_interval() {
    let energy = "energy=9000000000/9100000000/200000000/300000000/400000000/500000000/600000000";
    let clock = "energy.time=5000000/6000000/7000000/8000000/8000000/3000000/4000000";
    scripted("bmg", &format!("{energy},{clock},engine=4294900000/300000,errors=5/7/1"), "").run(
        || {
            let samples = samples::<7>();
            assert_eq!(
                samples.each_ref().map(|s| s.power_w.get()),
                [None, Some(100.0), None, Some(100.0), None, None, Some(100.0)]
            );
            let totals = samples.each_ref().map(|sample| sample.energy_j.get().unwrap());
            assert_eq!(totals, [9000.0, 9100.0, 9100.0, 9200.0, 9200.0, 9200.0, 9300.0]);
            assert_eq!([1, 2].map(|n| samples[n].utilization_percent.get()), [None, Some(80.0)]);
            let errors = |sample: &Device| {
                sample.errors.value().unwrap().iter().map(|e| e.count).sum::<u64>()
            };
            assert_eq!([0, 1, 2, 3].map(|n| errors(&samples[n])), [5, 7, 8, 8]);
        },
    );
}

#[test]
fn the_kernels_figures_stay_and_sysman_fills_their_gaps_on_the_right_card() {
    // Sysman lists these in reverse, and the kernel numbers them in a third order.
    scripted("bmg,npu,acm-g10", "energy=9000000000/200000000", "").run(|| {
        let tree = FakeLinux::default();
        let (a770, b580) = (tree.a770(0, "0000:05:00.0"), tree.b580(1, PCI));
        std::fs::remove_file(a770.function.join("hwmon/hwmon4/energy1_input")).unwrap();
        tree.process(4100, "trainer");
        tree.client(4100, 3, &b580, 1, "drm-resident-vram0:\t1 MiB");
        let mut watch = watch(&tree);
        let [_, reset, last] = [0, 1, 2].map(|step| {
            b580.hwmon(&format!("energy1_input={}", 5_000_000_000_u64 + step * 99_000_000));
            watch.after(1).devices
        });
        assert_eq!((reset[0].power_w.get(), reset[1].power_w.get()), (Some(99.0), None));
        let [b580, a770] = last.try_into().unwrap();
        assert_eq!(
            (b580.power_w.source(), b580.temperature_c.get(), &a770.power_w),
            (Some(Source::Hwmon), Some(61.0), &sysman(152.0))
        );
        assert!(
            a770.memory_total_bytes.get() > Some(15 << 30)
                && b580.memory_total_bytes.get() < Some(12 << 30)
        );
        assert_eq!((&*a770.name, &a770.utilization_percent), ("Intel Arc A770", &sysman(80.0)));
        assert_eq!(process(&b580, 4100).vram_bytes.get(), Some(1 << 20));
        assert_eq!(b580.uuid.source(), Some(Source::Sysman));
    });
}

#[test]
fn the_energy_total_does_not_fall_when_its_source_changes() {
    scripted("bmg", "energy=100000000", "").run(|| {
        let tree = FakeLinux::default();
        let card = tree.a770(0, PCI);
        let mut watch = watch(&tree);
        let totals = ["7000000000", "garbled", "garbled", "7400000000"].map(|text| {
            card.hwmon(&format!("energy1_input={text}"));
            watch.next().energy_j.get().unwrap()
        });
        assert_eq!(totals, [7000.0, 7000.0, 7150.0, 7150.0]);
    });
}

#[test]
fn without_root_fdinfo_and_hwmon_fill_in_and_false_zeros_are_dropped() {
    scripted("acm-g10", "temperature=0,used=0", &format!("zesDeviceEnumEngineGroups={DENIED}"))
        .run(|| {
            let [_, alone] = samples();
            assert_eq!(
                [cause(&alone.utilization_percent), cause(&alone.temperature_c)],
                [Cause::Denied, Cause::Invalid]
            );
            let tree = FakeLinux::default();
            let card = tree.a770(0, PCI);
            tree.process(7, "trainer");
            let mut watch = watch(&tree);
            let [_, merged] = [0, 500_000_000].map(|busy| {
                tree.client(
                    7,
                    3,
                    &card,
                    1,
                    &format!("drm-engine-compute:\t{busy} ns\ndrm-resident-local0:\t6144 MiB"),
                );
                watch.next()
            });
            assert_eq!(
                merged.utilization_percent,
                Reading::Known { value: 50.0, source: Source::Fdinfo }
            );
            assert_eq!(merged.temperature_c, Reading::Known { value: 54.0, source: Source::Hwmon });
            assert!(merged.memory_used_bytes.missing().unwrap().reason().contains("CAP_PERFMON"));
            assert_eq!(merged.memory_total_bytes.source(), Some(Source::Sysman));
        });
}

#[test]
fn an_integrated_gpu_has_shared_memory_not_none_free() {
    Rig::bridge("tgllp").run(|| {
        let [_, gpu] = samples();
        assert_eq!(
            (gpu.kind.get(), gpu.utilization_percent.get()),
            (Some(Kind::Integrated), Some(80.0))
        );
        assert!(
            gpu.memory_used_bytes
                .missing()
                .unwrap()
                .reason()
                .contains("shares the system's memory")
        );
        assert_eq!(
            (gpu.memory_total_bytes.get(), gpu.pcie_rx_bytes_per_s.get(), gpu.power_w.get()),
            (None, None, None)
        );
    });
}

#[test]
fn a_call_that_is_unsupported_fails_or_lies_costs_only_its_values() {
    let faults = format!(
        "zesDeviceProcessesGetState={UNSUPPORTED},zesDeviceEnumFans=count,zesMemoryGetBandwidth=fail"
    );
    scripted("bmg", "", &faults).run(|| {
        let [_, card] = samples();
        let causes =
            [cause(&card.processes), cause(&card.fan_rpm), cause(&card.memory_read_bytes_per_s)];
        assert_eq!(causes, [Cause::Unsupported, Cause::Invalid, Cause::Failed]);
        assert_eq!(
            (card.power_w.get(), card.memory_used_bytes.get()),
            (Some(150.0), Some(4 << 30))
        );
    });
}

#[test]
fn a_lost_card_costs_only_itself_and_an_unplugged_one_is_dropped() {
    scripted("bmg,bmg", "", "zesPowerGetEnergyCounter=lose:0").run(|| {
        let tree = FakeLinux::default();
        let card = tree.b580(0, PCI);
        let mut watch = watch(&tree);
        watch.next();
        let [lost, other] = watch.after(1).devices.try_into().unwrap();
        assert_eq!(
            (cause(&lost.memory_used_bytes), other.power_w.get()),
            (Cause::Failed, Some(151.0))
        );
        std::fs::remove_dir_all(&card.function).unwrap();
        assert_eq!(watch.after(1).devices.len(), 1);
    });
}

#[test]
fn sysman_is_not_started_or_asked_while_a_card_sleeps() {
    Rig::bridge("bmg").run_logged(|| {
        let tree = FakeLinux::default();
        let card = tree.b580(0, PCI);
        let mut watch = watch(&tree);
        let mut in_state = |status| {
            card.set("power/runtime_status", status);
            let before = calls("ze");
            (watch.after(1), calls("ze") - before)
        };
        let (asleep, made) = in_state("suspended");
        assert!(made == 0 && asleep.notes[0].contains("would wake"), "{made} calls");
        assert_eq!(in_state("active").0.devices[0].memory_used_bytes, sysman(4 << 30));
        let (asleep, made) = in_state("suspended");
        assert_eq!((made, asleep.devices.len(), asleep.devices[0].state), (0, 1, State::Suspended));
        assert_eq!(asleep.devices[0].memory_total_bytes.source(), Some(Source::Sysman));
    });
}

#[test]
fn started_at_once_it_serves_the_cards_that_are_awake_and_asks_nothing_of_the_others() {
    Rig::bridge("bmg,bmg").run_logged(|| {
        let tree = FakeLinux::default();
        tree.b580(0, PCI).set("power/runtime_status", "suspended");
        tree.b580(1, "0000:04:00.0").set("power/autosuspend_delay_ms", 1000);
        let mut watch = Watch::with(&tree, Options::default().sysman(true).sysman_at_once(true));
        watch.next();
        // The third sample finds the second card resting.
        for [asleep, awake] in [1, 1].map(|s| <[_; 2]>::try_from(watch.after(s).devices).unwrap()) {
            assert_eq!(
                (asleep.memory_used_bytes.get(), &awake.memory_used_bytes),
                (None, &sysman(4 << 30))
            );
        }
        assert_eq!(calls("zesMemoryGetState"), 2);
    });
}

#[test]
fn beside_the_kernel_sysman_neither_walks_proc_nor_opens_xes_counters() {
    Rig::bridge("bmg").run_logged(|| {
        let tree = FakeLinux::default();
        tree.b580(0, PCI);
        assert_eq!(watch(&tree).next().memory_used_bytes, sysman(4 << 30));
        assert_eq!(["zesDeviceProcessesGetState", "zesDeviceEnumEngineGroups"].map(calls), [0, 0]);
    });
}

#[test]
fn sysmans_engines_do_not_pass_for_the_whole_load_of_a_card_with_guests() {
    Rig::bridge("acm-g10").run_logged(|| {
        let tree = FakeLinux::default();
        tree.a770(0, PCI).set("sriov_numvfs", 7);
        let mut watch = watch(&tree);
        watch.next();
        assert_eq!((watch.next().utilization_percent.get(), calls("zesEngine")), (None, 0));
    });
}

#[test]
fn power_far_above_the_peak_limit_is_not_believed() {
    scripted("bmg", "energy=1000000000/2500000000", "").run(|| {
        let [_, jumped, next] = samples();
        assert_eq!((cause(&jumped.power_w), next.power_w.get()), (Cause::Invalid, Some(150.0)));
    });
}

#[test]
fn a_failing_zes_init_leaves_the_kernels_figures_and_no_core_handle_is_tried() {
    scripted("bmg", "", "zesInit=fail:0x78000001").env("ZES_ENABLE_SYSMAN", "1").run_logged(|| {
        let tree = FakeLinux::default();
        tree.b580(0, PCI);
        let snapshot = watch(&tree).after(1);
        assert!(snapshot.notes[0].contains("zesInit"), "{:?}", snapshot.notes);
        assert_eq!((snapshot.devices[0].temperature_c.get(), calls("zesDevice")), (Some(61.0), 0));
    });
}

#[test]
fn an_old_loader_needs_the_variable_and_the_library_does_not_set_it() {
    let old = scripted("pvc", "legacy", "").old_loader();
    old.run(|| {
        let snapshot = watch(&FakeLinux::default()).after(1);
        assert!(
            zelith_telemetry::needs_sysman_variable()
                && snapshot.notes[0].contains("ZES_ENABLE_SYSMAN=1")
        );
        assert_eq!(std::env::var_os("ZES_ENABLE_SYSMAN"), None);
    });
    old.env("ZES_ENABLE_SYSMAN", "1").run(|| {
        let tree = FakeLinux::default();
        let mut watch = watch(&tree);
        watch.next();
        let [card] = watch.after(1).devices.try_into().unwrap();
        assert_eq!((card.power_w.get(), card.tiles.len()), (Some(150.0), 2));
    });
}

#[cfg(feature = "metrics")]
mod beside_compute {
    use zelith_runtime::{Commands, Context, devices};

    use super::*;

    fn compute() {
        let stream = Context::new(&devices().unwrap()[0]).unwrap().stream().unwrap();
        let buffer = stream.alloc::<u32>(2).unwrap();
        stream.fill(&buffer, 7).unwrap();
        assert_eq!(stream.to_vec(&buffer).unwrap(), [7, 7]);
    }

    #[test]
    fn sysman_works_after_compute_has_started_and_the_environment_is_untouched() {
        Rig::bridge("tgllp").run(|| {
            compute();
            let environment: Vec<_> = std::env::vars_os().collect();
            assert_eq!(samples::<2>()[1].utilization_percent, sysman(80.0));
            assert!(std::env::vars_os().eq(environment));
        });
    }

    #[test]
    fn neither_compute_nor_a_default_monitor_calls_a_zes_init_that_would_crash() {
        scripted("bmg", "", "zesInit=abort").run(|| {
            let tree = FakeLinux::default();
            tree.b580(0, PCI);
            assert_eq!(Watch::new(&tree).next().temperature_c.get(), Some(61.0));
            assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libze_"));
            compute();
        });
    }

    #[test]
    fn each_compute_device_maps_to_its_card_and_tile_however_they_are_numbered() {
        let all_tiles = vec![(3, Some(0)), (3, Some(1)), (4, Some(0)), (4, Some(1))];
        for (hierarchy, mask, expected) in [
            ("FLAT", "", all_tiles),
            ("FLAT", "1,2", vec![(3, Some(1)), (4, Some(0))]),
            ("COMPOSITE", "", vec![(3, None), (4, None)]),
            ("COMPOSITE", "1.1", vec![(4, Some(1))]),
        ] {
            Rig::bridge("pvc,pvc")
                .env("ZE_FLAT_DEVICE_HIERARCHY", hierarchy)
                .env("ZE_AFFINITY_MASK", mask)
                .run(|| {
                    let tree = FakeLinux::default();
                    let mut watch = watch(&tree);
                    watch.next();
                    let snapshot = watch.after(1);
                    let located = devices()
                        .unwrap()
                        .into_iter()
                        .map(|device| snapshot.locate(device.info().uuid).unwrap());
                    let found: Vec<_> = located
                        .map(|(card, tile)| (card.pci.bus, tile.map(|tile| tile.id)))
                        .collect();
                    assert_eq!(found, expected);
                    assert_eq!(
                        snapshot.devices.iter().map(|card| card.power_w.get()).collect::<Vec<_>>(),
                        [Some(150.0), Some(151.0)]
                    );
                });
        }
    }
}
