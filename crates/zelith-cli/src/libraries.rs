//! Opens Intel's oneDNN and oneMKL on a device, and says why one is left out.

use anyhow::{Result, bail};
use zelith::Device;
use zelith::runtime::Stream;
use zelith_oneapi::{Installation, OneDnn, OneMkl};

use crate::console::{self, printable};

/// Opens a library on `device`, or says why it cannot be used there.
pub fn open<'a, Library>(
    device: &'a Device,
    new: fn(&Installation, &'a Stream) -> zelith_oneapi::Result<Library>,
) -> Result<Library, String> {
    let stream = device.stream().ok_or("that needs a GPU")?;
    new(&Installation::find(), stream).map_err(|error| error.to_string())
}

/// `--oneapi`: makes each library that works on `device` a candidate there. One of them must.
pub fn add_to(device: &Device) -> Result<()> {
    let installation = Installation::find();
    match (OneDnn::add_to(&installation, device), OneMkl::add_to(&installation, device)) {
        (Ok(()), Ok(())) => {}
        (Err(why), Ok(())) => console::note(format_args!("oneDNN is left out: {why}")),
        (Ok(()), Err(why)) => console::note(format_args!("oneMKL is left out: {why}")),
        (Err(onednn), Err(onemkl)) => {
            let mut reasons = vec![onednn.to_string(), onemkl.to_string()];
            reasons.dedup();
            bail!("--oneapi can use neither oneDNN nor oneMKL: {}", reasons.join("; "));
        }
    }
    Ok(())
}

/// Says in one line which libraries are left out, given each one's reason if it is.
pub fn note_absent(libraries: &[(&str, Option<&String>)]) {
    let absent = libraries.iter().filter_map(|(name, reason)| Some((*name, (*reason)?.as_str())));
    let (names, mut reasons): (Vec<_>, Vec<_>) = absent.unzip();
    reasons.dedup();
    if !names.is_empty() {
        let (names, reasons) = (names.join(" or "), printable(&reasons.join("; ")));
        console::note(format_args!("no comparison with {names}: {reasons}"));
    }
}
