//! Power, limits, temperatures, clocks and links from sysfs.

use zelith_rigs::{FakeCard, FakeLinux};
use zelith_telemetry::{Cause, Device, Kind, Monitor, Options, Snapshot, Source};

use crate::{PCI, Watch, cause};

fn xe_with(hwmon: &str) -> (FakeLinux, FakeCard, Watch) {
    let tree = FakeLinux::default();
    let card = tree.card(0, PCI, "xe", 0xe211);
    card.hwmon(hwmon);
    let watch = Watch::new(&tree);
    (tree, card, watch)
}

#[test]
fn the_limit_is_max_then_cap_and_never_crit() {
    for (files, watts) in [
        ("power1_label=card power1_cap=150000000 power1_crit=300000000", Some(150.0)),
        ("power1_max=120000000 power1_cap=150000000", Some(120.0)),
        ("power1_max=0 power1_cap=150000000", Some(150.0)),
        ("power1_max=0 power2_label=pkg power2_max=95000000", Some(95.0)),
        ("power1_max=0 power2_max=0 power2_crit=300000000", None),
        ("power1_max=oops power1_cap=150000000", None),
    ] {
        let (_tree, _, mut watch) = xe_with(files);
        assert_eq!(watch.next().power_limit_w.get(), watts, "{files}");
    }
}

#[test]
fn with_no_energy_channel_power_is_unknown_and_the_rest_is_read() {
    let (_tree, _, mut watch) = xe_with(
        "fan1_input=1000 fan2_input=1200 fan3_input=0 temp2_label=pkg temp2_input=55000 \
         temp3_label=vram temp3_input=66000 power1_label=card power1_crit=360000000",
    );
    watch.next();
    let device = watch.next();
    assert_eq!((cause(&device.power_w), device.power_limit_w.get()), (Cause::Unsupported, None));
    let temperatures: Vec<_> =
        device.temperatures.iter().map(|t| (&*t.sensor, t.celsius.get())).collect();
    assert_eq!(temperatures, [("pkg", Some(55.0)), ("vram", Some(66.0))]);
    assert_eq!(
        (device.temperature_c.get(), device.fan_rpm.get(), device.fans.len()),
        (Some(55.0), Some(1200.0), 3)
    );
}

/// The card after each pair of `card` and `pkg` counts, in joules, a second apart.
fn with_energies<const N: usize>(joules: [(u64, u64); N]) -> [Device; N] {
    let (_tree, card, mut watch) = xe_with("energy1_label=card energy2_label=pkg");
    joules.map(|(whole, package)| {
        card.hwmon(&format!("energy1_input={whole}000000 energy2_input={package}000000"));
        watch.next()
    })
}

#[test]
fn a_dead_card_counter_gives_way_to_the_package() {
    for stuck in [0, 77] {
        let [first, second] = with_energies([(stuck, 4000), (stuck, 4090)]);
        assert_eq!((cause(&first.power_w), second.power_w.get()), (Cause::Pending, Some(90.0)));
        assert_eq!(second.power_domain.value().unwrap(), "package");
        assert_eq!((second.temperature_c.get(), second.fan_rpm.get()), (None, None));
    }
}

#[test]
fn a_failed_read_of_zero_makes_no_spike_and_loses_no_energy() {
    let samples = with_energies([(9000, 100), (9150, 200), (0, 300), (9450, 400)]);
    assert_eq!(samples.each_ref().map(|d| d.power_w.get()), [None, Some(150.0), None, Some(150.0)]);
    assert_eq!(samples.map(|d| d.energy_j.get()), [Some(9000.0), Some(9150.0), None, Some(9450.0)]);
}

#[test]
fn energy_that_resets_or_jumps_costs_an_interval_and_the_total_never_falls() {
    let samples =
        with_energies([9000, 9100, 200, 300, 90_000_000, 90_000_100].map(|joules| (joules, 0)));
    assert_eq!(
        samples.each_ref().map(|d| d.power_w.get()),
        [None, Some(100.0), None, Some(100.0), None, Some(100.0)]
    );
    assert_eq!(
        samples.map(|d| d.energy_j.get().unwrap()),
        [9000.0, 9100.0, 9100.0, 9200.0, 9200.0, 9300.0]
    );
}

#[test]
fn no_power_is_given_over_no_time_time_gone_back_or_a_gap_that_may_hide_a_lap() {
    let (_tree, card, mut watch) = xe_with("");
    let watts = [(1, 100), (0, 110), (2, 300), (-5, 400), (1, 450), (3600, 9000)].map(
        |(seconds, joules)| {
            card.hwmon(&format!("energy1_input={joules}000000"));
            watch.after(seconds).devices[0].power_w.get()
        },
    );
    assert_eq!(watts, [None, None, Some(100.0), None, Some(50.0), None]);
}

