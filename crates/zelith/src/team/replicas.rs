//! Copies of a tensor on other members of a team, kept until the tensor is written or dropped.

use std::ops::Range;
use std::sync::Mutex;

use zelith_runtime::Context;

use crate::Result;
use crate::cache::lock;
use crate::gpu::Memory;

/// A tensor may be both operands of a product: a slab of it, and the whole.
const PER_CONTEXT: usize = 2;

/// Each is some of the tensor's bytes in another context. The most recently used is the last.
#[derive(Default)]
pub(crate) struct Replicas(Mutex<Vec<(Context, Range<usize>, Memory)>>);

impl Replicas {
    pub fn get_or_copy(
        &self,
        context: &Context,
        bytes: &Range<usize>,
        copy: impl FnOnce() -> Result<Memory>,
    ) -> Result<Memory> {
        let mut known = lock(&self.0);
        let memory = match known.iter().position(|it| (&it.0, &it.1) == (context, bytes)) {
            Some(place) => known.remove(place).2,
            None => {
                let there: Vec<_> =
                    (0..known.len()).filter(|&it| known[it].0 == *context).collect();
                if there.len() >= PER_CONTEXT {
                    known.remove(there[0]);
                }
                copy()?
            }
        };
        known.push((context.clone(), bytes.clone(), memory.clone()));
        Ok(memory)
    }
}
