//! What a tree of files cannot show: the ioctls, the PMU, and what is remembered.

use std::ffi::c_void;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use zelith_rigs::FakeLinux;

use super::cards::minor_of;
use super::kernel::{Host, Node};
use super::*;
use crate::EngineClass;

const GIB: u64 = 1 << 30;

/// A driver that answers by the byte offsets of the kernel's headers, not by our structures.
#[derive(Clone, Default)]
struct FakeDriver {
    /// Class, size, the number at offset 16, and the size that the processor can reach.
    regions: Vec<(u16, u64, u64, u64)>,
    /// Class, instance and GT.
    engines: Vec<[u16; 3]>,
    node_error: Option<i32>,
    /// The minor number behind each node's name in a container. Without any, names are the kernel's.
    renamed: Vec<(&'static str, u32)>,
    /// How far each permitted counter moves between reads.
    counters: HashMap<u64, u64>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl FakeDriver {
    fn reply(&self, header: usize, engines: bool) -> Vec<u8> {
        let entries: Vec<Vec<u8>> = if engines {
            let engine = |e: &[u16; 3]| [e.map(u16::to_ne_bytes).concat(), vec![0; 26]].concat();
            self.engines.iter().map(engine).collect()
        } else {
            let region = |&(class, size, second, visible): &(u16, u64, u64, u64)| {
                let sizes = [size, second, visible].map(u64::to_ne_bytes).concat();
                [&class.to_ne_bytes()[..], &[0; 6], &sizes, &[0; 56]].concat()
            };
            self.regions.iter().map(region).collect()
        };
        [&(entries.len() as u32).to_ne_bytes()[..], &vec![0; header - 4], &entries.concat()]
            .concat()
    }
}

impl Node for FakeDriver {
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> io::Result<()> {
        // SAFETY: the caller passes the structure that `request` names, and a buffer of its size.
        unsafe {
            let word = |base: *mut c_void, offset| *base.byte_add(offset).cast::<u32>();
            let pointer = |base: *mut c_void, offset| *base.byte_add(offset).cast::<*mut c_void>();
            let (reply, size, data) = if request == 0xc010_6479 {
                let item = pointer(argument, 8);
                assert_eq!((word(argument, 0), word(item, 0)), (1, 4));
                (self.reply(16, false), item.byte_add(8).cast::<u32>(), pointer(item, 16))
            } else {
                assert_eq!(request, 0xc028_6440);
                let reply = self.reply(8, word(argument, 8) == 0);
                (reply, argument.byte_add(12).cast::<u32>(), pointer(argument, 16))
            };
            if *size != 0 {
                assert_eq!(*size as usize, reply.len());
                data.cast::<u8>().copy_from(reply.as_ptr(), reply.len());
            }
            *size = reply.len() as u32;
        }
        Ok(())
    }
}

struct Ticking {
    value: u64,
    step: u64,
}

impl Read for Ticking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.value += self.step;
        self.value.to_ne_bytes().as_slice().read(buffer)
    }
}

impl Kernel for FakeDriver {
    fn drm_minor(&self, path: &Path) -> io::Result<Option<u32>> {
        let target = std::fs::read_link(path).unwrap_or_else(|_| path.to_owned());
        let name = target.file_name().unwrap().to_str().unwrap();
        if self.renamed.is_empty() {
            return Ok(minor_of(name));
        }
        let node = self.renamed.iter().find(|node| node.0 == name);
        node.map(|node| Some(node.1)).ok_or(io::Error::from_raw_os_error(libc::ENOENT))
    }

    fn open_node(&self, path: &Path) -> io::Result<Box<dyn Node>> {
        self.calls.lock().unwrap().push(path.file_name().unwrap().display().to_string());
        self.node_error.map_or_else(
            || Ok(Box::new(self.clone()) as _),
            |e| Err(io::Error::from_raw_os_error(e)),
        )
    }

    fn open_counter(&self, pmu: u32, config: u64, cpu: i32) -> io::Result<Box<dyn Read + Send>> {
        assert_eq!((pmu, cpu), (23, 2));
        self.calls.lock().unwrap().push("counter".into());
        let step = *self.counters.get(&config).ok_or(io::ErrorKind::PermissionDenied)?;
        Ok(Box::new(Ticking { value: 0, step }))
    }
}

struct Machine {
    linux: Linux,
    second: Arc<AtomicU64>,
}