#[test]
fn an_integrated_gpu_has_its_clocks_in_the_card_folder_and_its_power_in_rapl() {
    let tree = FakeLinux::default();
    let card = tree.card(1, "0000:00:02.0", "i915", 0x46a6);
    card.set_all(
        "drm/card1",
        "gt_act_freq_mhz=450 gt_cur_freq_mhz=1300 gt_RP0_freq_mhz=1400 gt/gt0/id=0",
    );
    for connector in ["card1-eDP-1", "card1-HDMI-A-1"] {
        std::os::unix::fs::symlink(&card.drm, tree.root().join("sys/class/drm").join(connector))
            .unwrap();
    }
    tree.card(0, "0000:01:00.0", "amdgpu", 0x744c).set("vendor", "0x1002");
    tree.write("sys/class/powercap/intel-rapl:0:0/name", "core");
    tree.write("sys/class/powercap/intel-rapl:0:1/name", "uncore");
    tree.write("sys/class/powercap/intel-rapl:0:1/max_energy_range_uj", 262_143_000_000_u64);
    let mut watch = Watch::new(&tree);
    let [_, snapshot] = [262_142_000_000_u64, 6_000_000].map(|energy| {
        tree.write("sys/class/powercap/intel-rapl:0:1/energy_uj", energy);
        watch.after(1)
    });
    let [device] = snapshot.devices.try_into().unwrap();
    assert_eq!((&*device.name, device.kind.get()), ("Intel GPU 46a6", Some(Kind::Integrated)));
    assert_eq!(
        (device.frequency_mhz.get(), device.frequency_max_mhz.get()),
        (Some(450.0), Some(1400.0))
    );
    assert_eq!((device.power_w.get(), device.power_w.source()), (Some(7.0), Some(Source::Rapl)));
}

#[test]
fn both_drivers_give_actual_clocks_throttle_reasons_and_awake_time() {
    let tree = FakeLinux::default();
    let (b580, a770) = (tree.b580(1, PCI), tree.a770(0, "0000:08:00.0"));
    let mut watch = Watch::new(&tree);
    watch.next();
    b580.set_all("tile0/gt0", "gtidle/idle_residency_ms=1250 freq0/act_freq=900");
    b580.set("tile0/gt0/freq0/throttle/reasons", "pl2 soc_thermal");
    b580.set("tile0/gt1/gtidle/idle_residency_ms", 2000);
    a770.set_all("drm/card0/gt/gt0", "throttle_reason_status=1 throttle_reason_thermal=1");
    let [xe, i915] = watch.after(1).devices.try_into().unwrap();
    assert_eq!(
        (&*xe.name, xe.frequency_mhz.get(), xe.awake_percent.get()),
        ("Intel Arc B580", Some(900.0), Some(75.0))
    );
    assert_eq!(xe.throttle_reasons.value().unwrap(), &["pl2", "soc_thermal"]);
    assert_eq!(
        (&*xe.clocks[1].domain, xe.clocks[1].actual_mhz.get(), xe.tiles.len()),
        ("media", Some(1200.0), 0)
    );
    assert_eq!(
        (i915.frequency_mhz.get(), i915.temperature_c.get(), i915.voltage_v.get()),
        (Some(2100.0), Some(54.0), Some(1.05))
    );
    assert_eq!(i915.throttle_reasons.value().unwrap(), &["thermal"]);
    assert_eq!(
        (i915.power_limit_w.get(), i915.power_default_limit_w.get()),
        (Some(190.0), Some(225.0))
    );
}

#[test]
fn the_link_is_the_slots_not_the_one_inside_the_card() {
    let tree = FakeLinux::default();
    let card = tree.b580(0, "0000:00:01.0/0000:01:00.0/0000:02:01.0/0000:03:00.0");
    card.set_all("", "max_link_width=1 current_link_width=1 current_link_speed=2.5");
    assert_eq!(Watch::new(&tree).next().pcie_width.get(), None);
    card.set_all("../..", "vendor=0x8086 max_link_width=8 current_link_width=4");
    card.set("../../current_link_speed", "16.0 GT/s PCIe");
    let device = Watch::new(&tree).next();
    assert_eq!(
        [device.pcie_generation, device.pcie_width, device.pcie_max_width].map(|r| r.get()),
        [4, 4, 8].map(Some)
    );
}

