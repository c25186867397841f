//! A context's memory: a pool of freed blocks, a budget, and the ledger behind one lock.

pub(crate) mod block;
mod budget;
pub(crate) mod host_memory;
mod ledger;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use crate::{
    ContextOptions, Error, Result,
    ffi::Caller,
    handles::RawContext,
    kind::Place,
    timeline::{Point, Timeline},
};
use block::{ALIGNMENT, Address, Block};
use budget::Budget;
pub(crate) use ledger::Access;
use ledger::Ledger;
use zelith_error::lock;

/// The size under which the pool keeps blocks that only wait for their work to end. No request has it.
const RETIRED: usize = 0;

/// What a context has allocated. Sizes are those asked of the driver, which are rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Device and shared memory that buffers hold.
    pub device_bytes: u64,
    /// The most that `device_bytes` has been.
    pub peak_device_bytes: u64,
    /// Pinned host memory that buffers hold.
    pub host_bytes: u64,
    /// Memory of all kinds that no buffer holds: kept for reuse, or until its work finishes.
    pub pooled_bytes: u64,
    /// Allocations that the pool served.
    pub pool_hits: u64,
    /// Allocations that went to the driver.
    pub driver_allocations: u64,
}

/// A use that queued work will make of a block.
pub(crate) struct Claim<'a> {
    /// The context that the block belongs to.
    pub owner: &'a RawContext,
    /// The block's line in that context's ledger.
    pub entry: usize,
    pub access: Access,
}

pub(crate) struct Memory {
    context: Arc<RawContext>,
    budget: Budget,
    pool_limit: u64,
    large_buffers: bool,

    // No driver call is made, and no other lock taken, while this is held.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    /// Freed blocks by size and place, oldest first.
    pool: BTreeMap<(usize, Place), Vec<Block>>,
    /// Device and shared memory held from the driver, in buffers or in the pool.
    charged: u64,
    stats: MemoryStats,
}

impl State {
    fn count_as_live(&mut self, block: &Block) {
        let stats = &mut self.stats;
        *live_bytes(stats, block.place) += block.bytes as u64;
        stats.peak_device_bytes = stats.peak_device_bytes.max(stats.device_bytes);
    }

    /// Takes a block that is idle, or whose work `stream` will run before anything new.
    fn reuse(&mut self, class: (usize, Place), stream: Option<&Arc<Timeline>>) -> Option<Block> {
        let blocks = self.pool.get_mut(&class)?;
        let is_ordered = |timeline: &_, _| stream.is_some_and(|own| Arc::ptr_eq(own, timeline));
        let entries = &self.ledger.entries;
        let is_free =
            |block: &Block| entries[block.entry].blocker(Access::Write, is_ordered).is_none();
        let block = blocks.remove(blocks.iter().rposition(is_free)?);
        self.stats.pooled_bytes -= block.bytes as u64;
        self.stats.pool_hits += 1;
        self.count_as_live(&block);
        Some(block)
    }

    fn pending_in_pool(&self) -> Vec<Point> {
        let blocks = self.pool.values().flatten();
        blocks.flat_map(|block| self.ledger.entries[block.entry].pending()).collect()
    }
}

fn live_bytes(stats: &mut MemoryStats, place: Place) -> &mut u64 {
    match place {
        Place::Host => &mut stats.host_bytes,
        _ => &mut stats.device_bytes,
    }
}

fn charge(place: Place, bytes: usize) -> u64 {
    if place == Place::Host { 0 } else { bytes as u64 }
}

/// Rounds up to one of eight sizes between powers of two, so that near sizes share blocks.
fn size_class(bytes: usize) -> usize {
    let step = (1 << bytes.max(1).ilog2() >> 3).clamp(ALIGNMENT, 32 << 20);
    bytes.max(1).checked_next_multiple_of(step).unwrap_or(bytes)
}

impl Memory {
    pub fn new(context: &Arc<RawContext>, options: &ContextOptions) -> Self {
        let total = Some(context.device.info().memory_bytes).filter(|&bytes| bytes > 0);
        Self {
            context: Arc::clone(context),
            budget: Budget::new(options.budget),
            pool_limit: options.pool_limit.unwrap_or(total.unwrap_or(1 << 30) / 4),
            large_buffers: options.large_buffers,

            state: Mutex::default(),
        }
    }

    pub fn stats(&self) -> MemoryStats {
        lock(&self.state).stats
    }

