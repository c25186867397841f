//! Runs a call that has no kernel on the host, between the device's work.

use zelith_cpu::{Array, Bytes, run_call};
use zelith_error::lock;
use zelith_ops::{Call, Layout};

use super::{Gpu, Memory};
use crate::Result;

/// Where the host finds an input.
pub(crate) enum Source<'a> {
    Host(&'a Array),
    Device(Memory),
}

impl Gpu {
    /// Waits for the work on the call's operands. Later work is ordered after its results.
    pub fn run_on_host(
        &self,
        call: &Call,
        inputs: &[Source<'_>],
        outputs: &[Memory],
    ) -> Result<()> {
        let fetch = |memory: &Memory, layout: &Layout| {
            memory.read(&self.stream, layout.required_bytes().unwrap_or(usize::MAX))
        };
        let mut fetched = Vec::new();
        for (source, layout) in inputs.iter().zip(&call.inputs) {
            fetched.push(match source {
                Source::Host(_) => Bytes::new(),
                Source::Device(memory) => fetch(memory, layout)?.into(),
            });
        }
        let inputs = inputs.iter().zip(&fetched).map(|(source, fetched)| match source {
            Source::Host(array) => array.bytes(),
            Source::Device(_) => fetched,
        });
        // An output may be written only in part, so it too is fetched first.
        let results = outputs.iter().zip(&call.outputs).map(|(memory, it)| fetch(memory, it));
        let mut results = results.collect::<Result<Vec<_>>>()?;
        let mut targets: Vec<&mut [u8]> = results.iter_mut().map(|buffer| &mut **buffer).collect();
        run_call(call, &inputs.collect::<Vec<_>>(), &mut targets)?;
        outputs.iter().zip(results).try_for_each(|(memory, data)| memory.write(&self.stream, &data))
    }

    /// Notes that an operation on tensors ran on the host, with a warning the first time.
    pub fn note_host_op(&self, name: &str) {
        let is_new = lock(&self.host_ops).insert(name.to_owned());
        if is_new {
            tracing::warn!("{name} runs on the host: {} has no kernel for it", self.info().name);
        }
    }
}
