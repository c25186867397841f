//! Power, clocks, performance factors, temperatures and fans. A power limit is clamped without a word.

use std::sync::{Arc, Mutex};

use zelith_error::lock;
use zelith_sys::*;

use super::{Part, Parts, script};
use crate::abi::{Items, Slots, Status, demand, ensure, update_extension};

const DEFAULT_MILLIWATTS: i32 = 190_000;
const LIMIT_MILLIWATTS: (i32, i32) = (50_000, 400_000);
/// The time over which a power limit is averaged.
const WINDOW_MILLISECONDS: i32 = 28_000;
const MIN_MHZ: f64 = 300.0;

struct PowerDomain {
    domain: zes_power_domain_t,
    watts: u64,
    /// In milliwatts.
    limits: Mutex<Vec<(zes_power_level_t, i32)>>,
}

type Power = Part<PowerDomain>;
type Clock = Part<(zes_freq_domain_t, Mutex<zes_freq_range_t>)>;
type Factor = Part<(zes_engine_type_flags_t, Mutex<f64>)>;
/// A sensor, and its temperature.
type Thermometer = Part<(zes_temp_sensors_t, u64)>;
/// A fan's speed.
type Fan = Part<i32>;

handle!(zes_pwr_handle_t => Power);
handle!(zes_freq_handle_t => Clock);
handle!(zes_perf_handle_t => Factor);
handle!(zes_temp_handle_t => Thermometer);
handle!(zes_fan_handle_t => Fan);

pub struct Handles {
    pub power: Vec<zes_pwr_handle_t>,
    pub clocks: Vec<zes_freq_handle_t>,
    pub factors: Vec<zes_perf_handle_t>,
    pub temperatures: Vec<zes_temp_handle_t>,
    pub fans: Vec<zes_fan_handle_t>,
}

impl Handles {
    pub fn new(parts: &Parts) -> Self {
        let profile = &parts.0.profile;
        let domain = |tile, domain, watts, limits: &[_]| {
            zes_pwr_handle_t(
                parts.one(tile, PowerDomain { domain, watts, limits: Mutex::new(limits.to_vec()) }),
            )
        };
        let tuned = script::is_set("tuned");
        let limits = [
            (ZES_POWER_LEVEL_PEAK, 380_000),
            (ZES_POWER_LEVEL_BURST, 220_000),
            (ZES_POWER_LEVEL_SUSTAINED, if tuned { 120_000 } else { DEFAULT_MILLIWATTS }),
        ];
        let limits = &limits[..if script::is_set("burst-only") { 2 } else { 3 }];
        // Each card draws a watt more than the one before it, so that a mix-up shows.
        let watts = 150 + parts.0.index as u64;
        let mut power = vec![
            domain(None, ZES_POWER_DOMAIN_MEMORY, 20, &[]),
            domain(None, ZES_POWER_DOMAIN_PACKAGE, 120, &[]),
            domain(None, ZES_POWER_DOMAIN_CARD, watts, limits),
        ];
        let tiles = (0..profile.tiles).filter(|_| profile.tiles > 1);
        power.extend(tiles.map(|tile| domain(Some(tile), ZES_POWER_DOMAIN_PACKAGE, 80, &[])));
        let max = if tuned { 900.0 } else { profile.clock_mhz.into() };
        let range = || Mutex::new(zes_freq_range_t { min: MIN_MHZ, max });
        let sensors = [
            (ZES_TEMP_SENSORS_GPU_MIN, 40),
            (ZES_TEMP_SENSORS_GPU, 70),
            (ZES_TEMP_SENSORS_MEMORY, 76),
        ];
        let factors = || {
            [(ZES_ENGINE_TYPE_FLAG_MEDIA, 0.0_f64), (ZES_ENGINE_TYPE_FLAG_COMPUTE, 50.0)]
                .map(|(flag, factor)| (flag, Mutex::new(factor)))
                .into()
        };
        Self {
            power: parts.if_discrete(power),
            clocks: parts.on_tiles(zes_freq_handle_t, || {
                vec![(ZES_FREQ_DOMAIN_MEDIA, range()), (ZES_FREQ_DOMAIN_GPU, range())]
            }),
            factors: parts.if_discrete(parts.on_tiles(zes_perf_handle_t, factors)),
            temperatures: parts.if_discrete(parts.on_tiles(zes_temp_handle_t, || {
                sensors.map(|(kind, celsius)| (kind, celsius as u64)).into()
            })),
            fans: parts.if_discrete(
                [1500_i32, -1].map(|rpm| zes_fan_handle_t(parts.one(None, rpm))).into(),
            ),
        }
    }
}

