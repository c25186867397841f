//! Times a copy from the first GPU to the second, beside its two halves, and prints JSON.
//!
//! `staged_copy [MIB]` moves that much (1024 by default). Each half is one plain copy of the whole
//! size, from the first GPU to pinned memory or from pinned memory to the second.

use std::error::Error;

use zelith_rigs::median_seconds;
use zelith_runtime::{Commands, Context, Result, Stream, devices};

fn main() -> Result<(), Box<dyn Error>> {
    let mebibytes: u16 = std::env::args().nth(1).map_or(Ok(1024), |size| size.parse())?;
    let bytes = usize::from(mebibytes.max(1)) << 20;
    let [first, second, ..] = &devices()?[..] else {
        return Err("this needs two GPUs".into());
    };
    let (source, destination) = (Context::new(first)?.stream()?, Context::new(second)?.stream()?);
    let mut period = vec![0u8; 1_000_003];
    fastrand::fill(&mut period);
    let data = &period.repeat(bytes.div_ceil(period.len()))[..bytes];
    let (from, to) = (source.to_device(data)?, destination.alloc(bytes)?);
    let (outbox, inbox) =
        (source.context().alloc_host(bytes)?, destination.context().alloc_host(bytes)?);

    let time = |queue: &dyn Fn() -> Result<()>| -> Result<f64> {
        let seconds = median_seconds(11, || {
            queue()?;
            [&source, &destination].into_iter().try_for_each(Stream::synchronize)
        })?;
        Ok(seconds * 1e3)
    };
    let (download, upload) = (|| source.copy(&outbox, &from), || destination.copy(&to, &inbox));
    let (download_ms, upload_ms) = (time(&download)?, time(&upload)?);
    let both_ms = time(&|| download().and_then(|()| upload()))?;
    let staged_ms = time(&|| destination.copy_across(&to, &source, &from))?;

    destination.fill(&to, 0)?;
    destination.copy_across(&to, &source, &from)?;
    if destination.to_vec(&to)? != data {
        return Err("the copy arrived wrong".into());
    }
    let figures = serde_json::json!({
        "route": format!("{:?}", destination.context().route_from(source.context())),
        "bytes": bytes,
        "download_ms": download_ms,
        "upload_ms": upload_ms,
        "both_at_once_ms": both_ms,
        "staged_ms": staged_ms,
    });
    println!("{figures:#}");
    Ok(())
}
