//! Interprets a prepared formula, one term at a time over a block of positions.

use bytemuck::{cast_slice, cast_slice_mut};
use zelith_ops::{DType, Term, TermId};

use super::chain::Floats;
use super::{Formula, Method, Step};
use crate::Error;
use crate::arithmetic::{add_offsets, binary, check_indices, select, unary};
use crate::lanes::{BLOCK, Lane, lane_of};
use crate::scratch::Scratch;
use crate::storage::{Stretch, cast, load_at, offsets_of, store};

/// Where a term's lanes are, for the present block.
#[derive(Clone, Copy)]
enum Values<'a> {
    /// In the register that starts at this byte.
    Register(usize),
    /// In a register, and all the same: the constant, or the element at this offset.
    Repeated { register: usize, offset: usize },
    /// In an input or a table.
    Borrowed(&'a [u8]),
    /// In what the operation computed.
    Computed,
}

/// One thread's registers for a [`Formula`].
pub(crate) struct Evaluator<'a> {
    formula: &'a Formula<'a>,
    registers: Scratch<u8>,
    register_bytes: usize,
    values: Vec<Values<'a>>,
}

impl Formula<'_> {
    pub fn evaluator(&self) -> Evaluator<'_> {
        let all = || self.constants.iter().chain(&self.steps);
        let count = all().map(|step| step.register + 1).max().unwrap_or(0);
        let widest = all().map(|step| self.sizes[step.place]).max().unwrap_or(0);
        // One more cache line keeps equal places in the registers out of each other's way.
        let register_bytes = (self.block * widest).next_multiple_of(64) + 64;
        let mut registers = Scratch::small(count * register_bytes);
        let mut values = vec![Values::Computed; self.terms.len()];
        for step in &self.constants {
            let Term::Constant(value) = self.terms[step.place] else { continue };
            let register = step.register * register_bytes;
            let lanes = &mut registers[register..][..self.repeated_bytes(step)];
            match lane_of(value.dtype()) {
                DType::F32 => cast_slice_mut(lanes).fill(value.to_f64() as f32),
                DType::F64 => cast_slice_mut(lanes).fill(value.to_f64()),
                DType::I32 => cast_slice_mut(lanes).fill(value.to_i64() as i32),
                _ => cast_slice_mut(lanes).fill(value.to_i64()),
            }
            values[step.place] = Values::Repeated { register, offset: 0 };
        }
        Evaluator { formula: self, registers, register_bytes, values }
    }

    /// How much of its register a repeated value must fill.
    fn repeated_bytes(&self, step: &Step) -> usize {
        self.sizes[step.place] * if step.feeds_only_chains { 1 } else { self.block }
    }
}

/// The values of earlier terms: all registers but the one that is being written.
struct Earlier<'e> {
    values: &'e [Values<'e>],
    sizes: &'e [usize],
    below: &'e [u8],
    above: &'e [u8],
    above_start: usize,
    computed: &'e [u8],
    len: usize,
}

impl<'e> Earlier<'e> {
    #[inline(always)]
    fn lanes(&self, id: TermId) -> &'e [u8] {
        let bytes = match self.values[id.index()] {
            Values::Register(register) | Values::Repeated { register, .. } => {
                match register.checked_sub(self.above_start) {
                    Some(start) => &self.above[start..],
                    None => &self.below[register..],
                }
            }
            Values::Borrowed(bytes) => bytes,
            Values::Computed => self.computed,
        };
        &bytes[..self.len * self.sizes[id.index()]]
    }

    #[inline(always)]
    fn floats(&self, id: TermId) -> Floats<'e> {
        let lanes = cast_slice(self.lanes(id));
        match self.values[id.index()] {
            Values::Repeated { .. } => Floats::All(lanes[0]),
            _ => Floats::Each(lanes),
        }
    }
}

