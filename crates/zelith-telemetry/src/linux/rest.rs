//! How an idle card is left alone, so that it can suspend.

use std::time::Duration;

use super::cards::Card;
use super::{clocks, files};
use crate::{Device, Source};

/// Reading a card wakes its engines for a moment, so an idle one is never quite at 0.
const IDLE_AWAKE_PERCENT: f64 = 5.0;

/// A pause in reading an idle card.
///
/// Each read restarts the driver's timer, which suspends the card after a second on xe and ten on
/// i915. A card that is read more often than that never sleeps.
pub(super) struct Rest {
    since: Duration,
    length: Duration,
    /// The process and descriptor of each open of the card.
    opens: Vec<(u32, u32)>,
}

impl Rest {
    /// A rest for a card that has just been read as `device`, if it is idle and could suspend.
    pub(super) fn begin(
        card: &Card,
        device: &Device,
        opens: Vec<(u32, u32)>,
        now: Duration,
    ) -> Option<Self> {
        if !is_idle(device) || device.display_active.get() == Some(true) {
            return None;
        }
        let power = card.function.join("power");
        if files::text(&power.join("control")).is_ok_and(|control| control == "on") {
            return None;
        }
        // A negative delay means never.
        let delay: u32 = files::number(&power.join("autosuspend_delay_ms")).ok()?;
        // The kernel's timer may run a quarter late.
        let length = Duration::from_millis(delay.into()).mul_f64(1.25) + Duration::from_secs(1);
        Some(Self { since: now, length, opens })
    }

    pub(super) fn is_over(&self, card: &Card, opens: &[(u32, u32)], now: Duration) -> bool {
        let has_expired = now.checked_sub(self.since).is_none_or(|rested| rested >= self.length);
        // i915's rest is long, but its clocks can be read without restarting the timer.
        has_expired || opens != self.opens || clocks::i915_is_clocked(card)
    }
}

fn is_idle(device: &Device) -> bool {
    let load = &device.utilization_percent;
    let is_whole_load = load.source().is_some_and(|source| source != Source::PartialFdinfo);
    let is_seldom_awake = device.awake_percent.get().is_some_and(|a| a < IDLE_AWAKE_PERCENT);
    load.get().is_none_or(|load| load < 0.5) && (is_whole_load || is_seldom_awake)
}
