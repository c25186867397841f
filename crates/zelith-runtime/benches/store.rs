//! What a write to the cache costs among few entries and among many.
//!
//! `cargo bench -p zelith-runtime --bench store` prints JSON, and fails if the target is missed.

use std::{fs, io};

use serde_json::json;
use tempfile::TempDir;
use zelith_rigs::processor_seconds;
use zelith_runtime::Store;

const ENTRIES: [u64; 2] = [30, 30_000];
const VALUE: [u8; 88] = [7; 88];
/// The value and its header.
const ENTRY_BYTES: u64 = 128;
/// Enough for the large store to overflow several times.
const WRITES: u64 = 12_000;
const WRITES_IN_TURN: u64 = 100;

fn main() -> io::Result<()> {
    let [roomy, full] = [race(false)?, race(true)?];
    let ratio = |[few, many]: [f64; 2]| many / few;
    let figures = json!({
        "entries": ENTRIES,
        "with_room": { "processor_us": roomy, "ratio": ratio(roomy) },
        "full": { "processor_us": full, "ratio": ratio(full) },
    });
    println!("{figures:#}");
    assert!(ratio(roomy).max(ratio(full)) < 1.5, "a write costs more among many entries");
    Ok(())
}

/// The mean processor time in microseconds of a write to each store, evictions included. The stores take turns.
fn race(is_full: bool) -> io::Result<[f64; 2]> {
    let mut stores = Vec::new();
    for entries in ENTRIES {
        let limit = if is_full { entries * ENTRY_BYTES } else { u64::MAX };
        let folder = TempDir::new()?;
        let store = Store::new(folder.path(), limit);
        (0..entries).try_for_each(|key| store.put(&key.to_le_bytes(), &VALUE))?;
        stores.push((folder, limit, entries));
    }
    let mut seconds = [0.0; 2];
    for turn in 0..WRITES / WRITES_IN_TURN {
        for ((folder, limit, entries), seconds) in stores.iter().zip(&mut seconds) {
            let start = processor_seconds();
            for write in turn * WRITES_IN_TURN..(turn + 1) * WRITES_IN_TURN {
                // A store with room stays at its size by replacing entries.
                let key = if is_full { entries + write } else { write % entries };
                // A new `Store` for each write, as a new process has.
                Store::new(folder.path(), *limit).put(&key.to_le_bytes(), &VALUE)?;
            }
            *seconds += processor_seconds() - start;
        }
    }
    for (folder, _, entries) in &stores {
        let files = fs::read_dir(folder)?.count() as u64;
        assert!((entries * 8 / 10..=entries + 1).contains(&files), "{files} files for {entries}");
    }
    Ok(seconds.map(|seconds| 1e6 * seconds / WRITES as f64))
}