impl Evaluator<'_> {
    /// Fills `values` from the flat position `start` on.
    pub fn read<T: Lane>(&mut self, start: usize, values: &mut [T]) {
        let dtype = self.formula.dtype();
        if lane_of(dtype) == T::DTYPE {
            return self.write::<T>(start, &[], T::DTYPE, cast_slice_mut(values));
        }
        for (start, values) in (start..).step_by(BLOCK).zip(values.chunks_mut(BLOCK)) {
            let lanes = self.lanes(start, values.len());
            cast(dtype, T::DTYPE, lanes, cast_slice_mut(values));
        }
    }

    /// At most a block of values from `start` on, as many as `spare` holds. It is used only if they
    /// must be converted.
    #[inline]
    pub fn values<'v, T: Lane>(&'v mut self, start: usize, spare: &'v mut [T]) -> &'v [T] {
        if lane_of(self.formula.dtype()) == T::DTYPE {
            return cast_slice(self.lanes(start, spare.len()));
        }
        self.read(start, spare);
        spare
    }

    /// The lanes of at most a block of positions, for a formula that is no epilogue.
    fn lanes(&mut self, start: usize, len: usize) -> &[u8] {
        self.block(start, len, (DType::F32, &[]), None).unwrap_or_default()
    }

    /// Stores elements of `dtype` from `start` on. An epilogue gets one `computed` value for each.
    pub fn write<T: Lane>(&mut self, start: usize, computed: &[T], dtype: DType, out: &mut [u8]) {
        let (from, size, mut computed) =
            (self.formula.dtype(), dtype.size(), computed.chunks(BLOCK));
        let takes_lanes = lane_of(from) == dtype && out.as_ptr().addr().is_multiple_of(size);
        for (start, out) in (start..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * size)) {
            let computed = (T::DTYPE, cast_slice(computed.next().unwrap_or_default()));
            let len = out.len() / size;
            if let Some(lanes) = self.block(start, len, computed, takes_lanes.then_some(out)) {
                store(from, lanes, dtype, out);
            }
        }
    }

    /// Returns the formula's lanes, unless the last term has written them to `result`.
    fn block<'b>(
        &'b mut self,
        start: usize,
        len: usize,
        (computed_lane, computed): (DType, &'b [u8]),
        mut result: Option<&mut [u8]>,
    ) -> Option<&'b [u8]> {
        let Formula { terms, types, sizes, steps, .. } = self.formula;
        let (registers, last) = (&mut *self.registers, terms.len() - 1);
        for step @ &Step { place, ref method, register, .. } in steps {
            let register = register * self.register_bytes;
            let (below, rest) = registers.split_at_mut(register);
            let (own, above) = rest.split_at_mut(self.register_bytes);
            match (method, &terms[place]) {
                (_, Term::Computed) if computed_lane == types[place] => continue,
                (Method::Load(source), _) => match source.stretch(start, len) {
                    Stretch::Lanes(lanes) => {
                        self.values[place] = Values::Borrowed(lanes);
                        continue;
                    }
                    Stretch::Repeated(offset) => {
                        if !matches!(self.values[place], Values::Repeated { offset: held, .. } if held == offset)
                        {
                            source.repeat(offset, &mut own[..self.formula.repeated_bytes(step)]);
                            self.values[place] = Values::Repeated { register, offset };
                        }
                        continue;
                    }
                    Stretch::Other => {}
                },
                (Method::Rows(lookup), _) => {
                    let borrowed = lookup.load(start, &mut own[..len * sizes[place]]);
                    self.values[place] =
                        borrowed.map_or(Values::Register(register), Values::Borrowed);
                    continue;
                }
                _ => {}
            }
            self.values[place] = Values::Register(register);
            let above_start = register + self.register_bytes;
            let earlier =
                Earlier { values: &self.values, sizes, below, above, above_start, computed, len };
            if let (Method::Compute, &Term::Select(condition, x, y)) = (method, &terms[place])
                && let Values::Repeated { .. } = self.values[condition.index()]
            {
                let holds = cast_slice::<u8, i32>(earlier.lanes(condition))[0] != 0;
                // A register could not be passed on so, because a later term may take it over.
                if let chosen @ Values::Borrowed(_) = self.values[if holds { x } else { y }.index()]
                {
                    self.values[place] = chosen;
                    continue;
                }
            }
            if place == last
                && let Some(result) = &mut result
            {
                self.formula.compute(step, start, &earlier, computed_lane, result);
                return None;
            }
            self.formula.compute(
                step,
                start,
                &earlier,
                computed_lane,
                &mut own[..len * sizes[place]],
            );
        }
        let (values, above_start) = (&self.values, 0);
        let all =
            Earlier { values, sizes, below: &[], above: registers, above_start, computed, len };
        Some(all.lanes(TermId(last as u32)))
    }
}

impl Formula<'_> {
    #[inline(always)]
    fn compute(
        &self,
        step: &Step,
        start: usize,
        earlier: &Earlier,
        computed: DType,
        out: &mut [u8],
    ) {
        let (types, operands, lanes) = (&self.types, self.operands, |id| earlier.lanes(id));
        match (&step.method, &self.terms[step.place]) {
            (Method::Load(source), _) => source.load(start, out),
            (Method::Count(layout), _) => offsets_of(layout, start, cast_slice_mut(out)),
            (Method::Chain(chain), _) => {
                chain.compute(|id| earlier.floats(id), cast_slice_mut(out))
            }
            (_, Term::Computed) => cast(computed, types[step.place], earlier.computed, out),
            (_, &Term::Unary(op, x)) => unary(op, types[x.index()], lanes(x), out),
            (_, &Term::Binary(op, x, y)) => binary(op, types[x.index()], lanes(x), lanes(y), out),
            (_, &Term::Select(condition, x, y)) => {
                select(types[step.place], cast_slice(lanes(condition)), lanes(x), lanes(y), out);
            }
            (_, &Term::Cast(to, x)) => cast(types[x.index()], to, lanes(x), out),
            (_, &Term::Lookup { input, ref indices }) => self.look_up(input, indices, earlier, out),
            (_, &Term::CheckedIndex { index, len }) => {
                let out = cast_slice_mut(out);
                if let Some(index) = check_indices(types[index.index()], lanes(index), len, out) {
                    operands.failure.get_or_init(|| Error::IndexOutOfRange { index, len });
                }
            }
            (_, Term::Constant(_) | Term::Input(_) | Term::Position(_) | Term::Gate) => {}
        }
    }

    #[inline(never)]
    fn look_up(&self, input: usize, indices: &[TermId], earlier: &Earlier, out: &mut [u8]) {
        let (layout, offsets) = (&self.operands.layouts[input], &mut [0; BLOCK][..earlier.len]);
        for (axis, &index) in indices.iter().enumerate() {
            let indices = cast_slice(earlier.lanes(index));
            add_offsets(offsets, indices, layout.shape[axis], layout.strides[axis]);
        }
        load_at(layout.dtype, self.operands.buffers[input], layout.offset as i32, offsets, out);
    }
}
