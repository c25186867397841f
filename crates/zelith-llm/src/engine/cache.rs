//! Which pages of the KV cache hold what: the host's side of it, which touches no device.
//!
//! A full page never changes. It is known by its tokens and by the page before it, so sequences
//! that start alike share pages. One that nobody uses keeps its contents until it is needed.
//!
//! A recurrent model can go on from a page only with its state at that point. So it keeps a
//! snapshot near the end of each prompt, where the next turn of a conversation will branch off.

use std::collections::HashMap;

use lru::LruCache;

use crate::graph::{PAGE, Sequence};

/// A template's opening of the answer, which a later turn may spell differently, is shorter.
const OPENING: usize = 8;

/// Tells a page's contents from all that any page has held or will hold. 0 is the empty text.
type Serial = u64;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Contents {
    before: Serial,
    tokens: Vec<u32>,
}

#[derive(Clone, Default)]
struct Page {
    users: usize,
    /// Once it is full.
    known_as: Option<(Contents, Serial)>,
}

#[derive(Clone, Default)]
struct Text {
    tokens: Vec<u32>,
    /// How many of them the model has read.
    read: usize,
    pages: Vec<usize>,
    /// The slot with the recurrent state after those tokens: the text's own, or a snapshot's.
    state: Option<usize>,
}

pub(super) struct Cache {
    /// One for each session. Its number is also its slot of recurrent state.
    texts: Vec<Text>,
    pages: Vec<Page>,
    /// The pages with no users. The least recently used is taken first.
    unused: LruCache<usize, ()>,
    known: HashMap<Contents, usize>,
    last_serial: Serial,
    /// For a recurrent model: each slot for snapshots, and the page after which it was taken.
    snapshots: Option<LruCache<usize, Option<Serial>>>,
}

/// Some unread tokens of a text, for which there is room.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub text: usize,
    pub count: usize,
    state_after: usize,
}

impl Cache {
    pub fn new(texts: usize, pages: usize, is_recurrent: bool) -> Self {
        let (mut unused, mut snapshots) = (LruCache::unbounded(), LruCache::unbounded());
        (0..pages).for_each(|page| _ = unused.put(page, ()));
        (texts..2 * texts).for_each(|slot| _ = snapshots.put(slot, None));
        Self {
            texts: vec![Text::default(); texts],
            pages: vec![Page::default(); pages],
            unused,
            known: HashMap::new(),
            last_serial: 0,
            snapshots: is_recurrent.then_some(snapshots),
        }
    }

    pub fn tokens(&self, text: usize) -> &[u32] {
        &self.texts[text].tokens
    }

    pub fn unread(&self, text: usize) -> usize {
        self.texts[text].tokens.len() - self.texts[text].read
    }

    pub fn holds_pages(&self, text: usize) -> bool {
        !self.texts[text].pages.is_empty()
    }

    pub fn pages_in_use(&self) -> usize {
        self.pages.len() - self.unused.len()
    }

    pub fn append(&mut self, text: usize, tokens: &[u32]) {
        self.texts[text].tokens.extend(tokens);
    }

    pub fn truncate(&mut self, text: usize, len: usize) {
        self.texts[text].tokens.truncate(len);
        if len >= self.texts[text].read {
            return;
        }
        let last = self.texts[text].pages[len / PAGE];
        if self.snapshots.is_some() {
            self.rewind(text, 0);
        } else if len.is_multiple_of(PAGE) || self.pages[last].users > 1 {
            self.rewind(text, len / PAGE * PAGE);
        } else {
            // The rest of that page will be written again.
            self.forget(last);
            self.rewind(text, len);
        }
    }

    /// Gives up a text's pages. Its tokens stay, to be found or read again.
    pub fn evict(&mut self, text: usize) {
        self.rewind(text, 0);
    }

    /// Takes over the pages that hold a text's next tokens already, except for its very last.
    pub fn skip_known(&mut self, text: usize) {
        let Text { tokens, read, .. } = &self.texts[text];
        let first = read / PAGE;
        let (mut before, mut found) = (self.serial_before(text, first), Vec::new());
        let (mut usable, mut state) = (0, None);
        for tokens in tokens[..tokens.len().saturating_sub(1)].chunks_exact(PAGE).skip(first) {
            let Some(&page) = self.known.get(&Contents { before, tokens: tokens.to_vec() }) else {
                break;
            };
            before = self.serial(page);
            found.push(page);
            let snapshot = self.snapshots.iter().flatten().find(|(_, of)| **of == Some(before));
            if self.snapshots.is_none() || snapshot.is_some() {
                (usable, state) = (found.len(), snapshot.map(|(&slot, _)| slot));
            }
        }
        if usable == 0 {
            return;
        }
        self.rewind(text, first * PAGE);
        for &page in &found[..usable] {
            self.take(page);
            self.texts[text].pages.push(page);
        }
        (self.texts[text].read, self.texts[text].state) = ((first + usable) * PAGE, state);
        if let (Some(snapshots), Some(slot)) = (&mut self.snapshots, state) {
            snapshots.promote(&slot);
        }
    }

