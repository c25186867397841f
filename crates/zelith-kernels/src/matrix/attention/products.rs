//! Attention's two products with a query in each lane: `Sᵀ = K · Qᵀ`, and then `Oᵀ = Vᵀ · Pᵀ`.
//!
//! Transposed, both have their right operand and their result in the same arrangement. So the
//! queries stay in registers, and the weights go from one product to the next without moving.

use zelith_ir::{Element, MatrixFormat, Pointer, Value, Variable};
use zelith_ops::DType;

use super::tiles::{FRAGMENT, TokenTile};
use crate::matrix::engine::format_of;
use crate::recorder::{Float, Index, Recorder};
use crate::storage;

/// Keys whose multiply-adds take turns, so that none waits for the one before.
const INTERLEAVED: usize = 4;

/// One sub-group's queries and weighted values.
pub(super) struct Products<'k> {
    k: &'k Recorder,
    /// Of the keys and the values.
    tiles: [TokenTile; 2],
    /// `None` for FMA in `f32`.
    format: Option<MatrixFormat>,
    is_paired: bool,
    /// A matrix instruction's operands and results, or else single elements.
    query: Vec<Variable<'k>>,
    sums: Vec<Variable<'k>>,
}

impl<'k> Products<'k> {
    /// For `depth` elements of each query and `columns` of each value.
    pub fn new(
        k: &'k Recorder,
        tiles: &[TokenTile; 2],
        [depth, columns]: [usize; 2],
        is_paired: bool,
    ) -> Self {
        let format = format_of(tiles[0].dtype);
        let zeros = |element, width, count| -> Vec<_> {
            (0..count).map(|_| k.variable(k.integer(element, 0).splat(width))).collect()
        };
        let [rows, step] = FRAGMENT;
        let (query, sums) = match format {
            Some(_) => (
                zeros(Element::U32, step / 2, depth / step),
                zeros(Element::F32, rows, columns / rows),
            ),
            None => (zeros(Element::F32, 1, depth), zeros(Element::F32, 1, columns)),
        };
        Self { k, tiles: tiles.clone(), format, is_paired, query, sums }
    }

