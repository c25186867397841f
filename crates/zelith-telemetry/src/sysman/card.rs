//! Sysman's cards, with the parts of each.

use zelith_sys::*;

use super::calls::{check, get, list};
use super::start::start;
use crate::power::Domain;
use crate::reading::Outcome;
use crate::snapshot::uuid_text;
use crate::{Kind, Missing, PciAddress};

/// One card, as Sysman names it.
#[derive(Clone)]
pub(crate) struct Card {
    pub(crate) api: &'static Api,
    pub(crate) handle: zes_device_handle_t,
    pub(crate) pci: PciAddress,
    pub(super) link: zes_pci_speed_t,
    pub(super) has_traffic_counters: bool,
    pub(super) has_replay_counter: bool,
    pub(super) identity: Outcome<Identity>,
}

#[derive(Clone)]
pub(super) struct Identity {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) uuid: Outcome<String>,
    pub(super) driver_version: Outcome<String>,
    pub(super) tile_uuids: Vec<(u32, Outcome<String>)>,
}

/// An engine, sensor or domain of a card.
#[derive(Clone)]
pub(crate) struct Part<Handle, About> {
    pub(crate) handle: Handle,
    /// `None` if it belongs to the whole card.
    pub(crate) tile: Option<u32>,
    pub(crate) about: About,
}

/// Lists one kind of part, with what `$about` takes from each one's properties.
macro_rules! parts {
    ($card:expr, $list:ident, $properties:ident: $type:ty, $about:expr) => {
        $crate::sysman::calls::list!($card.api, $list($card.handle)).and_then(|handles| {
            let part = |handle| {
                let properties: $type =
                    $crate::sysman::calls::get!($card.api, $properties(handle))?;
                let tile = (properties.onSubdevice != 0).then_some(properties.subdeviceId);
                let about: fn($type) -> _ = $about;
                Ok($crate::sysman::card::Part { handle, tile, about: about(properties) })
            };
            handles.into_iter().map(part).collect::<$crate::reading::Outcome<Vec<_>>>()
        })
    };
}

pub(crate) use parts;

/// The lowest and the highest value that the driver states for a setting.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Bounds {
    /// The lowest, if it is stated.
    pub min: Option<f64>,
    /// The highest, if it is stated.
    pub max: Option<f64>,
}

/// Sysman writes 0 or -1 for a bound that it does not know.
fn stated(value: f64) -> Option<f64> {
    (value.is_finite() && value > 0.0).then_some(value)
}

/// What a power domain covers, and what its limit can be, in watts.
#[derive(Clone, Copy)]
pub(crate) struct PowerDomain {
    pub(crate) domain: Domain,
    pub(crate) default_limit: Option<f64>,
    pub(crate) bounds: Bounds,
}

pub(crate) type PowerPart = Part<zes_pwr_handle_t, PowerDomain>;

impl Card {
    /// Every GPU, once each. This opens them all.
    pub(crate) fn all() -> Outcome<Vec<Self>> {
        let (api, handles) = start()?;
        let mut cards: Vec<_> = handles.into_iter().filter_map(|h| Self::open(api, h)).collect();
        cards.sort_by_key(|card| card.pci);
        // Core handles may be tiles, each with its card's address.
        cards.dedup_by_key(|card| card.pci);
        Ok(cards)
    }

    /// `None` for what is not a GPU, or has no address to be matched by.
    fn open(api: &'static Api, handle: zes_device_handle_t) -> Option<Self> {
        let properties: Outcome<zes_device_properties_t> =
            get!(api, zesDeviceGetProperties(handle));
        if properties.as_ref().is_ok_and(|p| p.core.r#type != ZE_DEVICE_TYPE_GPU) {
            return None;
        }
        let pci: zes_pci_properties_t = get!(api, zesDevicePciGetProperties(handle)).ok()?;
        let zes_pci_address_t { domain, bus, device, function } = pci.address;
        Some(Self {
            api,
            handle,
            pci: PciAddress::checked(domain, bus, device, function)?,
            link: pci.maxSpeed,
            has_traffic_counters: pci.haveBandwidthCounters != 0,
            has_replay_counter: pci.haveReplayCounters != 0,
            identity: properties.map(|properties| Identity::new(api, handle, &properties)),
        })
    }