fn power_properties(power: Arc<Power>, properties: &mut zes_power_properties_t) -> Status {
    (properties.onSubdevice, properties.subdeviceId) = power.place();
    let can_control = !lock(&power.kind.limits).is_empty();
    properties.canControl = can_control.into();
    properties.defaultLimit = -1;
    (properties.minLimit, properties.maxLimit) = match can_control {
        // For most cards on Linux, the driver gives the rated power as the highest limit.
        true if script::is_set("rated-only") => (-1, DEFAULT_MILLIWATTS),
        true => LIMIT_MILLIWATTS,
        false => (-1, -1),
    };
    // SAFETY: the chain, and the limit that it points to, are the client's and are there to be filled.
    unsafe {
        update_extension(properties.pNext, |extra: &mut zes_power_ext_properties_t| {
            extra.domain = power.kind.domain;
            if let Some(default) = extra.defaultLimit.as_mut() {
                default.limit = if can_control { DEFAULT_MILLIWATTS } else { -1 };
            }
        });
    }
    Ok(())
}

fn energy(power: Arc<Power>, counter: &mut zes_power_energy_counter_t) -> Status {
    let read = power.read()?;
    counter.energy = read.counter("energy", power.for_tile(power.kind.watts) * 1_000_000);
    counter.timestamp = read.micros("energy");
    Ok(())
}

/// Like Intel's driver on Linux, it locks each limit's switch and leaves `enabled` unwritten.
fn limits(power: Arc<Power>, count: &mut u32, slots: Slots<zes_power_limit_ext_desc_t>) -> Status {
    power.card.check()?;
    slots.fill_with(count, lock(&power.kind.limits).iter(), |slot, &(level, milliwatts)| {
        (slot.level, slot.limit, slot.limitUnit) = (level, milliwatts, ZES_LIMIT_UNIT_POWER);
        (slot.enabledStateLocked, slot.interval) = (1, WINDOW_MILLISECONDS);
        if script::is_set("windows-limits") {
            slot.enabled = 1;
        }
    })
}

