//! Moves rows away from a member that slows down, and back once it recovers.
//!
//! The signal is how long each member takes over its own rows, not a card's throttle flags. Those
//! are set on any card that runs at its power limit, do not say how much speed is lost, and miss a
//! card that another process has begun to use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::division::{Division, in_proportion};

/// The runs that are judged together, by their medians, so that one hiccup moves nothing.
const WINDOW: usize = 5;
/// A shorter run mostly times the host, which starts the members one after another.
const SHORTEST_RUN: Duration = Duration::from_millis(1);
/// New shares cost new plans, so they must promise to save this part of a run's time.
const LEAST_SAVING: f64 = 0.05;
/// How long a member goes without rows before its first trial. Each further wait is twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Balance {
    /// Each member's speed now, over its speed at first use. Only their ratios matter.
    paces: Vec<f64>,
    /// The latest runs. `None` for one that was too short to judge.
    window: Vec<Option<Run>>,
    window_is_trial: bool,
    /// When the members without rows get their next trial.
    trial_due: Option<Instant>,
    wait: Duration,
}

/// What one run showed.
struct Run {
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

        let runs: Vec<Run> = self.window.drain(..).flatten().collect();
        let was_trial = std::mem::take(&mut self.window_is_trial);
        let saving = median(runs.iter().map(|run| run.saving)).unwrap_or(0.0);
        if runs.len() > WINDOW / 2 && (was_trial || saving >= LEAST_SAVING) {
            self.adopt(&runs);
        }
        if was_trial {
            (self.trial_due, self.wait) = (None, LONGEST_WAIT.min(2 * self.wait));
        } else if times.len() == self.paces.len() {
            (self.trial_due, self.wait) = (None, FIRST_WAIT);
        }
    }

    fn judge(
        &self,
        division: &Division,
        speeds: &[f64],
        times: &[(usize, Duration)],
    ) -> Option<Run> {
        let longest = times.iter().map(|(_, time)| *time).max()?;
        if longest < SHORTEST_RUN {
            return None;
        }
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
        Some(Run { paces, saving })
    }

    fn adopt(&mut self, runs: &[Run]) {
        for (member, pace) in self.paces.iter_mut().enumerate() {
            *pace = median(runs.iter().filter_map(|run| run.paces[member])).unwrap_or(*pace);
        }
        tracing::debug!(paces = ?self.paces, "the members' speeds have changed");
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members that were equally fast at first use, on a clock of their own.
    struct Simulation {
        balance: Balance,
        now: Instant,
        rows: usize,
    }

    impl Simulation {
        fn new(members: usize, rows: usize) -> Self {
            Self { balance: Balance::new(members), now: Instant::now(), rows }
        }

        /// The counts of each of `runs`, in which a row takes each member that many milliseconds.
        fn run(&mut self, runs: usize, row_ms: &[f64]) -> Vec<Vec<usize>> {
            let mut history = Vec::new();
            for _ in 0..runs {
                let speeds = vec![1.0; row_ms.len()].into();
                let division = self.balance.divide(self.rows, speeds, self.now);
                let time = |(member, rows): (usize, std::ops::Range<usize>)| {
                    (member, Duration::from_secs_f64(rows.len() as f64 * row_ms[member] / 1e3))
                };
                let times: Vec<_> = division.shares().into_iter().map(time).collect();
                self.now += times.iter().map(|(_, time)| *time).max().unwrap();
                self.balance.observe(&division, &times);
                history.push(division.counts);
            }
            history
        }
    }

    #[test]
    fn rows_follow_the_speeds_within_two_windows() {
        let mut team = Simulation::new(3, 70);
        assert_eq!(team.run(7, &[1.0, 1.0, 1.0])[6], [24, 23, 23]);
        assert_eq!(team.run(2 * WINDOW, &[1.0, 3.0, 1.0]).pop().unwrap(), [30, 10, 30]);
        assert_eq!(team.run(2 * WINDOW, &[2.0, 1.0, 0.5]).pop().unwrap(), [10, 20, 40]);
    }

    #[test]
    fn hiccups_small_differences_and_short_runs_move_nothing() {
        let mut team = Simulation::new(2, 100);
        for _ in 0..4 {
            team.run(2, &[1.0, 9.0]);
            team.run(3, &[1.0, 1.0]);
        }
        team.run(20, &[1.0, 1.08]);
        team.run(20, &[0.001, 0.01]);
        assert_eq!(team.run(1, &[1.0, 1.0]), [[50, 50]]);
    }

    #[test]
    fn a_member_without_rows_is_tried_ever_more_seldom_and_comes_back() {
        for members in [2, 3] {
            let (mut team, mut row_ms) = (Simulation::new(members, 6), vec![10.0; members]);
            row_ms[1] = 200.0;
            let history = team.run(2000, &row_ms);
            let with_rows = |runs: &[Vec<usize>]| runs.iter().filter(|it| it[1] > 0).count();
            assert_eq!(history[WINDOW][1], 0);
            assert!((1..=2 * WINDOW).contains(&with_rows(&history[1000..])), "{history:?}");

            row_ms[1] = 10.0;
            let history = team.run(3000, &row_ms);
            assert_eq!(history[2999], vec![6 / members; members]);
        }
    }
}
