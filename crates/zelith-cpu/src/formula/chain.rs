//! Runs of `f32` arithmetic in which each result feeds only the next, as in a bias, a scale and an
//! activation. Their values stay in vector registers from the first operation to the last.

use zelith_ops::{BinaryOp, DType, Term, TermId};

use crate::arithmetic::{maximum, minimum};

/// A longer run becomes several chains.
const MAX_LINKS: usize = 10;

#[derive(Clone, Copy)]
enum Operation {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
}

/// The operation and the operands of a term that a chain can compute.
fn as_link(term: &Term, dtype: DType) -> Option<(Operation, TermId, TermId)> {
    let (&Term::Binary(op, x, y), DType::F32) = (term, dtype) else { return None };
    let operation = match op {
        BinaryOp::Add => Operation::Add,
        BinaryOp::Sub => Operation::Sub,
        BinaryOp::Mul => Operation::Mul,
        BinaryOp::Div => Operation::Div,
        BinaryOp::Max => Operation::Max,
        BinaryOp::Min => Operation::Min,
        _ => return None,
    };
    Some((operation, x, y))
}

/// An operand's values for one block.
#[derive(Clone, Copy)]
pub(super) enum Floats<'a> {
    Each(&'a [f32]),
    All(f32),
}

pub(super) struct Chain {
    first: TermId,
    /// Each has the value so far on its left.
    links: Vec<(Operation, TermId)>,
}

impl Chain {
    /// The chain that ends in the term at `place`. It takes in earlier terms that `may_join`.
    pub fn ending_at(
        place: usize,
        terms: &[Term],
        types: &[DType],
        may_join: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let link_at = |place: usize| as_link(&terms[place], types[place]);
        let joining = |id: TermId| link_at(id.index()).filter(|_| may_join(id.index()));
        let (mut link, mut links) = (link_at(place)?, Vec::new());
        loop {
            let (operation, mut x, mut y) = link;
            if matches!(operation, Operation::Add | Operation::Mul) && joining(x).is_none() {
                (x, y) = (y, x);
            }
            links.push((operation, y));
            match joining(x) {
                Some(earlier) if links.len() < MAX_LINKS => link = earlier,
                _ => {
                    links.reverse();
                    return Some(Self { first: x, links });
                }
            }
        }
    }

    pub fn operands(&self) -> impl Iterator<Item = TermId> {
        self.links.iter().map(|&(_, operand)| operand).chain([self.first])
    }

    #[inline(always)]
    pub fn compute<'a>(&self, values: impl Fn(TermId) -> Floats<'a>, out: &mut [f32]) {
        let links = &mut [(Operation::Add, Floats::All(0.0)); MAX_LINKS][..self.links.len()];
        for (link, &(operation, operand)) in links.iter_mut().zip(&self.links) {
            *link = (operation, values(operand));
        }
        compute(values(self.first), links, out);
    }
}

fn compute(first: Floats, links: &[(Operation, Floats)], out: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the instructions.
        let done = unsafe { avx2::whole_vectors(first, links, out) };
        return one_link_at_a_time(first, links, done, &mut out[done..]);
    }
    one_link_at_a_time(first, links, 0, out);
}

