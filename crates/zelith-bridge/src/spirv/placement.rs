//! Places things one after another in memory, each at its alignment.

/// An OpenCL C structure with the members that have been added so far. All is in bytes.
pub struct Placement {
    is_packed: bool,
    end: u64,
    pub alignment: u64,
}

impl Placement {
    pub fn new(is_packed: bool) -> Self {
        Self { is_packed, end: 0, alignment: 1 }
    }

    /// Returns the member's offset.
    pub fn add(&mut self, size: u64, alignment: u64) -> u64 {
        let alignment = if self.is_packed { 1 } else { alignment };
        let offset = self.end.next_multiple_of(alignment);
        (self.end, self.alignment) = (offset + size, self.alignment.max(alignment));
        offset
    }

    pub fn size(&self) -> u64 {
        self.end.next_multiple_of(self.alignment)
    }
}

/// Takes `size` bytes at the end of a growing area, and gives their offset.
pub fn reserve(used: &mut usize, size: usize, alignment: usize) -> usize {
    let offset = used.next_multiple_of(alignment);
    *used = offset + size;
    offset
}
