//! Waiting. Events, fences and queues keep their state in atomics, and share one wake-up call.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, LazyLock, Mutex};
use std::time::{Duration, Instant};

use zelith_error::lock;

static SLEEPERS: AtomicUsize = AtomicUsize::new(0);
static BED: Mutex<()> = Mutex::new(());
static ALARM: Condvar = Condvar::new();

/// Waking a thread takes as long as several small kernels, so where cores are plentiful a waiter
/// polls for this long first.
static SPIN: LazyLock<Duration> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Duration::from_millis(if cores >= 8 { 2 } else { 0 })
});

/// Polls `done` for a short while, and at most for `limit`.
pub fn spin(limit: Duration, done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() >= limit.min(*SPIN) {
            return false;
        }
        std::hint::spin_loop();
    }
    true
}

/// Waits until `done` holds; false if `timeout` passes first. Whoever changes what `done` reads
/// must do so with sequentially consistent atomics, and then call [`wake`].
pub fn wait(timeout: Duration, done: impl Fn() -> bool) -> bool {
    if spin(timeout, &done) || timeout.is_zero() {
        return done();
    }
    SLEEPERS.fetch_add(1, SeqCst);
    drop(ALARM.wait_timeout_while(lock(&BED), timeout, |()| !done()));
    SLEEPERS.fetch_sub(1, SeqCst);
    done()
}

pub fn wake() {
    if SLEEPERS.load(SeqCst) > 0 {
        drop(lock(&BED));
        ALARM.notify_all();
    }
}

pub fn block_for_ever() -> ! {
    loop {
        std::thread::park();
    }
}