impl Machine {
    fn new(tree: &FakeLinux, driver: &FakeDriver) -> Self {
        let second = Arc::new(AtomicU64::new(0));
        let clock = second.clone();
        let options = Options::default()
            .root(tree.root())
            .clock(move || Duration::from_secs(clock.load(Relaxed)));
        let mut linux = Linux::new(&options);
        linux.system.kernel = Some(Box::new(driver.clone()));
        Self { linux, second }
    }

    fn sample(&mut self) -> Vec<Device> {
        self.second.fetch_add(1, Relaxed);
        let mut snapshot = Snapshot::default();
        self.linux.sample(&mut snapshot);
        snapshot.devices
    }
}

fn second_sample(tree: &FakeLinux, driver: &FakeDriver) -> Device {
    let mut machine = Machine::new(tree, driver);
    machine.sample();
    machine.sample().remove(0)
}

fn with_regions(regions: &[(u16, u64, u64, u64)]) -> FakeDriver {
    FakeDriver { regions: regions.to_vec(), ..FakeDriver::default() }
}

#[test]
fn xe_gives_used_memory_for_each_tile_and_shows_a_small_bar() {
    let tree = FakeLinux::default();
    tree.b580(0, "0000:03:00.0");
    let driver = with_regions(&[
        (0, 64 * GIB, 9 * GIB, 0),
        (1, 12 * GIB, GIB, GIB / 4),
        (1, 12 * GIB, 2 * GIB, 0),
    ]);
    let device = second_sample(&tree, &driver);
    assert_eq!(device.memory_total_bytes, Reading::new(Ok(24 * GIB), Source::Ioctl));
    assert_eq!(device.memory_used_bytes.get(), Some(3 * GIB));
    assert_eq!(device.memory_cpu_visible_bytes.get(), Some(GIB / 4));
    assert_eq!(device.tiles[1].memory_used_bytes.get(), Some(2 * GIB));
    assert_eq!(driver.calls.lock().unwrap()[0], "renderD128");
}

#[test]
fn i915_saying_that_all_is_free_is_not_believed() {
    let tree = FakeLinux::default();
    let card = tree.a770(0, "0000:03:00.0");
    tree.process(7, "trainer");
    tree.client(7, 3, &card, 1, "drm-resident-local0:\t6144 MiB");
    let unprivileged = second_sample(&tree, &with_regions(&[(1, 16 * GIB, 16 * GIB, 16 * GIB)]));
    let why = unprivileged.memory_used_bytes.missing().unwrap();
    assert!(why.reason().contains("CAP_PERFMON") && why.fix().is_some(), "{why}");
    assert_eq!(unprivileged.memory_total_bytes.get(), Some(16 * GIB));
    assert_eq!(unprivileged.processes.value().unwrap()[0].vram_bytes.get(), Some(6 * GIB));
    let privileged = second_sample(&tree, &with_regions(&[(1, 16 * GIB, 10 * GIB, 16 * GIB)]));
    assert_eq!(privileged.memory_used_bytes.get(), Some(6 * GIB));
}

#[test]
fn a_gpu_with_no_device_region_is_integrated_wherever_it_sits() {
    let tree = FakeLinux::default();
    tree.card(0, "0000:06:10.0", "xe", 0xfffe);
    let device = second_sample(&tree, &with_regions(&[(0, 32 * GIB, GIB, 0)]));
    assert_eq!(device.kind, Reading::new(Ok(Kind::Integrated), Source::Ioctl));
    assert_eq!(device.memory_total_bytes.missing(), Some(&Missing::shared_memory()));
    assert_eq!(
        (device.system_memory_used_bytes.get(), device.system_memory_total_bytes.get()),
        (Some(GIB), Some(32 * GIB))
    );
}

#[test]
fn in_a_container_a_node_is_known_by_its_device_number_and_not_by_its_name() {
    for (name, path) in [
        ("renderD128", "/dev/dri/renderD128"),
        ("gpu", "/dev/gpu"),
        ("renderD128", "/gpu/renderD128"),
    ] {
        let tree = FakeLinux::default();
        let first = tree.a770(0, "0000:01:00.0");
        let second = tree.b580(1, "0000:09:00.0");
        tree.write("dev/dri/renderD128", "");
        tree.process(7, "worker");
        tree.client(7, 3, &second, 1, "drm-resident-vram0:\t1 MiB");
        tree.open(7, 3, path);
        let renamed = vec![("renderD128", 129), (name, 129)];
        let driver = FakeDriver { renamed, ..with_regions(&[(1, GIB, 5, 0)]) };
        let mut machine = Machine::new(&tree, &driver);
        let absent = machine.sample().remove(0).memory_total_bytes;
        assert!(absent.missing().unwrap().fix().unwrap().contains("container"), "{absent:?}");
        first.set("power/runtime_status", "suspended");
        let passed = machine.sample().remove(1);
        assert_eq!(passed.memory_used_bytes.get(), Some(5));
        assert_eq!(passed.processes.value().unwrap()[0].pid, 7);
        assert_eq!(passed.all_processes_visible.get(), Some(true));
    }
}

