//! How fast each member of a team is.

use std::sync::Arc;
use std::time::Duration;

use zelith_ops::{Call, DType, Expr, Gemm, Layout, Op};

use super::Team;
use crate::Result;
use crate::gpu::{Gpu, Memory};
use crate::stopwatch::time_per_repeat;

/// The sides of the products that are timed, until the slowest member takes [`LONG_ENOUGH`].
const SIDES: [usize; 4] = [64, 256, 1024, 2048];
const LONG_ENOUGH: Duration = Duration::from_millis(1);

impl Team {
    /// Products of `dtype` in a second, for each member. The type matters: matrix engines speed up
    /// some tenfold, and not every GPU has them.
    pub(super) fn speeds(&self, dtype: DType) -> Result<Arc<[f64]>> {
        self.speeds.get_or_make(dtype, || {
            let _span = tracing::debug_span!("measure_speeds").entered();
            let mut times = Vec::new();
            for side in SIDES {
                let each = self.members.iter().map(|member| time_matmul(member, dtype, side));
                times = each.collect::<Result<_>>()?;
                if times.iter().any(|time| *time >= LONG_ENOUGH) {
                    break;
                }
            }
            let speed = |time: Duration| time.max(Duration::from_nanos(1)).as_secs_f64().recip();
            Ok(times.into_iter().map(speed).collect())
        })
    }
}

fn time_matmul(gpu: &Gpu, dtype: DType, side: usize) -> Result<Duration> {
    let factor = Layout::contiguous(dtype, &[1, side, side]);
    let result = Layout::contiguous(dtype.accumulated_as(), &[1, side, side]);
    let (input, output) = (zeros(gpu, &factor)?, &zeros(gpu, &result)?);
    let inputs = &[input.clone(), input];
    let op = Op::Gemm(Gemm::new(Expr::computed()));
    let call = &Call { op, inputs: vec![factor.clone(), factor], outputs: vec![result] };
    call.validate()?;
    time_per_repeat(|repeats| {
        Ok(move || {
            for _ in 0..repeats {
                gpu.run(call, inputs, output)?;
            }
            Ok(gpu.stream.synchronize()?)
        })
    })
}

fn zeros(gpu: &Gpu, layout: &Layout) -> Result<Memory> {
    let memory = gpu.allocate_queued(layout.packed_bytes())?;
    memory.fill(&*gpu.stream, 0)?;
    Ok(memory)
}
