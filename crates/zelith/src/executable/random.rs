//! Gives each run of a model with random operators a key of its own.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU32, Ordering};

use zelith_cpu::Array;
use zelith_onnx::random_key;

use super::{Executable, Options};
use crate::{Result, Tensor};

pub(super) struct RandomKeys {
    seed: u64,
    runs: AtomicU32,
}

impl RandomKeys {
    pub fn new(options: &Options) -> Self {
        Self { seed: options.seed.unwrap_or_else(|| fastrand::u64(..)), runs: AtomicU32::new(0) }
    }

    fn next(&self) -> Array {
        random_key::for_run(self.seed, self.runs.fetch_add(1, Ordering::Relaxed))
    }

    fn peek(&self) -> Array {
        random_key::for_run(self.seed, self.runs.load(Ordering::Relaxed))
    }
}

type Named<'n> = (&'n str, Array);

impl Executable {
    /// The inputs of a run, with its key if the model takes one.
    pub(super) fn with_next_key<'a, 'n>(&self, inputs: &'a [Named<'n>]) -> Cow<'a, [Named<'n>]> {
        with_key(inputs, self.random.as_ref().map(RandomKeys::next))
    }

    /// The same for profiling, tuning and preparing, which must not change what later runs draw.
    pub(super) fn with_trial_key<'a, 'n>(&self, inputs: &'a [Named<'n>]) -> Cow<'a, [Named<'n>]> {
        with_key(inputs, self.random.as_ref().map(RandomKeys::peek))
    }

    /// The key of a run on tensors, if the model takes one.
    pub(super) fn next_key_on_device(&self) -> Result<Option<Tensor>> {
        self.random.as_ref().map(|keys| Tensor::from_array(&self.device, &keys.next())).transpose()
    }
}

fn with_key<'a, 'n>(inputs: &'a [Named<'n>], key: Option<Array>) -> Cow<'a, [Named<'n>]> {
    match key {
        Some(key) => [inputs, &[(random_key::NAME, key)]].concat().into(),
        None => inputs.into(),
    }
}
