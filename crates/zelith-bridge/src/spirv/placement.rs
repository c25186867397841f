//! Where OpenCL C puts the members of a structure.

/// A structure with the members that have been added so far. All is in bytes.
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
