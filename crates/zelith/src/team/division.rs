//! How many rows each member of a team gets.

use std::ops::Range;
use std::sync::Arc;

/// Some rows, divided among the members.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Division {
    /// One for each member.
    pub(super) counts: Vec<usize>,
    /// The speeds that were measured at first use, if the division goes by speed.
    pub(super) speeds: Option<Arc<[f64]>>,
    /// Whether a member that is too slow to deserve a row has one, to show if it has recovered.
    pub(super) is_trial: bool,
}

impl Division {
    pub(super) fn fixed(counts: Vec<usize>) -> Self {
        Self { counts, speeds: None, is_trial: false }
    }

    pub(super) fn rows(&self) -> usize {
        self.counts.iter().sum()
    }

    /// The members that get rows, each with its own.
    pub fn shares(&self) -> Vec<(usize, Range<usize>)> {
        let (mut shares, mut start) = (Vec::new(), 0);
        for (member, &count) in self.counts.iter().enumerate() {
            if count > 0 {
                shares.push((member, start..start + count));
            }
            start += count;
        }
        shares
    }
}

pub(super) fn in_turn(rows: usize, each: usize, members: usize) -> Vec<usize> {
    let left = |member: usize| rows.saturating_sub(each.saturating_mul(member));
    (0..members).map(|at| if at + 1 == members { left(at) } else { left(at).min(each) }).collect()
}

/// Each gets the whole part of its due. The rest go to whoever would finish them soonest.
pub(super) fn in_proportion(rows: usize, speeds: &[f64]) -> Vec<usize> {
    let total: f64 = speeds.iter().sum();
    let mut counts: Vec<usize> =
        speeds.iter().map(|speed| (rows as f64 * speed / total) as usize).collect();
    for _ in counts.iter().sum()..rows {
        let time = |member: usize| (counts[member] + 1) as f64 / speeds[member];
        let soonest = (0..speeds.len()).min_by(|&a, &b| time(a).total_cmp(&time(b)));
        counts[soonest.expect("a team has members")] += 1;
    }
    counts
}
