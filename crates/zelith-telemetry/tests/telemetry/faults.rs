//! Sleep, denial, garbage and things that vanish.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;
use zelith_rigs::{FakeCard, FakeLinux};
use zelith_telemetry::{Cause, Device, Source, State};

use crate::{PCI, Watch, cause, compute, process};

fn busy_b580() -> (FakeLinux, FakeCard) {
    let tree = FakeLinux::default();
    let card = tree.b580(0, PCI);
    for pid in [40, 41] {
        tree.process(pid, "worker");
    }
    work(&tree, &card, 1);
    (tree, card)
}

fn work(tree: &FakeLinux, card: &FakeCard, step: u64) {
    for pid in [40, 41] {
        tree.client(pid, 3, card, pid.into(), &compute(step, 4 * step));
    }
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

/// It follows no link, since those of sysfs lead in circles and out of the folder.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect()
}

/// Whether `action` opens any of `files`.
pub fn opens_any(files: &[PathBuf], action: impl FnOnce()) -> bool {
    // SAFETY: the descriptor is new and owned by `events`, and each path ends in a NUL.
    let mut events = unsafe {
        let events = libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC);
        for file in files {
            assert!(libc::inotify_add_watch(events, c_path(file).as_ptr(), libc::IN_OPEN) > 0);
        }
        File::from_raw_fd(events)
    };
    action();
    events.read(&mut [0; 4096]).is_ok()
}

#[test]
fn a_suspended_card_is_left_asleep_while_its_neighbour_is_read() {
    let (tree, card) = busy_b580();
    tree.a770(1, "0000:08:00.0");
    let folders = [
        card.function.join("hwmon"),
        card.function.join("tile0"),
        tree.root().join("proc/40/fdinfo"),
    ];
    let waking: Vec<_> = folders.iter().flat_map(|folder| files_under(folder)).collect();
    let mut watch = Watch::new(&tree);
    assert!(opens_any(&waking, || drop(watch.next())));
    card.set("power/runtime_status", "suspended");
    assert!(!opens_any(&waking, || {
        let [asleep, awake] = watch.after(1).devices.try_into().unwrap();
        assert_eq!((asleep.state, &*asleep.name), (State::Suspended, "Intel Arc B580"));
        assert!(asleep.missing().all(|(_, why)| why.cause() == Cause::Asleep));
        assert_eq!(
            known_fields(&asleep),
            [
                "kind",
                "driver",
                "uuid",
                "display_active",
                "has_guests",
                "utilization_percent",
                "engines",
                "frequency_max_mhz",
                "power_limit_w",
                "memory_total_bytes"
            ]
        );
        assert_eq!(awake.temperature_c.get(), Some(54.0));
    }));
}

/// Runs `action` as a user whom file modes bind, even under root. It affects this thread alone.
fn unprivileged<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: it takes only a number.
    let previous = unsafe { libc::setfsuid(65534) };
    let result = action();
    // SAFETY: as above.
    unsafe { libc::setfsuid(previous as u32) };
    result
}

fn known_fields(device: &Device) -> Vec<&'static str> {
    device.sources().map(|(field, _)| field).collect()
}

#[test]
fn a_denied_garbled_endless_or_vanished_file_costs_that_value_alone() {
    let (tree, card) = busy_b580();
    let mut expected = known_fields(&Watch::new(&tree).next());
    expected.retain(|&field| field != "temperature_c");
    let file = card.function.join("hwmon/hwmon4/temp2_input");
    let spoilers: [(Cause, &dyn Fn()); 8] = [
        (Cause::Denied, &|| fs::set_permissions(&file, Permissions::from_mode(0o0)).unwrap()),
        (Cause::Invalid, &|| fs::write(&file, b"\xff\x00 61").unwrap()),
        (Cause::Invalid, &|| fs::write(&file, "NaN").unwrap()),
        (Cause::Invalid, &|| fs::write(&file, "0").unwrap()),
        (Cause::Invalid, &|| fs::write(&file, "9".repeat(100_000)).unwrap()),
        (Cause::Invalid, &|| {
            fs::remove_file(&file)
                .and_then(|()| std::os::unix::fs::symlink("/dev/zero", &file))
                .unwrap();
        }),
        (Cause::Invalid, &|| {
            fs::remove_file(&file).unwrap();
            // SAFETY: the path ends in a NUL.
            assert_eq!(unsafe { libc::mkfifo(c_path(&file).as_ptr(), 0o644) }, 0);
        }),
        (Cause::Unsupported, &|| fs::remove_file(&file).unwrap()),
    ];
    for (why, spoil) in spoilers {
        card.hwmon("temp2_input=61000");
        spoil();
        let device = unprivileged(|| Watch::new(&tree).next());
        assert_eq!((cause(&device.temperature_c), known_fields(&device)), (why, expected.clone()));
    }
}

