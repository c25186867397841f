//! Shows by timing that copies overlap kernels, and prints the figures as JSON.
//!
//! `overlap [MIB]` takes eight chunks of that size (64 by default) to the device, through a
//! kernel and back: first on one stream, and then with the copies on streams of their own. No
//! event appears here, because the buffers order the streams. It fails below a speed-up of 1.2.

use std::error::Error;

use zelith_ir::Target;
use zelith_rigs::median_seconds;
use zelith_runtime::{Arg, Commands, Context, Device, Grid, Result, Stream};

const CHUNKS: usize = 8;
const GROUP: usize = 256;
const MULTIPLIER: u32 = 1_664_525;

fn step(value: u32) -> u32 {
    (value ^ value >> 7).wrapping_mul(MULTIPLIER)
}

/// Applies `step` to each element as often as its last argument says.
fn churn() -> Result<zelith_ir::Module, zelith_ir::Error> {
    let k = zelith_ir::Kernel::new("churn", &Target::named("tgllp")?, [GROUP, 1, 1], 32);
    let (element, steps) = (k.output::<u32>().at(k.global_id(0)), k.argument::<i32>());
    let value = k.variable(element.load());
    k.for_range(0, steps, 1, |_| value.update(|value| (value ^ value >> 7) * MULTIPLIER));
    element.store(value.get());
    k.finish()
}

fn main() -> Result<(), Box<dyn Error>> {
    let mebibytes: u8 = std::env::args().nth(1).map_or(Ok(64), |size| size.parse())?;
    let len = usize::from(mebibytes.max(1)) << 18;
    let context = Context::new(&Device::preferred()?)?;
    let kernel = context.module(churn()?.spirv())?.kernel("churn")?;
    let (compute, inbound, outbound) =
        (context.stream()?, context.copy_stream()?, context.copy_stream()?);
    let mut chunks = Vec::new();
    for chunk in 1..=CHUNKS {
        let input = context.alloc_host::<u32>(len)?;
        input.write()?.fill(chunk as u32);
        chunks.push((input, context.alloc_device(len)?, context.alloc_host::<u32>(len)?));
    }

    // The median milliseconds for all chunks. Either stage may be left out.
    let time = |copies: Option<(&Stream, &Stream)>, steps: Option<i32>| -> Result<f64> {
        let seconds = median_seconds(7, || {
            // Two copy streams may share an engine, so no download is queued ahead of an upload.
            for (input, work, _) in &chunks {
                copies.map_or(Ok(()), |(inbound, _)| inbound.copy(work, input))?;
            }
            for (_, work, output) in &chunks {
                if let Some(steps) = steps {
                    let grid = Grid::linear(len as u32, GROUP as u32);
                    // SAFETY: there is one work-item for each element.
                    unsafe { compute.launch(&kernel, grid, &[Arg::write(work), steps.into()]) }?;
                }
                copies.map_or(Ok(()), |(_, outbound)| outbound.copy(output, work))?;
            }
            [&inbound, &compute, &outbound].into_iter().try_for_each(Stream::synchronize)
        })?;
        Ok(seconds * 1e3)
    };

    // Overlap shows best when the kernels take as long as the copies.
    let copy_ms = time(Some((&compute, &compute)), None)?;
    let mut steps = 64;
    for _ in 0..2 {
        steps = (f64::from(steps) * copy_ms / time(None, Some(steps))?).clamp(1.0, 1e5) as i32;
    }
    let compute_ms = time(None, Some(steps))?;
    let serial_ms = time(Some((&compute, &compute)), Some(steps))?;
    for (_, _, output) in &chunks {
        output.write()?.fill(0);
    }
    let overlapped_ms = time(Some((&inbound, &outbound)), Some(steps))?;

    for (first, (_, _, output)) in (1..).zip(&chunks) {
        let want = (0..steps).fold(first, |value, _| step(value));
        if output.read()?.iter().any(|&got| got != want) {
            return Err(format!("chunk {first} came back wrong").into());
        }
    }
    let figures = serde_json::json!({
        "device": context.device().info().name,
        "copy_engine": !inbound.queue_group().compute,
        "bytes_each_way": CHUNKS * len * 4,
        "copies_alone_ms": copy_ms,
        "kernels_alone_ms": compute_ms,
        "one_stream_ms": serial_ms,
        "three_streams_ms": overlapped_ms,
        "speedup": serial_ms / overlapped_ms,
    });
    println!("{figures:#}");
    if serial_ms < 1.2 * overlapped_ms {
        return Err("the copies did not overlap the kernels".into());
    }
    Ok(())
}
