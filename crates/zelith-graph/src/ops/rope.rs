//! Rotary embeddings.

use crate::error::require;
use crate::{Graph, Result, Value};

impl Graph {
    /// Rotates pairs of the last axis of `x`, `[.., d]`, by angles whose `cos` and `sin` broadcast
    /// to `[.., d / 2]`. Pairs are neighbours if `interleaved`, else `d / 2` apart as in Llama.
    pub fn rope(&self, x: &Value, cos: &Value, sin: &Value, interleaved: bool) -> Result<Value> {
        let last = x.axis(-1)?;
        let (rows, d) = (&x.shape()[..last], x.shape()[last]);
        require!(d.is_multiple_of(2), "rotary embeddings need an even length, not {d}");
        let (pairs, axis) = if interleaved { ([d / 2, 2], last + 1) } else { ([2, d / 2], last) };
        let paired = self.reshape(x, &[rows, &pairs].concat())?;
        let partner = self.flip(&paired, axis as isize)?;
        let table = |table| {
            self.unsqueeze(&self.broadcast(table, &[rows, &[d / 2]].concat())?, &[axis as isize])
        };
        let (cos, sin) = (table(cos)?, table(sin)?);
        let rotated = self.map(x.dtype(), paired.shape(), |at| {
            let turned = at.read(&partner) * at.read(&sin);
            at.read(&paired) * at.read(&cos) + at.position(axis).equal(0).select(-turned, turned)
        })?;
        self.reshape(&rotated, x.shape())
    }
}
