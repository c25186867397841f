//! Keeps a card's cumulative figures from falling when a counter resets or its source changes.

use std::collections::HashMap;

use crate::{Device, Reading, Source};

#[derive(Debug)]
struct Total {
    source: Source,
    raw: f64,
    total: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Totals(HashMap<String, Total>);

impl Totals {
    pub(crate) fn steady(&mut self, device: &mut Device) {
        if let Reading::Known { value, source } = &mut device.energy_j {
            *value = self.advance("energy".into(), *value, *source);
        }
        if let Reading::Known { value, source } = &mut device.pcie_replays {
            *value = self.advance("replays".into(), *value as f64, *source) as u64;
        }
        if let Reading::Known { value: errors, source } = &mut device.errors {
            for error in errors {
                let key = format!("{} {}", error.correctable, error.category);
                error.count = self.advance(key, error.count as f64, *source) as u64;
            }
        }
    }

    fn advance(&mut self, key: String, raw: f64, source: Source) -> f64 {
        let last = self.0.entry(key).or_insert(Total { source, raw, total: raw });
        if last.source == source {
            // After a clear, all that the counter holds is new.
            last.total += if raw >= last.raw { raw - last.raw } else { raw };
        }
        (last.source, last.raw) = (source, raw);
        last.total
    }
}
