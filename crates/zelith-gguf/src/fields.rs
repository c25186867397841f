//! The numbers and strings of a header, each checked against what the file can still hold.

use std::io::Read;

use crate::{Error, ErrorKind, Result};

/// The largest vocabularies make headers of about 16 MiB.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_NAME_BYTES: u64 = 1024;

pub(crate) struct Fields<R> {
    reader: R,
    position: u64,
    file_len: u64,
}

impl<R: Read> Fields<R> {
    pub(crate) fn new(reader: R, file_len: u64) -> Self {
        Self { reader, position: 0, file_len }
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Refuses a claim that `count` items of `size` bytes come next, unless they could.
    pub(crate) fn check_room(&self, count: u64, size: u64) -> Result<()> {
        let (needed, left) = (u128::from(count) * u128::from(size), self.file_len - self.position);
        if needed > u128::from(left) {
            return Err(Error::damaged(format!(
                "the file is cut short or damaged: it has {left} bytes left where {needed} are needed"
            )));
        }
        if needed > u128::from(MAX_HEADER_BYTES - self.position) {
            let limit = MAX_HEADER_BYTES >> 20;
            let reason = format!("the header is longer than the limit of {limit} MiB");
            return Err(Error::new(ErrorKind::LimitExceeded, reason));
        }
        Ok(())
    }

    pub(crate) fn bytes(&mut self, count: u64, size: u64) -> Result<Vec<u8>> {
        self.check_room(count, size)?;
        let len = count * size;
        // The length of a file on a server is itself only a claim, so the vector grows as it fills.
        let mut bytes = Vec::with_capacity(len.min(1 << 16) as usize);
        if (&mut self.reader).take(len).read_to_end(&mut bytes)? as u64 != len {
            return Err(Error::damaged("the file is cut short"));
        }
        self.position += len;
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.check_room(1, N as u64)?;
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes)?;
        self.position += N as u64;
        Ok(bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.array()?))
    }

    pub(crate) fn u64(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.array()?))
    }

    /// A string. Some converters cut a description or a token within a character, which llama.cpp
    /// accepts, so what is not UTF-8 is replaced.
    pub(crate) fn string(&mut self) -> Result<String> {
        let len = self.u64()?;
        Ok(String::from_utf8(self.bytes(len, 1)?)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// A key, or the name of a tensor.
    pub(crate) fn name(&mut self) -> Result<String> {
        let len = self.u64()?;
        if !(1..=MAX_NAME_BYTES).contains(&len) {
            return Err(Error::damaged(format!(
                "its name has {len} bytes, but must have 1 to {MAX_NAME_BYTES}"
            )));
        }
        String::from_utf8(self.bytes(len, 1)?).map_err(|_| Error::damaged("its name is not UTF-8"))
    }
}
