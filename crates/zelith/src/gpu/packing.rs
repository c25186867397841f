//! Shares allocations among small pieces.

use super::memory::{ALIGNMENT, in_words};

/// Places pieces one after another in blocks. A piece past the limit gets a block to itself.
#[derive(Clone, Debug)]
pub(crate) struct Packing {
    limit: usize,
    /// The size of each block.
    pub blocks: Vec<usize>,
    /// The block and the offset of each piece.
    pub places: Vec<(usize, usize)>,
}

impl Packing {
    pub fn new(limit: usize, pieces: impl IntoIterator<Item = usize>) -> Self {
        let mut packing = Self { limit, blocks: Vec::new(), places: Vec::new() };
        pieces.into_iter().for_each(|bytes| packing.place(in_words(bytes)));
        packing
    }

    fn place(&mut self, bytes: usize) {
        let offset = self.blocks.last().map(|used| used.next_multiple_of(ALIGNMENT));
        let offset = offset.filter(|offset| offset.saturating_add(bytes) <= self.limit);
        if offset.is_none() {
            self.blocks.push(0);
        }
        let (block, offset) = (self.blocks.len() - 1, offset.unwrap_or(0));
        self.blocks[block] = offset + bytes;
        self.places.push((block, offset));
    }
}

#[cfg(test)]
mod tests {
    use super::Packing;

    #[test]
    fn pieces_are_aligned_and_blocks_stay_under_the_limit() {
        let packing = Packing::new(1024, [3, 700, 10, 5000, 1]);
        assert_eq!(packing.places, [(0, 0), (0, 256), (1, 0), (2, 0), (3, 0)]);
        assert_eq!(packing.blocks, [956, 12, 5000, 4]);
    }
}
