//! Products with a norm, stacked weights or a gate, against the CPU's plain products.

use fastrand::Rng;
use zelith_kernels::candidates;
use zelith_ops::DType::{self, BF16, F16, F32, I32};
use zelith_ops::{
    BinaryOp, Blocks, Call, Encoding, Expr, Format, Gemm, Indexing, Layout, Normalization, Op,
    Operand, Others, Term, UnaryOp,
};

use crate::data::padded;
use crate::gpu::Gpu;
use crate::on_profiles;
use crate::operands::inputs_for;

pub fn gguf(format: &'static Format) -> Encoding {
    Encoding::Blocks(Blocks { format, group: format.least_group })
}

#[derive(Clone)]
pub struct Case {
    /// Each operand, with its columns.
    pub weights: Vec<(Encoding, usize)>,
    pub depth: usize,
    pub rows: usize,
    /// Of dense weights, and of activations that need no norm.
    pub dtype: DType,
    pub has_norm: bool,
    pub is_gated: bool,
    pub has_experts: bool,
    pub by_column: bool,
}

impl Case {
    /// One row, with a norm.
    pub fn new(weights: &[(Encoding, usize)], depth: usize) -> Self {
        Self {
            weights: weights.to_vec(),
            depth,
            rows: 1,
            dtype: F16,
            has_norm: true,
            is_gated: false,
            has_experts: false,
            by_column: true,
        }
    }

    /// The result is `sums · silu(gate) + bias + column`, or the same without a gate.
    pub fn call(&self, rng: &mut Rng) -> Call {
        let (batch, pool): (&[usize], &[usize]) =
            if self.has_experts { (&[2], &[5]) } else { (&[], &[]) };
        let left = if self.has_norm { F32 } else { self.dtype };
        let mut inputs =
            vec![Layout::contiguous(left, &[batch, &[self.rows, self.depth]].concat())];
        let indexing = if self.has_experts { Indexing::Expert } else { Indexing::None };
        let mut operands = Vec::new();
        for &(encoding, columns) in &self.weights {
            for part in encoding.parts() {
                let shape = [pool, &[self.depth / part.span, columns]].concat();
                let dtype = part.content.dtype(self.dtype, F16);
                inputs.push(padded(rng, dtype, &shape, self.by_column, 16));
            }
            inputs.extend(self.has_experts.then(|| Layout::contiguous(I32, batch)));
            operands.push(Operand { encoding, indexing });
        }
        inputs.extend(self.has_norm.then(|| Layout::contiguous(F32, &[self.depth])));
        let counted = if self.is_gated { &self.weights[..1] } else { &self.weights };
        let columns = counted.iter().map(|it| it.1).sum();
        let shape = [batch, &[self.rows, columns]].concat();

        let mut gemm = Gemm::new(self.epilogue(inputs.len(), shape.len() - 1));
        inputs.extend(Layout::contiguous(F32, &[columns]).broadcast(&shape));
        gemm.right = operands.remove(0);
        gemm.fusion.norm = self.has_norm.then_some(Normalization::Rms { epsilon: 0.01 });
        gemm.fusion.others = match operands[..] {
            [] => Others::None,
            [gate] if self.is_gated => Others::Gate(gate),
            _ => Others::Stacked(operands),
        };
        Call { op: Op::Gemm(gemm), inputs, outputs: vec![Layout::contiguous(F32, &shape)] }
    }

    fn epilogue(&self, bias: usize, last_axis: usize) -> Expr {
        let mut e = Expr::default();
        let mut value = e.push(Term::Computed);
        if self.is_gated {
            let gate = e.push(Term::Gate);
            let sigmoid = e.push(Term::Unary(UnaryOp::Sigmoid, gate));
            let silu = e.push(Term::Binary(BinaryOp::Mul, gate, sigmoid));
            value = e.push(Term::Binary(BinaryOp::Mul, value, silu));
        }
        let column = e.push(Term::Position(last_axis));
        for term in [Term::Input(bias), Term::Cast(F32, column)] {
            let term = e.push(term);
            value = e.push(Term::Binary(BinaryOp::Add, value, term));
        }
        e
    }