/// Computes the positions from `start` on.
fn one_link_at_a_time(first: Floats, links: &[(Operation, Floats)], start: usize, out: &mut [f32]) {
    #[inline(always)]
    fn apply(out: &mut [f32], operand: Floats, start: usize, f: impl Fn(f32, f32) -> f32) {
        match operand {
            Floats::Each(y) => out.iter_mut().zip(&y[start..]).for_each(|(x, &y)| *x = f(*x, y)),
            Floats::All(y) => out.iter_mut().for_each(|x| *x = f(*x, y)),
        }
    }
    if out.is_empty() {
        return;
    }
    apply(out, first, start, |_, y| y);
    for &(operation, operand) in links {
        match operation {
            Operation::Add => apply(out, operand, start, |x, y| x + y),
            Operation::Sub => apply(out, operand, start, |x, y| x - y),
            Operation::Mul => apply(out, operand, start, |x, y| x * y),
            Operation::Div => apply(out, operand, start, |x, y| x / y),
            Operation::Max => apply(out, operand, start, maximum),
            Operation::Min => apply(out, operand, start, minimum),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Floats, Operation};
    use crate::avx2::LANES;

    /// So many vectors share the choice of each operation.
    const GROUP: usize = 8;

    /// Returns how many positions it has computed.
    #[target_feature(enable = "avx2")]
    pub fn whole_vectors(first: Floats, links: &[(Operation, Floats)], out: &mut [f32]) -> usize {
        let (vectors, _) = out.as_chunks_mut::<LANES>();
        let ((groups, rest), mut start) = (vectors.as_chunks_mut::<GROUP>(), 0);
        for group in groups {
            compute(first, links, start, group);
            start += GROUP * LANES;
        }
        for vector in rest {
            compute(first, links, start, std::array::from_mut(vector));
            start += LANES;
        }
        start
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn compute<const N: usize>(
        first: Floats,
        links: &[(Operation, Floats)],
        start: usize,
        out: &mut [[f32; LANES]; N],
    ) {
        let mut values = [_mm256_setzero_ps(); N];
        macro_rules! apply {
            ($operand:expr, |$x:pat_param, $y:ident| $result:expr) => {
                match $operand {
                    Floats::Each(operand) => {
                        let (vectors, _) = operand[start..start + N * LANES].as_chunks::<LANES>();
                        for place in 0..N {
                            let ($x, $y): (_, __m256) = (values[place], cast(vectors[place]));
                            values[place] = $result;
                        }
                    }
                    Floats::All(operand) => {
                        for value in &mut values {
                            let ($x, $y) = (*value, _mm256_set1_ps(operand));
                            *value = $result;
                        }
                    }
                }
            };
        }
        // The processor's maximum and minimum keep a NaN only on their right.
        let keeping_nan =
            |x, result| _mm256_blendv_ps(result, x, _mm256_cmp_ps::<_CMP_UNORD_Q>(x, x));
        apply!(first, |_, y| y);
        for &(operation, operand) in links {
            match operation {
                Operation::Add => apply!(operand, |x, y| _mm256_add_ps(x, y)),
                Operation::Sub => apply!(operand, |x, y| _mm256_sub_ps(x, y)),
                Operation::Mul => apply!(operand, |x, y| _mm256_mul_ps(x, y)),
                Operation::Div => apply!(operand, |x, y| _mm256_div_ps(x, y)),
                Operation::Max => apply!(operand, |x, y| keeping_nan(x, _mm256_max_ps(x, y))),
                Operation::Min => apply!(operand, |x, y| keeping_nan(x, _mm256_min_ps(x, y))),
            }
        }
        for (out, value) in out.iter_mut().zip(values) {
            *out = cast(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::*;
    use super::*;

    /// Rounding the `f64` result of each of these operations gives exactly the `f32` one.
    fn in_f64(operation: Operation, x: f64, y: f64) -> f64 {
        match operation {
            _ if x.is_nan() || y.is_nan() => f64::NAN,
            Add => x + y,
            Sub => x - y,
            Mul => x * y,
            Div => x / y,
            Max if x > y => x,
            Min if x < y => x,
            Max | Min => y,
        }
    }

    #[test]
    fn vectors_and_the_portable_loop_round_as_f64_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0];
        let pool: Vec<f32> = (0..400)
            .map(|_| special.get(rng.usize(..80)).copied().unwrap_or(rng.f32() * 4.0 - 2.0))
            .collect();
        for len in 1..200 {
            let links: Vec<_> = (0..rng.usize(2..=MAX_LINKS))
                .map(|_| {
                    let values = &pool[rng.usize(..200)..][..len];
                    let operand =
                        if rng.bool() { Floats::Each(values) } else { Floats::All(values[0]) };
                    ([Add, Sub, Mul, Div, Max, Min][rng.usize(..6)], operand)
                })
                .collect();
            let (first, links) = (links[0].1, &links[1..]);
            let (mut fastest, mut portable) = (vec![0.0; len], vec![0.0; len]);
            compute(first, links, &mut fastest);
            one_link_at_a_time(first, links, 0, &mut portable);
            for place in 0..len {
                let value = |operand| match operand {
                    Floats::Each(values) => values[place],
                    Floats::All(value) => value,
                };
                let want = links.iter().fold(value(first), |x, &(operation, y)| {
                    in_f64(operation, x.into(), value(y).into()) as f32
                });
                for got in [fastest[place], portable[place]] {
                    assert!(got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan());
                }
            }
        }
    }
}
