//! Finds the GPUs, or says why there are none.

use std::path::Path;

use crate::{Device, Error, Result, device::list_gpus, diagnose};

/// Whether a GPU can be used. [`devices`] says why not.
pub fn is_available() -> bool {
    devices().is_ok()
}

/// Every GPU of every driver, discrete ones first. The list is never empty.
///
/// Listing creates no context and leaves the environment alone. A driver or a device that fails
/// to answer is skipped with a warning, unless that leaves none.
///
/// ```no_run
/// for device in zelith_runtime::devices()? {
///     println!("{}: {} EUs", device.info().name, device.info().eu_count);
/// }
/// # Ok::<(), zelith_runtime::Error>(())
/// ```
pub fn devices() -> Result<Vec<Device>> {
    let devices = list_gpus();
    match &devices {
        Ok(found) if !found.is_empty() => devices,
        Err(Error::UnsupportedPlatform) => devices,
        Err(error) if error.call().is_some() => devices,
        _ => Err(Error::NoGpu(diagnose(Path::new("/")))),
    }
}

impl Device {
    /// The GPU to use when the user has named none: the first of [`devices`].
    pub fn preferred() -> Result<Self> {
        Ok(devices()?.swap_remove(0))
    }
}
