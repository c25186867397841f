//! What this program has used of the machine, by Linux's account.

use std::{fs, thread};

/// The time for which this thread has run, in the kernel too. Other programs' load does not move it.
pub fn processor_seconds() -> f64 {
    // The kernel brings the figure up to date when it schedules.
    thread::yield_now();
    number_in("/proc/thread-self/schedstat", 0) as f64 / 1e9
}

/// The memory of this process that is in RAM.
pub fn resident_bytes() -> usize {
    number_in("/proc/self/statm", 1) as usize * 4096
}

fn number_in(path: &str, place: usize) -> u64 {
    let numbers = fs::read_to_string(path).expect("Linux has this file");
    numbers.split(' ').nth(place).and_then(|word| word.parse().ok()).expect("it holds numbers")
}
