//! Power, clocks, temperatures and fans.

use std::collections::BTreeMap;

use zelith_sys::*;

use super::calls::{get, list};
use super::card::{Card, limit_watts, parts};
use super::{History, known, reading};
use crate::counter::Fall;
use crate::power::{Energy, ceiling};
use crate::reading::Outcome;
use crate::snapshot::plausible_celsius;
use crate::{Clock, Device, Fan, Missing, Reading, Source, Temperature};

/// Sysman's throttle flags, under the kernel's names where it has the same reason.
const THROTTLE_REASONS: [(u32, &str); 10] = [
    (ZES_FREQ_THROTTLE_REASON_FLAG_AVE_PWR_CAP, "pl1"),
    (ZES_FREQ_THROTTLE_REASON_FLAG_BURST_PWR_CAP, "pl2"),
    (ZES_FREQ_THROTTLE_REASON_FLAG_CURRENT_LIMIT, "pl4"),
    (
        ZES_FREQ_THROTTLE_REASON_FLAG_THERMAL_LIMIT | ZES_FREQ_THROTTLE_REASON_FLAG_THERMAL,
        "thermal",
    ),
    (ZES_FREQ_THROTTLE_REASON_FLAG_PSU_ALERT, "psu_alert"),
    (ZES_FREQ_THROTTLE_REASON_FLAG_SW_RANGE, "software_range"),
    (ZES_FREQ_THROTTLE_REASON_FLAG_HW_RANGE, "hardware_range"),
    (ZES_FREQ_THROTTLE_REASON_FLAG_VOLTAGE, "voltage"),
    (ZES_FREQ_THROTTLE_REASON_FLAG_POWER, "power"),
    (!(2 * ZES_FREQ_THROTTLE_REASON_FLAG_POWER - 1), "other"),
];

pub(super) fn read(card: &Card, history: &mut History, device: &mut Device) {
    if let Err(why) = read_power(card, history, device) {
        device.power_w = Reading::Missing(why.clone());
        device.power_limit_w = Reading::Missing(why);
    }
    if let Err(why) = read_clocks(card, device) {
        device.frequency_mhz = Reading::Missing(why);
    }
    if let Err(why) = read_temperatures(card, device) {
        device.temperature_c = Reading::Missing(why);
    }
    if let Err(why) = read_fans(card, device) {
        device.fan_rpm = Reading::Missing(why);
    }
}

fn read_power(card: &Card, history: &mut History, device: &mut Device) -> Outcome<()> {
    let parts = card.power_parts()?;
    let of_card = || parts.iter().filter(|part| part.tile.is_none());
    let limits: Vec<_> = of_card().map(|part| card.power_limits(part.handle)).collect();
    let rated = of_card().find_map(|part| part.about.default_limit);
    let in_force = first_limit(&limits, &[ZES_POWER_LEVEL_SUSTAINED, ZES_POWER_LEVEL_BURST]);
    let peak = first_limit(&limits, &[ZES_POWER_LEVEL_PEAK]);
    let most = ceiling(peak.ok(), rated, in_force.clone().ok());
    // The card's domains include its tiles', so each is metered apart and nothing is added.
    for domains in parts.chunk_by(|a, b| a.tile == b.tile) {
        let energies = domains.iter().map(|part| {
            let counter = get!(card.api, zesPowerGetEnergyCounter(part.handle));
            let energy = counter.map(|counter: zes_power_energy_counter_t| Energy {
                microjoules: counter.energy,
                micros: counter.timestamp,
                fall: Fall::Reset,
            });
            (part.about.domain, energy)
        });
        let power = history.meters.entry(domains[0].tile).or_default().update(
            energies,
            Source::Sysman,
            most,
        );
        if let Some(tile) = domains[0].tile {
            device.tile_mut(tile).power_w = power.watts;
            continue;
        }
        power.store(device);
        // The peak limit is about twice the real one, and is never shown.
        device.power_limit_w = reading(in_force.clone());
        device.power_default_limit_w = reading(known(rated.unwrap_or(-1.0)));
    }
    Ok(())
}

