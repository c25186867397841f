//! Queues a plan on the device's stream, with memory from its pool, and does not wait.

use std::sync::Arc;

use crate::gpu::Gpu;
use crate::schedule::{Action, Places, Prepared, STATUS_BYTES};
use crate::tensor::{IndexCheck, IndexChecks};
use crate::{Device, Result, Tensor};

impl Prepared {
    pub(super) fn queue(
        self: &Arc<Self>,
        device: &Device,
        gpu: &Gpu,
        inputs: &[&Tensor],
    ) -> Result<Vec<Tensor>> {
        let (schedule, stream) = (self.on_gpu(), &*gpu.stream);
        let mut checks = IndexChecks::merged(inputs.iter().copied())?;
        let mut outputs = self.new_outputs(device)?;
        let places = Places {
            inputs: inputs.iter().map(|tensor| tensor.memory().clone()).collect(),
            outputs: outputs.iter().map(|tensor| tensor.memory().clone()).collect(),
            arenas: gpu.allocate_all_queued(&self.plan.arenas)?,
            scratch: gpu.allocate_all_queued(&schedule.scratch)?,
            status: schedule
                .checks_indices
                .then(|| gpu.allocate_queued(STATUS_BYTES))
                .transpose()?,
        };
        if let Some(status) = &places.status {
            status.fill(stream, 0)?;
        }
        for (index, action) in schedule.actions.iter().enumerate() {
            match action {
                Action::Launch(routine) => self.queue_step(index, routine, &places, stream)?,
                Action::OnHost | Action::Split(_) => {
                    let operands: Vec<_> = inputs.iter().map(|it| it.storage.operand()).collect();
                    self.run_unlisted_step(index, gpu, device.team(), &places, &operands)?;
                }
            }
        }
        if let Some(word) = &places.status {
            let status = gpu.context().alloc_host(STATUS_BYTES)?;
            status.write()?.fill(0);
            word.copy_to_pinned(stream, &status)?;
            let prepared = Arc::clone(self);
            let judge = Box::new(move |status: &[u8]| prepared.outcome(status));
            checks.push(IndexCheck { status, done: stream.event()?, judge });
        }
        outputs.iter_mut().for_each(|output| output.checks = checks.clone());
        Ok(outputs)
    }
}
