//! The distinct cache lines that a launch touches: what must cross the memory bus.

use std::collections::{BTreeMap, HashMap};

use crate::dispatch::Dispatch;
use crate::isa::each_lane;

pub const LINE_BYTES: u64 = 64;
const LINES_PER_PAGE: u64 = 32;

/// That of one work-group, or of several that were merged.
#[derive(Default)]
pub struct Footprint {
    pages: HashMap<u64, Page>,
}

/// A bit for each line.
#[derive(Clone, Copy, Default)]
struct Page {
    touched: u32,
    /// By more than one work-group.
    shared: u32,
}

/// What was touched of one operand.
struct Extent {
    lines: f64,
    first: u64,
    last: u64,
}

impl Footprint {
    /// `lines` are in order.
    pub fn touch(&mut self, lines: &[u64]) {
        for page in lines.chunk_by(|a, b| a / LINES_PER_PAGE == b / LINES_PER_PAGE) {
            let bits = page.iter().fold(0, |bits, line| bits | 1 << (line % LINES_PER_PAGE));
            self.pages.entry(page[0] / LINES_PER_PAGE).or_default().touched |= bits;
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (number, theirs) in other.pages {
            let ours = self.pages.entry(number).or_default();
            ours.shared |= theirs.shared | ours.touched & theirs.touched;
            ours.touched |= theirs.touched;
        }
    }

    /// Exact when `scale` is 1. Of a sample, only the lines that one work-group has to itself are
    /// scaled, and only until they fill the span that the sample touched of their operand.
    pub fn bytes(&self, dispatch: &Dispatch, scale: f64) -> u64 {
        let mut operands: Vec<u64> = dispatch.operands().map(|start| start / LINE_BYTES).collect();
        operands.sort_unstable();

        let mut extents: BTreeMap<usize, Extent> = BTreeMap::new();
        for (number, page) in &self.pages {
            for index in each_lane(page.touched) {
                let line = number * LINES_PER_PAGE + index as u64;
                let operand = operands.partition_point(|&start| start <= line);
                let extent = extents.entry(operand).or_insert(Extent {
                    lines: 0.0,
                    first: line,
                    last: line,
                });
                extent.lines += if page.shared >> index & 1 == 1 { 1.0 } else { scale };
                (extent.first, extent.last) = (extent.first.min(line), extent.last.max(line));
            }
        }
        let lines = |it: &Extent| (it.lines.round() as u64).min(it.last - it.first + 1);
        extents.values().map(lines).sum::<u64>() * LINE_BYTES
    }
}
