//! Moves rows away from a member that slows down, and back once it recovers.
//!
//! The signal is how long each member takes over its own rows, not a card's throttle flags. Those
//! are set on any card that runs at its power limit, do not say how much speed is lost, and miss a
//! card that another process has begun to use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::division::{Division, in_proportion};
use crate::stopwatch::median_by;

/// The runs that are judged together, by their medians, so that one hiccup moves nothing.
const WINDOW: usize = 5;
/// A shorter run mostly times the host, which starts the members one after another.
const SHORTEST_RUN: Duration = Duration::from_millis(1);
/// New shares cost new plans, so they must promise to save this part of a run's time.
const LEAST_SAVING: f64 = 0.05;
/// How long a member goes without rows before its first trial. Each further wait is twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The windows that pass before a change that was undone is tried again. They double each time.
const FIRST_PATIENCE: usize = 2;
const LONGEST_PATIENCE: usize = 1024;
/// Paces that differ by less than this factor are taken for the same.
const SAME_PACE: f64 = 1.1;

pub(super) struct Balance {
    /// Each member's speed now, over its speed at first use. Only their ratios matter.
    paces: Vec<f64>,
    window: Vec<Run>,
    window_is_trial: bool,
    /// When the members without rows get their next trial.
    trial_due: Option<Instant>,
    wait: Duration,
    /// The change that the next window is to confirm.
    attempt: Option<Attempt>,
    /// The paces of the last change that was undone, and for how many more windows they are ignored.
    refused: Option<(Vec<f64>, usize)>,
    patience: usize,
}

/// A GPU's time rises in steps, by tiles and waves, so shares that promise a saving may bring none.
struct Attempt {
    paces_before: Vec<f64>,
    rows: usize,
    seconds_before: f64,
}

/// What one run showed.
struct Run {
    rows: usize,
    /// The time of its slowest member.
    longest: Duration,
    /// The pace of each member that had rows.
    paces: Vec<Option<f64>>,
    /// The part of its time that a division by those paces would have saved.
    saving: f64,
}

impl Balance {
    pub fn new(members: usize) -> Self {
        Self {
            paces: vec![1.0; members],
            window: Vec::new(),
            window_is_trial: false,
            trial_due: None,
            wait: FIRST_WAIT,
            attempt: None,
            refused: None,
            patience: FIRST_PATIENCE,
        }
    }

    /// Divides by the `speeds` of first use, corrected by the runs since.
    pub fn divide(&mut self, rows: usize, speeds: Arc<[f64]>, now: Instant) -> Division {
        let current: Vec<f64> = speeds.iter().zip(&self.paces).map(|(a, b)| a * b).collect();
        let mut counts = in_proportion(rows, &current);
        let leaves_one_out = rows >= counts.len() && counts.contains(&0);
        let is_trial = leaves_one_out && now >= *self.trial_due.get_or_insert(now + self.wait);
        if is_trial {
            counts = in_proportion(rows - counts.len(), &current);
            counts.iter_mut().for_each(|count| *count += 1);
        }
        Division { counts, speeds: Some(speeds), is_trial }
    }

    /// Takes note of how long each member that had rows took over them.
    pub fn observe(&mut self, division: &Division, times: &[(usize, Duration)]) {
        let Some(speeds) = &division.speeds else { return };
        if times.len() < 2 {
            return;
        }
        if division.is_trial && !self.window_is_trial {
            self.window.clear();
            self.window_is_trial = true;
        }
        self.window.push(self.judge(division, speeds, times));
        if self.window.len() < WINDOW {
            return;
        }

        let runs = std::mem::take(&mut self.window);
        let was_trial = std::mem::take(&mut self.window_is_trial);
        if was_trial {
            if let Some(paces) = self.measured_paces(&runs) {
                self.paces = paces;
            }
            (self.attempt, self.trial_due) = (None, None);
            self.wait = LONGEST_WAIT.min(2 * self.wait);
            return;
        }
        self.steer(&runs);
        if times.len() == self.paces.len() {
            (self.trial_due, self.wait) = (None, FIRST_WAIT);
        }
    }

