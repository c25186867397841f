//! The median of measurements.

use std::time::{Duration, Instant};

/// The middle value, or the upper of the two in the middle.
///
/// # Panics
///
/// If there are no values, or two of them have no order.
pub fn median<T: PartialOrd + Copy>(values: impl IntoIterator<Item = T>) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_by(|a, b| a.partial_cmp(b).expect("the values have an order"));
    values[values.len() / 2]
}

/// The [`median()`] time of so many `runs` of `work`.
pub fn median_seconds<E>(runs: usize, mut work: impl FnMut() -> Result<(), E>) -> Result<f64, E> {
    median_times(runs, |_| work()).map(|[time]| time.as_secs_f64())
}

/// The [`median()`] time of each of `N` contenders, which `run` is given by number. They take
/// turns, so that noise falls on all alike.
pub fn median_times<const N: usize, E>(
    rounds: usize,
    mut run: impl FnMut(usize) -> Result<(), E>,
) -> Result<[Duration; N], E> {
    let mut times = [(); N].map(|()| Vec::with_capacity(rounds));
    for _ in 0..rounds {
        for (contender, times) in times.iter_mut().enumerate() {
            let start = Instant::now();
            run(contender)?;
            times.push(start.elapsed());
        }
    }
    Ok(times.map(median))
}

#[cfg(test)]
mod tests {
    use super::median;

    #[test]
    fn the_median_is_the_upper_middle() {
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([4, 1, 3, 2]), 3);
    }
}
