//! Texts of similar length, padded to run together.

use std::cmp::Reverse;
use std::ops::Range;

use zelith::Array;

use crate::{Cut, Error, Result};

/// Bounds a batch's memory, padding included.
const TOKENS_PER_BATCH: usize = 4096;
/// Each shape is planned anew, so many batches share a few widths.
pub(crate) const WIDTH_STEP: usize = 16;
/// A text starts a batch of its own rather than be padded by this many tokens.
const MOST_PADDING: usize = 64;

/// The tokens of a text, or of a query and a text.
pub(crate) struct Row {
    pub tokens: Vec<u32>,
    /// Which of a pair each token is from. Any that are left out are 0.
    pub types: Vec<u32>,
    pub cut: Option<Cut>,
}

#[derive(Clone, Copy)]
pub(crate) struct Padding {
    pub token: u32,
    /// Whether positions start after the number of that token, and skip it wherever it stands.
    pub counts_after: bool,
}

/// Which rows run together, and how many tokens each is padded to.
pub(crate) struct Group {
    pub members: Vec<usize>,
    pub width: usize,
}

pub(crate) fn fit_one_batch(rows: &[Row]) -> bool {
    rows.iter().all(|row| row.tokens.len() * rows.len() <= TOKENS_PER_BATCH)
}

/// Groups rows, the longest first. Each width is a multiple of `step`, or else the `limit`.
pub(crate) fn group(rows: &[Row], step: usize, limit: usize) -> Vec<Group> {
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by_key(|&index| Reverse(rows[index].tokens.len()));
    let mut groups: Vec<Group> = Vec::new();
    for index in order {
        let length = rows[index].tokens.len().max(1);
        let width = length.next_multiple_of(step).min(limit).max(length);
        match groups.last_mut() {
            Some(open)
                if (open.members.len() + 1) * open.width <= TOKENS_PER_BATCH
                    && open.width - width < MOST_PADDING =>
            {
                open.members.push(index);
            }
            _ => groups.push(Group { members: vec![index], width }),
        }
    }
    groups
}

/// What an executable is given.
pub(crate) type Inputs = Vec<(&'static str, Array)>;

/// The rows of one run. Its arrays are `i32` `[rows, width]`.
pub(crate) struct Batch<'a> {
    pub rows: Vec<&'a Row>,
    pub width: usize,
    pub padding: Padding,
    /// How many tokens at the start of each row the pooling leaves out.
    pub unpooled: usize,
}

impl Batch<'_> {
    pub fn pooled(&self, row: &Row) -> Range<usize> {
        self.unpooled..row.tokens.len()
    }

    pub fn tokens(&self) -> Result<Array> {
        self.padded(self.padding.token, |row| row.tokens.clone())
    }

    pub fn mask(&self) -> Result<Array> {
        self.padded(0, |row| vec![1; row.tokens.len()])
    }

    pub fn types(&self) -> Result<Array> {
        self.padded(0, |row| row.types.clone())
    }

    pub fn positions(&self) -> Result<Array> {
        let Padding { token: padding, counts_after } = self.padding;
        if !counts_after {
            return self.padded(0, |_| (0..self.width as u32).collect());
        }
        self.padded(padding, |row| {
            let (mut positions, mut last) = (Vec::new(), padding);
            for &token in &row.tokens {
                last += u32::from(token != padding);
                positions.push(if token == padding { padding } else { last });
            }
            positions
        })
    }

    fn padded(&self, filler: u32, of: impl Fn(&Row) -> Vec<u32>) -> Result<Array> {
        let mut values = Vec::with_capacity(self.rows.len() * self.width);
        for (count, row) in (1..).zip(&self.rows) {
            // A negative index would count from the end of a table, so a huge one stays huge.
            let signed = |value: u32| i32::try_from(value).unwrap_or(i32::MAX);
            values.extend(of(row).into_iter().map(signed));
            values.resize(count * self.width, signed(filler));
        }
        Array::from_vec(&[self.rows.len(), self.width], values).map_err(Error::device)
    }
}
