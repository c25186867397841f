//! What the next step reads, in which sizes, and who gives way when the cache is full.
//!
//! On a GPU, a batch that decodes is padded to a power of two.

use super::cache::{Cache, Reading};
use crate::graph::Batch;

/// The most tokens of a prompt in one run.
pub(super) const LARGEST_CHUNK: usize = 1024;
/// On a GPU a chunk of a prompt is padded to one of these sizes, so that few kernels serve all.
const GPU_CHUNKS: [usize; 4] = [16, 64, 256, LARGEST_CHUNK];
const CPU_CHUNK: usize = 512;
/// While others wait for their next tokens, a chunk is smaller by this factor.
const COURTESY: usize = 4;

/// An open session's place in the queue.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    /// Lower numbers go first.
    pub ticket: u64,
    /// Whether it has been given tokens since its last logits.
    pub is_waiting: bool,
}

/// One step's work: a batch that decodes, and a chunk of one prompt.
#[derive(Default)]
pub(super) struct Schedule {
    pub decoding: Vec<Reading>,
    pub prompt: Option<Reading>,
}

impl Schedule {
    /// `turns` has an entry for each text of the cache. The first in the queue always gets its
    /// pages, since the cache holds a whole context.
    pub fn next(cache: &mut Cache, turns: &[Option<Turn>], is_gpu: bool) -> Self {
        let open = turns.iter().enumerate().filter_map(|(text, turn)| Some((text, (*turn)?)));
        let mut queue: Vec<(usize, Turn)> = open.collect();
        queue.sort_by_key(|(_, turn)| (!turn.is_waiting, turn.ticket));
        let waiting = queue.iter().take_while(|(_, turn)| turn.is_waiting).count();
        let is_shared = queue[..waiting].iter().any(|&(text, _)| cache.unread(text) == 1);

        let mut schedule = Self::default();
        for (place, &(text, _)) in queue[..waiting].iter().enumerate() {
            if cache.unread(text) > 1 && schedule.prompt.is_none() {
                cache.skip_known(text);
            }
            let count = match cache.unread(text) {
                1 => 1,
                _ if schedule.prompt.is_some() => continue,
                unread => chunk_len(unread, is_gpu, is_shared),
            };
            match reserve(cache, text, count, &queue[place + 1..]) {
                Some(reading) if reading.count == 1 => schedule.decoding.push(reading),
                Some(reading) => schedule.prompt = Some(reading),
                None => {}
            }
        }
        schedule
    }
}

/// Evicts those that are `behind` it in the queue, the last first, until there is room.
fn reserve(
    cache: &mut Cache,
    text: usize,
    count: usize,
    behind: &[(usize, Turn)],
) -> Option<Reading> {
    loop {
        if let Some(reading) = cache.reserve(text, count) {
            return Some(reading);
        }
        let &(last, _) = behind.iter().rfind(|&&(other, _)| cache.holds_pages(other))?;
        cache.evict(last);
    }
}

fn chunk_len(unread: usize, is_gpu: bool, is_shared: bool) -> usize {
    let largest = if is_gpu { LARGEST_CHUNK } else { CPU_CHUNK };
    // Three smaller chunks are quicker than a large one that is a quarter padding.
    let is_wasteful = is_gpu && unread <= largest / 4 * 3;
    unread.min(if is_shared || is_wasteful { largest / COURTESY } else { largest })
}

/// The size of the step that does `readings`, which are one chunk or single tokens.
pub(super) fn batch_for(readings: &[Reading], is_gpu: bool) -> Batch {
    let (sequences, tokens) = (readings.len(), readings[0].count);
    match tokens {
        _ if !is_gpu => Batch { sequences, tokens },
        1 => Batch { sequences: sequences.next_power_of_two(), tokens },
        _ => {
            let padded = GPU_CHUNKS.into_iter().find(|&size| size >= tokens);
            Batch { sequences, tokens: padded.unwrap_or(tokens) }
        }
    }
}
