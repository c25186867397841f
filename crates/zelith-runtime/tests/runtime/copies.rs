//! Copies between GPUs, on drivers that garble or punish direct access.

use std::{ffi::c_void, ptr, thread, time::Duration};

use zelith_rigs::Rig;
use zelith_runtime::{sys::*, *};

use crate::support::*;

const NO_MAPPING: &str = "hide-extension=ZE_extension_external_memmap_sysmem";

fn streams(contexts: &[Context]) -> Vec<Stream> {
    contexts.iter().map(|context| context.stream().unwrap()).collect()
}

fn separate() -> Vec<Stream> {
    let open = |device| Context::new(device).unwrap().stream().unwrap();
    devices().unwrap().iter().map(open).collect()
}

fn peers() -> Result<Vec<Stream>> {
    Ok(streams(&Context::peers(&devices()?, ContextOptions::default())?))
}

fn route(reader: &Stream, owner: &Stream) -> Route {
    reader.context().route_from(owner.context())
}

/// Bytes that differ with the length, and repeat at no power of two.
fn pattern(len: usize) -> Vec<u8> {
    let mut period = vec![0; 65_521];
    fastrand::Rng::with_seed(len as u64).fill(&mut period);
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

fn moved(reader: &Stream, owner: &Stream, data: &[u8]) -> Result<Vec<u8>> {
    let (from, to) = (owner.to_device(data)?, reader.alloc(data.len())?);
    reader.copy_across(&to, owner, &from)?;
    reader.to_vec(&to)
}

#[track_caller]
fn assert_copies(reader: &Stream, owner: &Stream, sizes: &[usize]) {
    for data in sizes.iter().map(|&bytes| pattern(bytes)) {
        assert!(moved(reader, owner, &data).unwrap() == data, "{} bytes are wrong", data.len());
    }
}

/// Whether `bytes` survive the copy that most programs make: in one context for all cards, from
/// its first allocation, by the other card.
fn naive_copy_is_right(bytes: usize) -> Result<bool> {
    let (api, gpus) = (Api::get().unwrap(), devices()?);
    let (mut context, mut memory) = (ze_context_handle_t::NULL, ptr::null_mut::<c_void>());
    // SAFETY: the context and its memory outlive the wrappers, and the two wrappers of the memory
    // are used in turn.
    unsafe {
        ok(api.zeContextCreate(gpus[0].raw_driver(), &Default::default(), &mut context));
        let plain = &Default::default();
        ok(api.zeMemAllocDevice(context, plain, bytes, 0, gpus[0].as_raw(), &mut memory));
        let copy = || {
            let on = |gpu| Context::from_raw(gpu, context, ContextOptions::default())?.stream();
            let (owner, reader, data) = (on(&gpus[0])?, on(&gpus[1])?, pattern(bytes));
            let seen_by = |stream: &Stream| {
                DeviceBuffer::<u8>::from_raw(stream.context(), memory.cast(), bytes, ())
            };
            owner.upload(&seen_by(&owner)?, &data)?;
            owner.synchronize()?;
            let to = reader.alloc(bytes)?;
            reader.copy(&to, &seen_by(&reader)?)?;
            Ok(reader.to_vec(&to)? == data)
        };
        let outcome = copy();
        ok(api.zeMemFree(context, memory));
        ok(api.zeContextDestroy(context));
        outcome
    }
}

#[test]
fn a_naive_copy_is_corrupted_where_ours_is_right() {
    // Whether a small and a large naive copy survive; `None` if the device does not.
    for (fault, naive) in [
        ("", [Some(true), Some(true)]),
        ("peer=first", [Some(false), Some(false)]),
        ("peer=pooled", [Some(false), Some(true)]),
        ("peer=large", [Some(true), Some(false)]),
        ("peer=lost", [None, None]),
    ] {
        with_fault("bmg,bmg", fault).run(|| {
            let (gpus, sizes) = (separate(), [4096, 3 * MIB]);
            assert_copies(&gpus[1], &gpus[0], &sizes);
            assert_copies(&gpus[0], &gpus[1], &sizes);
            assert_eq!(counter("peer_accesses") + counter("peer_resident_bytes"), 0);
            assert_eq!(counter("uncompressed_allocations"), 0);

            let survives = |bytes| match naive_copy_is_right(bytes) {
                Err(Error::DeviceLost { .. }) => None,
                other => Some(other.unwrap()),
            };
            assert_eq!(sizes.map(survives), naive);
        });
    }
}

#[test]
fn peers_copy_directly_only_where_that_is_right() {
    for (fault, wanted) in [
        ("", Route::Direct),
        ("peer=first", Route::Direct),
        ("peer=pooled", Route::Direct),
        ("peer=large", Route::Mapped),
        ("multi-device-context", Route::Mapped),
        ("zeDeviceCanAccessPeer=fail", Route::Mapped),
    ] {
        with_fault("bmg,bmg", fault).run(|| {
            let gpus = peers().unwrap();
            assert_eq!(counter("uncompressed_allocations"), counter("zeMemAllocDevice"));
            let (accesses, resident) = (counter("peer_accesses"), counter("peer_resident_bytes"));
            for (reader, owner) in [(&gpus[1], &gpus[0]), (&gpus[0], &gpus[1])] {
                assert_eq!(route(reader, owner), wanted);
                assert_copies(reader, owner, &[0, 4096, 3 * MIB + 1]);
                let foreign = owner.alloc::<u8>(4).unwrap();
                assert_says(reader.to_vec(&foreign), &["another context"]);
            }
            if wanted == Route::Direct {
                assert_eq!(counter("peer_accesses") - accesses, 4);
                assert_eq!(counter("uncompressed_allocations"), counter("zeMemAllocDevice"));
            } else {
                assert_eq!(counter("peer_accesses"), accesses);
                assert_eq!(counter("peer_resident_bytes"), resident);
            }
        });
    }
}

#[test]
fn each_ordered_pair_has_its_own_route() {
    with_fault("bmg,bmg,acm-g10", "zeDeviceCanAccessPeer#1=fail").run(|| {
        let gpus = peers().unwrap();
        let pairs = [(0, 1), (1, 0), (2, 0), (1, 2)];
        let routes = pairs.map(|(reader, owner)| route(&gpus[reader], &gpus[owner]));
        assert_eq!(routes, [Route::Pinned, Route::Direct, Route::Pinned, Route::Pinned]);
        for (reader, owner) in pairs {
            assert_copies(&gpus[reader], &gpus[owner], &[5 * MIB + 3]);
        }
        let twice = [gpus[0].context().device().clone(), gpus[0].context().device().clone()];
        assert_says(Context::peers(&twice, ContextOptions::default()), &["listed twice"]);
    });
}

#[test]
fn a_driver_that_cannot_leave_memory_uncompressed_gets_no_peers() {
    let rig = bridge("bmg,bmg", "hide-extension=ZE_extension_memory_compression_hints");
    rig.env("ZELITH_BRIDGE_FAULTS", "peer=first").run(|| {
        let gpus = peers().unwrap();
        assert_copies(&gpus[1], &gpus[0], &[4096]);
        assert_eq!(counter("peer_accesses") + counter("peer_resident_bytes"), 0);
    });
}

#[test]
fn a_probe_that_loses_a_device_is_not_repeated() {
    let rig = with_fault("bmg,bmg", "peer=lost");
    rig.run(|| drop(assert_says(peers(), &["lost", "restart"])));
    rig.run(|| {
        let gpus = peers().unwrap();
        assert_copies(&gpus[1], &gpus[0], &[4096]);
        assert_copies(&gpus[0], &gpus[1], &[4096]);
        assert_eq!(counter("peer_accesses"), 0);
    });
    let updated = rig.env("ZELITH_BRIDGE_OPTIONS", "driver-version=7");
    updated.env("ZELITH_BRIDGE_FAULTS", "").run(|| {
        let gpus = peers().unwrap();
        assert_eq!(route(&gpus[1], &gpus[0]), Route::Direct);
    });
}

#[test]
fn every_route_keeps_the_order_of_work_and_the_bounds_of_slices() {
    for (options, open, wanted) in [
        ("delay-ms=2", separate as fn() -> _, Route::Mapped),
        ("delay-ms=2,api=1.3", separate, Route::Pinned),
        ("delay-ms=2", || peers().unwrap(), Route::Direct),
    ] {
        bridge("bmg,bmg", options).run(|| {
            let [owner, reader] = &open()[..] else { panic!("there are two cards") };
            assert_eq!(route(reader, owner), wanted);
            // Other streams write both buffers before the copy, and the source after it.
            let [writer, cleaner] =
                [owner, reader].map(|stream| stream.context().copy_stream().unwrap());
            for bytes in [1, MIB, 2 * MIB + 1, 13 * MIB + 7] {
                let data = pattern(bytes + 3);
                let (from, to) =
                    (writer.to_device(&data).unwrap(), reader.alloc(bytes + 2).unwrap());
                cleaner.fill(&to, 9u8).unwrap();
                let inside = to.slice(1..=bytes).unwrap();
                reader.copy_across(&inside, owner, &from.slice(3..).unwrap()).unwrap();
                writer.fill(&from, 0).unwrap();
                assert!(cleaner.to_vec(&to).unwrap() == [&[9], &data[3..], &[9]].concat());
            }
            let (from, to) =
                (owner.context().alloc_shared(5).unwrap(), reader.context().alloc_host(5).unwrap());
            from.write().unwrap().fill(7u64);
            reader.copy_across(&to, owner, &from).unwrap();
            assert_eq!(*to.read().unwrap(), [7; 5]);
            assert_says(reader.copy_across(&to, reader, &from), &["another context"]);
            assert_says(reader.copy_across(&to, owner, &from.slice(1..).unwrap()), &["4", "5"]);
        });
    }
}

#[test]
fn a_busy_destination_holds_its_sources_back() {
    with_fault("bmg,bmg,bmg", "slow-kernel=affine").run(|| {
        let (reader, owners) = (Gpu::open(), separate());
        let data = [pattern(9 * MIB), pattern(9 * MIB + 1)];
        let from = [0, 1].map(|index| owners[index + 1].to_device(&data[index]).unwrap());
        let to = [0, 1].map(|index| reader.stream.alloc(data[index].len()).unwrap());
        let idle = reader.stream.alloc(32).unwrap();
        for _ in 0..6 {
            affine(&reader.stream, &reader.affine, (&idle, &idle), 1).unwrap();
        }
        for index in 0..2 {
            reader.stream.copy_across(&to[index], &owners[index + 1], &from[index]).unwrap();
        }
        (0..2).for_each(|index| reader.assert_holds(&to[index], &data[index]));
    });
}

/// The bytes of this process's files of staging memory, and of the contexts' own pinned memory.
fn staging_bytes(gpus: &[Stream]) -> u64 {
    let files = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let mapped = files.filter(|path| {
        path.read_link().is_ok_and(|name| name.to_string_lossy().contains("zelith-staging"))
    });
    let pinned = gpus.iter().map(|gpu| gpu.context().memory_stats());
    mapped.map(|path| path.metadata().unwrap().len()).sum::<u64>()
        + pinned.map(|stats| stats.host_bytes + stats.pooled_bytes).sum::<u64>()
}

#[test]
fn staging_is_bounded_whatever_the_size_and_the_number_of_sources() {
    for options in ["", NO_MAPPING] {
        bridge("bmg,bmg,acm-g10", options).run(|| {
            let (gpus, len) = (separate(), 130 * MIB / 4 + 1);
            let to = gpus[0].alloc(len).unwrap();
            let sources = [1, 2].map(|source| (source, gpus[source].alloc::<u32>(len).unwrap()));
            for (source, from) in &sources {
                gpus[*source].fill(from, *source as u32).unwrap();
                gpus[0].copy_across(&to, &gpus[*source], from).unwrap();
            }
            let held = staging_bytes(&gpus);
            assert!((1..=64 * MIB as u64).contains(&held), "{held} bytes of staging");
            assert!(gpus[0].to_vec(&to).unwrap() == [2].repeat(len));
            assert_copies(&gpus[0], &gpus[1], &[130 * MIB + 1]);
            drop((gpus, to, sources));
            assert_eq!((staging_bytes(&[]), counter("live_objects")), (0, 0));
        });
    }
}

#[test]
fn threads_copy_in_all_directions_at_once() {
    Rig::bridge("bmg,bmg,acm-g10").run(|| {
        let gpus = separate();
        thread::scope(|scope| {
            for (job, (reader, owner)) in
                [(0, 1), (1, 0), (0, 2), (2, 1), (0, 1)].iter().enumerate()
            {
                let (reader, owner) = (&gpus[*reader], &gpus[*owner]);
                scope.spawn(move || assert_copies(reader, owner, &[7 * MIB + job, 100 + job]));
            }
        });
    });
}

#[test]
fn pages_that_cannot_be_mapped_leave_the_pinned_route() {
    for refused in 1..=3 {
        Rig::bridge("bmg,bmg").leaky().run(|| {
            let (gpus, data) = (separate(), pattern(100));
            let (from, to) = (gpus[0].to_device(&data).unwrap(), gpus[1].alloc(100).unwrap());
            set_faults(&format!("zeMemAllocHost#{refused}=fail"));
            gpus[1].copy_across(&to, &gpus[0], &from).unwrap();
            assert_eq!(gpus[1].to_vec(&to).unwrap(), data);
            assert_eq!(route(&gpus[1], &gpus[0]), Route::Pinned);
            drop((gpus, from, to));
            assert_eq!(counter("live_objects"), 0);
        });
    }
}

#[test]
fn a_card_that_is_lost_or_hangs_during_a_copy_is_an_error() {
    for (action, word) in [("lose:0", "lost"), ("lose:1", "lost"), ("hang", "did not finish")] {
        Rig::bridge("bmg,bmg").leaky().run(|| {
            let patience = Duration::from_secs(if action == "hang" { 1 } else { 600 });
            let options = ContextOptions::default().timeout(patience);
            let open = |device| Context::with_options(device, options.clone()).unwrap();
            let gpus = streams(&devices().unwrap().iter().map(open).collect::<Vec<_>>());
            let [from, to] = [0, 1].map(|gpu| gpus[gpu].alloc::<u8>(16 * MIB).unwrap());
            set_faults(&format!("zeCommandListAppendMemoryCopy#9={action}"));
            assert_says(gpus[1].copy_across(&to, &gpus[0], &from), &[word]);
        });
    }
}

#[test]
fn intels_driver_accepts_copies_between_cards_and_tiles() {
    let cards = Rig::simulated("bmg").env("CreateMultipleRootDevices", "2");
    let tiles = Rig::simulated("pvc").env("CreateMultipleSubDevices", "2");
    for rig in [cards, tiles.env("ZE_FLAT_DEVICE_HIERARCHY", "FLAT")] {
        rig.env("ForceZeDeviceCanAccessPerReturnValue", "1").run(|| {
            let (gpus, data) = (separate(), pattern(7 * MIB));
            for (reader, owner) in [(&gpus[1], &gpus[0]), (&gpus[0], &gpus[1])] {
                moved(reader, owner, &data).unwrap();
                assert_eq!(route(reader, owner), Route::Mapped);
            }
            // No copy runs here, which a probe must notice.
            let gpus = peers().unwrap();
            assert_eq!(route(&gpus[1], &gpus[0]), Route::Mapped);
        });
    }
}
