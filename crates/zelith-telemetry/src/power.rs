//! Watts from energy counters. No Intel driver reports power itself.

use std::collections::BTreeMap;

use crate::counter::{Counter, Fall, Step};
use crate::reading::Outcome;
use crate::{Cause, Device, Missing, Reading, Source};

/// More than any card draws.
pub(crate) const MAX_WATTS: f64 = 2500.0;

/// More than any card draws under a limit that its owner has lowered, and than any processor.
pub(crate) const MAX_LIMITED_WATTS: f64 = 800.0;

/// The most that a card with this critical limit, this rated power and this limit in force can draw.
/// A counter that climbs faster has jumped.
///
/// The critical limit is what the card throttles its briefest spikes to, at about twice its rating.
///
/// Where neither that nor the rating is known, the bound is three times the limit in force, and at
/// least 800 W.
pub(crate) fn ceiling(critical: Option<f64>, rated: Option<f64>, in_force: Option<f64>) -> f64 {
    let bounds = [critical.map(|watts| 1.25 * watts), rated.map(|watts| 3.0 * watts)];
    let loosest = in_force.map(|watts| MAX_LIMITED_WATTS.max(3.0 * watts));
    let most = bounds.into_iter().flatten().reduce(f64::max).or(loosest);
    most.map_or(MAX_WATTS, |watts| watts.min(MAX_WATTS))
}

/// The 32-bit energy register laps in seven minutes at 600 W, and only a read widens it.
const MAX_GAP_MICROS: u64 = 400_000_000;

/// What an energy counter covers, widest first. The domains overlap, so they are never added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Domain {
    Card,
    Package,
    /// The graphics part alone, which can be switched off and draw nothing.
    Gpu,
}

/// One read of an energy counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Energy {
    pub(crate) microjoules: u64,
    pub(crate) micros: u64,
    pub(crate) fall: Fall,
}

#[derive(Debug, Default)]
struct Channel {
    counter: Counter,
    has_advanced: bool,
}

impl Channel {
    fn advance(&mut self, domain: Domain, energy: Energy, ceiling: f64) -> Outcome<Step> {
        let step = self.counter.advance(energy.microjoules, energy.micros, energy.fall)?;
        if step.rate() > ceiling {
            return Err(Missing::energy_jumped());
        }
        if step.count == 0 && domain != Domain::Gpu {
            return Err(Missing::invalid("the energy counter does not move"));
        }
        self.has_advanced = true;
        if step.elapsed > MAX_GAP_MICROS {
            return Err(Missing::new(Cause::Pending, "the energy counter may have lapped")
                .with_fix("sample at least every six minutes"));
        }
        Ok(step)
    }
}

/// The power of one card or tile, from the widest of its counters that works.
#[derive(Debug, Default)]
pub(crate) struct PowerMeter {
    channels: BTreeMap<Domain, Channel>,
    microjoules: Option<u64>,
}

/// What a [`PowerMeter`] made of one sample.
#[derive(Default)]
pub(crate) struct Power {
    pub(crate) watts: Reading<f64>,
    joules: Reading<f64>,
    domain: Reading<String>,
}

impl PowerMeter {
    pub(crate) fn update(
        &mut self,
        reads: impl IntoIterator<Item = (Domain, Outcome<Energy>)>,
        source: Source,
        ceiling: f64,
    ) -> Power {
        let candidates = reads.into_iter().map(|(domain, energy)| {
            // Battlemage answers a failed read with 0 and success.
            let energy = energy.and_then(|energy| match energy.microjoules {
                0 => Err(Missing::invalid("the energy counter reads 0")),
                _ => Ok(energy),
            });
            let channel = self.channels.entry(domain).or_default();
            let step = energy.clone().and_then(|energy| channel.advance(domain, energy, ceiling));
            // A counter that has worked stays chosen, so one bad read does not change the domain.
            (
                (!channel.has_advanced, energy.is_err() && !channel.has_advanced, domain),
                energy,
                step,
            )
        });
        let Some(((.., domain), energy, step)) = candidates.min_by_key(|candidate| candidate.0)
        else {
            let none = Reading::Missing(Missing::unsupported("there is no energy counter"));
            return Power { watts: none.clone(), joules: none, ..Power::default() };
        };
        let joules = energy.map(|energy| {
            let total = self.microjoules.get_or_insert(energy.microjoules);
            *total = total.saturating_add(step.as_ref().map_or(0, |step| step.count));
            *total as f64 / 1e6
        });
        let watts = Reading::new(step.map(Step::rate), source);
        let name = match domain {
            Domain::Card => "card",
            Domain::Package => "package",
            Domain::Gpu => "gpu",
        };
        Power {
            domain: watts.map(|_| name.to_owned()),
            watts,
            joules: Reading::new(joules, source),
        }
    }
}

impl Power {
    pub(crate) fn store(self, device: &mut Device) {
        device.power_w = self.watts;
        device.energy_j = self.joules;
        device.power_domain = self.domain;
    }
}
