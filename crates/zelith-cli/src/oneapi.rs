//! `zelith oneapi`: where Intel's libraries are.

use std::io::Write;

use anyhow::Result;
use zelith_oneapi::{Error, Installation};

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
