//! Load and memory from fdinfo.

use zelith_rigs::{FakeCard, FakeLinux};
use zelith_telemetry::{Cause, Source};

use crate::{PCI, Watch, cause, classes, compute, process};

fn b580_with_processes(pids: &[u32]) -> (FakeLinux, FakeCard, Watch) {
    let tree = FakeLinux::default();
    let card = tree.b580(0, PCI);
    pids.iter().for_each(|&pid| tree.process(pid, "worker"));
    let watch = Watch::new(&tree);
    (tree, card, watch)
}

#[test]
fn i915_counts_nanoseconds_and_an_old_kernel_gives_no_memory() {
    let tree = FakeLinux::default();
    tree.card(1, "0000:00:02.0", "i915", 0x9a49);
    tree.process(40, "player");
    tree.open(40, 5, "/dev/dri/card1");
    let mut watch = Watch::new(&tree);
    let mut at = |render: u64, video: u64| {
        let engines = format!(
            "drm-engine-render:\t{render} ns\ndrm-engine-copy:\t3000000001 ns\ndrm-engine-video:\t{video} ns\n\
             drm-engine-capacity-video:\t2\ndrm-engine-video-enhance:\t0 ns"
        );
        tree.write(
            "proc/40/fdinfo/5",
            format!("drm-driver:\ti915\ndrm-pdev:\t0000:00:02.0\ndrm-client-id:\t4\n{engines}"),
        );
        watch.next()
    };
    assert_eq!(cause(&at(8_000_000_000, 0).utilization_percent), Cause::Pending);
    let device = at(8_250_000_000, 1_200_000_000);
    assert_eq!(
        classes(&device.engines),
        [("render", 1, 25.0), ("copy", 1, 0.0), ("media", 2, 60.0), ("enhance", 1, 0.0)]
    );
    assert_eq!(device.utilization_percent.get(), Some(60.0));
    let player = process(&device, 40);
    assert_eq!(
        (cause(&player.vram_bytes), cause(&player.host_bytes)),
        (Cause::Unsupported, Cause::Unsupported)
    );
}

#[test]
fn xe_memory_mixes_units_and_keeps_gtt_apart_from_vram() {
    let (tree, card, mut watch) = b580_with_processes(&[40]);
    let lines = "drm-total-system:\t0\ndrm-resident-system:\t4096\ndrm-total-gtt:\t300 KiB\ndrm-resident-gtt:\t300 KiB\n\
                 drm-total-vram0:\t90 MiB\ndrm-shared-vram0:\t8 MiB\ndrm-resident-vram0:\t20001 KiB\n\
                 drm-resident-vram1:\t1 MiB\ndrm-resident-stolen:\t7 MiB\ndrm-total-cycles-rcs:\t9000000000";
    tree.client(40, 3, &card, 1, lines);
    let device = watch.next();
    let worker = process(&device, 40);
    assert_eq!(worker.vram_bytes.get(), Some(20001 * 1024 + (1 << 20)));
    assert_eq!(
        (worker.host_bytes.get(), worker.shared_bytes.get()),
        (Some(301 * 1024 + 3072), Some(8 << 20))
    );
}

#[test]
fn stolen_memory_is_not_i915s_vram() {
    let tree = FakeLinux::default();
    let card = tree.a770(0, PCI);
    tree.process(40, "worker");
    let lines = "drm-resident-local0:\t2 MiB\ndrm-resident-stolen-local0:\t5 MiB\ndrm-resident-system0:\t8 KiB\n\
                 drm-resident-stolen-system0:\t5 MiB";
    tree.client(40, 3, &card, 1, lines);
    let device = Watch::new(&tree).next();
    assert_eq!(
        (process(&device, 40).vram_bytes.get(), process(&device, 40).host_bytes.get()),
        (Some(2 << 20), Some(8192))
    );
}