#[test]
fn a_node_that_is_denied_or_wedged_costs_the_memory_alone() {
    let tree = FakeLinux::default();
    tree.b580(0, "0000:03:00.0");
    for (error, advice) in [(libc::EACCES, "render"), (libc::ECANCELED, "wedged")] {
        let device =
            second_sample(&tree, &FakeDriver { node_error: Some(error), ..FakeDriver::default() });
        let why = device.memory_total_bytes.missing().unwrap();
        assert!(
            why.reason().contains("renderD128") && why.fix().unwrap().contains(advice),
            "{why}"
        );
        assert_eq!(device.temperature_c.get(), Some(61.0));
    }
}

fn add_pmu(tree: &FakeLinux, name: &str, files: &[(&str, &str)]) {
    for (file, text) in [("type", "23"), ("cpumask", "2-3")].iter().chain(files) {
        tree.write(&format!("sys/bus/event_source/devices/{name}/{file}"), text);
    }
}

fn a770_with_pmu() -> (FakeLinux, zelith_rigs::FakeCard) {
    let tree = FakeLinux::default();
    let card = tree.a770(0, "0000:03:00.0");
    let events = [
        ("events/rcs0-busy", "config=0x0"),
        ("events/rcs0-busy.unit", "ns"),
        ("events/rcs0-wait", "config=0x1"),
        ("events/ccs0-busy", "config=0x4000"),
        ("events/ccs1-busy", "config=0x4010"),
    ];
    add_pmu(&tree, "i915_0000_03_00.0", &events);
    tree.process(7, "idle");
    tree.client(7, 3, &card, 1, "drm-engine-render:\t5 ns");
    (tree, card)
}

#[test]
fn the_i915_pmu_is_preferred_to_fdinfo_when_permitted() {
    let (tree, _) = a770_with_pmu();
    let denied = with_regions(&[(1, GIB, 0, 0)]);
    assert_eq!(
        second_sample(&tree, &denied).utilization_percent,
        Reading::new(Ok(0.0), Source::Fdinfo)
    );
    let counters = [(0, 250_000_000), (0x4000, 1_000_000_000), (0x4010, 500_000_000)].into();
    let device = second_sample(&tree, &FakeDriver { counters, ..denied });
    assert_eq!(device.utilization_percent, Reading::new(Ok(75.0), Source::Pmu));
    let engines: Vec<_> =
        device.engines.value().unwrap().iter().map(|e| (e.class, e.engines_busy)).collect();
    assert_eq!(engines, [(EngineClass::Render, 0.25), (EngineClass::Compute, 1.5)]);
}

#[test]
fn the_i915_pmu_does_not_pass_for_the_whole_load_of_a_card_with_guests() {
    let (tree, card) = a770_with_pmu();
    card.set("sriov_numvfs", 7);
    let driver = FakeDriver { counters: [(0, 0)].into(), ..with_regions(&[(1, GIB, 0, 0)]) };
    let device = second_sample(&tree, &driver);
    assert_eq!(device.utilization_percent.source(), Some(Source::PartialFdinfo));
}

fn two_tiles_with_xe_pmu() -> (FakeLinux, zelith_rigs::FakeCard, FakeDriver) {
    let tree = FakeLinux::default();
    let card = tree.b580(0, "0000:03:00.0");
    card.xe_gt(1, 2, "rc", 1600);
    tree.process(7, "idle");
    tree.client(7, 3, &card, 1, "");
    let files = [
        ("events/engine-active-ticks", "event=0x02"),
        ("events/engine-total-ticks", "event=0x03"),
        ("format/event", "config:0-11"),
        ("format/engine_instance", "config:12-19"),
        ("format/engine_class", "config:20-27"),
        ("format/gt", "config:60-63"),
    ];
    add_pmu(&tree, "xe_0000_03_00.0", &files);
    let driver = FakeDriver {
        engines: vec![[4, 0, 0], [4, 1, 2], [5, 0, 0]],
        counters: [
            (0x40_0002, 100),
            (0x40_0003, 100),
            (0x2000_0000_0040_1002, 50),
            (0x2000_0000_0040_1003, 100),
        ]
        .into(),
        ..with_regions(&[(1, GIB, 1, 0)])
    };
    (tree, card, driver)
}

