//! The file in which rank 0 leaves oneCCL's identifier for the others.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use crate::{
    Error, Result,
    abi::{ONECCL_UNIQUE_ID_BYTES, onecclUniqueId},
};

/// The last byte is the version of the format. The number of ranks and the identifier follow.
const MAGIC: &[u8; 8] = b"zeliCCL\x01";
const FILE_BYTES: usize = MAGIC.len() + size_of::<u64>() + ONECCL_UNIQUE_ID_BYTES;
const POLL: Duration = Duration::from_millis(20);

/// The file, which is removed on drop so that the next run does not read it.
pub(crate) struct Notice(PathBuf);

/// Replaces what an earlier run has left at `path`, but no other file.
pub(crate) fn publish(path: &Path, ranks: usize, id: &onecclUniqueId) -> Result<Notice> {
    let write = || {
        read(path)?;
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name("."))?;
        file.write_all(&[MAGIC, &(ranks as u64).to_le_bytes()[..], &id.0].concat())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(Notice(path.to_owned()))
    };
    write().map_err(|cause| Error::Rendezvous { path: path.to_owned(), cause })
}

pub(crate) fn wait_for(path: &Path, ranks: usize, timeout: Duration) -> Result<onecclUniqueId> {
    let start = Instant::now();
    let cause = loop {
        match read(path) {
            Ok(Some((theirs, id))) if theirs == ranks as u64 => return Ok(id),
            Err(cause) => break cause,
            // A file for another number of ranks may be an earlier run's, and about to be replaced.
            Ok(_) if start.elapsed() < timeout => thread::sleep(POLL),
            Ok(Some((theirs, _))) => {
                break io::Error::other(format!("it is for {theirs} ranks, not {ranks}"));
            }
            Ok(None) => {
                let advice = format!(
                    "rank 0 has not written it within {timeout:?}; check that it runs, and that \
                     all ranks see this folder"
                );
                break io::Error::new(ErrorKind::TimedOut, advice);
            }
        }
    };
    Err(Error::Rendezvous { path: path.to_owned(), cause })
}

/// The number of ranks and the identifier, or `None` if the file is absent or empty.
fn read(path: &Path) -> io::Result<Option<(u64, onecclUniqueId)>> {
    let foreign = || io::Error::other("it is not a file of this version of zelith: name a new one");
    // Opening anything but a plain file could block.
    let opened = fs::metadata(path)
        .and_then(|metadata| if metadata.is_file() { File::open(path) } else { Err(foreign()) });
    let mut bytes = Vec::new();
    match opened {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?,
    };
    if bytes.is_empty() {
        return Ok(None);
    }
    let (ranks, id) =
        bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(foreign)?;
    let id = id.try_into().map_err(|_| foreign())?;
    Ok(Some((u64::from_le_bytes(*ranks), onecclUniqueId(id))))
}

impl Drop for Notice {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}
