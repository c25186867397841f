//! A module's own data: its constant tables and its global variables.

use std::sync::atomic::AtomicU64;

/// Bytes that work-groups share, and may change.
#[derive(Default)]
pub struct Segment(Box<[AtomicU64]>);

#[derive(Default)]
pub struct Variables {
    pub constants: Segment,
    pub globals: Segment,
}

impl Segment {
    /// Holds `initial`, and then that many zeros.
    pub fn new(initial: &[u8], zeros: usize) -> Self {
        let mut bytes = initial.to_vec();
        bytes.resize((initial.len() + zeros).next_multiple_of(8), 0);
        Self(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word).into()).collect())
    }

    pub fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_ptr().cast_mut().cast(), size_of_val(&*self.0))
    }
}