    pub fn available(&self) -> u64 {
        let held = lock(&self.state).charged;
        self.context.report_later(self.budget.measure(&self.context, held).map(drop));
        self.budget.last_limit().saturating_sub(self.stats().device_bytes)
    }

    pub fn acquire(
        &self,
        place: Place,
        bytes: usize,
        stream: Option<&Arc<Timeline>>,
    ) -> Result<Block> {
        self.context.alive()?;
        let info = self.context.device.info();
        let limit = usize::try_from(info.max_allocation_bytes).unwrap_or(usize::MAX);
        if bytes > limit && !self.large_buffers {
            return Err(self.context.fail(Error::AllocationTooLarge {
                device: info.name.clone(),
                requested: bytes as u64,
                limit: limit as u64,
            }));
        }
        // Rounding never takes a block across the limit.
        let class = (size_class(bytes).min(limit.max(bytes)), place);

        let mut state = lock(&self.state);
        if let Some(block) = state.reuse(class, stream) {
            return Ok(block);
        }
        let oldest = state.pool.get(&class).and_then(|blocks| blocks.first());
        let busy = oldest.and_then(|block| state.ledger.entries[block.entry].pending().next());
        drop(state);
        if let Some(point) = busy
            && point.poll()?
            && let Some(block) = lock(&self.state).reuse(class, stream)
        {
            return Ok(block);
        }

        self.shrink_to(self.pool_limit);
        match self.allocate(place, class.0) {
            Err(error @ (Error::OverBudget { .. } | Error::OutOfMemory { .. })) => {
                let exact = bytes.max(1);
                let over_budget = matches!(error, Error::OverBudget { .. });
                if self.trim()? == 0 && !over_budget {
                    return Err(error);
                }
                match self.allocate(place, class.0) {
                    Err(Error::OverBudget { .. }) => self.allocate(place, exact),
                    other => other,
                }
            }
            other => other,
        }
    }

    fn allocate(&self, place: Place, bytes: usize) -> Result<Block> {
        if place != Place::Host {
            self.charge_budget(bytes as u64)?;
        }
        let address = block::allocate(&self.context, place, bytes);
        let mut state = lock(&self.state);
        let address = address.inspect_err(|_| state.charged -= charge(place, bytes))?;
        let entry = state.ledger.open(place == Place::Shared);
        let block = Block { address, bytes, place, entry };
        state.stats.driver_allocations += 1;
        state.count_as_live(&block);
        Ok(block)
    }

    fn charge_budget(&self, requested: u64) -> Result<()> {
        let held = lock(&self.state).charged;
        let budget = self.budget.limit_for(&self.context, held, requested)?;
        let mut state = lock(&self.state);
        let in_use = state.charged;
        if let Some(total) = in_use.checked_add(requested).filter(|&total| total <= budget) {
            state.charged = total;
            return Ok(());
        }
        drop(state);
        let device = self.context.device.info().name.clone();
        Err(self.context.fail(Error::OverBudget { device, requested, in_use, budget }))
    }

    /// Starts to track memory that belongs to someone else.
    pub fn adopt(&self, address: Address, place: Place, bytes: usize) -> Block {
        let entry = lock(&self.state).ledger.open(place == Place::Shared);
        Block { address, bytes, place, entry }
    }

    /// Takes back a block of ours. Never waits: the block keeps its entry in the ledger.
    pub fn release(&self, block: Block, is_reusable: bool) {
        let mut state = lock(&self.state);
        state.ledger.entries[block.entry].end_host_views();
        *live_bytes(&mut state.stats, block.place) -= block.bytes as u64;
        state.stats.pooled_bytes += block.bytes as u64;
        let size = if is_reusable { block.bytes } else { RETIRED };
        state.pool.entry((size, block.place)).or_default().push(block);
        let overfull = state.stats.pooled_bytes > self.pool_limit;
        drop(state);
        if overfull || !is_reusable {
            self.shrink_to(self.pool_limit);
        }
    }

    /// Waits, as a destructor may, for the work on a block that will not be pooled. Returns
    /// whether the device is done with it.
    pub fn settle(&self, block: &Block) -> bool {
        let pending: Vec<_> = lock(&self.state).ledger.entries[block.entry].pending().collect();
        if !pending.iter().all(Point::settle) {
            return false;
        }
        lock(&self.state).ledger.close(block.entry);
        true
    }