fn set_limits(
    power: Arc<Power>,
    count: &mut u32,
    new: Items<zes_power_limit_ext_desc_t>,
) -> Status {
    power.card.check()?;
    for new in new.get(*count as usize)? {
        demand(
            new.interval == WINDOW_MILLISECONDS,
            "validation error: the limit's averaging window was not kept",
        )?;
        let zero_is_live = script::is_set("windows-limits") || new.level == ZES_POWER_LEVEL_PEAK;
        demand(new.limit != 0 || !zero_is_live, "validation error: the card was limited to 0 W")?;
        let mut limits = lock(&power.kind.limits);
        let limit = limits.iter_mut().find(|limit| limit.0 == new.level);
        let (low, high) = LIMIT_MILLIWATTS;
        limit.ok_or(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?.1 =
            if new.limit == 0 { 0 } else { new.limit.clamp(low, high) };
        // The driver writes the limit and then its window, which can fail alone.
        ensure(
            u64::try_from(new.limit) != Ok(script::constant("half-written", u64::MAX)),
            ZE_RESULT_ERROR_UNKNOWN,
        )?;
    }
    Ok(())
}

fn clock_properties(clock: Arc<Clock>, properties: &mut zes_freq_properties_t) -> Status {
    (properties.r#type, properties.canControl) = (clock.kind.0, 1);
    (properties.onSubdevice, properties.subdeviceId) = clock.place();
    (properties.min, properties.max) = (MIN_MHZ, clock.card.profile.clock_mhz.into());
    Ok(())
}

fn clock_state(clock: Arc<Clock>, state: &mut zes_freq_state_t) -> Status {
    let range = *lock(&clock.kind.1);
    let is_render = clock.kind.0 == ZES_FREQ_DOMAIN_GPU;
    state.actual = range.max.min(if is_render { 1200.0 } else { 600.0 }).max(range.min);
    (state.request, state.currentVoltage, state.tdp, state.efficient) =
        (range.max, -1.0, -1.0, -1.0);
    state.throttleReasons = if is_render { ZES_FREQ_THROTTLE_REASON_FLAG_AVE_PWR_CAP } else { 0 };
    clock.card.check()
}

fn range(clock: Arc<Clock>, range: &mut zes_freq_range_t) -> Status {
    *range = *lock(&clock.kind.1);
    clock.card.check()
}

/// The driver writes one end and then the other, and the kernel refuses a clock out of range.
fn set_range(clock: Arc<Clock>, range: &zes_freq_range_t) -> Status {
    demand(range.min <= range.max, "the minimum is above the maximum")?;
    let hardware = MIN_MHZ..=clock.card.profile.clock_mhz.into();
    let zes_freq_range_t { min, max } = &mut *lock(&clock.kind.1);
    for (end, mhz) in [(min, range.min.round()), (max, range.max.round())] {
        ensure(hardware.contains(&mhz), ZE_RESULT_ERROR_UNKNOWN)?;
        *end = mhz;
    }
    clock.card.check()
}

fn factor_properties(factor: Arc<Factor>, properties: &mut zes_perf_properties_t) -> Status {
    properties.engines = factor.kind.0;
    (properties.onSubdevice, properties.subdeviceId) = factor.place();
    Ok(())
}

fn factor(factor: Arc<Factor>, value: &mut f64) -> Status {
    *value = *lock(&factor.kind.1);
    factor.card.check()
}

/// The hardware has only a few steps.
fn set_factor(factor: Arc<Factor>, value: f64) -> Status {
    demand((0.0..=100.0).contains(&value), "a factor is 0 to 100")?;
    *lock(&factor.kind.1) = (value / 25.0).round() * 25.0;
    factor.card.check()
}

fn thermometer_properties(
    sensor: Arc<Thermometer>,
    properties: &mut zes_temp_properties_t,
) -> Status {
    properties.r#type = sensor.kind.0;
    (properties.onSubdevice, properties.subdeviceId) = sensor.place();
    Ok(())
}

fn temperature(sensor: Arc<Thermometer>, celsius: &mut f64) -> Status {
    let usual = sensor.kind.1 - 5 * u64::from(sensor.tile.unwrap_or(0));
    *celsius = sensor.read()?.gauge("temperature", usual) as f64;
    Ok(())
}

fn fan_speed(fan: Arc<Fan>, units: zes_fan_speed_units_t, speed: &mut i32) -> Status {
    ensure(units == ZES_FAN_SPEED_UNITS_RPM, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?;
    *speed = fan.kind;
    fan.card.check()
}

table! {
    zesGetPowerProcAddrTable: zes_power_dditable_t {
        pfnGetProperties: zesPowerGetProperties = power_properties,
        pfnGetEnergyCounter: zesPowerGetEnergyCounter = energy,
        pfnGetLimitsExt: zesPowerGetLimitsExt since 4 = limits,
        pfnSetLimitsExt: zesPowerSetLimitsExt since 4 = set_limits,
    }
}

table! {
    zesGetFrequencyProcAddrTable: zes_frequency_dditable_t {
        pfnGetProperties: zesFrequencyGetProperties = clock_properties,
        pfnGetRange: zesFrequencyGetRange = range,
        pfnSetRange: zesFrequencySetRange = set_range,
        pfnGetState: zesFrequencyGetState = clock_state,
    }
}

table! {
    zesGetPerformanceFactorProcAddrTable: zes_performance_factor_dditable_t {
        pfnGetProperties: zesPerformanceFactorGetProperties = factor_properties,
        pfnGetConfig: zesPerformanceFactorGetConfig = factor,
        pfnSetConfig: zesPerformanceFactorSetConfig = set_factor,
    }
}

table! {
    zesGetTemperatureProcAddrTable: zes_temperature_dditable_t {
        pfnGetProperties: zesTemperatureGetProperties = thermometer_properties,
        pfnGetState: zesTemperatureGetState = temperature,
    }
}

table! {
    zesGetFanProcAddrTable: zes_fan_dditable_t {
        pfnGetState: zesFanGetState = fan_speed,
    }
}
