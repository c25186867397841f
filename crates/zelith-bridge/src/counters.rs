//! The counters and the call log, which let a test watch the driver.
//!
//! A process can `dlopen` the bridge and read these with `zelithBridgeCounter`:
//!
//! - A function's name, or `*`: calls.
//! - `compiles`, `bad_binaries`: modules built from SPIR-V, and native binaries refused.
//! - `launches`, `copy_engine_commands`: work executed.
//! - `uncompressed_allocations`: device allocations with the hint against compression.
//! - `peer_accesses`: executed references to another card's memory.
//! - `peer_resident_bytes`: the host memory that Intel's driver would spend on each device
//!   allocation, for each other card of its context.
//! - `device_bytes`, `live_objects`, `active_metric_groups`: what exists now.
//! - `spin_nanoseconds`: time in finite waits, for which Intel's driver would occupy a core.
//! - `held_fill_patterns`, `unflushed_launches`: fills of several bytes, and launches, on immediate
//!   lists since they were last synchronized. Until then Intel's driver keeps the patterns and
//!   holds back `printf`.
//!
//! The log has a line for each rise of a counter, except for those of the last three items.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

use zelith_error::lock;

static COUNTERS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());
static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
    let path = std::env::var_os("ZELITH_BRIDGE_LOG")?;
    let opened = File::options().create(true).append(true).open(&path);
    opened
        .inspect_err(|error| eprintln!("zelith-bridge: cannot open {}: {error}", path.display()))
        .ok()
});

/// Appends a line to `ZELITH_BRIDGE_LOG`.
pub fn log(line: std::fmt::Arguments) {
    if let Some(mut file) = LOG.as_ref() {
        // One write keeps lines whole among threads and processes; a full disk must not fail calls.
        drop(file.write_all(format!("{line}\n").as_bytes()));
    }
}

/// Adds to a counter, and logs that with `detail`.
pub fn count(counter: &'static str, amount: u64, detail: &str) {
    adjust(counter, amount as i64);
    log(format_args!("{counter} +{amount} {detail}"));
}

/// Moves a counter either way, unlogged.
pub fn adjust(counter: &'static str, change: i64) {
    let mut counters = lock(&COUNTERS);
    let value = counters.entry(counter).or_default();
    *value = value.wrapping_add_signed(change);
}

/// The value of a counter; 0 for one that never moved.
///
/// # Safety
/// `name` must be a C string.
#[unsafe(export_name = "zelithBridgeCounter")]
unsafe extern "C" fn read_counter(name: *const c_char) -> u64 {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    lock(&COUNTERS).get(&*name).copied().unwrap_or(0)
}
