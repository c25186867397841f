//! Brings a model's files into memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use zelith_cpu::{Bytes, HostBuffer};

/// The most bytes in a protobuf message that other programs accept.
const LARGEST_MESSAGE: u64 = i32::MAX as u64;

/// Writers put the IR version, field 1, first.
pub const FIRST_BYTE: u8 = 0x08;

/// How files are brought into memory.
#[derive(Clone, Copy)]
pub struct Access {
    maps: bool,
}

impl Access {
    pub const READ: Self = Self { maps: false };

    /// # Safety
    /// No file that is opened this way may change while any of its bytes are held.
    pub unsafe fn mapping() -> Self {
        Self { maps: true }
    }

    /// A file as a mapping, unless files are read or it is something like a pipe.
    pub fn mapped(self, file: &File) -> io::Result<Option<Bytes>> {
        if !self.maps || !file.metadata()?.is_file() {
            return Ok(None);
        }
        // SAFETY: the mapping is only read, and whoever called `mapping` keeps the file as it is.
        Ok(Some(Bytes::from_owner(unsafe { Mmap::map(file) }?)))
    }

    /// The contents of a model's own file.
    pub fn model(self, path: &Path) -> io::Result<Bytes> {
        let mut file = File::open(path)?;
        if let Some(bytes) = self.mapped(&file)? {
            return Ok(bytes);
        }
        let (metadata, mut contents) = (file.metadata()?, Vec::new());
        if !metadata.is_file() {
            file.take(LARGEST_MESSAGE).read_to_end(&mut contents)?;
            return Ok(contents.into());
        }
        // A huge file of another kind is refused for its first byte alone.
        if metadata.len() > LARGEST_MESSAGE {
            let start = read_range(&file, 0..1)?;
            if start[0] != FIRST_BYTE {
                return Ok(start);
            }
            file.rewind()?;
        }
        file.read_to_end(&mut contents)?;
        Ok(contents.into())
    }
}

/// A copy of part of a file.
pub fn read_range(mut file: &File, range: Range<usize>) -> io::Result<Bytes> {
    let buffer = HostBuffer::zeroed(range.len());
    let mut buffer = buffer.map_err(|error| io::Error::new(io::ErrorKind::OutOfMemory, error))?;
    file.seek(SeekFrom::Start(range.start as u64))?;
    file.read_exact(&mut buffer)?;
    Ok(buffer.into())
}
