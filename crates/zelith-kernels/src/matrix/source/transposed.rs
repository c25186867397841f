//! A source with its two axes exchanged.
//!
//! Attention's values are packed along each token's vector, and paged along the tokens. But the
//! product that weighs them sums over the tokens, so it wants those as its depth.

use super::{Corner, Edge, Grain, Reader, Source};
use crate::recorder::{Index, Recorder};

#[derive(Clone)]
pub(in crate::matrix) struct Transposed {
    pub source: Source,
    /// The source's depth, which becomes the outer axis.
    pub len: usize,
}

impl Transposed {
    pub(super) fn grain(&self) -> Grain {
        let Grain { axis, width, least_depth, least_outer } = self.source.grain();
        Grain { axis: 1 - axis, width, least_depth: least_outer, least_outer: least_depth }
    }

    /// The source clamps only its outer positions and masks only its depth, so both are done here.
    pub(super) fn reader<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        let (reader, len) = (std::rc::Rc::new(self.source.reader(k, batch)), k.size(self.len));
        Box::new(move |corner, [lines, deep]| {
            let (reader, outer) = (reader.clone(), corner.outer.min(len - lines).max(0));
            Box::new(move |deeper, edge| {
                let depth = corner.depth + deeper;
                let cursor = reader(Corner::new(depth, outer), [deep, lines]);
                let pending = cursor(k.fixed(0), Edge::Inside);
                Box::new(move || {
                    let values = pending();
                    let element = |i: usize| {
                        let (line, step) = (i / deep, i % deep);
                        let x = values[step * lines + line];
                        match edge {
                            Edge::Inside => x,
                            Edge::Masked => (depth + step).greater_or_equal(0).select(x, 0),
                        }
                    };
                    (0..lines * deep).map(element).collect()
                })
            })
        })
    }
}
