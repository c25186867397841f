//! Prepares a formula to be interpreted, a block of positions at a time.
//!
//! A term that varies along few axes, such as the index arithmetic of a pool or the scale of a
//! channel, is computed once for those axes and then read from a table.

mod chain;
mod evaluator;
mod lookup;
mod space;

use std::sync::OnceLock;

use chain::Chain;
use lookup::RowLookup;
use space::Axes;
pub(crate) use space::Space;
use zelith_ops::{DType, Expr, Layout, Term};

use crate::Error;
use crate::lanes::{BLOCK, lane_of};
use crate::storage::Source;

/// The most tables of one formula, and the most entries of each.
const MAX_TABLES: usize = 24;
const MAX_ENTRIES: usize = 1 << 17;

/// A table pays if each entry is read this often, in a space of this many positions.
const LEAST_READS: usize = 8;
const LEAST_POSITIONS: usize = 2 * BLOCK;

/// A call's inputs, and the first failure that its formulas met.
pub(crate) struct Operands<'a> {
    pub layouts: &'a [Layout],
    pub buffers: &'a [&'a [u8]],
    pub failure: OnceLock<Error>,
}

impl Operands<'_> {
    pub fn source(&self, input: usize) -> Source<'_> {
        Source::new(&self.layouts[input], self.buffers[input])
    }
}

/// How a term gets its values.
enum Method<'a> {
    /// From an input or a table.
    Load(Source<'a>),
    /// As the offsets of a layout, which are the positions along one axis.
    Count(Layout),
    Rows(RowLookup<'a>),
    Chain(Chain),
    /// From the terms that it uses, if any.
    Compute,
}

/// A term that the formula's value needs.
struct Step<'a> {
    place: usize,
    method: Method<'a>,
    /// Where its values are kept.
    register: usize,
    /// Whether only chains read it. They take a repeated value from one lane.
    feeds_only_chains: bool,
}

impl Step<'_> {
    /// Shows `visit` the place of each term whose values it reads.
    fn visit_operands(&self, terms: &[Term], mut visit: impl FnMut(usize)) {
        match &self.method {
            Method::Compute => terms[self.place].operands().for_each(|id| visit(id.index())),
            Method::Chain(chain) => chain.operands().for_each(|id| visit(id.index())),
            Method::Load(_) | Method::Count(_) | Method::Rows(_) => {}
        }
    }
}

/// A formula prepared for one iteration space. Threads share it.
pub(crate) struct Formula<'a> {
    terms: &'a [Term],
    operands: &'a Operands<'a>,
    types: Vec<DType>,
    /// The bytes of each term's lane.
    sizes: Vec<usize>,
    /// Their registers are filled once.
    constants: Vec<Step<'a>>,
    steps: Vec<Step<'a>>,
    block: usize,
}

/// What is known of a formula's terms while it is prepared.
struct Preparation<'p, 'a> {
    terms: &'a [Term],
    operands: &'a Operands<'a>,
    space: &'p Space,
    types: &'p [DType],
    dependence: Vec<Axes>,
    /// How many terms use each.
    uses: Vec<usize>,
    positions: usize,
    tables_left: usize,
}

impl<'a> Preparation<'_, 'a> {
    fn suits_table(&self, place: usize) -> bool {
        self.positions >= LEAST_POSITIONS
            && self.space.len(self.dependence[place])
                <= MAX_ENTRIES.min(self.positions / LEAST_READS)
    }

    /// A term's lanes at each position of the axes that it depends on.
    fn tabulate(&mut self, place: usize) -> Vec<u8> {
        self.tables_left -= 1;
        let (space, lane) = (self.space.only(self.dependence[place]), lane_of(self.types[place]));
        let mut table = vec![0; space.len(!0) * lane.size()];
        let types = self.types[..=place].to_vec();
        let formula = Formula::prepare(&self.terms[..=place], types, self.operands, &space);
        formula.evaluator().write::<f32>(0, &[], lane, &mut table);
        table
    }

    fn method(&mut self, place: usize) -> Method<'a> {
        let space = self.space;
        match self.terms[place] {
            Term::Constant(_) | Term::Computed => Method::Compute,
            Term::Input(input) => {
                let Layout { dtype, ref strides, offset, .. } = self.operands.layouts[input];
                let layout = space.layout(dtype, strides, offset);
                Method::Load(Source::new(&layout, self.operands.buffers[input]))
            }
            _ if self.tables_left > 0 && self.suits_table(place) => {
                let strides = space.table_strides(self.dependence[place]);
                let layout = space.layout(lane_of(self.types[place]), &strides, 0);
                Method::Load(Source::owning(&layout, self.tabulate(place)))
            }
            Term::Position(axis) => {
                let strides = space.table_strides(1 << axis);
                Method::Count(space.layout(DType::I32, &strides, 0).coalesced())
            }
            Term::Lookup { input, ref indices } => {
                RowLookup::new(self, input, indices).map_or(Method::Compute, Method::Rows)
            }
            _ => {
                let may_join =
                    |earlier: usize| self.uses[earlier] == 1 && !self.suits_table(earlier);
                Chain::ending_at(place, self.terms, self.types, may_join)
                    .map_or(Method::Compute, Method::Chain)
            }
        }
    }
}

