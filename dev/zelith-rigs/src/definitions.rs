//! Naive pieces from which tests work out what they expect.

/// Visits every index into `shape`, in row-major order.
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for (index, &len) in index.iter_mut().zip(shape).rev() {
            *index = (*index + 1) % len;
            if *index > 0 {
                break;
            }
        }
    }
}

/// The sum of the products of two rows.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The softmax along an axis of a row-major matrix, whose values are small.
pub fn softmax(x: &[f64], width: usize, axis: isize) -> Vec<f64> {
    let line = |at: usize| if axis == 0 { at % width } else { at / width };
    let mut totals = vec![0.0; x.len()];
    for (at, x) in x.iter().enumerate() {
        totals[line(at)] += x.exp();
    }
    (0..x.len()).map(|at| x[at].exp() / totals[line(at)]).collect()
}

/// The mean of values that are weighted by the softmax of their scores, which are small. It is NaN
/// for none.
pub fn attended(scores_and_values: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (mut weighted, mut total) = (0.0, 0.0);
    for (score, value) in scores_and_values {
        (weighted, total) = (weighted + score.exp() * value, total + score.exp());
    }
    weighted / total
}
