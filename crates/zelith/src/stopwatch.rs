//! Medians of wall-clock times.

use std::time::{Duration, Instant};

use crate::Result;

/// Work is repeated until a sample is about this long, so that submitting it hardly counts.
const SAMPLE: Duration = Duration::from_millis(4);
const MAX_REPEATS: u32 = 200;
const MAX_SAMPLES: usize = 9;
/// No further sample is started after this long.
const PATIENCE: Duration = Duration::from_millis(300);

/// The middle one of `times`, or zero if there are none.
pub(crate) fn median(times: Vec<Duration>) -> Duration {
    median_by(times, Duration::cmp).unwrap_or_default()
}

pub(crate) fn median_by<T: Copy>(
    values: impl IntoIterator<Item = T>,
    order: fn(&T, &T) -> std::cmp::Ordering,
) -> Option<T> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(order);
    values.get(values.len() / 2).copied()
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub(crate) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

/// How many times one sample does work that takes about `estimate`.
pub fn repeats_per_sample(estimate: Duration) -> u32 {
    (SAMPLE.div_duration_f64(estimate) as u32).clamp(1, MAX_REPEATS)
}

/// The median time of some work. `repeated(n)` gives a function that does it `n` times.
pub(crate) fn time_per_repeat<F: FnMut() -> Result<()>>(
    repeated: impl Fn(u32) -> Result<F>,
) -> Result<Duration> {
    let mut once = repeated(1)?;
    once()?;
    let ((), estimate) = timed(&mut once)?;
    if estimate > PATIENCE {
        return Ok(estimate);
    }
    let repeats = repeats_per_sample(estimate);
    let (mut sample, mut times, start) = (repeated(repeats)?, Vec::new(), Instant::now());
    while times.len() < MAX_SAMPLES && (times.len() < 3 || start.elapsed() < PATIENCE) {
        times.push(timed(&mut sample)?.1 / repeats);
    }
    Ok(median(times))
}
