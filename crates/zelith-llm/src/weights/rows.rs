//! Choices of a tensor's rows, which undo the ways in which files fuse and reorder weights.

use std::ops::Range;

/// The rows `start + Σ index · stride`, with the last axis running fastest.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    start: usize,
    /// Each axis's length and stride.
    axes: Vec<(usize, usize)>,
}

impl Rows {
    pub fn range(rows: Range<usize>) -> Self {
        Self { start: rows.start, axes: vec![(rows.len(), 1)] }
    }

    /// The same `rows` of each of `count` stretches, which are `period` long.
    pub fn of_each(count: usize, period: usize, rows: Range<usize>) -> Self {
        Self { start: rows.start, axes: vec![(count, period), (rows.len(), 1)] }
    }

    /// Every second row from `start` on.
    pub fn alternate(start: usize, count: usize) -> Self {
        Self { start, axes: vec![(count, 2)] }
    }

    /// The same heads of `size` rows, each with its even rows before its odd ones. RoPE then
    /// pairs the two halves where it would have paired neighbours.
    pub fn in_halves(&self, size: usize) -> Self {
        Self { start: self.start, axes: vec![(self.count() / size, size), (2, 1), (size / 2, 2)] }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    pub fn get(&self, mut index: usize) -> usize {
        let mut row = self.start;
        for &(len, stride) in self.axes.iter().rev() {
            row += index % len * stride;
            index /= len;
        }
        row
    }

    /// The rows from `index` on that lie within `most` rows of the file, at least one.
    pub fn piece(&self, index: usize, most: usize) -> (Vec<usize>, Range<usize>) {
        let first = self.get(index);
        let (mut rows, mut span) = (vec![first], first..first + 1);
        for row in (index + 1..self.count()).map(|index| self.get(index)) {
            let wider = span.start.min(row)..span.end.max(row + 1);
            if wider.len() > most {
                break;
            }
            rows.push(row);
            span = wider;
        }
        (rows, span)
    }
}
