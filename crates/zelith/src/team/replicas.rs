//! Copies of a tensor on other members of a team, kept until the tensor is written or dropped.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;

use lru::LruCache;
use zelith_error::lock;
use zelith_runtime::Context;

use crate::Result;
use crate::gpu::Memory;

/// A tensor may be both operands of a product: a slab of it, and the whole.
const PER_CONTEXT: NonZeroUsize = NonZeroUsize::new(2).unwrap();

/// The copies in one context, by which of the tensor's bytes they hold.
type Copies = LruCache<Range<usize>, Memory>;

#[derive(Default)]
pub(crate) struct Replicas(Mutex<Vec<(Context, Copies)>>);

impl Replicas {
    pub fn get_or_copy(
        &self,
        context: &Context,
        bytes: &Range<usize>,
        copy: impl FnOnce() -> Result<Memory>,
    ) -> Result<Memory> {
        let mut contexts = lock(&self.0);
        let place = contexts.iter().position(|(known, _)| known == context).unwrap_or_else(|| {
            contexts.push((context.clone(), Copies::new(PER_CONTEXT)));
            contexts.len() - 1
        });
        let copies = &mut contexts[place].1;
        // The oldest goes first, so that its memory can serve the new one.
        if copies.len() == PER_CONTEXT.get() && !copies.contains(bytes) {
            copies.pop_lru();
        }
        copies.try_get_or_insert(bytes.clone(), copy).cloned()
    }
}
