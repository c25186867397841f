//! What a wait costs, on the bridge with finite waits that spin as Intel's do.
//!
//! `cargo bench -p zelith-runtime --bench waiting` prints JSON, and fails if a target is missed.

mod support;

use std::{env, ptr, time::Instant};

use serde_json::{Value, json};
use support::measured_on;
use zelith_rigs::{Rig, median, ok, processor_seconds};
use zelith_runtime::{sys::*, *};

/// How long each replay takes, in milliseconds, and how many are measured.
const CASES: [(u32, usize); 4] = [(1, 1001), (3, 501), (20, 101), (1000, 3)];

fn main() -> Result<()> {
    match env::args().nth(1).and_then(|rounds| rounds.parse().ok()) {
        Some(rounds) => println!("{}", measure(rounds)?),
        None => report(),
    }
    Ok(())
}

fn report() {
    let figures = CASES.map(|(milliseconds, rounds)| {
        let rig = Rig::interpreted("bmg")
            .env("ZELITH_BRIDGE_OPTIONS", format!("delay-ms={milliseconds}"))
            .env("ZELITH_BRIDGE_FAULTS", "spin")
            .without_checks();
        measured_on(&rig, &rounds.to_string())
    });
    println!("{:#}", json!(figures));
    let [millisecond, .., second] = &figures;
    assert!(millisecond["added_percent"].as_f64().unwrap() < 3.0, "a short wait ends too late");
    assert!(second["core_percent"].as_f64().unwrap() < 5.0, "a long wait takes too much of a core");
}

/// Replays one list through the runtime, and another through the driver's own wait, in turns.
fn measure(rounds: usize) -> Result<Value> {
    let context = Context::new(&Device::preferred()?)?;
    let recorder = context.record()?;
    recorder.fill(&context.alloc_device::<u8>(64)?, 0)?;
    let mut list = recorder.finish()?;
    let raw_buffer = context.alloc_device::<u8>(64)?;
    let raw_replay = raw_replay(&raw_buffer);

    let (mut own, mut raw) = (Samples::default(), Samples::default());
    for _ in 0..rounds {
        own.take(|| list.run().unwrap());
        raw.take(&raw_replay);
    }
    Ok(json!({
        "replay_ms": own.median_ms(),
        "raw_replay_ms": raw.median_ms(),
        "added_percent": 100.0 * (own.median_ms() / raw.median_ms() - 1.0),
        "core_percent": own.core_percent(),
        "raw_core_percent": raw.core_percent(),
    }))
}

#[derive(Default)]
struct Samples {
    seconds: Vec<f64>,
    processor_seconds: f64,
}

impl Samples {
    fn take(&mut self, work: impl FnOnce()) {
        let (used, start) = (processor_seconds(), Instant::now());
        work();
        self.seconds.push(start.elapsed().as_secs_f64());
        self.processor_seconds += processor_seconds() - used;
    }

    fn median_ms(&self) -> f64 {
        1e3 * median(self.seconds.iter().copied())
    }

    fn core_percent(&self) -> f64 {
        100.0 * self.processor_seconds / self.seconds.iter().sum::<f64>()
    }
}

/// Records a fill of `buffer` in raw calls, whose objects last until the process ends.
fn raw_replay(buffer: &DeviceBuffer<u8>) -> impl Fn() {
    let (api, context) = (Api::get().unwrap(), buffer.context());
    let (handle, device) = (context.as_raw(), context.device().as_raw());
    let (mut list, mut queue, mut fence) = Default::default();
    let (to, zero) = (buffer.as_ptr().cast(), ptr::from_ref(&0u8).cast());
    // SAFETY: the handles belong together, and only this list uses the buffer.
    unsafe {
        ok(api.zeCommandListCreate(handle, device, &Default::default(), &mut list));
        let (no_event, no_waits) = (ze_event_handle_t::NULL, ptr::null_mut());
        ok(api.zeCommandListAppendMemoryFill(
            list,
            to,
            zero,
            1,
            buffer.len(),
            no_event,
            0,
            no_waits,
        ));
        ok(api.zeCommandListClose(list));
        ok(api.zeCommandQueueCreate(handle, device, &Default::default(), &mut queue));
        ok(api.zeFenceCreate(queue, &Default::default(), &mut fence));
    }
    // SAFETY: each replay has ended before the next one starts.
    move || unsafe {
        ok(api.zeFenceReset(fence));
        ok(api.zeCommandQueueExecuteCommandLists(queue, 1, &mut { list }, fence));
        ok(api.zeFenceHostSynchronize(fence, 60_000_000_000));
    }
}