/// The first limit of these levels that is switched on, in any of the domains' lists.
fn first_limit(
    lists: &[Outcome<Vec<zes_power_limit_ext_desc_t>>],
    levels: &[zes_power_level_t],
) -> Outcome<f64> {
    let at = |level| lists.iter().flatten().flatten().filter(move |limit| limit.level == level);
    let mut watts = levels.iter().copied().flat_map(at).map(limit_watts);
    watts.find(|&watts| watts > 0.0).ok_or_else(|| {
        let failure = lists.iter().find_map(|list| list.as_ref().err().cloned());
        failure.unwrap_or_else(|| Missing::unsupported("no power limit is switched on"))
    })
}

fn read_clocks(card: &Card, device: &mut Device) -> Outcome<()> {
    for part in card.frequency_parts()? {
        let state: Outcome<zes_freq_state_t> = get!(card.api, zesFrequencyGetState(part.handle));
        let range: Outcome<zes_freq_range_t> = get!(card.api, zesFrequencyGetRange(part.handle));
        let (domain, hardware) = part.about;
        if domain == "render" {
            let volts = state.clone().and_then(|state| known(state.currentVoltage));
            device.voltage_v.fill(reading(volts));
        }
        let reasons = state.clone().map(|state| {
            let set =
                THROTTLE_REASONS.iter().filter(|(flags, _)| state.throttleReasons & flags != 0);
            set.map(|(_, name)| (*name).to_owned()).collect()
        });
        device.clocks.push(Clock {
            domain: domain.to_owned(),
            tile: part.tile.unwrap_or(0),
            actual_mhz: reading(state.clone().and_then(|state| known(state.actual))),
            requested_mhz: reading(state.and_then(|state| known(state.request))),
            min_mhz: reading(range.clone().and_then(|range| known(range.min))),
            max_mhz: reading(range.and_then(|range| known(range.max))),
            hardware_max_mhz: reading(known(hardware.max.unwrap_or(-1.0))),
            throttle_reasons: reading(reasons),
            ..Clock::default()
        });
    }
    Ok(())
}

fn read_temperatures(card: &Card, device: &mut Device) -> Outcome<()> {
    let sensors = parts!(
        card,
        zesDeviceEnumTemperatureSensors,
        zesTemperatureGetProperties: zes_temp_properties_t,
        |p| p.r#type
    )?;
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for sensor in sensors {
        let name = match sensor.about {
            ZES_TEMP_SENSORS_GPU => "pkg",
            ZES_TEMP_SENSORS_MEMORY => "vram",
            ZES_TEMP_SENSORS_GLOBAL => "hottest",
            ZES_TEMP_SENSORS_GPU_BOARD => "board",
            ZES_TEMP_SENSORS_VOLTAGE_REGULATOR => "regulator",
            _ => continue,
        };
        let celsius = reading(
            get!(card.api, zesTemperatureGetState(sensor.handle)).and_then(plausible_celsius),
        );
        if let (Some(tile), "pkg") = (sensor.tile, name) {
            device.tile_mut(tile).temperature_c = celsius.clone();
        }
        by_name.entry(name).or_default().push(celsius);
    }
    let headline = by_name.get("pkg").or(by_name.get("hottest"));
    device.temperature_c = Reading::highest(headline.into_iter().flatten());
    device.temperatures = (by_name.iter())
        .map(|(&name, readings)| Temperature {
            sensor: name.to_owned(),
            celsius: Reading::highest(readings),
        })
        .collect();
    Ok(())
}

fn read_fans(card: &Card, device: &mut Device) -> Outcome<()> {
    for (id, fan) in (1..).zip(list!(card.api, zesDeviceEnumFans(card.handle))?) {
        let rpm = get!(card.api, zesFanGetState(fan, ZES_FAN_SPEED_UNITS_RPM));
        device.fans.push(Fan { id, rpm: reading(rpm.and_then(|rpm: i32| known(rpm.into()))) });
    }
    Ok(())
}
