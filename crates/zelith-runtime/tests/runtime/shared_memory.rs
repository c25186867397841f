//! Shared memory, which Intel's driver moves by protecting pages and catching the faults.

use std::{
    fs,
    io::{self, Read, Write},
};

use zelith_runtime::*;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    a_system_call_can_use_a_view,
    no_advice_stops_migration,
    an_advised_block_is_freed_and_never_reused,
];

fn a_system_call_can_use_a_view(gpu: &Gpu) {
    let shared = gpu.context.alloc_shared::<u8>(10_000).unwrap();
    let (mut reader, mut writer) = io::pipe().unwrap();
    gpu.stream.fill(&shared, 7).unwrap();
    writer.write_all(&shared.slice(5000..).unwrap().read().unwrap()).unwrap();
    gpu.stream.fill(&shared, 1).unwrap();
    reader.read_exact(&mut shared.write().unwrap()[..5000]).unwrap();
    gpu.assert_holds(&shared, &[[7; 5000], [1; 5000]].concat());
}

fn no_advice_stops_migration(gpu: &Gpu) {
    let (read_mostly, prefer_device) = (Advice::ReadMostly(true), Advice::PreferDevice(true));
    for [first, second] in [[read_mostly, prefer_device], [prefer_device, read_mostly]] {
        let shared = gpu.context.alloc_shared(64).unwrap();
        gpu.stream.advise(&shared, first).unwrap();
        gpu.context.stream().unwrap().advise(&shared.slice(32..).unwrap(), second).unwrap();
        let mut migrates = None;
        for round in 0..3 {
            shared.write().unwrap().fill(round);
            affine(&gpu.stream, &gpu.affine, (&shared, &shared), 10).unwrap();
            gpu.stream.synchronize().unwrap();
            // With no kernel to run, the driver's protection of the pages is all that shows.
            let is_away = is_protected(shared.as_ptr().addr());
            assert_eq!(*migrates.get_or_insert(is_away), is_away, "it stopped in round {round}");
            gpu.assert_computed(&shared.read().unwrap(), &[round * 10 + 1; 64]);
        }
    }
}

fn is_protected(address: usize) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().lines().any(|line| {
        let (range, rest) = line.split_once(' ').unwrap();
        let (start, end) = range.split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        (start..end).contains(&address) && rest.starts_with("---")
    })
}

fn an_advised_block_is_freed_and_never_reused(gpu: &Gpu) {
    for _ in 0..3 {
        let shared = gpu.context.alloc_shared::<u8>(4096).unwrap();
        gpu.stream.advise(&shared, Advice::Cached(false)).unwrap();
        drop(shared);
        gpu.stream.synchronize().unwrap();
    }
    let _next = gpu.context.alloc_shared::<u8>(4096).unwrap();
    let stats = gpu.context.memory_stats();
    assert_eq!((stats.pool_hits, stats.pooled_bytes, stats.device_bytes), (0, 0, 4096));
}