impl<'a> Formula<'a> {
    /// `computed` is the type of [`Term::Computed`], if the formula is an epilogue.
    pub fn new(expr: &'a Expr, operands: &'a Operands, shape: &[usize], computed: DType) -> Self {
        let types = expr.types(operands.layouts, computed);
        Self::prepare(&expr.terms, types, operands, &Space::row_major(shape))
    }

    /// A formula that is no epilogue.
    pub fn value(expr: &'a Expr, operands: &'a Operands, space: &Space) -> Self {
        Self::prepare(&expr.terms, expr.types(operands.layouts, DType::F32), operands, space)
    }

    fn prepare(
        terms: &'a [Term],
        types: Vec<DType>,
        operands: &'a Operands,
        space: &Space,
    ) -> Self {
        let mut uses = vec![0; terms.len()];
        terms.iter().flat_map(Term::operands).for_each(|id| uses[id.index()] += 1);
        let (dependence, positions) = (space.dependence(terms, operands.layouts), space.len(!0));
        let mut known = Preparation {
            terms,
            operands,
            space,
            types: &types,
            dependence,
            uses,
            positions,
            tables_left: MAX_TABLES,
        };
        // For each term that a later step reads, whether all such steps are chains.
        let (mut readers, mut steps) = (vec![None; terms.len()], Vec::with_capacity(terms.len()));
        readers[terms.len() - 1] = Some(false);
        for place in (0..terms.len()).rev() {
            let Some(feeds_only_chains) = readers[place] else { continue };
            let step = Step { place, method: known.method(place), register: 0, feeds_only_chains };
            let is_chain = matches!(step.method, Method::Chain(_));
            step.visit_operands(terms, |used| *readers[used].get_or_insert(true) &= is_chain);
            steps.push(step);
        }
        steps.reverse();
        assign_registers(terms, &mut steps);
        let constants =
            steps.extract_if(.., |step| matches!(terms[step.place], Term::Constant(_))).collect();
        let sizes = types.iter().map(|&dtype| lane_of(dtype).size()).collect();
        Self { terms, operands, types, sizes, constants, steps, block: positions.clamp(1, BLOCK) }
    }

    pub fn dtype(&self) -> DType {
        self.types[self.types.len() - 1]
    }
}

/// Reuses the register of a term after its last use. What repeats one value from block to block
/// keeps its own, and is not filled again.
fn assign_registers(terms: &[Term], steps: &mut [Step]) {
    let mut last_use = vec![0; terms.len()];
    for step in steps.iter() {
        step.visit_operands(terms, |used| last_use[used] = step.place);
    }
    let (mut lent, mut free, mut count) = (vec![None; terms.len()], Vec::new(), 0);
    for step in steps {
        let keeps = match &step.method {
            Method::Load(source) => source.repeats(),
            _ => matches!(terms[step.place], Term::Constant(_)),
        };
        let reused = if keeps { None } else { free.pop() };
        step.register = reused.unwrap_or(count);
        count += usize::from(reused.is_none());
        lent[step.place] = (!keeps).then_some(step.register);
        step.visit_operands(terms, |used| {
            if last_use[used] == step.place {
                free.extend(lent[used].take());
            }
        });
    }
}
