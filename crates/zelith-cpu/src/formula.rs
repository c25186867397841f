//! Interprets a formula, a block of positions at a time.

use std::sync::OnceLock;

use bytemuck::{cast_slice, cast_slice_mut};
use zelith_ops::{DType, Expr, Layout, Term, TermId};

use crate::Error;
use crate::arithmetic::{add_offsets, binary, check_indices, select, unary};
use crate::lanes::{BLOCK, Lane, cast, lane_of};
use crate::storage::{Source, load_at, runs, store};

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

/// What a term needs to find its values from flat positions.
enum Cursor<'a> {
    None,
    Input(Source<'a>),
    /// A layout whose offsets are the positions along one axis.
    Position(Layout),
}

/// A formula prepared for one iteration space. Threads share it.
pub(crate) struct Formula<'a> {
    terms: &'a [Term],
    operands: &'a Operands<'a>,
    types: Vec<DType>,
    cursors: Vec<Cursor<'a>>,
    /// Where each term's values are kept.
    registers: Vec<usize>,
    block: usize,
}

impl<'a> Formula<'a> {
    /// `computed` is the type of [`Term::Computed`], if the formula is an epilogue.
    pub fn new(expr: &'a Expr, operands: &'a Operands, space: &[usize], computed: DType) -> Self {
        let space = Layout::contiguous(DType::I32, space);
        let cursor = |term: &Term| match *term {
            Term::Input(input) => Cursor::Input(operands.source(input)),
            Term::Position(axis) => {
                let strides = (0..space.rank()).map(|other| isize::from(other == axis)).collect();
                Cursor::Position(Layout { strides, ..space.clone() }.coalesced())
            }
            _ => Cursor::None,
        };
        Self {
            terms: &expr.terms,
            operands,
            types: expr.types(operands.layouts, computed),
            cursors: expr.terms.iter().map(cursor).collect(),
            registers: assign_registers(&expr.terms),
            block: space.elements().clamp(1, BLOCK),
        }
    }

    /// A formula that is no epilogue.
    pub fn value(expr: &'a Expr, operands: &'a Operands, space: &[usize]) -> Self {
        Self::new(expr, operands, space, DType::F32)
    }

    pub fn dtype(&self) -> DType {
        self.types[self.types.len() - 1]
    }

    pub fn evaluator(&self) -> Evaluator<'_> {
        let count = self.registers.iter().max().map_or(0, |last| last + 1);
        let mut registers = vec![vec![0u64; self.block]; count];
        for (term, &register) in self.terms.iter().zip(&self.registers) {
            let (Term::Constant(value), lanes) = (term, &mut registers[register]) else { continue };
            match lane_of(value.dtype()) {
                DType::F32 => cast_slice_mut(lanes).fill(value.to_f64() as f32),
                DType::F64 => cast_slice_mut(lanes).fill(value.to_f64()),
                DType::I32 => cast_slice_mut(lanes).fill(value.to_i64() as i32),
                _ => cast_slice_mut(lanes).fill(value.to_i64()),
            }
        }
        Evaluator { formula: self, registers }
    }
}

/// Reuses the register of a term after its last use. Constants keep theirs, filled once.
fn assign_registers(terms: &[Term]) -> Vec<usize> {
    let mut last_use = vec![0; terms.len()];
    for (place, term) in terms.iter().enumerate() {
        term.operands().for_each(|id| last_use[id.index()] = place);
    }
    let (mut registers, mut free, mut count) = (Vec::new(), Vec::new(), 0);
    for (place, term) in terms.iter().enumerate() {
        let reused = if matches!(term, Term::Constant(_)) { None } else { free.pop() };
        registers.push(reused.unwrap_or(count));
        count += usize::from(reused.is_none());
        for id in term.operands().map(TermId::index) {
            if last_use[id] == place && !matches!(terms[id], Term::Constant(_)) {
                last_use[id] = usize::MAX;
                free.push(registers[id]);
            }
        }
    }
    registers
}