    /// Makes room for up to `most` unread tokens of a text. `None` if all pages are in use.
    pub fn reserve(&mut self, text: usize, most: usize) -> Option<Reading> {
        let Text { ref tokens, read, .. } = self.texts[text];
        let (mut end, branch) = (read + most, tokens.len().saturating_sub(OPENING) / PAGE * PAGE);
        // A single token joins a batch, in which two texts could choose the same slot.
        let takes_snapshot = self.snapshots.is_some() && read + 1 < branch && branch <= end;
        if takes_snapshot {
            end = branch;
        }
        while self.texts[text].pages.len() * PAGE < end {
            let (page, ()) = self.unused.pop_lru()?;
            self.forget(page);
            self.take(page);
            self.texts[text].pages.push(page);
        }
        let snapshot = takes_snapshot.then(|| self.spare_snapshot(text)).flatten();
        Some(Reading { text, count: end - read, state_after: snapshot.unwrap_or(text) })
    }

    pub fn sequence(&self, reading: Reading) -> Sequence<'_> {
        let Text { tokens, read, pages, state } = &self.texts[reading.text];
        Sequence {
            start: *read,
            tokens: &tokens[*read..][..reading.count],
            pages,
            state_before: *state,
            state_after: Some(reading.state_after),
        }
    }

    /// A text's latest token as a step that writes nothing, for measurements.
    pub fn rehearsal(&self, text: usize) -> Sequence<'_> {
        let Text { read, pages, state, .. } = &self.texts[text];
        Sequence { start: *read, pages, state_before: *state, ..Sequence::default() }
    }

    /// Notes that the model has done a reading, and makes the pages that it filled known.
    pub fn commit(&mut self, Reading { text, count, state_after }: Reading) {
        let (start, end) = (self.texts[text].read, self.texts[text].read + count);
        (self.texts[text].read, self.texts[text].state) = (end, Some(state_after));
        for index in start / PAGE..end / PAGE {
            let tokens = self.texts[text].tokens[index * PAGE..][..PAGE].to_vec();
            let contents = Contents { before: self.serial_before(text, index), tokens };
            let own = self.texts[text].pages[index];
            if let Some(&same) = self.known.get(&contents) {
                self.take(same);
                self.release(own);
                self.texts[text].pages[index] = same;
            } else {
                self.last_serial += 1;
                self.known.insert(contents.clone(), own);
                self.pages[own].known_as = Some((contents, self.last_serial));
            }
        }
        if state_after != text {
            let serial = self.serial_before(text, end / PAGE);
            self.snapshots.iter_mut().for_each(|it| _ = it.put(state_after, Some(serial)));
        }
    }

    /// The oldest slot for snapshots that no other text goes on from, emptied.
    fn spare_snapshot(&mut self, text: usize) -> Option<usize> {
        let others = || self.texts.iter().enumerate().filter(|(other, _)| *other != text);
        let snapshots = self.snapshots.as_mut()?;
        let mut slots = snapshots.iter().rev().map(|(&slot, _)| slot);
        let slot = slots.find(|&slot| others().all(|(_, other)| other.state != Some(slot)))?;
        snapshots.put(slot, None);
        Some(slot)
    }

    /// Keeps only what holds the first `read` tokens of a text.
    fn rewind(&mut self, text: usize, read: usize) {
        let dropped = self.texts[text].pages.split_off(read.div_ceil(PAGE));
        // Later pages are of no use without earlier ones, so they are to be taken first.
        dropped.into_iter().rev().for_each(|page| self.release(page));
        (self.texts[text].read, self.texts[text].state) = (read, None);
    }

    fn serial(&self, page: usize) -> Serial {
        self.pages[page].known_as.as_ref().map_or(0, |(_, serial)| *serial)
    }

    fn serial_before(&self, text: usize, index: usize) -> Serial {
        index.checked_sub(1).map_or(0, |before| self.serial(self.texts[text].pages[before]))
    }

    fn take(&mut self, page: usize) {
        self.pages[page].users += 1;
        self.unused.pop(&page);
    }

    fn release(&mut self, page: usize) {
        self.pages[page].users -= 1;
        if self.pages[page].users == 0 {
            self.unused.put(page, ());
            if self.pages[page].known_as.is_none() {
                self.unused.demote(&page);
            }
        }
    }

    fn forget(&mut self, page: usize) {
        if let Some((contents, _)) = self.pages[page].known_as.take() {
            self.known.remove(&contents);
        }
    }
}
