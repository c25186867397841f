//! Where the rows of a batch lie in a view.
//!
//! A tensor that holds rows is stored as `[outer, rows, run]`, and is known by its `run`.

use std::ops::Range;

use zelith_ops::Layout;

/// An axis that is `[outer, rows, run]` flattened, as when a product takes all tokens as its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RowAxis {
    pub axis: usize,
    pub run: usize,
}

impl RowAxis {
    /// The run of a row-major tensor of `shape`.
    pub fn run_in(self, shape: &[usize]) -> usize {
        self.run * shape[self.axis + 1..].iter().product::<usize>()
    }
}

/// Some of `count` rows.
pub(super) struct Slab {
    pub count: usize,
    pub rows: Range<usize>,
}

impl Slab {
    /// What is left of a length that covers all rows.
    pub fn shortened(&self, len: usize) -> usize {
        len / self.count * self.rows.len()
    }

    /// The axis whose position alone says which row an element of `view` belongs to, and the same
    /// view of the slab's tensor. `None` unless it shows every row, in order.
    pub fn view_of_rows(&self, view: &Layout, run: usize) -> Option<(RowAxis, Layout)> {
        let steps_through_rows = |axis: usize| {
            let stride = usize::try_from(view.strides[axis]).ok()?;
            let found = RowAxis { axis, run: run.checked_div(stride)? };
            let fits = found.run * stride == run
                && view.shape[axis].is_multiple_of(self.count * found.run);
            fits.then_some(found)
        };
        let found =
            (0..view.rank()).find_map(steps_through_rows).filter(|_| view.elements() > 0)?;

        // A distance is some steps of `outer`, which shrink with the slab, and the rest.
        let [whole, part] = [self.count, self.rows.len()].map(|rows| (rows * run) as isize);
        let in_slab = |distance: isize| distance / whole * part + distance % whole;
        let mut cut = Layout { offset: in_slab(view.offset as isize) as usize, ..view.clone() };
        let start = view.offset as isize % whole;
        let (mut lowest, mut highest) = (start, start);
        for (axis, (&len, &stride)) in view.shape.iter().zip(&view.strides).enumerate() {
            let steps = if axis == found.axis { found.run } else { len } - 1;
            let reach = stride % whole * steps as isize;
            (lowest, highest) = (lowest + reach.min(0), highest + reach.max(0));
            cut.strides[axis] = in_slab(stride);
        }
        cut.shape[found.axis] = self.shortened(view.shape[found.axis]);
        (lowest >= 0 && highest < run as isize).then_some((found, cut))
    }

    /// The part of a view of a tensor without rows that meets the slab's rows along `at`.
    pub fn view_beside_rows(&self, view: &Layout, at: RowAxis) -> Option<Layout> {
        let len = view.shape[at.axis];
        let is_one_range = len == self.count * at.run || view.strides[at.axis] == 0;
        is_one_range.then(|| view.sliced(at.axis, self.rows.start * at.run, self.shortened(len), 1))
    }
}
