//! Cards that sleep, and idle ones that must be left to.

use zelith_rigs::{FakeCard, FakeLinux};
use zelith_telemetry::{Cause, Device, Options, State};

use crate::faults::{files_under, opens_any};
use crate::{PCI, Watch, cause};

const GIB: u64 = 1 << 30;

/// The kernel's side of runtime power management: each read of a sensor restarts its timer.
struct Autosuspend {
    card: FakeCard,
    delay_seconds: u64,
    waking_files: Vec<std::path::PathBuf>,
    second: u64,
    last_busy: u64,
}

impl Autosuspend {
    fn new(card: &FakeCard, delay_seconds: u64) -> Self {
        card.set_all("power", &format!("control=auto autosuspend_delay_ms={delay_seconds}000"));
        let waking_files = files_under(&card.function.join("hwmon"));
        Self { card: card.clone(), delay_seconds, waking_files, second: 0, last_busy: 0 }
    }

    fn sample(&mut self, watch: &mut Watch) -> Device {
        self.second += 1;
        if self.second - self.last_busy > self.delay_seconds {
            self.card.set("power/runtime_status", "suspended");
        }
        let mut device = Device::default();
        if opens_any(&self.waking_files, || device = watch.next()) {
            self.last_busy = self.second;
            self.card.set("power/runtime_status", "active");
        }
        device
    }
}

#[test]
fn an_idle_card_falls_asleep_though_it_is_watched_every_second() {
    let (xe, i915) = (FakeLinux::default(), FakeLinux::default());
    let a770 = i915.a770(0, PCI);
    a770.set("drm/card0/gt/gt0/rps_act_freq_mhz", 0);
    for (tree, card, delay) in [(&xe, xe.b580(0, PCI), 1), (&i915, a770, 10)] {
        let (mut kernel, mut watch) = (Autosuspend::new(&card, delay), Watch::new(tree));
        let samples: Vec<_> = (0..delay + 4).map(|_| kernel.sample(&mut watch)).collect();
        let (read, resting, asleep) = (&samples[1], &samples[2], samples.last().unwrap());
        assert_eq!((read.repeated, resting.repeated), (false, true));
        assert_eq!(resting.temperature_c, read.temperature_c);
        assert_eq!((asleep.state, asleep.temperature_c.get()), (State::Suspended, None));
        assert_eq!(asleep.power_limit_w.get(), Some(190.0));
        assert_eq!(asleep.frequency_max_mhz.get(), read.frequency_max_mhz.get());
    }
}

#[test]
fn a_rest_ends_in_time_or_when_work_may_have_come() {
    let tree = FakeLinux::default();
    let card = tree.a770(0, PCI);
    card.set_all("", "power/autosuspend_delay_ms=10000 drm/card0/gt/gt0/rps_act_freq_mhz=0");
    let mut watch = Watch::new(&tree);
    let mut rests = |seconds| watch.after(seconds).devices[0].repeated;
    assert_eq!([1, 1, 12, 2, 1].map(&mut rests), [false, false, true, false, true]);
    tree.process(7, "newcomer");
    tree.client(7, 3, &card, 1, "drm-engine-render:\t0 ns");
    assert_eq!([1, 1, 1].map(&mut rests), [false, false, true]);
    card.set("drm/card0/gt/gt0/rps_act_freq_mhz", 900);
    assert!(!rests(1));
    card.set("drm/card0/gt/gt0/rps_act_freq_mhz", 0);
    assert!(rests(1));
    card.set("drm/card0/gt/gt1/rps_act_freq_mhz", 1300);
    assert!(!rests(1));
}

#[test]
fn an_idle_counter_that_slept_or_jumped_does_not_hide_the_work_that_woke_the_card() {
    for (suspended_ms, idle_ms) in [(3000, 4000), (0, 5_497_000)] {
        let tree = FakeLinux::default();
        let card = tree.b580(0, PCI);
        card.set_all("", "sriov_numvfs=1 power/runtime_suspended_time=0");
        let mut watch = Watch::new(&tree);
        watch.next();
        card.set("power/runtime_suspended_time", suspended_ms);
        for gt in [0, 1] {
            card.set(&format!("tile0/gt{gt}/gtidle/idle_residency_ms"), idle_ms);
        }
        let woken = watch.after(3).devices.remove(0);
        assert_eq!((woken.awake_percent.get(), woken.utilization_percent.get()), (None, None));
    }
}

