//! Writable host memory, in which results are made.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;

use crate::memory::{LINE, first_word_of_a_line};
use crate::{Error, Result};

/// Zeroed, writable host memory that starts on a cache line.
#[derive(Debug, Default)]
pub struct HostBuffer {
    words: Vec<u64>,
    first_word: usize,
    len: usize,
}

impl HostBuffer {
    /// Allocates `len` bytes.
    pub fn zeroed(len: usize) -> Result<Self> {
        const WORD: usize = size_of::<u64>();
        let words = bytemuck::allocation::try_zeroed_vec(len.div_ceil(WORD) + LINE / WORD - 1);
        let mut words: Vec<u64> = words.map_err(|()| Error::OutOfMemory { bytes: len })?;
        prefer_huge_pages(bytemuck::cast_slice_mut(&mut words));
        Ok(Self { first_word: first_word_of_a_line(&words), words, len })
    }
}

impl Deref for HostBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words[self.first_word..])[..self.len]
    }
}

impl DerefMut for HostBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words[self.first_word..])[..self.len]
    }
}

impl AsRef<[u8]> for HostBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<HostBuffer> for Bytes {
    fn from(buffer: HostBuffer) -> Self {
        Self::from_owner(buffer)
    }
}

/// Asks Linux for huge pages under a large buffer, as NumPy does. Weights are read once for each
/// token, so with small pages the processor must look up every one of them again.
fn prefer_huge_pages(_bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        if _bytes.len() < 2 * HUGE_PAGE {
            return;
        }
        let skipped = _bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let pages = _bytes[skipped..].as_chunks_mut::<HUGE_PAGE>().0.as_flattened_mut();
        let advice = rustix::mm::Advice::LinuxHugepage;
        // SAFETY: this advice changes no contents. A kernel without huge pages refuses it.
        let _ = unsafe { rustix::mm::madvise(pages.as_mut_ptr().cast(), pages.len(), advice) };
    }
}
