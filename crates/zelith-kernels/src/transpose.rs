//! A map whose inputs are contiguous along another axis than its output.
//!
//! A work-group reads a tile down its columns, as the inputs lie, keeps it in local memory, and
//! writes it along its rows. So both sides move whole cache lines.

use zelith_ir::Error;
use zelith_ops::{DType, Term};

use crate::axes::Axes;
use crate::formula::Formula;
use crate::generator::Generator;
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;
use crate::tensor::{Tensor, vector_width};

/// A smaller tensor stays in the cache, and a tile would leave most cores idle.
const LEAST_ELEMENTS: usize = 16 * 1024;
const TILE_BYTES: usize = 16 * 1024;
/// The rows of a tile where neither side is thin.
const TILE_ROWS: usize = 64;
/// A tile's side for an axis that is no longer, such as an image's colours.
const THIN_SIDES: [usize; 2] = [4, 16];

pub(crate) struct Transposition {
    /// What goes to local memory, over `[batch.., column, row]`.
    staged: Formula,
    /// An input of that, which is contiguous down the columns.
    input: Tensor,
    /// What is stored, given that, over `[batch.., row, column]`.
    epilogue: Formula,
    output: Tensor,
}

impl Transposition {
    /// `None` where a plain map serves as well.
    pub fn of(formula: &Formula, output: &Tensor) -> Option<Self> {
        let columns = output.shape().len() - 1;
        if output.layout.elements() < LEAST_ELEMENTS || output.layout.strides[columns] != 1 {
            return None;
        }
        let runs_down = |tensor: &Tensor, rows: usize| {
            let strides = &tensor.layout.strides;
            strides[rows] == 1 && strides[columns].unsigned_abs() > 1
        };
        let (input, rows) = formula.expr.terms.iter().find_map(|term| {
            let &Term::Input(input) = term else { return None };
            Some((input, (0..columns).find(|&axis| runs_down(&formula.tensors[input], axis))?))
        })?;

        // An input that is broadcast along either axis is small, and may be read in any order.
        let runs_across = |tensor: &Tensor| {
            tensor.layout.strides[columns] == 1 && tensor.layout.strides[rows] != 0
        };
        let (staged, epilogue) = if formula.aligned().any(runs_across) {
            let mut rest = formula.expr.clone();
            rest.replace(&Term::Input(input), &Term::Computed);
            (Formula::reading(&formula.tensors[input]), Formula::new(&rest, &formula.tensors))
        } else {
            (formula.clone(), Formula::computed())
        };
        let batch = Axes::keeping((0..columns).filter(|&axis| axis != rows));
        let down = batch.then(&Axes::keeping([columns, rows]));
        let across = batch.then(&Axes::keeping([rows, columns]));
        Some(Self {
            staged: down.formula(&staged),
            input: down.tensor(&formula.tensors[input]),
            epilogue: across.formula(&epilogue),
            output: across.tensor(output),
        })
    }

