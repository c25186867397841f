//! Defines each form of a fused matrix product by plain calls.

use std::ops::Range;

use crate::{
    BinaryOp, Call, DType, Encoding, Expr, Fusion, Gemm, Layout, Normalize, Op, OperandInputs,
    Others, Term,
};

/// One of the plain calls that a fused product stands for.
#[derive(Clone, Debug)]
pub struct Stage {
    /// What it computes.
    pub call: Call,
    /// Where its inputs are: counting the fused call's inputs, and then each stage's result.
    pub inputs: Vec<usize>,
    /// Whether it writes to the fused call's output. If not, its result is contiguous.
    pub is_final: bool,
}

impl Call {
    /// The plain calls that give the result of a valid fused product. `None` for any other call.
    pub fn stages(&self) -> Option<Vec<Stage>> {
        let Op::Gemm(gemm) = &self.op else { return None };
        gemm.is_fused().then(|| Stages { whole: self, gemm, done: Vec::new() }.all())
    }
}

/// An input of a stage: where it is, and how the stage sees it.
type Read = (usize, Layout);

struct Stages<'a> {
    whole: &'a Call,
    gemm: &'a Gemm,
    done: Vec<Stage>,
}

impl Stages<'_> {
    fn all(mut self) -> Vec<Stage> {
        let (left, output) = (self.left(), &self.whole.outputs[0]);
        let (mut weights, last) = (self.gemm.all_right_inputs(), output.rank() - 1);
        let mut gate = None;
        if matches!(self.gemm.fusion.others, Others::Gate(_)) {
            let (op, reads) = self.product(&left, &weights.remove(1));
            gate = Some(self.temporary(Op::Gemm(op), reads, &output.shape));
        }
        let mut start = 0;
        for right in weights {
            let len = self.whole.inputs[right.parts.start].shape[last];
            let (mut op, mut reads) = self.product(&left, &right);
            op.epilogue = self.epilogue(start..start + len, gate.as_ref(), &mut reads);
            self.push(Op::Gemm(op), reads, output.sliced(last, start, len, 1), true);
            start += len;
        }
        self.done
    }

    fn input(&self, input: usize) -> Read {
        (input, self.whole.inputs[input].clone())
    }

    fn left(&mut self) -> Read {
        let left = self.input(0);
        let (Some(normalization), Some(input)) = (self.gemm.fusion.norm, self.gemm.scales_input())
        else {
            return left;
        };
        let (shape, scales) = (left.1.shape.clone(), &self.whole.inputs[input]);
        let scales = scales.broadcast(&shape).unwrap_or_else(|| scales.clone());
        let mut epilogue = Expr::default();
        let (normalized, scale) = (epilogue.push(Term::Computed), epilogue.push(Term::Input(1)));
        epilogue.push(Term::Binary(BinaryOp::Mul, normalized, scale));
        let norm = Normalize { normalization, axes: 1, value: Expr::input(0), epilogue };
        self.temporary(Op::Normalize(norm), vec![left, (input, scales)], &shape)
    }

    /// `left` times one operand, with no epilogue yet.
    fn product(&mut self, left: &Read, right: &OperandInputs) -> (Gemm, Vec<Read>) {
        let mut reads = vec![left.clone()];
        reads.extend((right.parts.start..right.end()).map(|input| self.input(input)));
        let Layout { dtype, shape, .. } = reads[1].1.clone();
        let is_dense = right.operand.encoding == Encoding::Dense;
        if is_dense && self.gemm.fusion.norm.is_some() && dtype != DType::F32 {
            reads[1] = self.temporary(Op::Map(Expr::input(0)), vec![reads[1].clone()], &shape);
        }
        let (epilogue, fusion) = (Expr::computed(), Fusion::default());
        (Gemm { epilogue, right: right.operand, fusion, ..*self.gemm }, reads)
    }

    /// The epilogue for some `columns` of the result. It adds its inputs to `reads`.
    fn epilogue(&self, columns: Range<usize>, gate: Option<&Read>, reads: &mut Vec<Read>) -> Expr {
        let last = self.whole.outputs[0].rank() - 1;
        let mut epilogue = self.gemm.epilogue.counting_from(last, columns.start);
        let mut add = |read: Read| {
            reads.push(read);
            reads.len() - 1
        };
        for term in &mut epilogue.terms {
            *term = match (term.clone(), gate) {
                (Term::Gate, Some(gate)) => Term::Input(add(gate.clone())),
                (Term::Input(input), _) => {
                    let whole = &self.whole.inputs[input];
                    Term::Input(add((input, whole.sliced(last, columns.start, columns.len(), 1))))
                }
                (Term::Lookup { input, indices }, _) => {
                    Term::Lookup { input: add(self.input(input)), indices }
                }
                (term, _) => term,
            };
        }
        epilogue
    }

    fn temporary(&mut self, op: Op, reads: Vec<Read>, shape: &[usize]) -> Read {
        let place = self.whole.inputs.len() + self.done.len();
        let result = Layout::contiguous(DType::F32, shape);
        self.push(op, reads, result.clone(), false);
        (place, result)
    }

    fn push(&mut self, op: Op, reads: Vec<Read>, output: Layout, is_final: bool) {
        let (places, inputs) = reads.into_iter().unzip();
        let call = Call { op, inputs, outputs: vec![output] };
        self.done.push(Stage { call, inputs: places, is_final });
    }
}
