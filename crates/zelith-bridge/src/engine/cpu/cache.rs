//! Keeps built programs in the folder `ZELITH_BRIDGE_CACHE`, by content. Any trouble with the folder
//! costs a build and nothing more.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::opencl::{Program, library_path};
use crate::engine::{Program as _, Result};
use crate::sealed;

pub fn build(words: &[u32]) -> Result<Program> {
    let Some(folder) = std::env::var_os("ZELITH_BRIDGE_CACHE").filter(|folder| !folder.is_empty())
    else {
        return Program::from_spirv(words);
    };
    // A binary holds machine code, made by one runtime for one kind of processor.
    let key = [
        library_path().as_encoded_bytes(),
        super::processor("model name").as_bytes(),
        bytemuck::cast_slice(words),
    ]
    .concat();
    let path = Path::new(&folder).join(format!("{:016x}.bin", sealed::checksum(&key)));
    if let Ok(stored) = fs::read(&path)
        && let Some([stored_key, binary]) = sealed::open(&stored)
        && stored_key == key
        && let Ok(program) = Program::from_binary(binary)
    {
        return Ok(program);
    }
    let program = Program::from_spirv(words)?;
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let draft =
        path.with_extension(format!("{}-{}", std::process::id(), WRITES.fetch_add(1, Relaxed)));
    let entry = sealed::seal(&[&key, &program.binary()?]);
    if fs::create_dir_all(&folder)
        .and_then(|()| fs::write(&draft, entry))
        .and_then(|()| fs::rename(&draft, &path))
        .is_err()
    {
        drop(fs::remove_file(&draft));
    }
    Ok(program)
}