    fn judge(&self, division: &Division, speeds: &[f64], times: &[(usize, Duration)]) -> Run {
        let longest = times.iter().map(|(_, time)| *time).max().unwrap_or_default();
        let rows_per_second = |&(member, time): &(usize, Duration)| {
            division.counts[member] as f64 / time.max(Duration::from_micros(1)).as_secs_f64()
        };
        let rates: Vec<f64> = times.iter().map(rows_per_second).collect();
        let best_counts = in_proportion(division.rows(), &rates);
        let best_times = best_counts.iter().zip(&rates).map(|(&count, rate)| count as f64 / rate);
        let saving = 1.0 - best_times.fold(0.0, f64::max) / longest.as_secs_f64();

        // Those that worked keep their joint speed, so that any other keeps its place beside them.
        let joint: f64 = times.iter().map(|&(member, _)| speeds[member] * self.paces[member]).sum();
        let scale = joint / rates.iter().sum::<f64>();
        let mut paces = vec![None; self.paces.len()];
        for (&(member, _), rate) in times.iter().zip(rates) {
            paces[member] = Some(scale * rate / speeds[member]);
        }
        Run { rows: division.rows(), longest, paces, saving }
    }

    /// Undoes the last change if these `runs` are no faster for it, or else makes one if they ask for it.
    fn steer(&mut self, runs: &[Run]) {
        let rows = runs[0].rows;
        let is_one_size = runs.iter().all(|run| run.rows == rows);
        let seconds = median_by(runs.iter().map(|run| run.longest.as_secs_f64()), f64::total_cmp)
            .unwrap_or(0.0);
        if let Some(attempt) = self.attempt.take().filter(|it| is_one_size && it.rows == rows) {
            if seconds >= attempt.seconds_before {
                let tried = std::mem::replace(&mut self.paces, attempt.paces_before);
                self.refused = Some((tried, self.patience));
                self.patience = LONGEST_PATIENCE.min(2 * self.patience);
                return;
            }
            (self.refused, self.patience) = (None, FIRST_PATIENCE);
        }

        let Some(paces) = self.promising_paces(runs) else { return };
        if let Some((refused, windows @ 1..)) = &mut self.refused
            && are_alike(refused, &paces)
        {
            *windows -= 1;
            return;
        }
        tracing::debug!(?paces, "the members' speeds have changed");
        let paces_before = std::mem::replace(&mut self.paces, paces);
        self.attempt =
            is_one_size.then_some(Attempt { paces_before, rows, seconds_before: seconds });
    }

    fn promising_paces(&self, runs: &[Run]) -> Option<Vec<f64>> {
        if runs.iter().all(|run| run.longest < SHORTEST_RUN) {
            // These cannot show a recovery, so the shares of first use are tried instead.
            let first = vec![1.0; self.paces.len()];
            return (self.paces != first).then_some(first);
        }
        let saving = median_by(long_enough(runs).map(|run| run.saving), f64::total_cmp)?;
        self.measured_paces(runs).filter(|_| saving >= LEAST_SAVING)
    }

    /// `None` if most of the runs were too short to judge.
    fn measured_paces(&self, runs: &[Run]) -> Option<Vec<f64>> {
        let pace = |(member, &pace): (usize, &f64)| {
            median_by(long_enough(runs).filter_map(|run| run.paces[member]), f64::total_cmp)
                .unwrap_or(pace)
        };
        (long_enough(runs).count() > WINDOW / 2)
            .then(|| self.paces.iter().enumerate().map(pace).collect())
    }
}

fn long_enough(runs: &[Run]) -> impl Iterator<Item = &Run> {
    runs.iter().filter(|run| run.longest >= SHORTEST_RUN)
}

fn are_alike(a: &[f64], b: &[f64]) -> bool {
    a.iter().zip(b).all(|(a, b)| (a / b).max(b / a) < SAME_PACE)
}

#[cfg(test)]
mod tests;
