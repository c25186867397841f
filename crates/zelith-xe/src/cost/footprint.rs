//! The distinct cache lines that a launch touches: what must cross the memory bus.

use std::collections::{BTreeMap, HashMap};

use crate::isa::each_lane;
use crate::{Argument, Launch};

pub const LINE_BYTES: u64 = 64;
const LINES_PER_PAGE: u64 = 32;

#[derive(Default)]
pub struct Footprint {
    /// A bit for each line, by page.
    pages: HashMap<u64, u32>,
}

/// What was touched of one operand.
struct Extent {
    lines: u64,
    first: u64,
    last: u64,
}

impl Footprint {
    /// `lines` are in order.
    pub fn touch(&mut self, lines: &[u64]) {
        for page in lines.chunk_by(|a, b| a / LINES_PER_PAGE == b / LINES_PER_PAGE) {
            let bits = page.iter().fold(0, |bits, line| bits | 1 << (line % LINES_PER_PAGE));
            *self.pages.entry(page[0] / LINES_PER_PAGE).or_default() |= bits;
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (page, bits) in other.pages {
            *self.pages.entry(page).or_default() |= bits;
        }
    }

    /// Exact when `scale` is 1. Work-groups share lines, so a sample's are scaled only until they
    /// fill what lies between the lowest and the highest that it touched of each operand.
    pub fn bytes(&self, launch: &Launch, scale: f64) -> u64 {
        let mut operands: Vec<u64> =
            launch.memory.iter().map(|it| it.address / LINE_BYTES).collect();
        for argument in launch.arguments {
            if let Argument::Pointer(address) = argument {
                operands.push(address / LINE_BYTES);
            }
        }
        operands.sort_unstable();

        let mut extents: BTreeMap<usize, Extent> = BTreeMap::new();
        for (page, &bits) in &self.pages {
            for line in each_lane(bits).map(|index| page * LINES_PER_PAGE + index as u64) {
                let operand = operands.partition_point(|&start| start <= line);
                let extent =
                    extents.entry(operand).or_insert(Extent { lines: 0, first: line, last: line });
                extent.lines += 1;
                (extent.first, extent.last) = (extent.first.min(line), extent.last.max(line));
            }
        }
        let scaled = |it: &Extent| ((it.lines as f64 * scale) as u64).min(it.last - it.first + 1);
        extents.values().map(scaled).sum::<u64>() * LINE_BYTES
    }
}
