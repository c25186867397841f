//! A batched GEMM as BLAS describes one, and its result in `f64`.

/// `C = alpha·A·B + beta·C`, then any bias, then perhaps ReLU. Each triple is for A, B and C.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct GemmProblem {
    /// `m`, `n` and `k`.
    pub sizes: [usize; 3],
    pub batch: usize,
    pub transposed: [bool; 3],
    pub leading: [usize; 3],
    pub strides: [usize; 3],
    pub offsets: [usize; 3],
    pub alpha: f64,
    pub beta: f64,
    pub has_bias: bool,
    pub relu: bool,
}

impl GemmProblem {
    fn position(&self, matrix: usize, batch: usize, [row, column]: [usize; 2]) -> usize {
        let [row, column] = if self.transposed[matrix] { [column, row] } else { [row, column] };
        self.offsets[matrix] + batch * self.strides[matrix] + row * self.leading[matrix] + column
    }

    /// The fewest elements that each buffer can have.
    pub fn lengths(&self) -> [usize; 3] {
        let [m, n, k] = self.sizes.map(|size| size - 1);
        let corners = [[m, k], [k, n], [m, n]];
        [0, 1, 2].map(|matrix| self.position(matrix, self.batch - 1, corners[matrix]) + 1)
    }

    /// The whole of C's buffer afterwards.
    pub fn solve(&self, [a, b, mut c, bias]: [Vec<f64>; 4]) -> Vec<f64> {
        let [m, n, k] = self.sizes;
        for index in 0..self.batch * m * n {
            let (batch, i, j) = (index / (m * n), index / n % m, index % n);
            let term = |l| a[self.position(0, batch, [i, l])] * b[self.position(1, batch, [l, j])];
            let c = &mut c[self.position(2, batch, [i, j])];
            *c = self.alpha * (0..k).map(term).sum::<f64>() + self.beta * *c;
            *c += if self.has_bias { bias[j] } else { 0.0 };
            *c = if self.relu { c.max(0.0) } else { *c };
        }
        c
    }
}

/// The `zelith::Gemm` of a [`GemmProblem`], given a tensor for its bias. It is a macro because this
/// crate does not depend on `zelith`.
#[macro_export]
macro_rules! gemm_of {
    ($problem:expr, $bias:expr) => {{
        let problem: &$crate::GemmProblem = $problem;
        let [m, n, k] = problem.sizes;
        let mut gemm = zelith::Gemm::new(m, n, k).alpha(problem.alpha).beta(problem.beta);
        gemm = gemm.transpose_a(problem.transposed[0]).transpose_b(problem.transposed[1]);
        gemm = gemm.batch(problem.batch).batch_strides(problem.strides);
        gemm = gemm.leading_dimensions(problem.leading).offsets(problem.offsets);
        if problem.has_bias {
            gemm = gemm.bias($bias);
        }
        if problem.relu { gemm.activation(zelith::Activation::Relu) } else { gemm }
    }};
}