#[test]
fn a_card_that_is_busy_or_cannot_suspend_is_read_at_every_sample() {
    let display = "drm/card0/card0-DP-1/enabled=enabled drm/card0/card0-DP-1/dpms=On";
    for (files, cycles) in
        [("", 50), ("power/control=on", 0), ("power/autosuspend_delay_ms=-1", 0), (display, 0)]
    {
        let tree = FakeLinux::default();
        let card = tree.b580(0, PCI);
        card.set_all("", &format!("power/autosuspend_delay_ms=1000 {files}"));
        tree.process(7, "worker");
        let mut watch = Watch::new(&tree);
        for step in 1..5 {
            let lines =
                format!("drm-cycles-ccs:\t{}\ndrm-total-cycles-ccs:\t{step}00", step * cycles);
            tree.client(7, 3, &card, 1, &lines);
            assert!(!watch.next().repeated, "{files}");
        }
    }
}

#[test]
fn a_card_that_is_found_asleep_has_its_size_and_no_load() {
    let tree = FakeLinux::default();
    let (b580, a770) = (tree.b580(0, PCI), tree.a770(1, "0000:08:00.0"));
    for card in [&b580, &a770] {
        card.set_all("power", "runtime_status=suspended runtime_active_time=500");
    }
    let sizes = || {
        let devices = Watch::new(&tree).after(1).devices;
        devices
            .iter()
            .map(|d| (d.memory_total_bytes.get(), d.memory_used_bytes.get()))
            .collect::<Vec<_>>()
    };
    assert_eq!(sizes(), [(Some(12 * GIB), None), (None, None)]);

    a770.set(
        "resource",
        "0xa0000000 0xa0ffffff 0x140204\n0x0 0x0 0x0\n0x4000000000 0x43ffffffff 0x14220c",
    );
    let regions = |own: u64| format!("drm/0000:04:00.0/vram0 7\ndrm/{PCI}/vram0 {own}");
    tree.write("sys/fs/cgroup/dmem.capacity", regions(12_809_404_416));
    tree.write("sys/fs/cgroup/dmem.current", regions(4096));
    assert_eq!(sizes(), [(Some(12_809_404_416), Some(4096)), (Some(16 * GIB), None)]);

    let mut watch = Watch::new(&tree);
    assert_eq!(watch.after(1).devices[1].frequency_max_mhz.get(), Some(2400.0));
    assert_eq!(watch.next().utilization_percent.get(), Some(0.0));
    b580.set("power/runtime_active_time", 900);
    assert_eq!(cause(&watch.next().utilization_percent), Cause::Asleep, "it ran meanwhile");
}

#[test]
fn wake_reads_a_sleeping_card_and_gives_an_idle_one_no_rest() {
    let tree = FakeLinux::default();
    tree.b580(0, PCI).set_all("power", "runtime_status=suspended autosuspend_delay_ms=1000");
    let mut watch = Watch::with(&tree, Options::default().wake(true));
    for device in [(); 3].map(|()| watch.next()) {
        assert_eq!((device.temperature_c.get(), device.repeated), (Some(61.0), false));
    }
}

#[test]
fn a_gpu_that_never_left_its_idle_state_has_no_load_whoever_is_hidden() {
    let tree = FakeLinux::default();
    let card = tree.b580(0, PCI);
    card.set("sriov_numvfs", 1);
    let mut watch = Watch::new(&tree);
    let loads = [1000, 1500, 2500].map(|idle_ms| {
        for gt in [0, 1] {
            card.set(&format!("tile0/gt{gt}/gtidle/idle_residency_ms"), idle_ms);
        }
        watch.next().utilization_percent.get()
    });
    assert_eq!(loads, [None, None, Some(0.0)]);
}