/// One thread's registers for a [`Formula`].
pub(crate) struct Evaluator<'a> {
    formula: &'a Formula<'a>,
    registers: Vec<Vec<u64>>,
}

impl Evaluator<'_> {
    /// Fills `values` from the flat position `start` on.
    pub fn read<T: Lane>(&mut self, start: usize, values: &mut [T]) {
        let dtype = self.formula.dtype();
        for (start, values) in (start..).step_by(BLOCK).zip(values.chunks_mut(BLOCK)) {
            let lanes = self.block(start, values.len(), T::DTYPE, &[]);
            cast(dtype, T::DTYPE, lanes, cast_slice_mut(values));
        }
    }

    /// Stores elements of `dtype` from `start` on. An epilogue gets one `computed` value for each.
    pub fn write<T: Lane>(&mut self, start: usize, computed: &[T], dtype: DType, out: &mut [u8]) {
        let (from, mut computed) = (self.formula.dtype(), computed.chunks(BLOCK));
        for (start, out) in (start..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * dtype.size())) {
            let computed = cast_slice(computed.next().unwrap_or_default());
            store(
                from,
                self.block(start, out.len() / dtype.size(), T::DTYPE, computed),
                dtype,
                out,
            );
        }
    }

    fn lanes(&self, id: TermId, len: usize) -> &[u8] {
        let bytes = len * lane_of(self.formula.types[id.index()]).size();
        &cast_slice(&self.registers[self.formula.registers[id.index()]])[..bytes]
    }

    fn block(&mut self, start: usize, len: usize, lane: DType, computed: &[u8]) -> &[u8] {
        let Formula { terms, operands, types, cursors, registers, .. } = self.formula;
        for (place, term) in terms.iter().enumerate() {
            let mut register = std::mem::take(&mut self.registers[registers[place]]);
            let dtype = types[place];
            let out: &mut [u8] = &mut cast_slice_mut(&mut register)[..len * lane_of(dtype).size()];
            let lanes = |id| self.lanes(id, len);
            match (term, &cursors[place]) {
                (_, Cursor::Input(source)) => source.load(start, out),
                (_, Cursor::Position(layout)) => count(layout, start, cast_slice_mut(out)),
                (Term::Computed, _) => cast(lane, dtype, computed, out),
                (&Term::Unary(op, x), _) => unary(op, types[x.index()], lanes(x), out),
                (&Term::Binary(op, x, y), _) => {
                    binary(op, types[x.index()], lanes(x), lanes(y), out)
                }
                (&Term::Select(condition, x, y), _) => {
                    select(dtype, cast_slice(lanes(condition)), lanes(x), lanes(y), out);
                }
                (&Term::Cast(to, x), _) => cast(types[x.index()], to, lanes(x), out),
                (&Term::Lookup { input, ref indices }, _) => {
                    let layout = &operands.layouts[input];
                    let offsets = &mut [layout.offset as i32; BLOCK][..len];
                    for (axis, &index) in indices.iter().enumerate() {
                        let indices = cast_slice(lanes(index));
                        add_offsets(offsets, indices, layout.shape[axis], layout.strides[axis]);
                    }
                    load_at(layout.dtype, operands.buffers[input], offsets, out);
                }
                (&Term::CheckedIndex { index, len }, _) => {
                    let out = cast_slice_mut(out);
                    if let Some(index) = check_indices(types[index.index()], lanes(index), len, out)
                    {
                        operands.failure.get_or_init(|| Error::IndexOutOfRange { index, len });
                    }
                }
                (Term::Constant(_) | Term::Input(_) | Term::Position(_), _) => {}
            }
            self.registers[registers[place]] = register;
        }
        self.lanes(TermId(terms.len() as u32 - 1), len)
    }
}

fn count(layout: &Layout, start: usize, out: &mut [i32]) {
    for run in runs(layout, start, out.len()) {
        for (step, out) in out[run.positions.clone()].iter_mut().enumerate() {
            *out = run.offset_of(step) as i32;
        }
    }
}
