//! Keeps the pool's threads awake between the short products of a language model's token.
//!
//! An idle thread of rayon sleeps within some tens of microseconds, and waking it takes as long as
//! one such product does.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long a thread looks for work after its last, which spans the steps between two products.
const PATIENCE: Duration = Duration::from_micros(200);

/// A thread may start to linger while it waits inside other work, which must go on in the end.
const LIFETIME: Duration = Duration::from_millis(5);

/// The threads that linger, and those that are asked to.
static LINGERING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LINGERS: Cell<bool> = const { Cell::new(false) };
}

/// Has the pool's other threads take work at once, until none has come for a while.
pub(super) fn keep_threads_awake() {
    let (caller, others) = (rayon::current_thread_index(), rayon::current_num_threads() - 1);
    for _ in LINGERING.load(Relaxed)..others {
        LINGERING.fetch_add(1, Relaxed);
        rayon::spawn(move || {
            if rayon::current_thread_index() != caller && !LINGERS.replace(true) {
                linger();
                LINGERS.set(false);
            }
            LINGERING.fetch_sub(1, Relaxed);
        });
    }
}

fn linger() {
    let start = Instant::now();
    let mut last_work = start;
    while last_work.elapsed() < PATIENCE && start.elapsed() < LIFETIME {
        match rayon::yield_now() {
            Some(rayon::Yield::Executed) => last_work = Instant::now(),
            // Where the processors are shared, another program gets this one.
            _ => std::thread::yield_now(),
        }
    }
}
