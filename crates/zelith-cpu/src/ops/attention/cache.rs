//! Finds the keys and values of a token, in a whole cache or in pages.

use crate::Result;
use crate::matrix::Matrix;
use crate::ops::compressed::{Matrices, Piece};
use crate::real::Real;

pub(super) struct KeysAndValues<'a> {
    pub keys: Matrices<'a>,
    pub values: Matrices<'a>,
    /// Of each sequence.
    pub tokens: usize,
    pub value_size: usize,
}

/// Where a token is stored.
pub(super) struct Location {
    pub matrix: usize,
    pub column: usize,
    /// How many tokens follow in the same matrix, with this one.
    pub run: usize,
}

impl KeysAndValues<'_> {
    /// Finds a token's key and value in one head, which is counted across the batch.
    pub fn locate(&self, head: usize, token: usize) -> [Location; 2] {
        [&self.keys, &self.values].map(|operand| self.locate_in(operand, head, token))
    }

    fn locate_in(&self, operand: &Matrices, head: usize, token: usize) -> Location {
        let Some(table) = &operand.index else {
            return Location { matrix: head, column: token, run: self.tokens - token };
        };
        let (heads, page_len) = (operand.stored_shape()[1], operand.stored_shape()[3]);
        let page = table[(head / heads * self.tokens + token) / page_len];
        let column = token % page_len;
        Location { matrix: page * heads + head % heads, column, run: page_len - column }
    }
}

impl Location {
    /// `count` tokens from here on, each a column of `size` elements.
    pub fn read<'s, T: Real>(
        &self,
        operand: &'s Matrices,
        [size, count]: [usize; 2],
        scratch: &'s mut Vec<T>,
    ) -> Result<Matrix<'s, T>> {
        let columns = &(self.column..self.column + count);
        operand.read(&Piece { matrix: self.matrix, rows: &(0..size), columns }, scratch)
    }
}