#[test]
fn the_xe_pmu_is_not_opened_unless_asked_for_nor_on_a_card_with_guests() {
    let (tree, card, driver) = two_tiles_with_xe_pmu();
    assert!(second_sample(&tree, &driver).awake_percent.value().is_some());
    card.set("sriov_numvfs", 2);
    let mut machine = Machine::new(&tree, &driver);
    machine.linux.system.wake = true;
    machine.sample();
    assert!(!driver.calls.lock().unwrap().contains(&"counter".into()));
}

#[test]
fn the_xe_pmu_is_addressed_by_its_format_files_and_hides_the_time_awake_that_it_falsifies() {
    let (tree, _, driver) = two_tiles_with_xe_pmu();
    let mut machine = Machine::new(&tree, &driver);
    machine.linux.system.wake = true;
    machine.sample();
    let device = machine.sample().remove(0);
    tree.exit(7);
    let just_closed = machine.sample().remove(0);
    for device in [&device, &just_closed] {
        assert!(device.awake_percent.missing().unwrap().reason().contains("keeps it awake"));
    }
    assert!(machine.sample()[0].awake_percent.value().is_some());
    assert_eq!(device.utilization_percent, Reading::new(Ok(75.0), Source::Pmu));
    let tiles: Vec<_> =
        device.tiles.iter().map(|t| (t.utilization_percent.get(), t.frequency_mhz.get())).collect();
    assert_eq!(tiles, [(Some(100.0), Some(2400.0)), (Some(50.0), Some(1600.0))]);
}

#[test]
fn no_node_is_opened_on_a_suspended_card_and_no_counter_on_an_unused_one() {
    let (tree, card) = a770_with_pmu();
    let driver = with_regions(&[(1, GIB, 0, 0)]);
    card.set("power/runtime_status", "suspended");
    second_sample(&tree, &driver);
    assert!(driver.calls.lock().unwrap().is_empty());
    card.set("power/runtime_status", "active");
    tree.exit(7);
    second_sample(&tree, &driver);
    assert_eq!(*driver.calls.lock().unwrap(), ["renderD128"; 2]);
}

#[test]
fn what_has_vanished_is_forgotten() {
    let (tree, card) = a770_with_pmu();
    let mut machine = Machine::new(&tree, &FakeDriver::default());
    let mut remembered = || {
        machine.sample();
        let Linux { histories, processes, .. } = &machine.linux;
        let clients: usize = histories.values().map(|history| history.usage.remembered()).sum();
        (histories.len(), processes.remembered(), clients)
    };
    assert_eq!(remembered(), (1, 1, 1));
    tree.exit(7);
    assert_eq!(remembered(), (1, 0, 0));
    std::fs::remove_dir_all(&card.function).unwrap();
    assert_eq!(remembered(), (0, 0, 0));
}

#[test]
fn the_real_system_calls_reach_the_kernel() {
    assert_eq!(Host.drm_minor(Path::new("/dev/null")).unwrap(), None);
    let not_a_gpu = Host.open_node(Path::new("/dev/null")).unwrap();
    // SAFETY: /dev/null takes no ioctl, so it never looks at the argument.
    let refused = unsafe { not_a_gpu.ioctl(0xc028_6440, std::ptr::null_mut()) }.unwrap_err();
    assert_eq!(refused.raw_os_error(), Some(libc::ENOTTY));
    // The software clock (PMU 1, event 0) is a system-wide counter that every machine has.
    match Host.open_counter(1, 0, 0) {
        Ok(mut clock) => {
            let mut nanoseconds = [0; 8];
            std::thread::sleep(Duration::from_millis(2));
            clock.read_exact(&mut nanoseconds).unwrap();
            assert!(u64::from_ne_bytes(nanoseconds) > 1_000_000);
        }
        Err(error) => assert_eq!(error.kind(), io::ErrorKind::PermissionDenied),
    }
}
