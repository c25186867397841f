//! Keeps several GPUs at work from one thread, and notes when each has finished.

use std::ops::Range;
use std::time::{Duration, Instant};

use zelith_runtime::{Error, Event};

use crate::Result;
use crate::gpu::Gpu;

/// Level Zero cannot wait for the first of several contexts, so the host waits for one a while and
/// then looks at the others. A while is this long, or [`SLICES`] times less than it has waited.
const SHORTEST_SLICE: Duration = Duration::from_micros(50);
const SLICES: u32 = 50;

struct Pending {
    job: usize,
    end: Event,
    since: Instant,
}

/// Runs a job on each of `gpus` at once, and returns when each began and ended. The first failure
/// ends them all.
///
/// `advance(job)` queues the job's next piece and gives its end, or `None` if there is no more.
pub(crate) fn side_by_side(
    gpus: &[&Gpu],
    mut advance: impl FnMut(usize) -> Result<Option<Event>>,
) -> Result<Vec<Range<Instant>>> {
    let (mut pending, mut spans) = (Vec::new(), Vec::new());
    for job in 0..gpus.len() {
        let (end, since) = (advance(job)?, Instant::now());
        pending.extend(end.map(|end| Pending { job, end, since }));
        spans.push(since..since);
    }
    while let Some(oldest) = pending.first() {
        match pending.len() {
            1 => oldest.end.wait()?,
            _ => oldest.wait_a_while(gpus[oldest.job])?,
        }
        let mut finished = Vec::new();
        for piece in std::mem::take(&mut pending) {
            match piece.end.is_complete()? {
                true => finished.push(piece.job),
                false => pending.push(piece),
            }
        }
        let now = Instant::now();
        for job in finished {
            spans[job].end = now;
            pending.extend(advance(job)?.map(|end| Pending { job, end, since: Instant::now() }));
        }
    }
    Ok(spans)
}

impl Pending {
    fn wait_a_while(&self, gpu: &Gpu) -> Result<(), Error> {
        match self.end.wait_timeout((self.since.elapsed() / SLICES).max(SHORTEST_SLICE)) {
            Err(Error::Timeout(_)) => match gpu.context().timeout() {
                Some(limit) if self.since.elapsed() >= limit => Err(Error::Timeout(limit)),
                _ => Ok(()),
            },
            outcome => outcome,
        }
    }
}
