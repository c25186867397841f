use super::*;

/// Members that were equally fast at first use, on a clock of their own.
struct Simulation {
    balance: Balance,
    now: Instant,
    rows: usize,
    /// A member takes as long for part of a wave of rows as for all of it.
    wave: usize,
}

impl Simulation {
    fn new(members: usize, rows: usize) -> Self {
        Self { balance: Balance::new(members), now: Instant::now(), rows, wave: 1 }
    }

    /// The counts of each of `runs`, in which a row takes each member that many milliseconds.
    fn run(&mut self, runs: usize, row_ms: &[f64]) -> Vec<Vec<usize>> {
        let mut history = Vec::new();
        for _ in 0..runs {
            let speeds = vec![1.0; row_ms.len()].into();
            let division = self.balance.divide(self.rows, speeds, self.now);
            let time = |(member, rows): (usize, std::ops::Range<usize>)| {
                let rows = rows.len().next_multiple_of(self.wave) as f64;
                (member, Duration::from_secs_f64(rows * row_ms[member] / 1e3))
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
fn a_change_that_gains_nothing_is_undone_and_tried_ever_more_seldom() {
    for (rows, wave) in [(256, 128), (4096, 1024)] {
        let mut team = Simulation { wave, ..Simulation::new(2, rows) };
        let history = team.run(1000, &[0.020, 0.026]);
        let uneven: Vec<_> = history.iter().filter(|it| it[0] != it[1]).collect();
        assert!((1..=8 * WINDOW).contains(&uneven.len()), "{history:?}");
        assert!(uneven.iter().all(|counts| counts == &uneven[0]), "{history:?}");
        // A real loss of speed does not wait for that.
        assert!(team.run(2 * WINDOW, &[0.020, 0.1]).pop().unwrap()[1] <= rows / 4);
    }
}

#[test]
fn rows_come_back_when_the_new_shares_made_the_runs_short() {
    let mut team = Simulation::new(2, 100);
    let throttled = team.run(1000, &[0.01, 0.04]);
    assert!(throttled.iter().filter(|counts| **counts == [80, 20]).count() > 900);
    assert_eq!(team.run(2000, &[0.01, 0.01]).pop().unwrap(), [50, 50]);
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
