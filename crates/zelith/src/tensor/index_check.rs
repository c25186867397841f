//! Carries an index out of range from the queued work that met it to whoever reads a result.

use std::sync::Arc;

use zelith_runtime::{Event, HostBuffer};

use super::Tensor;
use crate::Result;

/// Says what a status word means.
type Judge = dyn Fn(&[u8]) -> Result<()> + Send + Sync;

/// The status word of some queued work.
pub(crate) struct IndexCheck {
    /// A copy of the word, once `done`.
    pub status: HostBuffer<u8>,
    pub done: Event,
    pub judge: Box<Judge>,
}

impl IndexCheck {
    fn outcome(&self) -> Result<()> {
        (self.judge)(&self.status.read()?)
    }
}

/// The checks that a tensor's values depend on.
#[derive(Clone, Default)]
pub(crate) struct IndexChecks(Vec<Arc<IndexCheck>>);

impl IndexChecks {
    /// Those of `tensors` that are still pending. Fails if one has failed.
    pub fn merged<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Self> {
        let mut pending: Vec<Arc<IndexCheck>> = Vec::new();
        for check in tensors.into_iter().flat_map(|tensor| &tensor.checks.0) {
            if check.done.is_complete()? {
                check.outcome()?;
            } else if !pending.iter().any(|known| Arc::ptr_eq(known, check)) {
                pending.push(Arc::clone(check));
            }
        }
        Ok(Self(pending))
    }

    pub fn push(&mut self, check: IndexCheck) {
        self.0.push(Arc::new(check));
    }

    pub fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(|check| check.outcome())
    }
}