#[test]
fn xe_load_is_the_busiest_class_over_its_own_clock() {
    // No blank after the colon, and a total that needs 64 bits.
    for (capacity, percent) in [("", 100.0), ("drm-engine-capacity-ccs:4", 25.0)] {
        let (tree, card, mut watch) = b580_with_processes(&[40]);
        let mut at = |ticks: u64| {
            let total = 6_000_000_000_000 + ticks;
            let lines = format!(
                "drm-cycles-rcs:77\ndrm-total-cycles-rcs:{total}\ndrm-cycles-ccs:{ticks}\ndrm-total-cycles-ccs:{total}\n{capacity}"
            );
            tree.client(40, 3, &card, 1, &lines);
            watch.next()
        };
        at(500);
        let device = at(19_200_500);
        assert_eq!(device.utilization_percent.get(), Some(percent));
        assert_eq!(device.engines.value().unwrap()[1].engines_busy, 1.0);
        assert_eq!(process(&device, 40).vram_bytes.get(), None);
    }
}

#[test]
fn a_shared_client_counts_once_and_distinct_clients_add_their_ratios() {
    let (tree, card, mut watch) = b580_with_processes(&[40, 41]);
    let mut at = |step: u64| {
        for (pid, fd) in [(40, 3), (40, 4), (41, 3)] {
            tree.client(pid, fd, &card, 1, &compute(step * 30, step * 100));
        }
        tree.client(40, 5, &card, 2, &compute(step * 200, step * 1000));
        watch.next()
    };
    at(1);
    let device = at(2);
    assert_eq!(classes(&device.engines), [("compute", 1, 50.0)]);
    let [parent, child] = [40, 41].map(|pid| process(&device, pid));
    assert_eq!(
        (parent.vram_bytes.get(), parent.utilization_percent.get()),
        (Some(2 << 20), Some(50.0))
    );
    assert_eq!((child.vram_bytes.get(), child.shares_client), (Some(1 << 20), true));
}

#[test]
fn one_client_id_on_two_cards_is_two_clients() {
    let (tree, first, mut watch) = b580_with_processes(&[40]);
    let second = tree.b580(1, "0000:08:00.0");
    let mut at = |step: u64| {
        tree.client(40, 3, &first, 1, &compute(step * 25, step * 100));
        tree.client(40, 4, &second, 1, &compute(step * 75, step * 100));
        watch.after(1).devices.iter().map(|d| d.utilization_percent.get()).collect::<Vec<_>>()
    };
    assert_eq!([at(1), at(2)], [[None, None], [Some(25.0), Some(75.0)]]);
}

#[test]
fn a_counter_that_steps_back_or_stands_still_makes_no_spike() {
    let (tree, card, mut watch) = b580_with_processes(&[40]);
    let loads = [(500, 1000), (400, 1100), (525, 1200), (525, 1200), (600, 900), (650, 1000)].map(
        |(cycles, total)| {
            tree.client(40, 3, &card, 1, &compute(cycles, total));
            watch.next().utilization_percent.get()
        },
    );
    assert_eq!(loads, [None, Some(0.0), Some(25.0), None, None, Some(50.0)]);
}

#[test]
fn a_new_client_is_a_baseline_and_marks_the_sum_as_a_lower_bound() {
    let (tree, card, mut watch) = b580_with_processes(&[40, 41]);
    tree.client(40, 3, &card, 1, &compute(0, 100));
    watch.next();
    tree.client(40, 3, &card, 1, &compute(25, 200));
    tree.client(41, 3, &card, 2, &compute(9_000_000, 200));
    let device = watch.after(15).devices.remove(0);
    assert_eq!(
        (device.utilization_percent.get(), device.utilization_percent.source()),
        (Some(25.0), Some(Source::PartialFdinfo))
    );
    assert_eq!(cause(&process(&device, 41).utilization_percent), Cause::Pending);
}

#[test]
fn a_client_with_no_engine_lines_is_unknown_not_idle() {
    let (tree, card, mut watch) = b580_with_processes(&[40]);
    tree.client(40, 3, &card, 1, "drm-resident-vram0:\t1 MiB");
    watch.next();
    assert_eq!(cause(&watch.next().utilization_percent), Cause::Unsupported);
}

