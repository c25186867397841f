//! The committed counts of the default kernels, in `baseline/`: one file for each GPU.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use zelith::Device;
use zelith_xe::cost::Cost;

use crate::operations;

/// How far past its committed value a count may grow.
const ALLOWANCE_PERCENT: u64 = 5;

type Count = (&'static str, fn(&Cost) -> u64);

const COUNTS: [Count; 9] = [
    ("instructions", |it| it.instructions + it.idle_instructions),
    ("dpas", |it| it.dpas),
    ("global bytes", |it| it.global.read_bytes + it.global.written_bytes),
    ("cache lines", |it| it.global.cache_lines),
    ("local bytes", |it| it.local.read_bytes + it.local.written_bytes),
    ("bank passes", |it| it.local.bank_passes),
    ("scratch bytes", |it| it.scratch_bytes),
    ("unused thread slots", |it| it.occupancy.max_threads_per_core - it.occupancy.threads_per_core),
    ("launches without EU fusion", |it| (it.eu_fusion == Some(false)).into()),
];

/// The counts of each operation, by its name.
pub struct Baseline(BTreeMap<String, [u64; COUNTS.len()]>);

fn path(gpu: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("baseline/{gpu}.json"))
}

impl Baseline {
    /// Costs every operation on the rig's GPU.
    pub fn measure() -> Result<Self> {
        Self(BTreeMap::new()).measured_again(|_| true)
    }

    /// These counts, with those of the operations that `wants` names replaced or added.
    pub fn measured_again(self, wants: impl Fn(&str) -> bool) -> Result<Self> {
        let (device, mut rows) = (Device::gpu(0)?, self.0);
        for operation in operations::ALL.into_iter().filter(|it| wants(&it.to_string())) {
            let launches = operation.launches(&device).with_context(|| operation)?;
            rows.insert(
                operation.to_string(),
                COUNTS.map(|(_, count)| launches.iter().map(count).sum()),
            );
        }
        Ok(Self(rows))
    }

    /// What is committed for `gpu`.
    pub fn committed(gpu: &str) -> Result<Self> {
        Self::parse(&std::fs::read_to_string(path(gpu))?)
    }

    /// Reads what [`commit`](Self::commit) wrote.
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct File {
            operations: BTreeMap<String, [u64; COUNTS.len()]>,
        }
        Ok(Self(serde_json::from_str::<File>(text)?.operations))
    }

    /// Replaces the committed counts. An operation has one line, so that a change reads well.
    pub fn commit(&self, gpu: &str) -> Result<()> {
        let rows: Vec<String> =
            self.0.iter().map(|(name, counts)| format!("    {name:?}: {counts:?}")).collect();
        let (columns, rows) = (COUNTS.map(|(name, _)| name), rows.join(",\n"));
        let text =
            format!("{{\n  \"columns\": {columns:?},\n  \"operations\": {{\n{rows}\n  }}\n}}\n");
        Ok(std::fs::write(path(gpu), text)?)
    }

    /// A sentence for each count that has grown too far past `committed`, or is not in it.
    pub fn growth_past(&self, committed: &Self) -> Vec<String> {
        let mut findings = Vec::new();
        for (operation, counts) in &self.0 {
            let Some(limits) = committed.0.get(operation) else {
                findings.push(format!("{operation}: no counts are committed"));
                continue;
            };
            for (((name, _), now), before) in COUNTS.iter().zip(counts).zip(limits) {
                if now * 100 > before * (100 + ALLOWANCE_PERCENT) {
                    findings.push(format!("{operation}: {name} grew from {before} to {now}"));
                }
            }
        }
        findings
    }
}
