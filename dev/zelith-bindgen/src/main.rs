//! Generates `zelith-sys/src/generated` from the Level Zero headers.
//!
//! The headers are themselves generated, in a small and regular subset of C, so they are read
//! directly. Anything outside that subset is an error, and the ABI test of `zelith-sys` checks
//! the result against a C compiler.

#![forbid(unsafe_code)]

mod emit;
mod parse;

use std::{env, fs, path::Path};

use anyhow::{Context, Result};

const APIS: [&str; 3] = ["ze", "zes", "zet"];

fn main() -> Result<()> {
    let headers =
        env::args_os().nth(1).context("usage: zelith-bindgen DIR, where DIR holds ze_api.h")?;
    let read = |name: String| {
        let path = Path::new(&headers).join(name);
        fs::read_to_string(&path)
            .map_err(anyhow::Error::from)
            .and_then(|text| parse::header(&text))
            .with_context(|| format!("cannot read {}", path.display()))
    };

    let mut apis = Vec::new();
    for prefix in APIS {
        let mut regions = read(format!("{prefix}_api.h"))?;
        let tables = read(format!("{prefix}_ddi.h"))?;
        regions.push(parse::Region {
            name: "ddi".into(),
            items: tables.into_iter().flat_map(|region| region.items).collect(),
        });
        apis.push((prefix, regions));
    }
    let files = emit::files(&apis)?;

    let output =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/zelith-sys/src/generated");
    if output.exists() {
        fs::remove_dir_all(&output)?;
    }
    for prefix in APIS {
        fs::create_dir_all(output.join(prefix))?;
    }
    for (path, text) in &files {
        fs::write(output.join(path), text)?;
    }
    println!("wrote {} files to {}", files.len(), output.display());
    Ok(())
}
