//! The disk cache may cost a rebuild, and nothing more.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use zelith_rigs::Rig;
use zelith_runtime::*;

use crate::support::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn run_compiling(modules: u64) {
    Gpu::open().round_trip().unwrap();
    assert_eq!(modules_compiled(), modules);
}

#[test]
fn a_second_process_compiles_nothing() {
    let (intel, bridge) = (Rig::simulated("bmg"), Rig::bridge("bmg"));
    for modules in [1, 0] {
        intel.run(|| run_compiling(modules));
        bridge.run(|| {
            run_compiling(modules);
            assert_eq!(counter("compiles"), modules);
        });
    }
}

#[test]
fn another_driver_device_or_flag_gets_its_own_build() {
    let rig = Rig::bridge("bmg");
    rig.run(|| run_compiling(1));
    for (variable, value) in
        [("ZELITH_BRIDGE_OPTIONS", "driver-version=7"), ("ZELITH_BRIDGE", "acm-g10")]
    {
        rig.clone().env(variable, value).run(|| {
            run_compiling(1);
            assert_eq!(counter("zeModuleCreate"), 1, "the old binary was not even offered");
        });
    }
    rig.run(|| {
        let options = ModuleOptions::default().flags("-ze-opt-large-register-file");
        assert!(
            !Gpu::open().context.module_with(&affine_spirv(), &options).unwrap().is_from_cache()
        );
        assert_eq!(modules_compiled(), 1);
    });
}

#[test]
fn damage_never_reaches_the_driver() {
    Rig::bridge("bmg").run(|| {
        run_compiling(1);
        let [entry] = files(&cache_dir().unwrap().join("modules")).try_into().unwrap();
        let intact = fs::read(&entry).unwrap();
        let flipped = |at: usize| [&intact[..at], &[intact[at] ^ 1], &intact[at + 1..]].concat();
        let last = intact.len() - 1;
        let damaged = [
            Vec::new(),
            intact[..last].into(),
            flipped(7),
            flipped(20),
            flipped(last / 2),
            flipped(last),
        ];
        for (bytes, modules) in damaged.into_iter().zip(2..) {
            fs::write(&entry, bytes).unwrap();
            run_compiling(modules);
            // The rebuild has mended the entry.
            run_compiling(modules);
        }
        assert_eq!(counter("bad_binaries"), 0);

        set_faults("zeModuleCreate#1=fail:0x78000011");
        run_compiling(8);
    });
}

#[test]
fn a_folder_that_cannot_be_written_costs_only_rebuilds() {
    // Even root cannot write here.
    for folder in ["/proc/self/zelith", "/dev/null"] {
        Rig::bridge("bmg").env("ZELITH_CACHE_DIR", folder).run(|| (1..=2).for_each(run_compiling));
    }
}

#[test]
fn racing_writers_never_show_a_mixed_entry() {
    let folder = tempfile::tempdir().unwrap();
    let store = &Store::new(folder.path(), 1 << 20);
    store.put(b"key", &[1; 2000]).unwrap();
    thread::scope(|scope| {
        for writer in 1..=4u8 {
            scope.spawn(move || {
                for _ in 0..40 {
                    store.put(b"key", &vec![writer; 2000 * usize::from(writer)]).unwrap();
                    let value = store.get(b"key").unwrap();
                    assert_eq!(value, vec![value[0]; 2000 * usize::from(value[0])]);
                }
            });
        }
    });
    assert_eq!(files(folder.path()).len(), 1);
}

#[test]
fn a_full_store_drops_the_least_recently_used_and_only_its_own_files() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path(), 3500);
    fs::write(folder.path().join("notes.txt"), [0; 9000]).unwrap();
    for key in [b"a", b"b", b"c"] {
        store.put(key, &[key[0]; 1000]).unwrap();
    }
    for path in files(folder.path()) {
        let earlier = SystemTime::now() - Duration::from_secs(60);
        fs::File::open(path).unwrap().set_modified(earlier).unwrap();
    }
    assert!(store.get(b"a").is_some() && store.get(b"c").is_some());
    store.put(b"d", &[0; 1000]).unwrap();
    assert_eq!(
        [b"a", b"b", b"c", b"d"].map(|key| store.get(key).is_some()),
        [true, false, true, true]
    );
    assert!(store.put(b"e", &[0; 4000]).is_err());
    assert_eq!(files(folder.path()).len(), 4);
}

#[test]
fn an_entry_under_another_name_is_not_believed() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path(), 1 << 20);
    store.put(b"a", b"first").unwrap();
    store.put(b"b", b"second").unwrap();
    let [one, other] = files(folder.path()).try_into().unwrap();
    fs::copy(one, other).unwrap();
    assert_eq!([b"a", b"b"].iter().filter_map(|key| store.get(*key)).count(), 1);
}

fn bytes_in(folder: &Path) -> u64 {
    files(folder).iter().map(|path| fs::metadata(path).map_or(0, |file| file.len())).sum()
}

#[test]
fn a_store_of_many_entries_keeps_to_its_limit_whoever_writes() {
    const LIMIT: u64 = 20_000;
    let folder = tempfile::tempdir().unwrap();
    let write = |seed: u64, is_alone: bool| {
        let (store, mut random) =
            (Store::new(folder.path(), LIMIT), fastrand::Rng::with_seed(seed));
        for _ in 0..400 {
            let (key, value) = ([random.u8(..)], vec![7; random.usize(..400)]);
            store.put(&key, &value).unwrap();
            if is_alone {
                assert_eq!(store.get(&key), Some(value));
                assert!(bytes_in(folder.path()) <= LIMIT);
            }
        }
    };
    write(0, true);
    thread::scope(|scope| (1..=4).for_each(|seed| drop(scope.spawn(move || write(seed, false)))));
    assert!((LIMIT * 8 / 10..=LIMIT).contains(&bytes_in(folder.path())));

    // An older release adds entries and leaves the tally alone. So might anything damage it.
    fs::write(folder.path().join("older.zelith"), [0; 15_000]).unwrap();
    let later = SystemTime::now() + Duration::from_secs(1);
    fs::File::open(folder.path()).unwrap().set_modified(later).unwrap();
    write(5, true);
    fs::write(folder.path().join("zelith.tally"), b"zeliSUM").unwrap();
    write(6, true);
}

#[test]
fn a_write_to_a_store_with_room_looks_at_no_other_entry() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path(), 1 << 20);
    (0..30).for_each(|key| store.put(&[key], b"value").unwrap());
    // Growing a file leaves its folder's time alone, so only a listing would find this.
    let is_entry = |path: &PathBuf| path.extension().is_some_and(|suffix| suffix == "zelith");
    let grown = files(folder.path()).into_iter().find(is_entry).unwrap();
    fs::File::options().write(true).open(&grown).unwrap().set_len(2 << 20).unwrap();
    store.put(b"new", b"value").unwrap();
    assert!(grown.exists());
}
