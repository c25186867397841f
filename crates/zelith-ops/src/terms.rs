//! Writing a formula term by term.

use crate::{BinaryOp, DType, Expr, Scalar, Term, TermId, UnaryOp};

/// Whatever a formula is written into.
pub trait Terms {
    /// Adds a term, and returns its place.
    fn push(&mut self, term: Term) -> TermId;

    /// A fixed value.
    fn constant(&mut self, value: Scalar) -> TermId {
        self.push(Term::Constant(value))
    }

    /// A fixed `i32`.
    fn integer(&mut self, value: usize) -> TermId {
        self.constant(Scalar::integer(DType::I32, value as i64))
    }

    /// A fixed number, of the type in which `dtype` is computed.
    fn number(&mut self, dtype: DType, value: f64) -> TermId {
        self.constant(Scalar::float(dtype, value))
    }

    /// `op` of a term.
    fn unary(&mut self, op: UnaryOp, x: TermId) -> TermId {
        self.push(Term::Unary(op, x))
    }

    /// `op` of two terms.
    fn binary(&mut self, op: BinaryOp, x: TermId, y: TermId) -> TermId {
        self.push(Term::Binary(op, x, y))
    }

    /// `op` of a term and a fixed value.
    fn with(&mut self, op: BinaryOp, x: TermId, value: Scalar) -> TermId {
        let value = self.constant(value);
        self.binary(op, x, value)
    }

    /// `op` of a term and a fixed `i32`.
    fn with_integer(&mut self, op: BinaryOp, x: TermId, value: usize) -> TermId {
        let value = self.integer(value);
        self.binary(op, x, value)
    }
}

impl Terms for Expr {
    fn push(&mut self, term: Term) -> TermId {
        Expr::push(self, term)
    }
}

impl<Push: FnMut(Term) -> TermId> Terms for Push {
    fn push(&mut self, term: Term) -> TermId {
        self(term)
    }
}