    pub fn generate(&self, g: &mut Generator) -> Result<(), Error> {
        let (shape, dtype) = (self.output.shape(), self.staged.dtype());
        let (batch, size) = (&shape[..shape.len() - 2], [2, 1].map(|i| shape[shape.len() - i]));
        let tile = Tile::new(
            size,
            dtype,
            [
                vector_width(self.staged.aligned()),
                vector_width(self.epilogue.aligned().chain([&self.output])),
            ],
        );
        let tiles = [0, 1].map(|axis| size[axis].div_ceil(tile.size[axis]));
        let groups = [batch, &tiles].concat();

        // Where rows are not aligned for vectors, it takes 32 lanes of 16 bits to fill a line.
        let lanes = if g.target.subgroup_sizes.contains(&32) { 32 } else { g.lanes() };
        let k = Recorder::new("transpose", g.target, g.group_size().max(lanes), lanes);
        let (staged, epilogue) = (self.staged.bind(&k), self.epilogue.bind(&k));
        let (output, size) = (k.writing(&self.output), size.map(|len| k.size(len)));
        let mut batch = k.grid(&groups).coordinates(k.group_id(0));
        let numbers = batch.split_off(batch.len() - 2);
        let origin = [0, 1].map(|axis| numbers[axis] * tile.size[axis]);
        let local = k.local_of(storage::stored_as(dtype), tile.len());

        let input = k.reading(&self.input);
        let start_of_column =
            |column| input.position(&[batch.as_slice(), &[origin[1] + column, origin[0]]].concat());
        let start_of_row =
            |row| output.position(&[batch.as_slice(), &[origin[0] + row, origin[1]]].concat());

        tile.each_vector(&k, 0, start_of_column, |[row, column]| {
            let at = [origin[1] + column, origin[0] + row];
            k.when(at[0].less(size[1]) & at[1].less(size[0]), || {
                let values = staged.evaluate(&[batch.as_slice(), &at].concat(), tile.widths[0]);
                let first = local.at(tile.place([row, column]));
                for (i, value) in values.into_iter().enumerate() {
                    first.at(i * tile.pitch()).store(storage::narrow(dtype, value));
                }
            });
        });
        k.barrier();
        tile.each_vector(&k, 1, start_of_row, |[row, column]| {
            let at = [origin[0] + row, origin[1] + column];
            k.when(at[0].less(size[0]) & at[1].less(size[1]), || {
                let first = local.at(tile.place([row, column]));
                let read = |i: usize| storage::widen(dtype, first.at(i).load());
                let values: Vec<_> = (0..tile.widths[1]).map(read).collect();
                let at = [batch.as_slice(), &at].concat();
                output.store(&at, &epilogue.finish(&at, &values));
            });
        });
        g.launch(&k, groups.iter().product())
    }
}

/// A work-group's rows and columns, and how they lie in local memory.
struct Tile {
    size: [usize; 2],
    /// How many neighbours a work-item reads down a column, and writes along a row.
    widths: [usize; 2],
}

impl Tile {
    fn new([rows, columns]: [usize; 2], dtype: DType, widths: [usize; 2]) -> Self {
        let elements = TILE_BYTES / dtype.size().max(4);
        let thin = |len: usize| THIN_SIDES.into_iter().find(|&side| len <= side);
        let rows = match (thin(rows), thin(columns)) {
            (Some(rows), _) => rows,
            // Half as many, because the padding of such short rows takes much of the room.
            (None, Some(columns)) => {
                return Self { size: [elements / columns / 2, columns], widths };
            }
            (None, None) => TILE_ROWS,
        };
        Self { size: [rows, elements / rows], widths }
    }

    /// Odd, with room for the gaps of [`Tile::place`].
    fn pitch(&self) -> usize {
        (self.size[1] + self.gaps(1)) | 1
    }

    fn len(&self) -> usize {
        self.size[0] * self.pitch() + self.gaps(0)
    }

    fn gaps(&self, axis: usize) -> usize {
        if self.widths[axis] == 1 { 0 } else { self.size[axis] / self.widths[axis] }
    }

    /// A gap of one element follows each vector, both ways. Neighbouring work-items are then an
    /// odd number of elements apart, and so in different banks.
    fn place<'k>(&self, at: [Index<'k>; 2]) -> Index<'k> {
        let vectors = (0..2).filter(|&axis| self.widths[axis] > 1);
        let gaps = vectors.map(|axis| div_rem(at[axis], self.widths[axis]).0);
        gaps.fold(at[0] * self.pitch() + at[1], |place, gap| place + gap)
    }

    /// Shares the tile's vectors along `axis` among the work-items. `visit` gets the first row
    /// and column of each. `start` says where in its buffer a line along that axis starts.
    fn each_vector<'k>(
        &self,
        k: &'k Recorder,
        axis: usize,
        start: impl Fn(Index<'k>) -> Index<'k>,
        visit: impl Fn([Index<'k>; 2]),
    ) {
        let (width, elements) = (self.widths[axis], self.size[0] * self.size[1]);
        k.for_range(k.local_id(0) * width, elements, k.group_size() * width, |first| {
            let (line, mut along) = div_rem(first, self.size[axis]);
            if width == 1 {
                // A line may start anywhere. Rotating it keeps a sub-group within a cache line.
                along = (along - start(line)) & (self.size[axis] - 1);
            }
            visit(if axis == 0 { [along, line] } else { [line, along] });
        });
    }
}
