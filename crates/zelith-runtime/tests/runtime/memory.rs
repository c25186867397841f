//! Buffers and the pool.

use zelith_runtime::*;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    every_kind_feeds_a_kernel,
    slices_and_casts_share_memory,
    transfers_span_chunks,
    empty_buffers_are_ordinary,
    pitched_copies_skip_padding,
    the_pool_reuses_counts_and_trims,
    the_pool_keeps_to_its_limit,
    wrong_sizes_are_refused,
];

fn every_kind_feeds_a_kernel(gpu: &Gpu) {
    let (context, stream, values) = (&gpu.context, &gpu.stream, random(1000));
    let host = context.alloc_host(1000).unwrap();
    let shared = context.alloc_shared(1000).unwrap();
    let device = context.alloc_device(1000).unwrap();
    host.write().unwrap().copy_from_slice(&values);
    stream.advise(&shared, Advice::PreferDevice(true)).unwrap();
    stream.prefetch(&shared).unwrap();
    affine(stream, &gpu.affine, (&host, &device), 3).unwrap();
    affine(stream, &gpu.affine, (&device, &shared), 5).unwrap();
    gpu.assert_computed(&shared.read().unwrap(), &affine_of(&affine_of(&values, 3), 5));
}

fn slices_and_casts_share_memory(gpu: &Gpu) {
    let bytes = gpu.context.alloc_device::<u8>(32).unwrap();
    gpu.stream.fill(&bytes, 0).unwrap();
    let words = bytes.cast::<u32>().unwrap();
    gpu.stream.fill(&words.slice(1..3).unwrap(), 0x0102).unwrap();
    let tail = bytes.slice(20..).unwrap().cast::<u32>().unwrap();
    affine(&gpu.stream, &gpu.affine, (&words.slice(..=2).unwrap(), &tail), 2).unwrap();
    gpu.assert_holds(&words, &[0, 0x102, 0x102, 0, 0, 1, 0x205, 0x205]);
}

fn transfers_span_chunks(gpu: &Gpu) {
    let values = random(1009).repeat(2200);
    gpu.assert_holds(&gpu.stream.to_device(&values).unwrap(), &values);
}

fn empty_buffers_are_ordinary(gpu: &Gpu) {
    let empty = gpu.stream.to_device::<u32>(&[]).unwrap();
    gpu.stream.fill(&empty, 1).unwrap();
    gpu.stream.copy(&empty, &gpu.context.alloc_host(0).unwrap()).unwrap();
    affine(&gpu.stream, &gpu.affine, (&empty, &empty), 1).unwrap();
    gpu.assert_holds(&empty, &[]);
}

fn pitched_copies_skip_padding(gpu: &Gpu) {
    let dense = gpu.context.alloc_host::<u16>(12).unwrap();
    dense.write().unwrap().copy_from_slice(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
    let matrix = gpu.context.alloc_pitched::<u16>(4, 3).unwrap();
    assert_eq!((matrix.pitch(), matrix.buffer().len()), (32, 99));
    gpu.stream.fill(matrix.buffer(), 0).unwrap();
    gpu.stream.copy_pitched(&matrix, &PitchedBuffer::new(&dense, 4, 3, 3).unwrap()).unwrap();
    gpu.assert_holds(&matrix.buffer().slice(31..36).unwrap(), &[0, 4, 5, 6, 0]);

    let corner = gpu.context.alloc_device::<u16>(4).unwrap();
    let window = matrix.window(2..4, 1..3).unwrap();
    gpu.stream.copy_pitched(&PitchedBuffer::new(&corner, 2, 2, 2).unwrap(), &window).unwrap();
    gpu.assert_holds(&corner, &[8, 9, 11, 12]);
    assert_says(gpu.stream.copy_pitched(&window, &matrix), &["4×3", "2×2"]);
    assert_says(matrix.window(3..5, 0..1), &["3..5", "4×3"]);
}

fn the_pool_reuses_counts_and_trims(gpu: &Gpu) {
    let first = gpu.context.alloc_device::<u8>(1000).unwrap();
    let address = first.as_ptr();
    drop(first);
    let second = gpu.context.alloc_device::<u8>(1024).unwrap();
    let pinned = gpu.context.alloc_host::<u8>(1024).unwrap();
    assert_eq!(second.as_ptr(), address);
    let stats = gpu.context.memory_stats();
    assert_eq!((stats.device_bytes, stats.host_bytes, stats.pooled_bytes), (1024, 1024, 0));
    assert_eq!((stats.pool_hits, stats.driver_allocations), (1, 2));

    gpu.stream.copy(&second, &pinned).unwrap();
    drop((second, pinned));
    assert_eq!(gpu.context.trim().unwrap(), 2048);
    let stats = gpu.context.memory_stats();
    assert_eq!((stats.device_bytes, stats.pooled_bytes, stats.peak_device_bytes), (0, 0, 1024));
}

fn the_pool_keeps_to_its_limit(gpu: &Gpu) {
    let options = ContextOptions::default().pool_limit(10_000);
    let context = Context::with_options(gpu.context.device(), options).unwrap();
    for kib in 1..40 {
        context.alloc_device::<u8>(kib << 10).unwrap();
        assert!(context.memory_stats().pooled_bytes <= 10_000);
    }
}

fn wrong_sizes_are_refused(gpu: &Gpu) {
    let (stream, buffer) = (&gpu.stream, gpu.context.alloc_device::<u32>(9).unwrap());
    let part = |range| buffer.slice(range).unwrap();
    assert_says(buffer.slice(4..10), &["4..10", "9 elements"]);
    assert_says(buffer.slice(..=usize::MAX), &["outside"]);
    assert_says(buffer.cast::<u64>(), &["36 bytes", "u64"]);
    assert_says(part(1..3).cast::<u64>(), &["offset 4"]);
    assert_says(stream.copy(&part(0..2), &part(4..7)), &["3 elements", "of 2"]);
    assert_says(stream.copy(&part(0..4), &part(3..7)), &["overlap"]);
    assert_says(stream.upload(&buffer, &[1, 2]), &["2 elements", "of 9"]);
    assert_says(stream.download(&mut [0; 10], &buffer), &["9 elements", "of 10"]);
    assert_says(stream.fill(&buffer.cast::<[u32; 3]>().unwrap(), [1, 2, 3]), &["12 bytes"]);
    assert_says(gpu.context.alloc_device::<u64>(usize::MAX / 4), &["address space"]);
    assert_says(gpu.context.alloc_pitched::<u8>(usize::MAX, 2), &["address space"]);
}
