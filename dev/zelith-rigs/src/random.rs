//! Seeded inputs.

/// So many values from -1 to 1.
pub fn uniform(seed: u64, len: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * random.f64() - 1.0).collect()
}
