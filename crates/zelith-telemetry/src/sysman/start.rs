//! Starts Sysman, in the way that the loader allows.

use zelith_sys::*;

use super::calls::{check, list};
use crate::Missing;
use crate::reading::Outcome;

const VARIABLE: &str = "ZES_ENABLE_SYSMAN";

/// Whether the installed loader is too old for `zesInit`.
///
/// Sysman then works only if `ZES_ENABLE_SYSMAN=1` was set before Level Zero started. A program
/// may set it at the top of `main`; this library never does. Asking loads the loader, but no driver.
pub fn needs_sysman_variable() -> bool {
    Api::get().is_ok_and(|api| api.zesInit.is_none())
}

/// Whether this is the Windows Subsystem for Linux, where starting Sysman can crash the process.
pub fn is_wsl() -> bool {
    // A container there has the device but not the variable.
    let has_variable = std::env::var_os("WSL_DISTRO_NAME").is_some();
    cfg!(unix)
        && (has_variable || std::path::Path::new("/").join(zelith_hardware::WSL_DEVICE).exists())
}

/// Also gives the handle of every device, which opens them all.
pub(super) fn start() -> Outcome<(&'static Api, Vec<zes_device_handle_t>)> {
    let api = Api::get().map_err(|error| {
        Missing::unsupported(error.to_string())
            .with_fix("install Intel's GPU compute driver (libze1 and libze-intel-gpu1 on Debian)")
    })?;
    let handles = if api.zesInit.is_some() { own_handles(api) } else { core_handles(api) }?;
    Ok((api, handles))
}

fn own_handles(api: &Api) -> Outcome<Vec<zes_device_handle_t>> {
    // SAFETY: it takes only flags.
    check("zesInit", unsafe { api.zesInit(0) })?;
    let drivers = list!(api, zesDriverGet())?;
    Ok(drivers.into_iter().flat_map(|driver| list!(api, zesDeviceGet(driver))).flatten().collect())
}

/// Before `zesInit`, a core handle doubled as a Sysman handle. With any loader that has `zesInit`
/// that use can crash, so it is never a fallback.
fn core_handles(api: &Api) -> Outcome<Vec<zes_device_handle_t>> {
    if std::env::var_os(VARIABLE).is_none_or(|value| value != "1") {
        return Err(Missing::unsupported("the Level Zero loader is too old to have zesInit")
            .with_fix(format!("upgrade it, or start this program with {VARIABLE}=1")));
    }
    // SAFETY: it takes only flags.
    check("zeInit", unsafe { api.zeInit(0) })?;
    let drivers = list!(api, zeDriverGet())?;
    Ok(drivers.into_iter().flat_map(|driver| list!(api, zeDeviceGet(driver))).flatten().collect())
}
