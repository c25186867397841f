//! Formulas that carry their own operands, so that they can be moved and joined.

use zelith_ops::{BinaryOp, DType, Expr, Layout, Scalar, Term, TermId, Terms};

use crate::view::View;

/// An [`Expr`] whose inputs are numbered within `views`. Once finished, its value needs every term.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Formula {
    pub terms: Vec<Term>,
    pub views: Vec<View>,
}

/// The place of `item` in `items`, to which it is added if it is new.
pub(crate) fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

impl Terms for Formula {
    fn push(&mut self, term: Term) -> TermId {
        Formula::push(self, term)
    }
}

impl Formula {
    /// The formula that just reads `view`.
    pub fn of(view: View) -> Self {
        Self { terms: vec![Term::Input(0)], views: vec![view] }
    }

    /// The epilogue that changes nothing.
    pub fn computed() -> Self {
        Self { terms: vec![Term::Computed], views: Vec::new() }
    }

    /// Adds a term, unless it is there already.
    pub fn push(&mut self, term: Term) -> TermId {
        TermId(intern(&mut self.terms, term) as u32)
    }

    pub fn read(&mut self, view: View) -> TermId {
        let input = intern(&mut self.views, view);
        self.push(Term::Input(input))
    }

    pub fn look_up(&mut self, view: View, indices: Vec<TermId>) -> TermId {
        let input = intern(&mut self.views, view);
        self.push(Term::Lookup { input, indices })
    }

    /// Adds the terms of `other`, and returns its value. `replace` may give a term's stand-in.
    pub fn include(
        &mut self,
        other: &Self,
        mut replace: impl FnMut(&mut Self, usize) -> Option<TermId>,
    ) -> TermId {
        let mut ids = Vec::with_capacity(other.terms.len());
        for (place, term) in other.terms.iter().enumerate() {
            let id = replace(self, place).unwrap_or_else(|| match term.renumbered(&ids) {
                Term::Input(input) => self.read(other.views[input].clone()),
                Term::Lookup { input, indices } => {
                    self.look_up(other.views[input].clone(), indices)
                }
                term => self.push(term),
            });
            ids.push(id);
        }
        ids[ids.len() - 1]
    }

    /// This formula with `replacement` wherever it reads the view of number `input`.
    pub fn substituted(&self, input: usize, replacement: &Self) -> Self {
        let mut joined = Self::default();
        joined.include(self, |joined, place| {
            (self.terms[place] == Term::Input(input))
                .then(|| joined.include(replacement, |_, _| None))
        });
        joined
    }

    /// The formula of one term, without the terms and views that it does not need.
    pub fn finished(&self, value: TermId) -> Self {
        let mut needed = vec![false; self.terms.len()];
        needed[value.index()] = true;
        for place in (0..=value.index()).rev() {
            if needed[place] {
                self.terms[place].operands().for_each(|id| needed[id.index()] = true);
            }
        }
        let mut pruned = Self::default();
        pruned.include(self, |_, place| (!needed[place]).then_some(TermId(0)));
        pruned
    }

    /// The same formula over another iteration space, if `convert` can say each layout there.
    pub fn moved(
        &self,
        space: &[usize],
        convert: impl Fn(&Layout) -> Option<Layout>,
    ) -> Option<Self> {
        let layouts = self.terms.iter().map(|term| match *term {
            Term::Input(input) => convert(&self.views[input].layout).map(Some),
            Term::Position(axis) => {
                // A position is the offset of a layout that steps along that axis only.
                let strides = (0..space.len()).map(|other| isize::from(other == axis)).collect();
                convert(&Layout { strides, ..Layout::contiguous(DType::I32, space) }).map(Some)
            }
            _ => Some(None),
        });
        let mut layouts: Vec<Option<Layout>> = layouts.collect::<Option<_>>()?;
        let mut moved = Self::default();
        moved.include(self, |moved, place| {
            let layout = layouts[place].take()?;
            Some(match self.terms[place] {
                Term::Input(input) => moved.read(self.views[input].with(layout)),
                _ => moved.offset_in(&layout),
            })
        });
        Some(moved)
    }

    /// The formula over `space` cut to length 1 along the axes that it does not depend on.
    pub fn without_repeats(self, space: &[usize]) -> (Self, Vec<usize>) {
        let varies = |axis: usize| {
            self.terms.iter().any(|term| match *term {
                Term::Input(input) => self.views[input].layout.strides[axis] != 0,
                Term::Position(other) => other == axis,
                _ => false,
            })
        };
        let length = |axis| if varies(axis) { space[axis] } else { space[axis].min(1) };
        let distinct: Vec<usize> = (0..space.len()).map(length).collect();
        let cut = |layout: &Layout| Some(Layout { shape: distinct.clone(), ..layout.clone() });
        // A position beyond the space is left for validation to refuse.
        let sound = self
            .terms
            .iter()
            .all(|term| !matches!(*term, Term::Position(axis) if axis >= space.len()));
        match (sound && distinct != space).then(|| self.moved(space, cut)).flatten() {
            Some(formula) => (formula, distinct),
            None => (self, space.to_vec()),
        }
    }

    pub fn root(&self) -> TermId {
        TermId(self.terms.len() as u32 - 1)
    }

    /// Whether the view of this number is read by a [`Term::Lookup`].
    pub fn looks_up(&self, view: usize) -> bool {
        self.terms.iter().any(|term| matches!(*term, Term::Lookup { input, .. } if input == view))
    }

    fn offset_in(&mut self, layout: &Layout) -> TermId {
        let mut sum = (layout.offset != 0).then(|| self.integer(layout.offset));
        for (axis, &stride) in layout.strides.iter().enumerate() {
            if stride != 0 && layout.shape[axis] > 1 {
                let mut part = self.push(Term::Position(axis));
                if stride != 1 {
                    let stride =
                        self.push(Term::Constant(Scalar::integer(DType::I32, stride as i64)));
                    part = self.push(Term::Binary(BinaryOp::Mul, part, stride));
                }
                sum =
                    Some(sum.map_or(part, |sum| self.push(Term::Binary(BinaryOp::Add, sum, part))));
            }
        }
        sum.unwrap_or_else(|| self.integer(0))
    }

    /// The formula with its inputs numbered within a call's, to which it adds those that are new.
    pub fn to_expr<'a>(&'a self, inputs: &mut Vec<&'a View>) -> Expr {
        let places: Vec<usize> = self.views.iter().map(|view| intern(inputs, view)).collect();
        let mut terms = self.terms.clone();
        for term in &mut terms {
            if let Term::Input(input) | Term::Lookup { input, .. } = term {
                *input = places[*input];
            }
        }
        Expr { terms }
    }
}