#[test]
fn a_card_with_no_client_is_idle_only_if_every_process_is_visible() {
    let (tree, _, mut watch) = b580_with_processes(&[1]);
    assert_eq!(
        [watch.next(), watch.next()].map(|d| d.utilization_percent.get()),
        [None, Some(0.0)]
    );
    std::fs::create_dir_all(tree.root().join("proc/self/ns")).unwrap();
    std::os::unix::fs::symlink("pid:[4026532999]", tree.root().join("proc/self/ns/pid")).unwrap();
    let contained = watch.next();
    assert_eq!(
        (cause(&contained.utilization_percent), contained.all_processes_visible.get()),
        (Cause::Denied, Some(false))
    );
}

#[test]
fn a_descriptor_that_is_reused_is_dropped_and_found_again() {
    let (tree, card, mut watch) = b580_with_processes(&[40]);
    tree.client(40, 3, &card, 1, &compute(0, 100));
    watch.next();
    tree.open(40, 3, "/dev/null");
    assert_eq!(watch.next().processes.value().unwrap().len(), 0);
    tree.open(40, 3, &card.node);
    assert_eq!(process(&watch.after(15).devices[0], 40).vram_bytes.get(), Some(1 << 20));
}

#[test]
fn this_machines_own_processes_can_be_walked() {
    let (tree, _, mut watch) = b580_with_processes(&[]);
    let proc = tree.root().join("proc");
    std::fs::remove_dir(&proc).and_then(|()| std::os::unix::fs::symlink("/proc", &proc)).unwrap();
    watch.next();
    assert_eq!(watch.next().processes.source(), Some(Source::Fdinfo));
}

#[test]
fn a_client_is_found_by_its_address_when_its_node_has_another_cards_name() {
    for (driver, vendor) in [("i915", "0x8086"), ("nvidia", "0x10de"), ("amdgpu", "0x1002")] {
        let tree = FakeLinux::default();
        let first = tree.card(0, "0000:01:00.0", driver, 0x2504);
        first.set("vendor", vendor);
        let mut card = tree.b580(1, PCI);
        card.node.clone_from(&first.node);
        tree.process(40, "worker");
        let mut watch = Watch::new(&tree);
        let mut at = |step: u64| {
            tree.client(40, 3, &card, 1, &compute(step * 80, step * 100));
            let device = watch.after(1).devices.pop().unwrap();
            (device.utilization_percent.get(), device.all_processes_visible.get())
        };
        assert_eq!([at(1), at(2)][1], (Some(80.0), Some(true)));
        // A copy of a tree has no device numbers, so this descriptor might wake the first card.
        first.set("power/runtime_status", "suspended");
        assert_eq!(at(3), (None, Some(false)));
    }
}

#[test]
fn a_card_that_is_shared_with_guests_is_not_called_idle() {
    let (tree, card, mut watch) = b580_with_processes(&[40]);
    card.set("sriov_numvfs", 1);
    watch.next();
    let unseen = watch.next();
    assert!(unseen.utilization_percent.missing().unwrap().reason().contains("virtual functions"));
    let [_, seen] = [1, 2].map(|step| {
        tree.client(40, 3, &card, 1, &compute(step * 10, step * 100));
        watch.after(15).devices.remove(0).utilization_percent
    });
    assert_eq!((seen.get(), seen.source()), (Some(10.0), Some(Source::PartialFdinfo)));
}

#[test]
fn a_kernel_with_no_drm_fdinfo_lists_its_processes_and_does_not_ask_for_root() {
    let tree = FakeLinux::default();
    let card = tree.a770(0, PCI);
    tree.process(40, "player");
    tree.command_line(40, "/usr/bin/player --loop film.mkv");
    tree.open(40, 3, &card.node);
    tree.write("proc/40/fdinfo/3", "pos:\t0\nflags:\t02");
    let device = Watch::new(&tree).next();
    let why = device.utilization_percent.missing().unwrap();
    assert_eq!((why.cause(), why.fix()), (Cause::Unsupported, None));
    assert_eq!(process(&device, 40).command.value().unwrap(), "/usr/bin/player --loop film.mkv");
}
