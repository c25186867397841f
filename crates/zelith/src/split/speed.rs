//! How fast each member of a team is.

use std::sync::Arc;
use std::time::Duration;

use zelith_ops::DType;

use super::Team;
use crate::{Device, Gemm, Result, Tensor};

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
                let each = self.members.iter().map(|member| time_product(member, dtype, side));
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

fn time_product(device: &Device, dtype: DType, side: usize) -> Result<Duration> {
    let factor = Tensor::zeros(device, dtype, &[side, side])?;
    let mut product = Tensor::zeros(device, dtype.accumulated_as(), &[side, side])?;
    let gemm = Gemm::new(side, side, side);
    device.time(|| gemm.run(&factor, &factor, &mut product))
}
