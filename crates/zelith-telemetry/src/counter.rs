//! Rates from counters that wrap, reset and stutter.

use crate::reading::Outcome;
use crate::{Cause, Missing};

/// What it means when a counter is lower than before.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fall {
    /// It started again, or wrapped at a width that is not known: the interval is lost.
    Reset,
    /// It was read too high before: count nothing until it passes that value.
    #[cfg(unix)]
    Jitter,
    /// It wrapped at this value.
    #[cfg(unix)]
    WrapsAt(u64),
}

/// How far a counter and its clock moved. `elapsed` is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub(crate) count: u64,
    pub(crate) elapsed: u64,
}

impl Step {
    pub(crate) fn rate(self) -> f64 {
        self.count as f64 / self.elapsed as f64
    }
}

/// The previous sample of one cumulative counter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counter {
    last: Option<(u64, u64)>,
    fell_from: Option<u64>,
}

impl Counter {
    /// Takes the counter's `value` at `time`, in any units.
    pub(crate) fn advance(&mut self, value: u64, time: u64, fall: Fall) -> Outcome<Step> {
        let lost = |reason| Err(Missing::new(Cause::Pending, reason));
        let Some((last_value, last_time)) = self.last else {
            self.last = Some((value, time));
            return Err(Missing::first_sample());
        };
        if time == last_time {
            return lost("the counter's clock has not moved since the previous sample");
        }
        let (value, count) = match fall {
            _ if value >= last_value => (value, Some(value - last_value)),
            Fall::Reset => (value, None),
            #[cfg(unix)]
            Fall::Jitter => (last_value, Some(0)),
            #[cfg(unix)]
            Fall::WrapsAt(range) => (value, range.checked_sub(last_value - value)),
        };
        self.last = Some((value, time));
        let fell_from =
            std::mem::replace(&mut self.fell_from, count.is_none().then_some(last_value));
        match (count, time.checked_sub(last_time)) {
            (_, None) => lost("the counter's clock stepped back"),
            (None, _) => lost("the counter wrapped or was reset"),
            // The fall was one bad read, and the climb back is not real work.
            _ if fell_from.is_some_and(|old| value >= old) => lost("the counter jumped back up"),
            (Some(count), Some(elapsed)) => Ok(Step { count, elapsed }),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn rates(fall: Fall, samples: &[(u64, u64)]) -> Vec<Option<f64>> {
        let mut counter = Counter::default();
        samples.iter().map(|&(v, t)| counter.advance(v, t, fall).ok().map(Step::rate)).collect()
    }

    #[test]
    fn a_first_sample_is_unknown_not_zero() {
        assert_eq!(rates(Fall::Reset, &[(500, 10), (520, 20)]), [None, Some(2.0)]);
    }

    #[test]
    fn a_wrap_of_known_width_keeps_the_interval() {
        let samples = [(0xffff_fff0, 0), (0x10, 8)];
        assert_eq!(rates(Fall::WrapsAt(1 << 32), &samples), [None, Some(4.0)]);
        assert_eq!(rates(Fall::WrapsAt(100), &samples), [None, None]);
    }

    #[test]
    fn a_reset_or_a_wrap_of_unknown_width_costs_one_interval() {
        for before in [9000, u64::from(u32::MAX), u64::MAX] {
            let samples = [(before, 0), (5, 10), (35, 20)];
            assert_eq!(rates(Fall::Reset, &samples), [None, None, Some(3.0)]);
        }
    }

    #[test]
    fn one_low_read_makes_no_spike() {
        let samples = [(9000, 0), (5, 10), (9020, 20), (9030, 30)];
        assert_eq!(rates(Fall::Reset, &samples), [None, None, None, Some(1.0)]);
    }

    #[test]
    fn jitter_counts_nothing_until_the_highest_value_is_passed() {
        let samples = [(100, 0), (90, 10), (95, 20), (110, 30)];
        assert_eq!(rates(Fall::Jitter, &samples), [None, Some(0.0), Some(0.0), Some(1.0)]);
    }

    #[test]
    fn a_clock_that_steps_back_costs_one_interval() {
        assert_eq!(rates(Fall::Reset, &[(0, 50), (10, 40), (30, 50)]), [None, None, Some(2.0)]);
    }

    #[test]
    fn zero_elapsed_time_gives_no_rate_and_loses_no_count() {
        assert_eq!(rates(Fall::Reset, &[(0, 5), (10, 5), (20, 15)]), [None, None, Some(2.0)]);
    }

    #[test]
    fn any_sequence_gives_finite_rates() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut any = || random.u64(..) >> random.u32(..64);
        for fall in [Fall::Reset, Fall::Jitter, Fall::WrapsAt(1 << 32)] {
            let samples: Vec<_> = (0..10_000).map(|_| (any(), any())).collect();
            let known: Vec<f64> = rates(fall, &samples).into_iter().flatten().collect();
            assert!(known.len() > 1000 && known.iter().all(|rate| rate.is_finite()));
        }
    }
}
