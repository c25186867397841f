//! Generates `zelith-sys/src/generated` from the Level Zero headers, and
//! `zelith-ort/src/sys/generated.rs` from onnxruntime's.
//!
//! Both are written in a small and regular subset of C, so they are read directly. Anything
//! outside that subset is an error, and each crate's ABI test checks the result against a C compiler.

#![forbid(unsafe_code)]

mod c;
mod emit;
mod layout;
mod onnxruntime;
mod parse;

use std::{env, fs, path::Path};

use anyhow::{Context, Result, bail};

const APIS: [&str; 3] = ["ze", "zes", "zet"];

fn main() -> Result<()> {
    match &env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [api, headers] if api == "level-zero" => level_zero(headers.as_ref()),
        [api, headers] if api == "onnxruntime" => onnxruntime(headers.as_ref()),
        _ => bail!("usage: zelith-bindgen level-zero|onnxruntime DIR, where DIR holds the headers"),
    }
}

fn onnxruntime(headers: &Path) -> Result<()> {
    let output =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/zelith-ort/src/sys/generated.rs");
    fs::write(&output, onnxruntime::bindings(headers)?)?;
    println!("wrote {}", output.display());
    Ok(())
}

fn level_zero(headers: &Path) -> Result<()> {
    let read = |name: String| {
        let path = headers.join(name);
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
