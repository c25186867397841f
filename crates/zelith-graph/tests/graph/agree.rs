//! Compares the results of two ways of running a graph.

use zelith_graph::Array;

/// Panics unless the arrays have NaN and infinities in the same places, and are close elsewhere.
#[track_caller]
pub fn assert_agree(got: &Array, want: &Array, tolerance: f64, context: &str) {
    assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{context}");
    let want = want.to_f64_vec();
    let scale = want.iter().filter(|x| x.is_finite()).fold(1.0, |scale, x| x.abs().max(scale));
    for (place, (got, want)) in got.to_f64_vec().into_iter().zip(want).enumerate() {
        let agree =
            got == want || got.is_nan() && want.is_nan() || (got - want).abs() <= tolerance * scale;
        assert!(agree, "{context}: element {place} is {got}, not {want}");
    }
}
