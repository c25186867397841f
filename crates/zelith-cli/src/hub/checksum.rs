//! The hash by which a hub names a file's contents.

use std::fmt::LowerHex;
use std::fs::File;
use std::io::{self, BufReader, Seek, Write};

use sha1::Sha1;
use sha2::digest::Output;
use sha2::{Digest, Sha256};

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

/// In lower-case hexadecimal: the SHA-256 of a large file, or the SHA-1 of one that Git holds.
#[derive(Clone)]
pub struct Checksum(String);

impl Checksum {
    /// `None` for an ETag of any other kind, as a plain web server makes them.
    pub fn from_etag(etag: &str) -> Option<Self> {
        let digits = etag.trim_start_matches("W/").trim_matches('"').to_ascii_lowercase();
        let is_hash = [SHA1_DIGITS, SHA256_DIGITS].contains(&digits.len())
            && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hash.then_some(Self(digits))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, file: &File) -> io::Result<bool> {
        if self.0.len() == SHA256_DIGITS {
            return Ok(self.is(digest::<Sha256>("", file)?));
        }
        // Git hashes a header too, and some mirrors hash the contents alone.
        let header = format!("blob {}\0", file.metadata()?.len());
        Ok(self.is(digest::<Sha1>(&header, file)?) || self.is(digest::<Sha1>("", file)?))
    }

    fn is(&self, hash: impl LowerHex) -> bool {
        format!("{hash:x}") == self.0
    }
}

/// A name for a file that has no checksum.
pub fn name_for(commit: &str, file: &str) -> String {
    format!("{:x}", Sha256::digest(format!("{commit}/{file}")))
}

fn digest<D: Digest + Write>(header: &str, mut file: &File) -> io::Result<Output<D>> {
    file.rewind()?;
    let mut hash = D::new_with_prefix(header);
    io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut hash)?;
    Ok(hash.finalize())
}