    /// The power domains of the card and its tiles, widest first, but not the memory's.
    pub(crate) fn power_parts(&self) -> Outcome<Vec<PowerPart>> {
        let mut parts = Vec::new();
        for handle in list!(self.api, zesDeviceEnumPowerDomains(self.handle))? {
            let mut default = zes_power_limit_ext_desc_t::default();
            let mut extra =
                zes_power_ext_properties_t { defaultLimit: &raw mut default, ..Default::default() };
            let mut properties =
                zes_power_properties_t { pNext: (&raw mut extra).cast(), ..Default::default() };
            // SAFETY: the handle is the driver's own, and the three structures outlive the call.
            check("zesPowerGetProperties", unsafe {
                self.api.zesPowerGetProperties(handle, &mut properties)
            })?;
            let domain = match extra.domain {
                ZES_POWER_DOMAIN_CARD => Domain::Card,
                ZES_POWER_DOMAIN_PACKAGE | ZES_POWER_DOMAIN_STACK | ZES_POWER_DOMAIN_UNKNOWN => {
                    Domain::Package
                }
                ZES_POWER_DOMAIN_GPU => Domain::Gpu,
                _ => continue,
            };
            let tile = (properties.onSubdevice != 0).then_some(properties.subdeviceId);
            let watts = |milliwatts: i32| stated(f64::from(milliwatts) / 1e3);
            let about = PowerDomain {
                domain,
                default_limit: watts(default.limit.max(properties.defaultLimit)),
                bounds: Bounds { min: watts(properties.minLimit), max: watts(properties.maxLimit) },
            };
            parts.push(Part { handle, tile, about });
        }
        parts.sort_by_key(|part| (part.tile, part.about.domain));
        parts.dedup_by_key(|part| (part.tile, part.about.domain));
        Ok(parts)
    }

    /// The limits of a power domain that are in watts, not amperes.
    pub(crate) fn power_limits(
        &self,
        domain: zes_pwr_handle_t,
    ) -> Outcome<Vec<zes_power_limit_ext_desc_t>> {
        let mut limits = list!(self.api, zesPowerGetLimitsExt(domain))?;
        limits.retain(|limit| limit.limitUnit == ZES_LIMIT_UNIT_POWER);
        Ok(limits)
    }

    /// The frequency domains, each with its name and the hardware's range of clocks.
    pub(crate) fn frequency_parts(
        &self,
    ) -> Outcome<Vec<Part<zes_freq_handle_t, (&'static str, Bounds)>>> {
        parts!(
            self,
            zesDeviceEnumFrequencyDomains,
            zesFrequencyGetProperties: zes_freq_properties_t,
            |p| {
                let name = match p.r#type {
                    ZES_FREQ_DOMAIN_GPU => "render",
                    ZES_FREQ_DOMAIN_MEMORY => "memory",
                    ZES_FREQ_DOMAIN_MEDIA => "media",
                    _ => "other",
                };
                (name, Bounds { min: stated(p.min), max: stated(p.max) })
            }
        )
    }
}

/// A limit in watts; 0 if it is switched off.
pub(crate) fn limit_watts(limit: &zes_power_limit_ext_desc_t) -> f64 {
    // On Linux the switch is locked and the driver leaves its state unset.
    let on = limit.enabled != 0 || (cfg!(unix) && limit.enabledStateLocked != 0);
    if on { f64::from(limit.limit.max(0)) / 1e3 } else { 0.0 }
}

impl Identity {
    fn new(api: &Api, handle: zes_device_handle_t, properties: &zes_device_properties_t) -> Self {
        let uuid = |id: [u8; 16]| {
            (id != [0; 16])
                .then(|| uuid_text(id))
                .ok_or_else(|| Missing::unsupported("the driver gives no UUID"))
        };
        let core = &properties.core;
        let integrated = core.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0;
        let version =
            Some(text(&properties.driverVersion)).filter(|v| !v.is_empty() && v != "unknown");
        let tiles = list!(api, zesDeviceGetSubDevicePropertiesExp(handle)).unwrap_or_default();
        Self {
            name: text(&core.name),
            kind: if integrated { Kind::Integrated } else { Kind::Discrete },
            uuid: uuid(core.uuid.id),
            driver_version: version
                .ok_or_else(|| Missing::unsupported("the driver gives no version")),
            tile_uuids: tiles.iter().map(|tile| (tile.subdeviceId, uuid(tile.uuid.id))).collect(),
        }
    }
}
