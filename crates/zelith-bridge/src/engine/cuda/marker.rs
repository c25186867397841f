//! Markers as CUDA events, and their times on the host's clock.

use zelith_error::lock;

use super::api::{Handle, NOT_READY};
use super::{Card, Owned};
use crate::engine::{Marker, Result};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const DISABLE_TIMING: u32 = 2;
/// CUDA measures in `f32` milliseconds, which keep nanoseconds only over a span this short.
const EXACT_MILLISECONDS: f32 = 16.0;

/// An event that has passed, and when. Later events are measured from it.
pub struct Clock {
    event: Arc<Owned>,
    time: Instant,
}

impl Clock {
    pub fn start(card: &Arc<Card>) -> Result<Self> {
        let event = record(card, Handle::PER_THREAD_STREAM, true)?;
        wait(&event)?;
        Ok(Self { event, time: Instant::now() })
    }
}

pub struct CudaMarker {
    pub event: Arc<Owned>,
    pub clock: Arc<Mutex<Clock>>,
}

pub fn record(card: &Arc<Card>, stream: Handle, timed: bool) -> Result<Arc<Owned>> {
    let flags = if timed { 0 } else { DISABLE_TIMING };
    // SAFETY: the event is paired with its destructor, and the caller's stream is alive.
    unsafe {
        let event = Owned::new(card, card.api.cuEventDestroy_v2, |raw| {
            cuda!(card, cuEventCreate(raw, flags))
        })?;
        cuda!(card, cuEventRecord(event.raw, stream))?;
        Ok(Arc::new(event))
    }
}

fn wait(event: &Owned) -> Result<()> {
    // SAFETY: the event is alive.
    unsafe { cuda!(event.card, cuEventSynchronize(event.raw)) }
}

impl Marker for CudaMarker {
    fn is_reached(&self) -> Result<bool> {
        let api = self.event.card.enter();
        // SAFETY: the event is alive.
        match unsafe { (api.cuEventQuery)(self.event.raw) } {
            NOT_READY => Ok(false),
            status => api.check("cuEventQuery", status).map(|()| true),
        }
    }

    fn wait(&self) -> Result<()> {
        wait(&self.event)
    }

    fn time(&self) -> Result<Instant> {
        self.wait()?;
        let mut clock = lock(&self.clock);
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the call writes one float.
        unsafe {
            cuda!(
                self.event.card,
                cuEventElapsedTime(&mut milliseconds, clock.event.raw, self.event.raw)
            )?
        };
        let span = Duration::from_secs_f64(f64::from(milliseconds.abs()) / 1000.0);
        let time = if milliseconds < 0.0 { clock.time - span } else { clock.time + span };
        if milliseconds > EXACT_MILLISECONDS {
            *clock = Clock { event: self.event.clone(), time };
        }
        Ok(time)
    }
}
