//! The PCIe link, ECC and the reliability counters.

use std::collections::BTreeMap;

use zelith_sys::*;

use super::calls::get;
use super::card::{Card, parts};
use super::{History, reading};
use crate::reading::Outcome;
use crate::{Device, ErrorCount, Missing};

const ERROR_CATEGORIES: [(zes_ras_error_cat_t, &str); 7] = [
    (ZES_RAS_ERROR_CAT_RESET, "reset"),
    (ZES_RAS_ERROR_CAT_PROGRAMMING_ERRORS, "programming"),
    (ZES_RAS_ERROR_CAT_DRIVER_ERRORS, "driver"),
    (ZES_RAS_ERROR_CAT_COMPUTE_ERRORS, "compute"),
    (ZES_RAS_ERROR_CAT_NON_COMPUTE_ERRORS, "non-compute"),
    (ZES_RAS_ERROR_CAT_CACHE_ERRORS, "cache"),
    (ZES_RAS_ERROR_CAT_DISPLAY_ERRORS, "display"),
];

pub(super) fn read(card: &Card, history: &mut History, device: &mut Device) {
    read_pcie(card, history, device);
    device.ecc_enabled =
        reading(history.ecc_enabled.get_or_insert_with(|| ecc_enabled(card)).clone());
    device.errors = reading(errors(card));
}

fn read_pcie(card: &Card, history: &mut History, device: &mut Device) {
    let positive = |value: i32| {
        let value = u32::try_from(value).ok().filter(|&value| value > 0);
        value.ok_or_else(|| Missing::unsupported("Sysman does not know the link's speed"))
    };
    device.pcie_max_generation = reading(positive(card.link.r#gen));
    device.pcie_max_width = reading(positive(card.link.width));
    let state: Outcome<zes_pci_state_t> = get!(card.api, zesDevicePciGetState(card.handle));
    device.pcie_generation = reading(state.clone().and_then(|state| positive(state.speed.r#gen)));
    device.pcie_width = reading(state.and_then(|state| positive(state.speed.width)));

    let stats: Outcome<zes_pci_stats_t> = get!(card.api, zesDevicePciGetStats(card.handle));
    // A counter that the card lacks reads 0.
    let stats = |counted: bool| match counted {
        true => stats.clone(),
        false => Err(Missing::unsupported("the card has no such PCIe counter")),
    };
    let mut per_second = |name, count: fn(&zes_pci_stats_t) -> u64| {
        let stats = stats(card.has_traffic_counters)?;
        Ok(1e6 * history.rate((name, 0), count(&stats), stats.timestamp)?)
    };
    device.pcie_rx_bytes_per_s = reading(per_second("received", |stats| stats.rxCounter));
    device.pcie_tx_bytes_per_s = reading(per_second("sent", |stats| stats.txCounter));
    device.pcie_replays = reading(stats(card.has_replay_counter).map(|stats| stats.replayCounter));
}

fn ecc_enabled(card: &Card) -> Outcome<bool> {
    let ecc: zes_device_ecc_properties_t = get!(card.api, zesDeviceGetEccState(card.handle))?;
    match ecc.currentState {
        ZES_DEVICE_ECC_STATE_ENABLED => Ok(true),
        ZES_DEVICE_ECC_STATE_DISABLED => Ok(false),
        _ => Err(Missing::unsupported("the card has no ECC")),
    }
}

fn errors(card: &Card) -> Outcome<Vec<ErrorCount>> {
    let sets = parts!(
        card,
        zesDeviceEnumRasErrorSets,
        zesRasGetProperties: zes_ras_properties_t,
        |p| p.r#type == ZES_RAS_ERROR_TYPE_CORRECTABLE
    )?;
    if sets.is_empty() {
        return Err(Missing::unsupported("Sysman lists no error counters"));
    }
    let mut counts = BTreeMap::<_, u64>::new();
    for set in sets {
        let state: zes_ras_state_t = get!(card.api, zesRasGetState(set.handle, false.into()))?;
        for (category, name) in ERROR_CATEGORIES {
            let count = counts.entry((set.about, name)).or_default();
            *count = count.saturating_add(state.category[category.0 as usize]);
        }
    }
    let error = |((correctable, name), count): ((bool, &str), u64)| ErrorCount {
        correctable,
        category: name.to_owned(),
        count,
    };
    Ok(counts.into_iter().map(error).collect())
}
