//! Formulas together with the tensors that they read, and their translation to instructions.

use zelith_ir::{Element, Pointer, Value};
use zelith_ops::{BinaryOp, DType, Expr, Layout, Scalar, Term, UnaryOp};

use crate::constants::{Constant, Constants};
use crate::recorder::{Index, Recorder, View};
use crate::tensor::Tensor;
use crate::{scalar, storage};

/// The most terms of a [short](Formula::is_short) formula.
const SHORT_TERMS: usize = 16;

/// An [`Expr`] whose input numbers refer to its own list of tensors.
#[derive(Clone, Debug)]
pub(crate) struct Formula {
    pub expr: Expr,
    /// Each is read either at the current position or by lookup, never both.
    pub tensors: Vec<Tensor>,
}

impl Formula {
    pub fn new(expr: &Expr, inputs: &[Tensor]) -> Self {
        let (mut expr, mut used) = (expr.clone(), Vec::new());
        expr.renumber_inputs(&mut used);
        Self { expr, tensors: used.iter().map(|&(input, _)| inputs[input].clone()).collect() }
    }

    pub fn reading(tensor: &Tensor) -> Self {
        Self { expr: Expr::input(0), tensors: vec![tensor.clone()] }
    }

    pub fn computed() -> Self {
        Self { expr: Expr::computed(), tensors: Vec::new() }
    }

    /// The type of its value, where it has no [`Term::Computed`].
    pub fn dtype(&self) -> DType {
        let layouts: Vec<Layout> = self.tensors.iter().map(|t| t.layout.clone()).collect();
        self.expr.types(&layouts, DType::F32).last().copied().unwrap_or(DType::F32)
    }

    /// The tensors that it reads at the current position.
    pub fn aligned(&self) -> impl Iterator<Item = &Tensor> {
        let aligned = |input: &usize| self.expr.terms.contains(&Term::Input(*input));
        (0..self.tensors.len()).filter(aligned).map(|input| &self.tensors[input])
    }

    /// Whether it comes to so few instructions that it can be written out for each of a tile's
    /// sums. Library functions and lookups take dozens.
    pub fn is_short(&self) -> bool {
        use BinaryOp::{Add, Less, LessOrEqual, Max, Min, Mul, Sub};
        let is_cheap = |term: &Term| match term {
            Term::Unary(op, _) => matches!(op, UnaryOp::Neg | UnaryOp::Abs),
            Term::Binary(op, ..) => matches!(op, Add | Sub | Mul | Max | Min | Less | LessOrEqual),
            Term::Lookup { .. } | Term::CheckedIndex { .. } => false,
            _ => true,
        };
        self.expr.terms.len() <= SHORT_TERMS && self.expr.terms.iter().all(is_cheap)
    }

    pub fn uses_position(&self, axis: usize) -> bool {
        self.expr.terms.contains(&Term::Position(axis))
    }

    /// The same formula over other axes. `place` gives an old axis's new number, or `None` if it
    /// had length 1 and is gone.
    pub fn rearranged(
        &self,
        arrange: impl Fn(&Tensor) -> Tensor,
        place: impl Fn(usize) -> Option<usize>,
    ) -> Self {
        let mut changed = self.clone();
        for term in &mut changed.expr.terms {
            match *term {
                Term::Input(input) => changed.tensors[input] = arrange(&self.tensors[input]),
                Term::Position(axis) => {
                    let zero = Term::Constant(Scalar::integer(DType::I32, 0));
                    *term = place(axis).map_or(zero, Term::Position);
                }
                _ => {}
            }
        }
        changed
    }

    /// Declares its tensors, sizes and constants as arguments of `k`.
    pub fn bind<'k>(&self, k: &'k Recorder) -> BoundFormula<'k> {
        let terms = &self.expr.terms;
        let mut constants = Constants::new(k);
        let mut bound = Vec::with_capacity(terms.len());
        for term in terms {
            let limits = match term {
                Term::Lookup { input, .. } => {
                    self.tensors[*input].shape().iter().map(|len| k.size(len - 1)).collect()
                }
                Term::CheckedIndex { len, .. } => vec![k.size(*len)],
                _ => Vec::new(),
            };
            let operands = term.operands().enumerate().map(|(place, id)| match terms[id.index()] {
                Term::Constant(value) => Operand::Constant(constants.operand(value, term, place)),
                _ => Operand::Term(id.index()),
            });
            bound.push(BoundTerm { term: term.clone(), operands: operands.collect(), limits });
        }
        let fill = match terms.last() {
            Some(&Term::Constant(value)) => Some(constants.fill(value)),
            _ => None,
        };
        BoundFormula {
            k,
            terms: bound,
            fill,
            views: self.tensors.iter().map(|tensor| k.reading(tensor)).collect(),
            status: self.expr.checks_indices().then(|| k.status()),
        }
    }
}

pub(crate) struct BoundFormula<'k> {
    k: &'k Recorder,
    terms: Vec<BoundTerm<'k>>,
    /// The formula's value, if that is a constant.
    fill: Option<Value<'k>>,
    views: Vec<View<'k>>,
    status: Option<(Pointer<'k, i32>, Index<'k>)>,
}

struct BoundTerm<'k> {
    term: Term,
    operands: Vec<Operand<'k>>,
    /// The last index of each axis that it looks up, or the length that it checks against.
    limits: Vec<Index<'k>>,
}

enum Operand<'k> {
    /// An earlier term, by its place.
    Term(usize),
    Constant(Constant<'k>),
}

