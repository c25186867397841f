//! How far a result is from its reference.

/// ‖got − want‖₂ / ‖want‖₂. It is zero where the two are equal, and a NaN in either gives a NaN,
/// which passes no bound and is the greatest by [`f64::total_cmp`].
///
/// # Panics
/// If the lengths differ.
#[track_caller]
pub fn relative_error(got: &[impl Copy + Into<f64>], want: &[impl Copy + Into<f64>]) -> f64 {
    assert_eq!(got.len(), want.len(), "the result and its reference differ in length");
    let (mut distance, mut length) = (0.0, 0.0);
    for (&got, &want) in got.iter().zip(want) {
        let (got, want): (f64, f64) = (got.into(), want.into());
        distance += (got - want).powi(2);
        length += want * want;
    }
    if distance == 0.0 { 0.0 } else { (distance / length).sqrt().abs() }
}
