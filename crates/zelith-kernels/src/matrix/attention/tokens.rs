//! Reads keys or values a tile at a time, with one look at the table of pages for each tile.

use crate::matrix::source::{Corner, Cursor, Indexed, PageTable, Reader, Source, chained};
use crate::recorder::{Index, Recorder};

/// The tokens of every loop's tile divide this.
pub(crate) const LARGEST_TILE: usize = 64;

/// The pages of `source`, if no tile that starts at a multiple of its size lies in two of them.
pub(super) fn tiled_pages(source: &Source) -> Option<&Indexed> {
    match source {
        Source::Paged(pages) if pages.page_len().is_multiple_of(LARGEST_TILE) => Some(pages),
        _ => None,
    }
}

/// One head's keys or values in one sequence.
pub(super) struct Tokens<'k> {
    reader: Reader<'k>,
    table: Option<PageTable<'k>>,
    last: Option<Index<'k>>,
}

/// Some neighbouring tokens.
pub(super) struct Tile<'k, 'a> {
    tokens: &'a Tokens<'k>,
    /// Their page, and the token with which it starts.
    page: Option<(Index<'k>, Index<'k>)>,
}

impl<'k> Tokens<'k> {
    pub fn new(k: &'k Recorder, source: &Source, [sequence, head]: [Index<'k>; 2]) -> Self {
        let (reader, table) = match tiled_pages(source) {
            Some(pages) => {
                (pages.pool.reader(k, &[k.fixed(0), head]), Some(pages.table(k, sequence)))
            }
            None => (source.reader(k, &[sequence, head]), None),
        };
        Self { reader, table, last: None }
    }

    /// Reads the last of `count` tokens in place of any later one. Those may hold NaN, which a
    /// weight of zero would not hide.
    pub fn up_to(self, count: Index<'k>) -> Self {
        Self { last: Some((count - 1).max(0)), ..self }
    }

    /// The tile from `first` on. With [`tiled_pages`], that is a multiple of its size.
    pub fn tile(&self, first: Index<'k>) -> Tile<'k, '_> {
        let page = self.table.as_ref().map(|table| {
            let first = self.last.map_or(first, |last| first.min(last)).max(0);
            let (page, row) = table.locate(first);
            (page, first - row)
        });
        Tile { tokens: self, page }
    }
}

impl<'k> Tile<'k, '_> {
    /// Prepares to read a patch of the tile from a token and an element on.
    pub fn patch(&self, [token, element]: [Index<'k>; 2], size: [usize; 2]) -> Cursor<'k> {
        let Tokens { reader, last, .. } = self.tokens;
        if self.page.is_none() && last.is_none() {
            return reader(Corner::new(token, element), size);
        }
        let mut lines = Vec::new();
        for line in 0..size[0] {
            let token = last.map_or(token + line, |last| (token + line).min(last));
            let corner = match self.page {
                Some((page, start)) => Corner::in_page(page, token - start, element),
                None => Corner::new(token, element),
            };
            lines.push(reader(corner, [1, size[1]]));
        }
        chained(lines)
    }
}
