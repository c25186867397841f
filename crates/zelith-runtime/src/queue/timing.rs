//! Kernel times from the device's timestamps.

use std::time::Duration;

use zelith_sys::*;

use super::Grid;
use crate::{
    Kernel, Result,
    ffi::{Caller, fetch},
    handles::Owned,
    timeline::RawEvent,
};

/// When one launch of a replay ran, by the device's clock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// The kernel's name.
    pub name: String,
    /// The launch's geometry.
    pub grid: Grid,
    /// From the start of the replay's first launch to the start of this one.
    pub start: Duration,
    /// From its start to its end.
    pub duration: Duration,
}

/// A recorded launch that writes its timestamps to an event.
pub(super) struct TimedLaunch {
    pub kernel: Kernel,
    pub grid: Grid,
    pub event: RawEvent,
}

/// Reads the timestamps of a replay that has finished.
pub(super) fn kernel_times(launches: &[TimedLaunch]) -> Result<Vec<KernelTime>> {
    let mut previous_start = None;
    let mut elapsed = 0u64;
    let time = |launch: &TimedLaunch| {
        let Owned { handle, context } = &launch.event.event;
        // SAFETY: the event is alive, and from a pool with timestamps.
        let stamps: ze_kernel_timestamp_result_t =
            unsafe { fetch!(context, zeEventQueryKernelTimestamp(*handle)) }?;
        let ze_kernel_timestamp_data_t { kernelStart: start, kernelEnd: end } = stamps.global;
        let info = context.device.info();
        let between = |from, to| ticks_between(from, to, info.kernel_timestamp_bits);
        let scaled = |ticks: u64| {
            Duration::from_nanos((ticks as f64 * info.nanoseconds_per_tick).round() as u64)
        };
        // Adding launch to launch stays right through any number of wraps.
        elapsed =
            elapsed.saturating_add(between(previous_start.replace(start).unwrap_or(start), start));
        Ok(KernelTime {
            name: launch.kernel.name().into(),
            grid: launch.grid,
            start: scaled(elapsed),
            duration: scaled(between(start, end)),
        })
    };
    launches.iter().map(time).collect()
}

/// The ticks from `start` to `end` on a counter that wraps after `bits` bits.
fn ticks_between(start: u64, end: u64, bits: u32) -> u64 {
    let mask = if (1..64).contains(&bits) { (1 << bits) - 1 } else { u64::MAX };
    end.wrapping_sub(start) & mask
}

#[cfg(test)]
mod tests {
    use super::ticks_between;

    #[test]
    fn ticks_survive_a_wrap_at_every_width() {
        assert_eq!(ticks_between(0xffff_fff0, 0x10, 32), 32);
        assert_eq!(ticks_between(0xf_ffff_fff0, 0x10, 36), 32);
        assert_eq!(ticks_between(u64::MAX - 15, 0x10, 64), 32);
        assert_eq!(ticks_between(0x10, 0x1_0000_0030, 64), 0x1_0000_0020);
        assert_eq!(
            ticks_between(0xdead_0000_0010, 0x30, 32),
            32,
            "bits past the valid ones are noise"
        );
    }
}
