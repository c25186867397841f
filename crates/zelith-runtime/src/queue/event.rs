//! The events that streams and lists hand out.

use std::{fmt, time::Duration};

use crate::{Result, timeline::Point};

/// A point in a queue's work. Cheap to clone; dropping it does not wait.
#[derive(Clone)]
pub struct Event {
    pub(super) point: Point,
}

impl Event {
    /// Whether everything before the point has finished. Does not block.
    pub fn is_complete(&self) -> Result<bool> {
        let complete = self.point.poll()?;
        if !complete {
            // A caller who only polls must still learn of a lost device.
            self.point.timeline.context.probe_now_and_then()?;
        }
        Ok(complete)
    }

    /// Blocks until everything before the point has finished, or the context's timeout passes.
    pub fn wait(&self) -> Result<()> {
        self.point.wait()
    }

    /// Blocks for at most `timeout`, and then fails with [`Timeout`](crate::Error::Timeout). The
    /// work goes on, and may be waited for again.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.point.wait_timeout(timeout)
    }

    /// Blocks until one of `events` is complete, and returns its place. They may be of any contexts,
    /// and each has its own context's timeout.
    pub fn wait_any<'a>(events: impl IntoIterator<Item = &'a Self>) -> Result<usize> {
        Point::wait_any(events.into_iter().map(|event| &event.point))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("step", &self.point.step).finish()
    }
}
