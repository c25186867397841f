//! Frequency, throttling and idle time of each GT.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::cards::{Card, Driver};
use super::files;
use crate::counter::{Counter, Fall};
use crate::options::Now;
use crate::reading::Outcome;
use crate::{Cause, Clock, Device, Missing, Reading, Source};

/// xe's 32-bit idle counter laps in 91 minutes unless it is read.
const MAX_IDLE_GAP_MICROS: u64 = 90 * 60 * 1_000_000;

/// How far the idle counter may run ahead of our clock, which is read a little later.
const IDLE_SLACK_MICROS: u64 = 1_000_000;

pub(super) type IdleCounters = HashMap<u32, Counter>;

/// The names of a GT's files.
struct Layout {
    /// Actual, requested, minimum, maximum and hardware maximum.
    frequencies: [&'static str; 5],
    idle: &'static str,
    throttle_folder: &'static str,
    throttle_prefix: &'static str,
}

const XE: Layout = Layout {
    frequencies: [
        "freq0/act_freq",
        "freq0/cur_freq",
        "freq0/min_freq",
        "freq0/max_freq",
        "freq0/rp0_freq",
    ],
    idle: "gtidle/idle_residency_ms",
    throttle_folder: "freq0/throttle",
    throttle_prefix: "reason_",
};

const I915: Layout = Layout {
    frequencies: [
        "rps_act_freq_mhz",
        "rps_cur_freq_mhz",
        "rps_min_freq_mhz",
        "rps_max_freq_mhz",
        "rps_RP0_freq_mhz",
    ],
    idle: "rc6_residency_ms",
    throttle_folder: "",
    throttle_prefix: "throttle_reason_",
};

/// i915 before it had a folder for each GT.
const I915_CARD: Layout = Layout {
    frequencies: [
        "gt_act_freq_mhz",
        "gt_cur_freq_mhz",
        "gt_min_freq_mhz",
        "gt_max_freq_mhz",
        "gt_RP0_freq_mhz",
    ],
    idle: "power/rc6_residency_ms",
    ..I915
};

/// One frequency and idle domain.
pub(super) struct Gt {
    pub(super) id: u32,
    pub(super) tile: u32,
    media: bool,
    folder: PathBuf,
    layout: &'static Layout,
}

/// i915 gives its clocks without waking the card, so these can be read at any time.
fn i915_gts(card: &Card) -> Vec<Gt> {
    if card.driver == Driver::I915 { find_gts(card, false) } else { Vec::new() }
}

/// Whether any GT of a card on i915 is running.
pub(super) fn i915_is_clocked(card: &Card) -> bool {
    let actual = |gt: &Gt| files::scaled(&gt.folder.join(gt.layout.frequencies[0]), 1.0);
    i915_gts(card).iter().any(|gt| actual(gt).is_ok_and(|mhz| mhz > 0.0))
}

pub(super) fn i915_highest_mhz(card: &Card) -> Option<f64> {
    let gt = i915_gts(card).into_iter().next()?;
    let [.., hardware_max] = gt.layout.frequencies;
    files::scaled(&gt.folder.join(hardware_max), 1.0).ok()
}

pub(super) fn find_gts(card: &Card, discrete: bool) -> Vec<Gt> {
    let inside = |folder: &Path, prefix: &str| -> Vec<(u32, PathBuf)> {
        let numbers = files::numbered(&files::names(folder), prefix, "");
        numbers.into_iter().map(|n| (n, folder.join(format!("{prefix}{n}")))).collect()
    };
    let mut gts = Vec::new();
    if card.driver == Driver::Xe {
        for (tile, folder) in inside(&card.function, "tile") {
            for (position, (id, folder)) in inside(&folder, "gt").into_iter().enumerate() {
                let name = files::text(&folder.join("gtidle/name"));
                let media = name.map_or(position > 0, |name| name.ends_with("-mc"));
                gts.push(Gt { id, tile, media, folder, layout: &XE });
            }
        }
        return gts;
    }
    for (id, folder) in inside(&card.drm.join("gt"), "gt") {
        // A second GT is the media block of a processor, or the second tile of a card.
        let (tile, media) = if discrete { (id, false) } else { (0, id > 0) };
        gts.push(Gt { id, tile, media, folder, layout: &I915 });
    }
    if !gts.iter().any(|gt| gt.folder.join(I915.frequencies[0]).exists())
        && card.drm.join(I915_CARD.frequencies[0]).exists()
    {
        return vec![Gt {
            id: 0,
            tile: 0,
            media: false,
            folder: card.drm.clone(),
            layout: &I915_CARD,
        }];
    }
    gts
}

pub(super) fn read(
    card: &Card,
    gts: &[Gt],
    idle: &mut IdleCounters,
    now: &Now,
    device: &mut Device,
) {
    if gts.is_empty() {
        let why = format!("{} has no frequency files for this card", card.driver.name());
        device.frequency_mhz = Reading::Missing(Missing::unsupported(why));
    }
    for gt in gts {
        let [actual_mhz, requested_mhz, min_mhz, max_mhz, hardware_max_mhz] =
            (gt.layout.frequencies)
                .map(|file| Reading::new(files::scaled(&gt.folder.join(file), 1.0), Source::Sysfs));
        let awake = gt.awake_percent(idle.entry(gt.id).or_default(), now);
        device.clocks.push(Clock {
            domain: if gt.media { "media" } else { "render" }.into(),
            tile: gt.tile,
            actual_mhz,
            requested_mhz,
            min_mhz,
            max_mhz,
            hardware_max_mhz,
            throttle_reasons: Reading::new(gt.throttle_reasons(), Source::Sysfs),
            awake_percent: Reading::new(awake, Source::Sysfs),
        });
    }
}

impl Gt {
    fn awake_percent(&self, counter: &mut Counter, now: &Now) -> Outcome<f64> {
        let idle_ms: u64 = files::number(&self.folder.join(self.layout.idle))?;
        let step =
            counter.advance(idle_ms.saturating_mul(1000), now().as_micros() as u64, Fall::Reset)?;
        if step.elapsed > MAX_IDLE_GAP_MICROS {
            return Err(Missing::new(Cause::Pending, "the idle counter may have lapped"));
        }
        if step.count > step.elapsed + IDLE_SLACK_MICROS {
            return Err(Missing::invalid("the idle counter jumped"));
        }
        Ok(100.0 * (1.0 - step.rate()).max(0.0))
    }

    /// The set of reasons differs between products, so the files name them.
    fn throttle_reasons(&self) -> Outcome<Vec<String>> {
        let folder = self.folder.join(self.layout.throttle_folder);
        if let Ok(words) = files::text(&folder.join("reasons")) {
            return Ok(words.split_whitespace().filter(|w| *w != "none").map(Into::into).collect());
        }
        let names = files::names(&folder);
        let flags: Vec<_> = (names.iter())
            .filter_map(|name| Some((name, name.strip_prefix(self.layout.throttle_prefix)?)))
            .filter(|(_, reason)| *reason != "status")
            .collect();
        if flags.is_empty() {
            return Err(Missing::unsupported("the driver lists no throttle reasons"));
        }
        let mut reasons = Vec::new();
        for (file, reason) in flags {
            if files::number::<u8>(&folder.join(file))? != 0 {
                reasons.push(reason.to_owned());
            }
        }
        Ok(reasons)
    }
}
