//! Walks back through the expression that computes a tensor, across the nodes that it spans.

use zelith_ops::{BinaryOp, DType, Term, TermId, UnaryOp};

use crate::formula::Formula;
use crate::program::{Node, Program};
use crate::view::View;

/// How many plain copies in a row a cursor looks through.
const MAX_COPIES: usize = 4;

#[derive(Clone, Copy)]
enum Place<'p> {
    View(&'p View),
    Term(&'p Formula, TermId),
}

/// A value for each position of an iteration space, in row-major order.
///
/// It passes only through views that keep that order, so shapes may differ along the way.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'p> {
    program: &'p Program,
    place: Place<'p>,
    /// How many consecutive positions share each value: a row's length, past a row statistic.
    repeats: usize,
}

impl<'p> Cursor<'p> {
    pub fn at_view(program: &'p Program, view: &'p View) -> Self {
        Self { program, place: Place::View(view), repeats: 1 }
    }

    pub fn at_value(program: &'p Program, formula: &'p Formula) -> Self {
        Self { program, place: Place::Term(formula, formula.root()), repeats: 1 }
            .at(formula, formula.root())
    }

    fn at(self, formula: &'p Formula, id: TermId) -> Self {
        let place = match formula.terms[id.index()] {
            Term::Input(input) => Place::View(&formula.views[input]),
            _ => Place::Term(formula, id),
        };
        Self { place, ..self }
    }

    /// The view, if the values are read from memory, one for each position.
    pub fn view(self) -> Option<&'p View> {
        match self.place {
            Place::View(view) if self.repeats == 1 => Some(view),
            _ => None,
        }
    }

    /// Whether both read the same elements in the same order.
    pub fn is(self, other: Self) -> bool {
        let elements = |cursor: Self| cursor.view().map(|view| view.with(view.layout.coalesced()));
        elements(self).is_some() && elements(self) == elements(other)
    }

    /// The node that stores these values, and how many positions share each.
    pub fn source(self) -> Option<(&'p Node, usize)> {
        let Place::View(view) = self.place else { return None };
        let (node, flat) = (self.program.producer(view.tensor)?, view.layout.coalesced());
        let repeats = match (&flat.shape[..], &flat.strides[..]) {
            ([.., len], [1, 0] | [0]) => *len,
            (_, [1]) => 1,
            _ => return None,
        };
        let whole =
            flat.offset == 0 && flat.elements() == repeats * self.program.tensors[view.tensor].len;
        whole.then_some((node, self.repeats * repeats))
    }

    /// The term that computes these values, and cursors for its operands.
    fn term(mut self) -> Option<(&'p Term, impl Fn(TermId) -> Self)> {
        for _ in 0..MAX_COPIES {
            if let Place::Term(formula, id) = self.place {
                return Some((&formula.terms[id.index()], move |id| self.at(formula, id)));
            }
            let (node, repeats) = self.source()?;
            self = Self { repeats, ..Self::at_value(self.program, node.formula()?) };
        }
        None
    }

    pub fn number(self) -> Option<f64> {
        match self.term()?.0 {
            Term::Constant(value) => Some(value.to_f64()),
            _ => None,
        }
    }

    pub fn unary(self, wanted: UnaryOp) -> Option<Self> {
        match self.term()? {
            (&Term::Unary(op, x), at) if op == wanted => Some(at(x)),
            _ => None,
        }
    }

    pub fn binary(self, wanted: BinaryOp) -> Option<[Self; 2]> {
        match self.term()? {
            (&Term::Binary(op, x, y), at) if op == wanted => Some([x, y].map(at)),
            _ => None,
        }
    }

    /// The operands of a commutative operation, in both orders.
    pub fn either_way(self, op: BinaryOp) -> impl Iterator<Item = [Self; 2]> {
        self.binary(op).into_iter().flat_map(|[x, y]| [[x, y], [y, x]])
    }

    pub fn select(self) -> Option<[Self; 3]> {
        match self.term()? {
            (&Term::Select(condition, x, y), at) => Some([condition, x, y].map(at)),
            _ => None,
        }
    }

    /// What is converted, and to which type, if this is a conversion.
    pub fn cast(self) -> Option<(Self, DType)> {
        match self.term()? {
            (&Term::Cast(dtype, x), at) => Some((at(x), dtype)),
            _ => None,
        }
    }

    /// The value and the factor, if this is a product or a quotient with a fixed number.
    pub fn scaled(self) -> Option<(Self, f64)> {
        let product =
            self.either_way(BinaryOp::Mul).find_map(|[x, factor]| Some((x, factor.number()?)));
        let quotient = || {
            self.binary(BinaryOp::Div).and_then(|[x, divisor]| Some((x, divisor.number()?.recip())))
        };
        product.or_else(quotient).filter(|(_, factor)| (*factor as f32).is_normal())
    }
}