    /// Gives a block of ours back to the driver, past the pool.
    pub fn discard(&self, block: Block) {
        if self.settle(&block) {
            let mut state = lock(&self.state);
            *live_bytes(&mut state.stats, block.place) -= block.bytes as u64;
            state.charged -= charge(block.place, block.bytes);
            drop(state);
            // SAFETY: no buffer holds the block, and its work has finished.
            unsafe { block::free(&self.context, block.address) };
        }
    }

    /// Frees idle blocks, largest first, until the pool holds at most `bytes`, and all idle ones that
    /// are retired. Returns the number of bytes freed.
    fn shrink_to(&self, bytes: u64) -> u64 {
        let mut freed = Vec::new();
        let mut guard = lock(&self.state);
        let State { ledger, pool, charged, stats } = &mut *guard;
        if stats.pooled_bytes <= bytes && !pool.contains_key(&(RETIRED, Place::Shared)) {
            return 0;
        }
        for (&(size, _), blocks) in pool.iter_mut().rev() {
            freed.extend(blocks.extract_if(.., |block| {
                let goes = (stats.pooled_bytes > bytes || size == RETIRED)
                    && ledger.entries[block.entry].pending().next().is_none();
                if goes {
                    stats.pooled_bytes -= block.bytes as u64;
                    *charged -= charge(block.place, block.bytes);
                    ledger.close(block.entry);
                }
                goes
            }));
        }
        pool.retain(|_, blocks| !blocks.is_empty());
        drop(guard);
        for block in &freed {
            // SAFETY: no buffer holds a pooled block, and its work has finished.
            unsafe { block::free(&self.context, block.address) };
        }
        freed.iter().map(|block| block.bytes as u64).sum()
    }

    /// Waits for the work on pooled blocks, and frees them. Returns the number of bytes freed.
    pub fn trim(&self) -> Result<u64> {
        let pending = lock(&self.state).pending_in_pool();
        pending.iter().try_for_each(Point::wait)?;
        Ok(self.shrink_to(0))
    }

    /// Writes down that `step` of `timeline` uses some blocks, all or none. Returns instead a
    /// step of another timeline that must come first, unless `is_ordered` says that it does.
    pub fn claim<'a>(
        &self,
        timeline: &Arc<Timeline>,
        step: u64,
        uses: impl Iterator<Item = Claim<'a>> + Clone,
        is_ordered: impl Fn(&Arc<Timeline>, u64) -> bool,
    ) -> Result<Option<Point>> {
        let entries = &mut lock(&self.state).ledger.entries;
        for Claim { owner, entry, access } in uses.clone() {
            self.context.accept("buffer", owner)?;
            let entry = &entries[entry];
            entry.admit_device(access)?;
            let excused = |other: &_, step| Arc::ptr_eq(other, timeline) || is_ordered(other, step);
            if let Some(blocker) = entry.blocker(access, excused) {
                return Ok(Some(blocker));
            }
        }
        for Claim { entry, access, .. } in uses {
            entries[entry].record_device(timeline, step, access);
        }
        Ok(None)
    }

    /// Waits for conflicting work, then lends a block to the host until `return_from_host`.
    pub fn lend_to_host(&self, entry: usize, access: Access) -> Result<()> {
        loop {
            let blocker = lock(&self.state).ledger.entries[entry].lend_to_host(access)?;
            match blocker {
                Some(point) => point.wait()?,
                // Checked last, because work that a lost device dropped also counts as finished.
                None => {
                    return self
                        .context
                        .alive()
                        .inspect_err(|_| self.return_from_host(entry, access));
                }
            }
        }
    }

    pub fn return_from_host(&self, entry: usize, access: Access) {
        lock(&self.state).ledger.entries[entry].return_from_host(access);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // Every queue has been dropped by now, so only work that outlasted that is pending.
        let pending = lock(&self.state).pending_in_pool();
        for point in pending {
            point.settle();
        }
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn size_classes_waste_at_most_an_eighth() {
        assert_eq!([0, 1, 256, 257].map(size_class), [256, 256, 256, 512]);
        for bytes in (11..40).flat_map(|power| [1 << power, (1 << power) + 1, (3 << power) - 1]) {
            let class = size_class(bytes);
            assert!(class >= bytes && class - bytes <= bytes / 8, "{bytes} became {class}");
            assert_eq!(size_class(class), class);
        }
        assert_eq!(size_class(usize::MAX), usize::MAX);
    }
}
