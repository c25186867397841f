//! A clock that other programs' load does not move.

use std::{fs, thread};

/// The time for which this thread has run, in the kernel too.
pub fn processor_seconds() -> f64 {
    // The kernel brings the figure up to date when it schedules.
    thread::yield_now();
    let figures = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    figures.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}
