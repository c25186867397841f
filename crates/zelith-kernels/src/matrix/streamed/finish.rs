//! The epilogue in registers: each cell of sums is finished where it lies, and leaves by a 2D store.

use zelith_ir::{Block, Element, Surface, Value};
use zelith_ops::{DType, Term};

use super::matrix::Matrix;
use super::{CELL_ROWS, LANES, Streaming};
use crate::formula::BoundFormula;
use crate::matrix::assignment::Assignment;
use crate::matrix::engine::ColumnSums;
use crate::matrix::product::Product;
use crate::matrix::sink::Sink;
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;
use crate::tensor::Tensor;

/// Of a tensor's last two axes, the one that runs along a row of the result.
const COLUMNS: usize = 1;
/// The cells that each slice has in local memory at once. More would leave a core half empty.
const SHARED_CELLS: usize = 8;
/// The cells that are finished together, so that their loads overlap.
const BAND_CELLS: usize = 4;

pub(super) struct Finisher<'k> {
    k: &'k Recorder,
    /// The coordinates that come before the row and column.
    matrix: Vec<Index<'k>>,
    /// The last row and column.
    last: [Index<'k>; 2],
    epilogue: BoundFormula<'k>,
    is_short: bool,
    inputs: Vec<Reading<'k>>,
    output: Surface<'k>,
    dtype: DType,
}

/// How one of the epilogue's tensors is read.
enum Reading<'k> {
    /// Once for each column, as a bias is.
    Column,
    /// A cell at a time, as a residual is.
    Cell(Surface<'k>),
    Element,
    /// By the formula itself.
    Lookup,
}

/// Where a row of cells belongs.
#[derive(Clone, Copy)]
pub(super) struct Rows<'k> {
    pub first: Index<'k>,
    /// The row from which on its sums are dropped, if that can be before the output's end.
    pub end: Option<Index<'k>>,
}

/// A lane's column, with the inputs that depend on nothing else.
struct Column<'k> {
    /// That of the sub-group's first lane.
    first: Index<'k>,
    own: Index<'k>,
    inputs: Vec<Option<Value<'k>>>,
}

/// A tensor that 2D messages can move a cell at a time.
fn in_cells(tensor: &Tensor) -> Option<Matrix<'_>> {
    Matrix::of(tensor, COLUMNS).filter(|matrix| matches!(matrix.size(), 2 | 4))
}

/// Whether the output takes 2D stores, and no sum from outside it could be reported as a bad index.
pub(super) fn takes(sink: &Sink) -> bool {
    in_cells(&sink.output).is_some() && !sink.epilogue.expr.checks_indices()
}

impl<'k> Finisher<'k> {
    /// `None` unless it [`takes`] the product's sink.
    pub fn new(k: &'k Recorder, product: &Product, tile: &Assignment<'k>) -> Option<Self> {
        let (epilogue, matrix) = (&product.sink.epilogue, product.sink.matrix_of(tile)?);
        let output = in_cells(&product.sink.output).filter(|_| takes(&product.sink))?;
        let reading = |(input, tensor): (usize, &Tensor)| {
            // A table may have any rank, so it is no matrix.
            if !epilogue.expr.terms.contains(&Term::Input(input)) {
                return Reading::Lookup;
            }
            match in_cells(tensor) {
                _ if tensor.layout.strides[matrix.len()] == 0 => Reading::Column,
                Some(cells) => Reading::Cell(cells.reading(k, &matrix, tensor.dtype())),
                None => Reading::Element,
            }
        };
        Some(Self {
            k,
            last: product.size.map(|len| k.size(len - 1)),
            epilogue: epilogue.bind(k),
            is_short: epilogue.is_short(),
            inputs: epilogue.tensors.iter().enumerate().map(reading).collect(),
            output: output.writing(k, &matrix),
            dtype: output.tensor.dtype(),
            matrix,
        })
    }

