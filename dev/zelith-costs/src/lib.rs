//! Costs zelith's kernels, and oneDNN's beside them, on the bridge's engine `xe`.
//!
//! Everything here runs on a [`rig`], where Level Zero sees one GPU. See `docs/bridge.md`.
//!
//! zelith's convolutions read and write channels-last images, as inside a network. oneDNN chooses
//! its own layouts, and its reorders are not counted. The 3B model in `f16` needs 8 GB of memory.

pub mod baseline;
#[path = "../../../crates/zelith-cli/src/telemetry/table.rs"]
mod columns;
#[path = "../../../crates/zelith-kernels/tests/kernels/launch.rs"]
mod launch;
pub mod models;
pub mod onednn;
pub mod operations;
pub mod ratings;
pub mod table;

/// What `columns` needs of the command.
mod words {
    pub fn width(text: &str) -> usize {
        unicode_width::UnicodeWidthStr::width(text)
    }
}

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use zelith_rigs::Rig;
use zelith_xe::cost::Cost;

/// How many work-groups of a launch are enough to cost it.
pub const SAMPLE: usize = 12;

const COSTS: &str = "ZELITH_BRIDGE_COSTS";

/// Poses as `gpu`, runs all or a `sample` of each launch's work-groups, and writes its cost to `log`.
pub fn rig(gpu: &str, sample: Option<usize>, log: &Path) -> Rig {
    Rig::bridge(&format!("{gpu}@xe"))
        .env(COSTS, log)
        .env("ZELITH_BRIDGE_SAMPLE", sample.map(|groups| groups.to_string()).unwrap_or_default())
        // Part of a result would fail the check, whose launches are not the workload's anyway.
        .env("ZELITH_SELF_CHECK", "off")
}

/// The launches that `work` makes and waits for.
pub fn launches_of<T>(work: impl FnOnce() -> Result<T>) -> Result<Vec<Cost>> {
    let log = PathBuf::from(std::env::var_os(COSTS).context("this must run on a costing rig")?);
    std::fs::write(&log, "")?;
    work()?;
    let launches = read_log(&log)?;
    ensure!(!launches.is_empty(), "nothing was launched");
    Ok(launches)
}

/// Reads what `ZELITH_BRIDGE_COSTS` named.
pub fn read_log(path: &Path) -> Result<Vec<Cost>> {
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let launches = serde_json::Deserializer::from_slice(&text).into_iter();
    let launches: serde_json::Result<_> = launches.collect();
    launches.with_context(|| format!("{} is not a log of the engine xe", path.display()))
}