    /// Checks the first `count` candidates.
    fn check(&self, gpu: &Gpu, count: usize) {
        let rng = &mut Rng::with_seed(self.depth as u64);
        let call = self.call(rng);
        let inputs = inputs_for(rng, &call, &[3, 0, 4]);
        let all = candidates(&call, &gpu.target);
        let teams = Vec::from_iter(all.iter().filter(|it| it.name().contains("gemv_teams")));
        assert!(!teams.is_empty(), "{call:?}");
        for candidate in teams.into_iter().take(count) {
            assert_eq!(candidate.generate(&call, &gpu.target).unwrap().launches.len(), 1);
            assert!(gpu.agrees(&call, candidate, &inputs, 1e-5));
        }
    }
}

on_profiles!(a_layer_of_mixed_types: acm_g10_xe, bmg_xe, nvidia);
fn a_layer_of_mixed_types(gpu: &Gpu) {
    let [q4_k, q5_k, q6_k] = [&Format::Q4_K, &Format::Q5_K, &Format::Q6_K].map(gguf);
    Case::new(&[(q4_k, 19), (Encoding::Dense, 3), (q6_k, 9)], 768).check(gpu, 1);
    Case { rows: 3, ..Case::new(&[(q4_k, 8), (q6_k, 3)], 1280) }.check(gpu, 1);
    let gated = Case::new(&[(q5_k, 11), (gguf(&Format::MXFP4), 11)], 512);
    Case { is_gated: true, has_experts: true, ..gated }.check(gpu, 1);
}

on_profiles!(every_layout_takes_several_turns_and_rounds: bmg_xe, small_groups);
fn every_layout_takes_several_turns_and_rounds(gpu: &Gpu) {
    Case::new(&[(gguf(&Format::INT8), 3)], 4096 + 96).check(gpu, usize::MAX);
    // On one core, these columns are more than one round of all its work-groups.
    let one_core = &gpu.with_cores(1);
    Case::new(&[(gguf(&Format::Q5_1), 270), (Encoding::Dense, 9)], 4096 + 96).check(one_core, 1);
}

on_profiles!(odd_sizes_types_and_strides: tgllp);
fn odd_sizes_types_and_strides(gpu: &Gpu) {
    let dense = Case::new(&[(Encoding::Dense, 5), (Encoding::Dense, 5)], 37);
    Case { rows: 6, dtype: BF16, ..dense.clone() }.check(gpu, 1);
    Case { is_gated: true, has_norm: false, dtype: F32, depth: 70, ..dense }.check(gpu, 1);
    let odd_groups = Encoding::Blocks(Blocks { format: &Format::UINT4, group: 48 });
    Case::new(&[(odd_groups, 3)], 96).check(gpu, 1);
    let by_row = Case::new(&[(odd_groups, 16), (gguf(&Format::UINT2), 7)], 48);
    Case { by_column: false, has_norm: false, ..by_row }.check(gpu, 1);
}

on_profiles!(one_row_of_every_format: bmg);
fn one_row_of_every_format(gpu: &Gpu) {
    use Format as F;
    for format in [&F::INT4, &F::Q5_0, &F::Q5_1, &F::Q2_K, &F::Q3_K, &F::IQ4_NL, &F::IQ4_XS] {
        Case { has_norm: false, ..Case::new(&[(gguf(format), 5)], 512) }.check(gpu, 1);
    }
}

#[test]
fn a_fused_product_that_does_not_fit_is_refused() {
    let q4_k = gguf(&Format::Q4_K);
    let valid = Case::new(&[(q4_k, 4), (q4_k, 4)], 256).call(&mut Rng::with_seed(0));
    valid.validate().unwrap();
    let refusal = |change: fn(&mut Call, &mut Gemm)| {
        let (mut call, Op::Gemm(mut gemm)) = (valid.clone(), valid.op.clone()) else { panic!() };
        change(&mut call, &mut gemm);
        Call { op: Op::Gemm(gemm), ..call }.validate().unwrap_err().to_string()
    };
    assert!(refusal(|call, _| call.inputs.truncate(6)).contains("has 12 operands"));
    assert!(refusal(|call, _| call.inputs[11].shape[0] = 255).contains("each of 256 inputs"));
    assert!(refusal(|call, _| call.inputs[7].shape[0] = 7).contains("need u8 [8, 4]"));
    assert!(refusal(|_, gemm| gemm.epilogue.terms[0] = Term::Gate).contains("with a gate"));
    let gated = refusal(|_, gemm| gemm.fusion.others = Others::Gate(gemm.right));
    assert!(gated.contains("do not give 8"), "{gated}");
}
