//! Packs intermediate results into arenas, so that those alive together never overlap.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::Buffer;
use crate::ARENA_ALIGNMENT;

/// The steps in which a tensor is needed, both included.
pub(super) struct Lifetime {
    pub first: usize,
    pub last: usize,
    pub bytes: usize,
}

pub(super) struct Packing {
    pub slots: Vec<Buffer>,
    pub arenas: Vec<usize>,
    pub live_peak: usize,
}

pub(super) fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(ARENA_ALIGNMENT)
}

/// Arenas laid end to end, each `limit` bytes long.
#[derive(Clone, Copy)]
struct AddressSpace {
    limit: usize,
}

impl AddressSpace {
    /// The first address from `address` on at which `size` bytes lie within one arena.
    fn fit(self, address: usize, size: usize) -> usize {
        if size > self.limit - address % self.limit {
            address.next_multiple_of(self.limit)
        } else {
            address
        }
    }

    fn arenas(self, lifetimes: &[Lifetime], addresses: &[usize]) -> Vec<usize> {
        let mut arenas = Vec::new();
        for (lifetime, address) in lifetimes.iter().zip(addresses) {
            let arena = address / self.limit;
            arenas.resize(arenas.len().max(arena + 1), 0);
            arenas[arena] = (address % self.limit + padded(lifetime.bytes)).max(arenas[arena]);
        }
        arenas
    }
}

/// `lifetimes` are in the order of their first steps, and each fits `limit` when padded.
pub(super) fn pack(lifetimes: &[Lifetime], limit: usize) -> Packing {
    let space = AddressSpace { limit: (limit - limit % ARENA_ALIGNMENT).max(ARENA_ALIGNMENT) };
    let total = |addresses: &[usize]| space.arenas(lifetimes, addresses).iter().sum::<usize>();
    let (mut addresses, live_peak) = recycle(lifetimes, space);
    if total(&addresses) > live_peak
        && let Some(conflicts) = conflicts(lifetimes)
    {
        let priorities: [fn(&Lifetime) -> usize; 3] =
            [|l| l.bytes, |l| l.bytes.saturating_mul(l.last - l.first + 1), |l| l.last];
        for priority in priorities {
            let candidate = first_fit(lifetimes, &conflicts, priority, space);
            addresses = std::cmp::min_by_key(addresses, candidate, |addresses| total(addresses));
        }
    }
    let slots = lifetimes.iter().zip(&addresses).map(|(lifetime, address)| Buffer::Arena {
        arena: address / space.limit,
        offset: address % space.limit,
        bytes: lifetime.bytes,
    });
    Packing { slots: slots.collect(), arenas: space.arenas(lifetimes, &addresses), live_peak }
}

/// Gives each tensor in turn the smallest freed slot that holds it, or a new one. Quick whatever
/// the graph, and the live peak comes with it.
fn recycle(lifetimes: &[Lifetime], space: AddressSpace) -> (Vec<usize>, usize) {
    let (mut free, mut taken) = (BTreeSet::new(), BinaryHeap::new());
    let (mut addresses, mut end, mut live, mut peak) = (Vec::new(), 0, 0, 0);
    for lifetime in lifetimes {
        while let Some(&Reverse((last, used, slot))) = taken.peek()
            && last < lifetime.first
        {
            taken.pop();
            free.insert(slot);
            live -= used;
        }
        let size = padded(lifetime.bytes);
        let slot = free.range((size, 0)..(2 * size, 0)).next().copied().unwrap_or_else(|| {
            end = space.fit(end, size) + size;
            (size, end - size)
        });
        free.remove(&slot);
        taken.push(Reverse((lifetime.last, size, slot)));
        addresses.push(slot.1);
        live += size;
        peak = live.max(peak);
    }
    (addresses, peak)
}

/// For each tensor, those alive with it; `None` if listing them would not take linear time.
fn conflicts(lifetimes: &[Lifetime]) -> Option<Vec<Vec<u32>>> {
    let mut budget = (1usize << 20) + 32 * lifetimes.len();
    let (mut conflicts, mut alive) = (Vec::<Vec<u32>>::new(), Vec::<u32>::new());
    for (index, lifetime) in (0..).zip(lifetimes) {
        alive.retain(|&other| lifetimes[other as usize].last >= lifetime.first);
        budget = budget.checked_sub(alive.len())?;
        alive.iter().for_each(|&other| conflicts[other as usize].push(index));
        conflicts.push(alive.clone());
        alive.push(index);
    }
    Some(conflicts)
}

/// Places tensors in descending priority, each at the lowest address that is free all its life.
fn first_fit(
    lifetimes: &[Lifetime],
    conflicts: &[Vec<u32>],
    priority: fn(&Lifetime) -> usize,
    space: AddressSpace,
) -> Vec<usize> {
    let mut order: Vec<usize> = (0..lifetimes.len()).collect();
    order.sort_by_key(|&index| Reverse(priority(&lifetimes[index])));
    let mut placed: Vec<Option<(usize, usize)>> = vec![None; lifetimes.len()];
    for index in order {
        let size = padded(lifetimes[index].bytes);
        let mut taken: Vec<_> =
            conflicts[index].iter().filter_map(|&other| placed[other as usize]).collect();
        taken.sort_unstable();
        let mut address = 0;
        for (start, end) in taken {
            if address + size <= start {
                break;
            }
            address = space.fit(address.max(end), size);
        }
        placed[index] = Some((address, address + size));
    }
    placed.into_iter().flatten().map(|(address, _)| address).collect()
}
