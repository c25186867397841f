//! What the safe layer costs on the host, beside raw calls on Intel's driver in simulation.
//!
//! `cargo bench -p zelith-runtime --bench overhead` prints JSON, and fails if a target is missed.

mod support;

use std::{convert::Infallible, env, ffi::c_void, hint::black_box, ptr, time::Instant};

use serde_json::{Value, json};
use support::measured_on;
use zelith_rigs::{CountingHeap, Rig, median_times, ok};
use zelith_runtime::{sys::*, *};

#[global_allocator]
static HEAP: CountingHeap = CountingHeap::new();

const BATCH: u32 = 200;
const ROUNDS: usize = 301;
const MODULES: u32 = 20;

fn main() -> Result<()> {
    match env::args().nth(1).as_deref() {
        Some("measure-calls") => println!("{}", measure_calls()?),
        Some("measure-builds") => println!("{}", measure_builds()?),
        _ => report(),
    }
    Ok(())
}

fn report() {
    let rig = Rig::simulated("bmg").without_checks();
    let measure = |what| measured_on(&rig, what);
    let [calls, first, second] = ["measure-calls", "measure-builds", "measure-builds"].map(measure);
    println!("{:#}", json!({ "calls": calls, "first_process": first, "second_process": second }));

    let figure = |name: &str| calls[name].as_f64().unwrap();
    assert!(
        figure("safe_launch_ns") - figure("raw_append_ns") <= 1000.0,
        "a launch costs too much"
    );
    assert_eq!(calls["heap_allocations_in_launches"], 0);
    assert!(
        figure("raw_allocation_ns") >= 10.0 * figure("pooled_allocation_ns"),
        "the pool is too slow"
    );
    assert_eq!(second["compiled"], 0);
}

/// `y[i] = x[i] * factor + shift`.
fn scale_spirv(shift: f32) -> Vec<u8> {
    let k =
        zelith_ir::Kernel::new("scale", &zelith_ir::Target::named("bmg").unwrap(), [64, 1, 1], 16);
    let (x, y, factor) = (k.input::<f32>(), k.output::<f32>(), k.argument::<f32>());
    y.at(k.global_id(0)).store(x.at(k.global_id(0)).load() * factor + shift);
    k.finish().unwrap().spirv().into()
}

/// The median nanoseconds of a call of each contender, timed in batches.
fn race<const N: usize>(contenders: [&mut dyn FnMut(u32); N]) -> [f64; N] {
    let Ok(times) = median_times::<N, Infallible>(ROUNDS, |at| {
        (0..BATCH).for_each(&mut *contenders[at]);
        Ok(())
    });
    times.map(|time| (time / BATCH).as_nanos() as f64)
}

fn measure_calls() -> Result<Value> {
    let (context, api) = (Context::new(&Device::preferred()?)?, Api::get().unwrap());
    let (stream, raw_stream) = (context.stream()?, context.stream()?);
    let module = context.module(&scale_spirv(-1.0))?;
    let (kernel, raw_kernel) = (module.kernel("scale")?, module.kernel("scale")?);
    let buffers = [context.alloc_device::<f32>(64)?, context.alloc_device(64)?];

    // The buffers swap places in each launch, since the driver skips an unchanged argument.
    let launch = |stream: &Stream, kernel: &Kernel, turn: u32| {
        let (x, y) = (&buffers[turn as usize % 2], &buffers[1 - turn as usize % 2]);
        // SAFETY: 64 work-items touch 64 elements of each buffer.
        unsafe {
            stream.launch(kernel, Grid::linear(64, 64), &[Arg::read(x), Arg::write(y), 2f32.into()])
        }
        .unwrap();
    };
    launch(&raw_stream, &raw_kernel, 0);
    // SAFETY: only this thread appends, and the simulated driver runs nothing.
    let list = unsafe { raw_stream.with_raw(&[], |list| list) }?;
    let groups = ze_group_count_t { groupCountX: 1, groupCountY: 1, groupCountZ: 1 };
    let mut append = |_| {
        // SAFETY: the launch above set the kernel up.
        ok(unsafe {
            api.zeCommandListAppendLaunchKernel(
                list,
                raw_kernel.as_raw(),
                &groups,
                Default::default(),
                0,
                ptr::null_mut(),
            )
        });
    };
    let mut set_and_append = {
        let append = append;
        let (buffers, kernel) = (&buffers, raw_kernel.as_raw());
        move |turn: u32| {
            for index in 0..2 {
                let address = buffers[(turn + index) as usize % 2].as_ptr();
                // SAFETY: the argument is a pointer.
                ok(unsafe {
                    api.zeKernelSetArgumentValue(kernel, index, 8, (&raw const address).cast())
                });
            }
            // SAFETY: the argument is a float.
            ok(unsafe { api.zeKernelSetArgumentValue(kernel, 2, 4, ptr::from_ref(&2f32).cast()) });
            append(turn);
        }
    };
    let mut safe_launch = |turn| launch(&stream, &kernel, turn);
    let [raw_append, raw_launch, safe] = race([&mut append, &mut set_and_append, &mut safe_launch]);
    let before = HEAP.allocations();
    (0..100_000).for_each(safe_launch);
    let heap_allocations = HEAP.allocations() - before;

    let [raw_allocation, pooled] = race_allocations(&context, 1 << 20);
    let [raw_small, pooled_small] = race_allocations(&context, 4 << 10);
    Ok(json!({
        "raw_append_ns": raw_append,
        "raw_set_arguments_and_append_ns": raw_launch,
        "safe_launch_ns": safe,
        "heap_allocations_in_launches": heap_allocations,
        "raw_allocation_ns": raw_allocation,
        "pooled_allocation_ns": pooled,
        "raw_4_kib_allocation_ns": raw_small,
        "pooled_4_kib_allocation_ns": pooled_small,
    }))
}

/// Times an allocation and its release, raw and pooled.
fn race_allocations(context: &Context, bytes: usize) -> [f64; 2] {
    let (api, handle, device) = (Api::get().unwrap(), context.as_raw(), context.device().as_raw());
    let mut raw = |_| {
        let mut memory: *mut c_void = ptr::null_mut();
        // SAFETY: the handles are alive, and nothing uses the memory.
        unsafe {
            ok(api.zeMemAllocDevice(handle, &Default::default(), bytes, 256, device, &mut memory));
            ok(api.zeMemFree(handle, memory));
        }
    };
    race([&mut raw, &mut |_| drop(black_box(context.alloc_device::<u8>(bytes).unwrap()))])
}

fn measure_builds() -> Result<Value> {
    let context = Context::new(&Device::preferred()?)?;
    let sources: Vec<_> = (0..MODULES).map(|shift| scale_spirv(shift as f32)).collect();
    let start = Instant::now();
    for source in &sources {
        context.module(source)?.kernel("scale")?;
    }
    let milliseconds = start.elapsed().as_secs_f64() * 1e3;
    Ok(json!({ "modules": MODULES, "compiled": modules_compiled(), "milliseconds": milliseconds }))
}
