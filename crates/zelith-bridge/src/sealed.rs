//! Byte strings packed together with a format version and a checksum, for native binaries and the
//! build cache.

use std::hash::{DefaultHasher, Hasher};

const MAGIC: &[u8; 8] = b"ZBRIDGE1";

/// Detects damage, not tampering. It may differ between builds of the bridge, which costs a rebuild.
pub fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

pub fn seal(parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    for part in parts {
        bytes.extend((part.len() as u64).to_le_bytes());
        bytes.extend_from_slice(part);
    }
    bytes.extend(checksum(&bytes).to_le_bytes());
    bytes
}

/// The parts given to [`seal`], unless the bytes are damaged or hold another number of them.
pub fn open<const N: usize>(bytes: &[u8]) -> Option<[&[u8]; N]> {
    let (body, sum) = bytes.split_last_chunk()?;
    let mut rest =
        body.strip_prefix(MAGIC).filter(|_| checksum(body) == u64::from_le_bytes(*sum))?;
    let mut parts = [&[][..]; N];
    for part in &mut parts {
        let (length, tail) = rest.split_first_chunk()?;
        (*part, rest) = tail.split_at_checked(u64::from_le_bytes(*length) as usize)?;
    }
    rest.is_empty().then_some(parts)
}
