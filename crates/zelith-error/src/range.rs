//! Reading a range of a file, whose length may be more than memory or the file holds.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

/// The `len` bytes from `offset` on, or `None` if the file ends before they do. It moves the file's
/// cursor. A lack of memory is an error, not an abort.
pub fn read_range(mut file: &File, offset: u64, len: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len)?;
    file.seek(SeekFrom::Start(offset))?;
    file.take(len as u64).read_to_end(&mut bytes)?;
    Ok((bytes.len() == len).then_some(bytes))
}
