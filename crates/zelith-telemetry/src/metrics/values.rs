//! Has the driver work out the counters' values from their raw data.

use std::cell::Cell;
use std::ptr::null_mut;

use zelith_sys::*;

use crate::reading::Outcome;
use crate::sysman::calls::check;
use crate::{Cause, Missing};

const KIND: zet_metric_group_calculation_type_t = ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES;
const MAX_VALUES: u32 = 1 << 22;

#[derive(Default)]
pub(super) struct Calculated {
    /// For each tile, one value for each counter of each report.
    pub tiles: Vec<Vec<zet_typed_value_t>>,
    /// Whether the data shows that reports were lost.
    pub has_dropped: bool,
}

/// As [`check`], but lost reports are only noted, since the rest are good.
pub(super) fn check_or_note(call: &str, result: ze_result_t, dropped: &Cell<bool>) -> Outcome<()> {
    if result == ZE_RESULT_WARNING_DROPPED_DATA {
        dropped.set(true);
        return Ok(());
    }
    check(call, result)
}

pub(super) fn calculate(
    api: &Api,
    group: zet_metric_group_handle_t,
    raw: &[u8],
) -> Outcome<Calculated> {
    const CALL: &str = "zetMetricGroupCalculateMultipleMetricValuesExp";
    // SAFETY: `sizes` and `values` are null, or hold `sets` and `total` items.
    let call = |[sets, total]: &mut [u32; 2], sizes, values| unsafe {
        api.zetMetricGroupCalculateMultipleMetricValuesExp(
            group,
            KIND,
            raw.len(),
            raw.as_ptr(),
            sets,
            total,
            sizes,
            values,
        )
    };
    let (mut counts, dropped) = ([0; 2], Cell::new(false));
    let counted = call(&mut counts, null_mut(), null_mut());
    // So Intel's driver answers for the data of several tiles, of which none has a report yet.
    if counted == ZE_RESULT_ERROR_INVALID_SIZE {
        return Ok(Calculated::default());
    }
    if let Err(why) = check_or_note(CALL, counted, &dropped) {
        return match why.cause() {
            Cause::Unsupported | Cause::Failed => of_one_tile(api, group, raw),
            _ => Err(why),
        };
    }
    let (mut sizes, mut values) = (room(counts[0])?, room(counts[1])?);
    check_or_note(CALL, call(&mut counts, sizes.as_mut_ptr(), values.as_mut_ptr()), &dropped)?;
    let mut values = values.into_iter();
    let tiles = sizes.into_iter().map(|size: u32| values.by_ref().take(size as usize).collect());
    Ok(Calculated { tiles: tiles.collect(), has_dropped: dropped.get() })
}

/// All that a driver before API 1.2 can work out.
fn of_one_tile(api: &Api, group: zet_metric_group_handle_t, raw: &[u8]) -> Outcome<Calculated> {
    let (mut count, dropped) = (0, Cell::new(false));
    let call = |count: &mut u32, values| {
        // SAFETY: `values` is null, or holds `count` items.
        let result = unsafe {
            api.zetMetricGroupCalculateMetricValues(
                group,
                KIND,
                raw.len(),
                raw.as_ptr(),
                count,
                values,
            )
        };
        check_or_note("zetMetricGroupCalculateMetricValues", result, &dropped)
    };
    call(&mut count, null_mut())?;
    let mut values = room(count)?;
    call(&mut count, values.as_mut_ptr())?;
    values.truncate(count as usize);
    Ok(Calculated { tiles: vec![values], has_dropped: dropped.get() })
}

fn room<T: Clone + Default>(count: u32) -> Outcome<Vec<T>> {
    if count > MAX_VALUES {
        return Err(Missing::invalid("the driver has an impossible number of counter values"));
    }
    Ok(vec![T::default(); count as usize])
}
