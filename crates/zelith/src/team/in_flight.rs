//! Keeps several GPUs at work from one thread, and notes when each has finished.

use std::ops::Range;
use std::time::Instant;

use zelith_runtime::Event;

use crate::Result;

struct Pending {
    job: usize,
    end: Event,
}

/// Runs `jobs` at once, each on its own GPU, and returns when each began and ended. The first failure
/// ends them all.
///
/// `advance(job)` queues the job's next piece and gives its end, or `None` if there is no more.
pub(crate) fn side_by_side(
    jobs: usize,
    mut advance: impl FnMut(usize) -> Result<Option<Event>>,
) -> Result<Vec<Range<Instant>>> {
    let (mut pending, mut spans) = (Vec::new(), Vec::new());
    for job in 0..jobs {
        let (end, since) = (advance(job)?, Instant::now());
        if let Some(end) = end {
            pending.push(Pending { job, end });
        }
        spans.push(since..since);
    }
    while !pending.is_empty() {
        Event::wait_any(pending.iter().map(|piece| &piece.end))?;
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
            if let Some(end) = advance(job)? {
                pending.push(Pending { job, end });
            }
        }
    }
    Ok(spans)
}