impl<'k> BoundFormula<'k> {
    /// The values at `at` and its next `width - 1` neighbours along the last axis.
    pub fn evaluate(&self, at: &[Index<'k>], width: usize) -> Vec<Value<'k>> {
        self.run(at, width, [&[], &[]])
    }

    /// As an epilogue, for the operation's results at `at` and its neighbours.
    pub fn finish(&self, at: &[Index<'k>], computed: &[Value<'k>]) -> Vec<Value<'k>> {
        self.finish_gated(at, computed, &[])
    }

    /// As [`BoundFormula::finish`], for a product with a gate.
    pub fn finish_gated(
        &self,
        at: &[Index<'k>],
        computed: &[Value<'k>],
        gate: &[Value<'k>],
    ) -> Vec<Value<'k>> {
        self.run(at, computed.len(), [computed, gate])
    }

    /// As an epilogue, for results that are not neighbours along the last axis. `read` and
    /// `position` give an input's or an axis's value for each result, or one value for all.
    pub fn finish_with(
        &self,
        computed: &[Value<'k>],
        read: &dyn Fn(usize) -> Vec<Value<'k>>,
        position: &dyn Fn(usize) -> Vec<Value<'k>>,
    ) -> Vec<Value<'k>> {
        self.walk(computed.len(), [computed, &[]], read, position)
    }

    pub fn view(&self, input: usize) -> &View<'k> {
        &self.views[input]
    }

    pub fn checks_indices(&self) -> bool {
        self.status.is_some()
    }

    fn run(&self, at: &[Index<'k>], width: usize, results: [&[Value<'k>]; 2]) -> Vec<Value<'k>> {
        let read = |input: usize| {
            let view = &self.views[input];
            let varies = view.tensor.layout.strides.last().is_some_and(|&s| s != 0);
            view.load(at, if varies { width } else { 1 })
        };
        let position = |axis: usize| {
            let count = if axis + 1 == at.len() { width } else { 1 };
            (0..count).map(|i| (at[axis] + i).dynamic()).collect()
        };
        self.walk(width, results, &read, &position)
    }

    fn walk(
        &self,
        width: usize,
        [computed, gate]: [&[Value<'k>]; 2],
        read: &dyn Fn(usize) -> Vec<Value<'k>>,
        position: &dyn Fn(usize) -> Vec<Value<'k>>,
    ) -> Vec<Value<'k>> {
        // A term that is the same for all neighbours is held, and so computed, once.
        let mut values: Vec<Vec<Value<'k>>> = Vec::with_capacity(self.terms.len());
        for bound in &self.terms {
            let value = match &bound.term {
                // Each term that uses a constant has its own binding of it.
                Term::Constant(_) => Vec::from_iter(self.fill),
                Term::Computed => computed.to_vec(),
                Term::Gate => gate.to_vec(),
                Term::Input(input) => read(*input),
                Term::Position(axis) => position(*axis),
                _ => self.apply_to_neighbours(bound, &values),
            };
            values.push(value);
        }
        values.pop().unwrap_or_default().into_iter().cycle().take(width).collect()
    }

    /// The values of a term that has operands, given those of the earlier terms.
    fn apply_to_neighbours(
        &self,
        bound: &BoundTerm<'k>,
        earlier: &[Vec<Value<'k>>],
    ) -> Vec<Value<'k>> {
        let mut operands: Vec<&[Value<'k>]> = Vec::new();
        for operand in &bound.operands {
            match operand {
                Operand::Term(place) => operands.push(&earlier[*place]),
                Operand::Constant(Constant::Value(value)) => {
                    operands.push(std::slice::from_ref(value))
                }
                Operand::Constant(Constant::Divisor(divisor)) => {
                    let is_remainder = matches!(bound.term, Term::Binary(BinaryOp::Rem, ..));
                    let divide = |x: &Value<'k>| {
                        let (quotient, remainder) = divisor.signed_div_rem(x.typed());
                        if is_remainder { remainder.dynamic() } else { quotient.dynamic() }
                    };
                    return operands[0].iter().map(divide).collect();
                }
            }
        }
        let count = operands.iter().map(|values| values.len()).max().unwrap_or(1);
        let pick =
            |i: usize| Vec::from_iter(operands.iter().map(|values| values[i % values.len()]));
        (0..count).map(|i| self.apply(&bound.term, &pick(i), &bound.limits)).collect()
    }

    fn apply(&self, term: &Term, x: &[Value<'k>], limits: &[Index<'k>]) -> Value<'k> {
        match term {
            Term::Unary(op, _) => scalar::unary(*op, x[0]),
            Term::Binary(op, ..) => scalar::binary(*op, x[0], x[1]),
            Term::Select(..) => x[0].typed::<bool>().select(x[1], x[2]),
            Term::Cast(dtype, _) => storage::widen(*dtype, storage::narrow(*dtype, x[0])),
            Term::Lookup { input, .. } => {
                let clamp = |(index, &last): (&Value<'k>, _)| index.typed::<i32>().max(0).min(last);
                let at: Vec<_> = x.iter().zip(limits).map(clamp).collect();
                self.views[*input].load(&at, 1)[0]
            }
            Term::CheckedIndex { .. } => self.checked_index(x[0], limits[0]).dynamic(),
            Term::Input(_)
            | Term::Computed
            | Term::Gate
            | Term::Constant(_)
            | Term::Position(_) => {
                unreachable!("read, not applied")
            }
        }
    }

    fn checked_index(&self, index: Value<'k>, len: Index<'k>) -> Index<'k> {
        let wide = if index.element().size() == 8 { Element::U64 } else { Element::U32 };
        let (forward, len) = (index.cast_to(wide), len.cast_to(wide));
        let forward = index.less(0).select(forward + len, forward);
        let inside = forward.less(len);
        if let Some((status, step)) = self.status {
            self.k.when(!inside, || _ = status.compare_exchange(0, step));
        }
        inside.select(forward.cast::<i32>(), 0)
    }
}
