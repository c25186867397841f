//! Formulas together with the tensors that they read, and their translation to instructions.

use zelith_ir::{Element, Pointer, Value};
use zelith_ops::{DType, Expr, Layout, Scalar, Term};

use crate::program::Tensor;
use crate::recorder::{Index, Recorder, View};
use crate::{scalar, storage};

/// An [`Expr`] whose input numbers refer to its own list of tensors.
#[derive(Clone, Debug)]
pub(crate) struct Formula {
    pub expr: Expr,
    /// Each is read either at the current position or by lookup, never both.
    pub tensors: Vec<Tensor>,
}

impl Formula {
    pub fn new(expr: &Expr, inputs: &[Tensor]) -> Self {
        let mut expr = expr.clone();
        let mut used: Vec<(usize, bool)> = Vec::new();
        for term in &mut expr.terms {
            let looked_up = matches!(term, Term::Lookup { .. });
            if let Term::Input(input) | Term::Lookup { input, .. } = term {
                let key = (*input, looked_up);
                *input = used.iter().position(|&known| known == key).unwrap_or_else(|| {
                    used.push(key);
                    used.len() - 1
                });
            }
        }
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

    /// Declares its tensors and sizes as arguments of `k`.
    pub fn bind<'k>(&self, k: &'k Recorder) -> BoundFormula<'k> {
        let limits = |term: &Term| match term {
            Term::Lookup { input, .. } => {
                self.tensors[*input].shape().iter().map(|len| k.size(len - 1)).collect()
            }
            Term::CheckedIndex { len, .. } => vec![k.size(*len)],
            _ => Vec::new(),
        };
        let checks = self.expr.terms.iter().any(|term| matches!(term, Term::CheckedIndex { .. }));
        BoundFormula {
            k,
            terms: self.expr.terms.iter().map(|term| (term.clone(), limits(term))).collect(),
            views: self.tensors.iter().map(|tensor| k.reading(tensor)).collect(),
            status: checks.then(|| k.status()),
        }
    }
}

pub(crate) struct BoundFormula<'k> {
    k: &'k Recorder,
    /// Each with the bounds that it needs.
    terms: Vec<(Term, Vec<Index<'k>>)>,
    views: Vec<View<'k>>,
    status: Option<(Pointer<'k, i32>, Index<'k>)>,
}

impl<'k> BoundFormula<'k> {
    /// The values at `at` and its next `width - 1` neighbours along the last axis.
    pub fn evaluate(&self, at: &[Index<'k>], width: usize) -> Vec<Value<'k>> {
        self.run(at, width, &[])
    }

    /// As an epilogue, for the operation's results at `at` and its neighbours.
    pub fn finish(&self, at: &[Index<'k>], computed: &[Value<'k>]) -> Vec<Value<'k>> {
        self.run(at, computed.len(), computed)
    }

    pub fn checks_indices(&self) -> bool {
        self.status.is_some()
    }

    fn run(&self, at: &[Index<'k>], width: usize, computed: &[Value<'k>]) -> Vec<Value<'k>> {
        // A term that is the same for all neighbours is held, and so computed, once.
        let mut values: Vec<Vec<Value<'k>>> = Vec::with_capacity(self.terms.len());
        for (term, limits) in &self.terms {
            let value = match term {
                Term::Computed => computed.to_vec(),
                Term::Input(input) => {
                    let view = &self.views[*input];
                    let varies = view.tensor.layout.strides.last().is_some_and(|&s| s != 0);
                    view.load(at, if varies { width } else { 1 })
                }
                Term::Position(axis) => {
                    let count = if axis + 1 == at.len() { width } else { 1 };
                    (0..count).map(|i| (at[*axis] + i).dynamic()).collect()
                }
                _ => {
                    let used: Vec<&Vec<_>> = operands(term).iter().map(|&i| &values[i]).collect();
                    let count = used.iter().map(|values| values.len()).max().unwrap_or(1);
                    let pick = |i: usize| used.iter().map(|v| v[i % v.len()]).collect::<Vec<_>>();
                    (0..count).map(|i| self.apply(term, &pick(i), limits)).collect()
                }
            };
            values.push(value);
        }
        values.pop().unwrap_or_default().into_iter().cycle().take(width).collect()
    }

    fn apply(&self, term: &Term, x: &[Value<'k>], limits: &[Index<'k>]) -> Value<'k> {
        match term {
            Term::Constant(value) => match storage::computed_as(value.dtype()) {
                element if element.is_float() => self.k.float(element, value.to_f64()),
                element => self.k.integer(element, value.to_i64()),
            },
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
            Term::Input(_) | Term::Computed | Term::Position(_) => {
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

fn operands(term: &Term) -> Vec<usize> {
    let ids = match term {
        Term::Unary(_, x) | Term::Cast(_, x) | Term::CheckedIndex { index: x, .. } => vec![*x],
        Term::Binary(_, x, y) => vec![*x, *y],
        Term::Select(condition, yes, no) => vec![*condition, *yes, *no],
        Term::Lookup { indices, .. } => indices.clone(),
        _ => Vec::new(),
    };
    ids.iter().map(|id| id.index()).collect()
}
