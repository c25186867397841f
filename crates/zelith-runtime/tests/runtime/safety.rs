//! Safe code cannot get at memory that queued work still touches. The bridge starts each
//! submission late, and loses the device if memory in use is freed.

use std::mem;

use zelith_rigs::Rig;
use zelith_runtime::*;

use crate::support::*;

fn slow_bridge() -> Rig {
    bridge("bmg", "delay-ms=30")
}

#[test]
fn a_dropped_buffer_is_neither_freed_nor_reused_while_in_use() {
    slow_bridge().run(|| {
        for pool_limit in [0, 1 << 20] {
            let gpu = Gpu::with(ContextOptions::default().pool_limit(pool_limit));
            let (input, output) =
                (gpu.context.alloc_host(64).unwrap(), gpu.context.alloc_host(64).unwrap());
            input.write().unwrap().fill(2);
            affine(&gpu.stream, &gpu.affine, (&input, &output), 10).unwrap();
            drop(input);
            gpu.context.alloc_host::<u32>(64).unwrap().write().unwrap().fill(7);
            gpu.context.trim().unwrap();
            assert_eq!(*output.read().unwrap(), [21; 64]);
        }
    });
}

#[test]
fn memory_reused_in_stream_order_still_holds_back_other_streams() {
    slow_bridge().run(|| {
        let (gpu, values) = (Gpu::open(), random(64));
        let output = gpu.context.alloc_device(64).unwrap();
        let input = gpu.stream.to_device(&values).unwrap();
        affine(&gpu.stream, &gpu.affine, (&input, &output), 3).unwrap();
        let address = input.as_ptr();
        drop(input);
        let reused = gpu.stream.alloc::<u32>(64).unwrap();
        assert_eq!(reused.as_ptr(), address);
        let other = gpu.context.stream().unwrap();
        other.fill(&reused, 0).unwrap();
        gpu.assert_holds(&output, &affine_of(&values, 3));
    });
}

#[test]
fn the_host_waits_before_it_overwrites_an_input() {
    slow_bridge().run(|| {
        let gpu = Gpu::open();
        let (input, output) =
            (gpu.context.alloc_shared(64).unwrap(), gpu.context.alloc_device(64).unwrap());
        input.write().unwrap().fill(2);
        affine(&gpu.stream, &gpu.affine, (&input, &output), 10).unwrap();
        input.slice(..32).unwrap().write().unwrap().fill(0);
        gpu.assert_holds(&output, &[21; 64]);
    });
}

#[test]
fn forgetting_only_leaks() {
    slow_bridge().leaky().run(|| {
        let Gpu { context, stream, affine: kernel, .. } = Gpu::open();
        let (first, second) = (context.alloc_host(64).unwrap(), context.alloc_host(64).unwrap());
        first.write().unwrap().fill(2);
        affine(&stream, &kernel, (&first, &first), 10).unwrap();
        mem::forget((stream.event().unwrap(), stream));

        let recorder = context.record().unwrap();
        affine(&recorder, &kernel, (&first, &second), 2).unwrap();
        let mut list = recorder.finish().unwrap();
        mem::forget((list.submit().unwrap(), list));
        drop((first, kernel));
        context.trim().unwrap();
        assert_eq!(*second.read().unwrap(), [43; 64]);

        mem::forget(second.write().unwrap());
        assert!(matches!(context.stream().unwrap().fill(&second, 0), Err(Error::Borrowed)));
    });
}

#[test]
fn everything_may_be_dropped_in_any_order_with_work_in_flight() {
    bridge("bmg", "delay-ms=2").run(|| {
        for seed in 0..20 {
            let Gpu { context, stream, affine: kernel, .. } = Gpu::open();
            let (buffer, other) =
                (context.alloc_device(64).unwrap(), context.copy_stream().unwrap());
            let recorder = context.record_timed().unwrap();
            affine(&recorder, &kernel, (&buffer, &buffer), 2).unwrap();
            let mut list = recorder.finish().unwrap();
            let fence = list.submit().unwrap();
            other.fill(&buffer, 0).unwrap();
            affine(&stream, &kernel, (&buffer, &buffer), 2).unwrap();
            let mut objects: [Box<dyn Send>; 7] = [
                Box::new(context),
                Box::new(stream),
                Box::new(kernel),
                Box::new(buffer),
                Box::new(other),
                Box::new(list),
                Box::new(fence),
            ];
            fastrand::Rng::with_seed(seed).shuffle(&mut objects);
            drop(objects);
            assert_eq!(counter("live_objects"), 0, "seed {seed}");
        }
    });
}

#[test]
fn a_view_keeps_out_whatever_conflicts_with_it() {
    Rig::bridge("bmg").run(|| {
        let Gpu { context, stream, .. } = Gpu::open();
        let refused = |result: Result<()>| matches!(result, Err(Error::Borrowed));
        let (host, device) =
            (context.alloc_host::<u32>(8).unwrap(), context.alloc_device(8).unwrap());
        let recorder = context.record().unwrap();
        recorder.copy(&host, &device).unwrap();
        let mut list = recorder.finish().unwrap();

        let view = host.read().unwrap();
        assert!(refused(stream.fill(&host, 1)) && refused(list.run()));
        assert!(refused(host.clone().write().map(drop)));
        stream.copy(&device, &host).unwrap();
        assert_eq!(*host.read().unwrap(), *view);
        drop(view);

        let view = host.write().unwrap();
        assert!(refused(stream.copy(&device, &host)) && refused(host.read().map(drop)));
        drop(view);
        list.run().unwrap();

        let shared = context.alloc_shared(8).unwrap();
        let _view = shared.read().unwrap();
        assert!(refused(stream.copy(&device, &shared)), "reading would migrate it under the host");
    });
}

#[test]
fn another_contexts_objects_never_reach_a_queue() {
    Rig::bridge("bmg,bmg").run(|| {
        let found = devices().unwrap();
        let own = Gpu::on(&found[0], ContextOptions::default()).unwrap();
        let buffer = own.context.alloc_device::<u32>(8).unwrap();
        for device in &found {
            let other = Gpu::on(device, ContextOptions::default()).unwrap();
            let (foreign, event) =
                (other.stream.to_device(&[0; 8]).unwrap(), other.stream.event().unwrap());
            let (recorder, table) =
                (own.context.record().unwrap(), own.stream.table([&foreign]).unwrap());
            own.stream.synchronize().unwrap();
            let calls = counter("*");
            for result in [
                own.stream.copy(&buffer, &foreign),
                recorder.fill(&foreign, 0),
                affine(&own.stream, &own.affine, (&foreign, &buffer), 1),
                affine(&own.stream, &other.affine, (&buffer, &buffer), 1),
                affine(&recorder, &other.affine, (&buffer, &buffer), 1),
                own.stream.wait_for(&event),
                // SAFETY: nothing is appended.
                unsafe { own.stream.with_raw(&[(&table).into()], drop) },
            ] {
                assert!(matches!(result, Err(Error::WrongContext { .. })), "{result:?}");
            }
            assert_eq!(counter("*"), calls);
        }
    });
}