#[test]
fn a_snapshot_survives_json_with_its_sources_and_reasons() {
    let tree = FakeLinux::default();
    let card = tree.b580(0, PCI);
    tree.process(9, " a \"name\"\u{1b}");
    tree.client(9, 3, &card, 1, "drm-resident-vram0:\t1 MiB");
    let snapshot = Watch::new(&tree).after(1);
    let json = serde_json::to_value(&snapshot).unwrap();
    let device = json["devices"][0].as_object().unwrap();
    assert_eq!(device["processes"][0]["name"], " a \"name\"\u{1b}");
    for (field, value) in device.iter().filter(|(_, value)| value.is_null() || value.is_number()) {
        let told_in = if value.is_null() { "missing" } else { "sources" };
        assert!(device[told_in][field].is_string(), "{field} is not in {told_in}");
    }
    assert_eq!(serde_json::from_value::<Snapshot>(json).unwrap(), snapshot);
}

#[test]
fn a_root_with_no_sys_folder_is_refused() {
    let tree = FakeLinux::default();
    let error = Monitor::open(Options::default().root(tree.root().join("typo"))).err().unwrap();
    assert!(error.to_string().contains("typo"), "{error}");
}

#[test]
fn power_that_the_cards_own_limits_rule_out_is_not_believed_or_added_up() {
    for limits in ["power1_crit=328000000", "power1_rated_max=150000000", "power1_max=190000000"] {
        let (_tree, card, mut watch) = xe_with(limits);
        let samples = [1000, 1120, 2620, 2940].map(|joules| {
            card.hwmon(&format!("energy1_input={joules}000000"));
            watch.next()
        });
        assert_eq!(
            samples.each_ref().map(|d| d.power_w.get()),
            [None, Some(120.0), None, Some(320.0)]
        );
        assert_eq!(samples[3].energy_j.get(), Some(1440.0));
    }
}

#[test]
fn the_id_and_not_the_address_says_what_a_gpu_is() {
    for (pci, id, name, kind) in [
        ("0000:06:10.0", 0x7d55, "Intel Arc Graphics (Meteor Lake)", Kind::Integrated),
        ("0000:06:10.0", 0xb080, "Intel Arc B390", Kind::Integrated),
        ("0000:00:02.0", 0xe212, "Intel Arc Pro B50", Kind::Discrete),
        ("0000:00:02.0", 0xe223, "Intel Arc Pro B70", Kind::Discrete),
    ] {
        let tree = FakeLinux::default();
        let card = tree.card(0, pci, "i915", id);
        card.set_all("drm/card0/gt", "gt0/rps_act_freq_mhz=800 gt1/rps_act_freq_mhz=1300");
        let device = Watch::new(&tree).next();
        assert_eq!((&*device.name, device.kind.get()), (name, Some(kind)));
        if kind == Kind::Integrated {
            assert_eq!((device.tiles.len(), &*device.clocks[1].domain), (0, "media"));
        }
    }
}

#[test]
fn an_integrated_gpu_has_the_systems_memory_and_the_packages_sensors_under_their_own_names() {
    let tree = FakeLinux::default();
    let card = tree.card(0, "0000:00:02.0", "i915", 0x46a6);
    let hold = |pid, shared| {
        tree.process(pid, "worker");
        let lines = format!("drm-resident-system0:\t100 MiB\ndrm-shared-system0:\t{shared} MiB");
        tree.client(pid, 3, &card, pid.into(), &lines);
    };
    let mut watch = Watch::new(&tree);
    let mut at = |joules: u64| {
        tree.processor(joules * 1_000_000);
        watch.next()
    };
    hold(40, 0);
    let [_, alone] = [at(100), at(112)];
    assert_eq!(
        (alone.system_memory_used_bytes.get(), alone.system_memory_total_bytes.get()),
        (Some(100 << 20), Some(16 << 30))
    );
    assert_eq!(
        (alone.cpu_package_power_w.get(), alone.cpu_package_temperature_c.get()),
        (Some(12.0), Some(55.0))
    );
    assert_eq!(
        (alone.power_w.get(), alone.temperature_c.get(), alone.memory_total_bytes.get()),
        (None, None, None)
    );
    hold(40, 30);
    hold(41, 30);
    let used = at(124).system_memory_used_bytes;
    assert_eq!((used.get(), used.source()), (Some(170 << 20), Some(Source::PartialFdinfo)));
    card.set("power/runtime_status", "suspended");
    assert_eq!(at(129).cpu_package_power_w.get(), Some(5.0));
}