#[test]
fn another_users_process_is_flagged_and_the_load_becomes_a_lower_bound() {
    let (tree, card) = busy_b580();
    let hide = |mode| {
        fs::set_permissions(tree.root().join("proc/41/fd"), Permissions::from_mode(mode)).unwrap()
    };
    let mut watch = Watch::new(&tree);
    let [_, device] = [1, 2].map(|step| {
        work(&tree, &card, step);
        hide(0o0);
        let device = unprivileged(|| watch.next());
        hide(0o755);
        device
    });
    assert_eq!(
        (device.utilization_percent.get(), device.utilization_percent.source()),
        (Some(25.0), Some(Source::PartialFdinfo))
    );
    assert_eq!(
        (device.all_processes_visible.get(), device.processes.value().unwrap().len()),
        (Some(false), 1)
    );
}

#[test]
fn a_process_that_exits_between_two_reads_costs_only_itself() {
    let (tree, card) = busy_b580();
    let mut watch = Watch::new(&tree);
    watch.next();
    work(&tree, &card, 2);
    fs::remove_file(tree.root().join("proc/41/fdinfo/3")).unwrap();
    fs::remove_file(tree.root().join("proc/40/comm")).unwrap();
    let device = watch.next();
    assert_eq!(
        (device.utilization_percent.get(), device.all_processes_visible.get()),
        (Some(25.0), Some(true))
    );
    assert_eq!(
        (process(&device, 40).name.value(), process(&device, 40).vram_bytes.get()),
        (None, Some(1 << 20))
    );
}

#[test]
fn a_garbled_or_endless_fdinfo_costs_only_its_lines() {
    let (tree, card) = busy_b580();
    let mut watch = Watch::new(&tree);
    let [_, device] = [1, 2].map(|step| {
        let compute = format!("drm-cycles-ccs:\t{step}\ndrm-total-cycles-ccs:\t{}\n", 4 * step);
        let garbled = "drm-resident-vram0:\t5 kB\ndrm-resident-gtt:\t1 KiB\ndrm-cycles-rcs:\t-1\n\
                       drm-cycles-vcs:\t1\ndrm-total-cycles-vcs:\t9\ndrm-engine-capacity-vcs:\t0";
        tree.client(40, 3, &card, 40, &(compute.clone() + garbled));
        tree.client(
            41,
            3,
            &card,
            41,
            &format!("{compute}drm-resident-vram0:\t{}7", "0".repeat(1 << 20)),
        );
        watch.next()
    });
    let garbled = process(&device, 40);
    assert_eq!(
        (cause(&garbled.vram_bytes), garbled.host_bytes.get()),
        (Cause::Invalid, Some(1024))
    );
    assert_eq!(
        (device.utilization_percent.get(), device.utilization_percent.source()),
        (Some(50.0), Some(Source::PartialFdinfo))
    );
    assert_eq!(process(&device, 41).vram_bytes.get(), None);
}

#[test]
fn a_card_that_vanishes_mid_read_costs_only_itself() {
    let (tree, card) = busy_b580();
    tree.a770(1, "0000:08:00.0");
    // The clock is first read after the cards have been listed.
    let unplug = move || {
        drop(fs::remove_dir_all(&card.function));
        std::time::Duration::ZERO
    };
    let options = zelith_telemetry::Options::default().root(tree.root()).clock(unplug);
    let mut monitor = zelith_telemetry::Monitor::open(options).unwrap();
    let mut temperatures =
        || monitor.sample().devices.iter().map(|d| d.temperature_c.get()).collect::<Vec<_>>();
    assert_eq!([temperatures(), temperatures()], [vec![None, Some(54.0)], vec![Some(54.0)]]);
}

#[test]
fn any_garbage_in_any_file_gives_finite_numbers_or_none() {
    let (tree, _) = busy_b580();
    tree.a770(1, "0000:08:00.0");
    let files = files_under(tree.root());
    let garbage = [
        "",
        "-1",
        "0",
        "inf",
        "1e999",
        "18446744073709551615",
        "4294967295",
        "drm-client-id:",
        "é\n:",
    ];
    let mut random = fastrand::Rng::with_seed(17);
    let mut watch = Watch::new(&tree);
    for _ in 0..300 {
        let file = random.choice(&files).unwrap();
        let original = fs::read(file).unwrap();
        fs::write(file, random.choice(garbage).unwrap()).unwrap();
        let snapshot = watch.after(random.i64(-1..3));
        // JSON has no infinity, so a value that is not finite would come back as missing.
        let stored = serde_json::to_value(&snapshot).unwrap();
        assert_eq!(
            (snapshot.devices.len(), &snapshot),
            (2, &serde_json::from_value(stored).unwrap())
        );
        fs::write(file, original).unwrap();
    }
}
