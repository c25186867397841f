//! `zelith oneapi`, and opening Intel's libraries for other commands.

use std::io::Write;

use anyhow::{Result, bail};
use zelith::Device;
use zelith::runtime::Stream;
use zelith_oneapi::{Error, Installation, OneDnn, OneMkl};

use crate::console::{self, printable};

#[derive(clap::Args)]
pub struct Args {
    /// First build the small C++ shim through which they are called, with $CXX or c++
    #[arg(long)]
    build: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let installation = Installation::find();
        if self.build {
            installation.build_shim()?;
        }
        let shim = installation.shim().ok_or(Error::ShimNotBuilt);
        let (onednn, onemkl) = (installation.onednn(), installation.onemkl());
        let shim = (shim.is_ok() || onednn.is_ok() || onemkl.is_ok()).then_some(("the shim", shim));
        let mut out = console::stdout();
        for (name, found) in [("oneDNN", onednn), ("oneMKL", onemkl)].into_iter().chain(shim) {
            let line = match found {
                Ok(path) => format!("{name} is at {}", path.display()),
                Err(error) => error.to_string(),
            };
            writeln!(out, "{}", printable(&line))?;
        }
        Ok(())
    }
}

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