    /// Finishes a sub-group's sums. `rows` places each row of its cells, given its number.
    pub fn finish(
        &self,
        sums: &ColumnSums<'k>,
        tiling: &Streaming,
        rows: &dyn Fn(Index<'k>) -> Rows<'k>,
        first_column: Index<'k>,
    ) {
        let (k, [down, across]) = (self.k, [tiling.sums[0] / CELL_ROWS, tiling.sums[1] / LANES]);
        let cell = |number: usize| sums.cell(number / across, number % across).get();
        let write = |number: Index<'k>, first_row: Index<'k>, sums: Value<'k>| {
            let (row, column) = div_rem(number, across);
            let (rows, column) = (rows(row), self.column(first_column + column * LANES));
            self.write(Rows { first: rows.first + first_row, ..rows }, &column, sums);
        };
        if tiling.slices > 1 {
            add_slices(k, tiling, &Vec::from_iter((0..down * across).map(cell)), &write);
        } else if self.is_short {
            let columns =
                Vec::from_iter((0..across).map(|i| self.column(first_column + i * LANES)));
            for band in (0..down).step_by(BAND_CELLS / across) {
                // The branch also keeps Intel's compiler from starting on all cells at once, for
                // which it has no registers.
                k.when(rows(k.fixed(band)).first.less_or_equal(self.last[0]), || {
                    for number in (band * across..down * across).take(BAND_CELLS) {
                        let rows = rows(k.fixed(number / across));
                        self.write(rows, &columns[number % across], cell(number));
                    }
                });
            }
        } else {
            // The loop picks its cell through local memory. To pick among registers, Intel's
            // compiler would first copy every sum, and spill.
            let len = CELL_ROWS * LANES;
            let memory = k.local_of(cell(0).element(), tiling.subgroups() * len);
            let chosen = memory.at(k.subgroup_id() * len);
            k.for_range(0, down * across, 1, |number| {
                k.switch(number, 0..down * across, &|i| chosen.block_write(cell(i)));
                k.subgroup_barrier();
                write(number, k.fixed(0), chosen.block_read(CELL_ROWS));
                k.subgroup_barrier();
            });
        }
    }

    fn column(&self, first: Index<'k>) -> Column<'k> {
        let own = (first + self.k.lane()).min(self.last[1]);
        let read = |(input, reading): (usize, &Reading)| {
            matches!(reading, Reading::Column).then(|| self.element(input, self.k.fixed(0), own))
        };
        Column { first, own, inputs: self.inputs.iter().enumerate().map(read).collect() }
    }

    fn element(&self, input: usize, row: Index<'k>, column: Index<'k>) -> Value<'k> {
        self.epilogue.view(input).load(&[self.matrix.as_slice(), &[row, column]].concat(), 1)[0]
    }

    /// Finishes sums that have a component for each row from the first on. The hardware drops
    /// those outside the output.
    fn write(
        &self,
        Rows { first: first_row, end }: Rows<'k>,
        column: &Column<'k>,
        sums: Value<'k>,
    ) {
        let (at, height) = ([first_row, column.first], sums.width());
        let rows = || (0..height).map(|i| (first_row + i).min(self.last[0]));
        let read = |input: usize| match &self.inputs[input] {
            Reading::Cell(surface) => {
                let dtype = self.epilogue.view(input).dtype();
                let cell = surface.load(Block { width: LANES, height, count: 1 }, at)[0];
                let stored = cell.bitcast_to(storage::stored_as(dtype)).components();
                stored.into_iter().map(|x| storage::widen(dtype, x)).collect()
            }
            Reading::Element => rows().map(|row| self.element(input, row, column.own)).collect(),
            Reading::Column | Reading::Lookup => Vec::from_iter(column.inputs[input]),
        };
        let position = |axis: usize| match axis.checked_sub(self.matrix.len()) {
            None => vec![self.matrix[axis].dynamic()],
            Some(COLUMNS) => vec![column.own.dynamic()],
            Some(_) => rows().map(Value::dynamic).collect(),
        };
        let values = self.epilogue.finish_with(&sums.components(), &read, &position);
        let stored: Vec<_> = values.into_iter().map(|x| storage::narrow(self.dtype, x)).collect();
        let output = end.map_or(self.output, |end| self.output.with_rows(end));
        output.store(self.k.vector(&stored), at);
    }
}

/// Adds up the `cells` of the sub-groups that share a tile, through local memory. Each of them gets
/// some rows of the totals, with which it calls `write(cell, first row in it, sums)`.
fn add_slices<'k>(
    k: &'k Recorder,
    tiling: &Streaming,
    cells: &[Value<'k>],
    write: &dyn Fn(Index<'k>, Index<'k>, Value<'k>),
) {
    let (slices, element): (usize, Element) = (tiling.slices, cells[0].element());
    // Each sub-group's cells lie one under another.
    let rows = cells.len().min(SHARED_CELLS) * CELL_ROWS;
    let (len, height) = (rows * LANES, (rows / slices).clamp(1, CELL_ROWS));
    let memory = k.local_of(element, tiling.subgroups() * len);
    let (team, slice) = div_rem(k.subgroup_id(), slices);
    let (mine, shared) = (memory.at(k.subgroup_id() * len), memory.at(team * (slices * len)));
    for (round, cells) in cells.chunks(SHARED_CELLS).enumerate() {
        if round > 0 {
            k.barrier();
        }
        for (i, &cell) in cells.iter().enumerate() {
            mine.at(i * CELL_ROWS * LANES).block_write(cell);
        }
        k.barrier();
        k.for_range(slice * height, rows, slices * height, |row| {
            let read = |slice: usize| shared.at(row * LANES).at(slice * len).block_read(height);
            let total = (1..slices).fold(read(0), |total, slice| total + read(slice));
            let (cell, first_row) = div_rem(row, CELL_ROWS);
            write(cell + round * SHARED_CELLS, first_row, total);
        });
    }
}