    /// Starts anew, with a query whose elements are stored as `dtype`.
    pub fn begin(&self, dtype: DType, query: &[Value<'k>]) {
        self.query.iter().zip(self.operands(dtype, query)).for_each(|(part, x)| part.set(x));
        self.sums.iter().for_each(|sum| sum.set(0));
    }

    /// Elements that are stored as `dtype`, as right operands.
    pub fn operands(&self, dtype: DType, elements: &[Value<'k>]) -> Vec<Value<'k>> {
        let convert = |&x: &Value<'k>| storage::convert(dtype, self.tiles[0].dtype, x);
        let elements: Vec<_> = elements.iter().map(convert).collect();
        if self.format.is_none() {
            return elements;
        }
        let word = |pair: &[Value<'k>]| self.k.vector(pair).bitcast_to(Element::U32);
        let words: Vec<_> = elements.chunks(2).map(word).collect();
        words.chunks(FRAGMENT[1] / 2).map(|words| self.k.vector(words)).collect()
    }

    /// How many bytes into the keys (0) or the values (1) this lane's reads start.
    pub fn share(&self, tile: usize) -> Index<'k> {
        let (k, [rows, step]) = (self.k, FRAGMENT);
        if self.format.is_none() || k.subgroup_size() == step {
            return k.fixed(0);
        }
        let next = 2 * self.tiles[tile].offset([[rows, 0], [0, rows]][tile]);
        k.lane() * (4 * rows) + (k.subgroup_id() & 1) * if self.is_paired { next } else { 0 }
    }

    /// The query's products with `count` keys of a tile, from `first` on.
    pub fn scores(&self, keys: Pointer<'k, u8>, first: usize, count: usize) -> Vec<Float<'k>> {
        let (k, query) = (self.k, self.query.iter().map(|part| part.get()).collect::<Vec<_>>());
        let Some(format) = self.format else {
            let mut scores = vec![k.float(Element::F32, 0.0); count];
            for (first, scores) in
                (first..).step_by(INTERLEAVED).zip(scores.chunks_mut(INTERLEAVED))
            {
                let keys: Vec<_> = (0..scores.len())
                    .map(|i| self.token(0, keys, first + i, query.len()))
                    .collect();
                for (element, &x) in query.iter().enumerate() {
                    for (score, key) in scores.iter_mut().zip(&keys) {
                        *score = self.element(key, element).mul_add(x, *score);
                    }
                }
            }
            return scores.into_iter().map(Value::typed).collect();
        };
        let [rows, step] = FRAGMENT;
        let mut cells = vec![k.constant(0.0f32).splat(rows).dynamic(); count / rows];
        let keys = |row, i| self.fragment(0, keys, [first + row, i * step]);
        self.multiply(format, keys, &query, &mut cells);
        self.in_order(cells.into_iter())
    }

    /// Adds a tile's values from `first` on, given their weights as [`Products::operands`].
    pub fn add(&self, values: Pointer<'k, u8>, first: usize, weights: &[Value<'k>]) {
        if let Some(format) = self.format {
            let values = |column, i| self.fragment(1, values, [first + i * FRAGMENT[1], column]);
            let mut sums: Vec<_> = self.sums.iter().map(|sum| sum.get()).collect();
            self.multiply(format, values, weights, &mut sums);
            return self.sums.iter().zip(sums).for_each(|(sum, x)| sum.set(x));
        }
        for (i, &weight) in weights.iter().enumerate() {
            let value = self.token(1, values, first + i, self.sums.len());
            for (element, sum) in self.sums.iter().enumerate() {
                sum.update(|sum| self.element(&value, element).mul_add(weight, sum));
            }
        }
    }

    pub fn rescale(&self, factor: Float<'k>) {
        self.sums.iter().for_each(|sum| sum.update(|sum| sum * factor.dynamic()));
    }

    pub fn sums(&self) -> Vec<Float<'k>> {
        self.in_order(self.sums.iter().map(|sum| sum.get()))
    }

    /// Adds a product with each of `rights` to each cell. `left` reads the fragment that starts at a
    /// row, for the right operand of a number.
    ///
    /// A pair of sub-groups reads two fragments between them, and multiplies first by the upper
    /// halves of both and then by the lower ones.
    fn multiply(
        &self,
        format: MatrixFormat,
        left: impl Fn(usize, usize) -> Value<'k>,
        rights: &[Value<'k>],
        cells: &mut [Value<'k>],
    ) {
        let (k, rows, formats) = (self.k, FRAGMENT[0], [format; 2]);
        let firsts = (0..cells.len()).step_by(if self.is_paired { 2 } else { 1 });
        let reads: Vec<_> =
            (0..rights.len()).flat_map(|i| firsts.clone().map(move |cell| (cell, i))).collect();
        let multiply = |cells: &mut [Value<'k>], (cell, i): (usize, usize), left, half: usize| {
            let left = k.vector(&Value::components(left)[half * rows / 2..][..rows / 2]);
            let cell = &mut cells[cell + half];
            *cell = k.split_multiply_accumulate(formats, left, rights[i], *cell);
        };
        // Intel's compiler keeps this order. More reads in flight would not fit the registers.
        for reads in reads.chunks(2) {
            let lefts: Vec<_> = reads.iter().map(|&(cell, i)| left(cell * rows, i)).collect();
            if !self.is_paired {
                for (&(cell, i), left) in reads.iter().zip(lefts) {
                    cells[cell] = k.multiply_accumulate(formats, left, rights[i], cells[cell]);
                }
                continue;
            }
            // Each run of instructions with the same right operand costs a dummy one, so where runs
            // would be short there are none.
            let order: &[(usize, usize)] = match reads {
                [_] => &[(0, 0), (0, 1)],
                [(first, _), (second, _)] if first == second => &[(0, 0), (1, 1), (1, 0), (0, 1)],
                _ => &[(0, 0), (0, 1), (1, 0), (1, 1)],
            };
            order.iter().for_each(|&(read, half)| multiply(cells, reads[read], lefts[read], half));
        }
    }

    /// The rows of some cells, in the order of the tile's.
    fn in_order(&self, cells: impl Iterator<Item = Value<'k>>) -> Vec<Float<'k>> {
        let mut rows: Vec<_> = cells.flat_map(|cell| cell.typed().components()).collect();
        if self.is_paired {
            for both in rows.chunks_mut(2 * FRAGMENT[0]) {
                both[FRAGMENT[0] / 2..][..FRAGMENT[0]].rotate_left(FRAGMENT[0] / 2);
            }
        }
        rows
    }

    fn fragment(&self, tile: usize, memory: Pointer<'k, u8>, at: [usize; 2]) -> Value<'k> {
        let (memory, offset) = (memory.cast::<u16>(), self.tiles[tile].offset(at));
        let [rows, step] = FRAGMENT;
        if self.k.subgroup_size() == step {
            return memory.at(offset).block_read(rows).dynamic();
        }
        memory.at(offset).cast_to(Element::U32).load_vector(rows)
    }

    /// `len` elements of a token, spread over the lanes.
    fn token(
        &self,
        tile: usize,
        memory: Pointer<'k, u8>,
        token: usize,
        len: usize,
    ) -> Vec<Value<'k>> {
        let (lanes, mut spread) = (self.k.subgroup_size(), Vec::new());
        let start = memory.cast_to(Element::F32).at(self.tiles[tile].offset([token, 0]));
        while spread.len() * lanes < len {
            let rows = 1 << (len / lanes - spread.len()).min(8).ilog2();
            spread.extend(start.at(spread.len() * lanes).block_read(rows).components());
        }
        spread
    }

    /// Intel's hardware folds the broadcast into the multiplication.
    fn element(&self, token: &[Value<'k>], element: usize) -> Value<'k> {
        let lanes = self.k.subgroup_size();
        self.k.broadcast(token[element / lanes], element % lanes)
    }
}
