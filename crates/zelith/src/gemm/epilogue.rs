//! What a product does to each sum before storing it.

use zelith_ops::{BinaryOp, DType, Expr, Scalar, Term, TermId, Terms, UnaryOp};

/// A function that a [`Gemm`](crate::Gemm) applies as it stores each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x · (1 + erf(x / √2)) / 2`.
    Gelu,
    /// `x · sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Epilogue {
    pub alpha: f64,
    pub beta: f64,
    pub activation: Option<Activation>,
}

impl Default for Epilogue {
    fn default() -> Self {
        Self { alpha: 1.0, beta: 0.0, activation: None }
    }
}

impl Epilogue {
    /// `addends` are the places and types of the inputs that are added: the old C unless `beta`
    /// is 0, then any bias.
    pub fn formula(&self, sum: DType, addends: &[(usize, DType)], output: DType) -> Expr {
        let dtype = self.working_type(sum, addends, output);
        let mut formula = Formula { expr: Expr::default(), dtype };
        let mut value = formula.scaled(Term::Computed, sum, self.alpha);
        for (index, &(input, addend)) in addends.iter().enumerate() {
            let factor = if index == 0 && self.beta != 0.0 { self.beta } else { 1.0 };
            let addend = formula.scaled(Term::Input(input), addend, factor);
            value = formula.expr.binary(BinaryOp::Add, value, addend);
        }
        if let Some(activation) = self.activation {
            formula.activate(activation, value);
        }
        formula.expr
    }

    /// Integers stay exact where everything that they meet is an integer too.
    fn working_type(&self, sum: DType, addends: &[(usize, DType)], output: DType) -> DType {
        let types = || addends.iter().map(|addend| addend.1).chain([sum, output]);
        let is_whole = |factor: f64| f64::from(factor as i32) == factor;
        let exact = !types().any(DType::is_float)
            && [self.alpha, self.beta].into_iter().all(is_whole)
            && matches!(self.activation, None | Some(Activation::Relu));
        match (exact, types().any(|dtype| dtype.size() == 8 && dtype.is_float() != exact)) {
            (true, true) => DType::I64,
            (true, false) => DType::I32,
            (false, true) => DType::F64,
            (false, false) => DType::F32,
        }
    }
}

/// An expression whose terms all have one type.
struct Formula {
    expr: Expr,
    dtype: DType,
}

impl Formula {
    fn scaled(&mut self, term: Term, dtype: DType, factor: f64) -> TermId {
        let mut value = self.expr.push(term);
        if dtype.computed_as() != self.dtype {
            value = self.expr.push(Term::Cast(self.dtype, value));
        }
        if factor == 1.0 { value } else { self.with_constant(BinaryOp::Mul, value, factor) }
    }

    fn activate(&mut self, activation: Activation, x: TermId) -> TermId {
        match activation {
            Activation::Relu => self.with_constant(BinaryOp::Max, x, 0.0),
            Activation::Sigmoid => self.expr.unary(UnaryOp::Sigmoid, x),
            Activation::Tanh => self.expr.unary(UnaryOp::Tanh, x),
            Activation::Silu => {
                let gate = self.activate(Activation::Sigmoid, x);
                self.expr.binary(BinaryOp::Mul, x, gate)
            }
            Activation::Gelu => zelith_ops::gelu(&mut self.expr, x, self.dtype),
        }
    }

    fn with_constant(&mut self, op: BinaryOp, x: TermId, constant: f64) -> TermId {
        self.expr.with(op, x, Scalar::float(self.dtype, constant))
    }
}
