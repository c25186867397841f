//! Writable host memory, in which results are made.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;

use crate::memory::{LINE, first_word_of_a_line, prefer_huge_pages};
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
