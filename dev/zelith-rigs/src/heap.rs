//! Counts a program's own use of the heap. Drivers have their own allocators.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The system's allocator with counters, for a test to name as its `#[global_allocator]`.
#[derive(Debug, Default)]
pub struct CountingHeap {
    allocations: AtomicUsize,
    live_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
}

impl CountingHeap {
    /// One that has counted nothing.
    pub const fn new() -> Self {
        Self {
            allocations: AtomicUsize::new(0),
            live_bytes: AtomicUsize::new(0),
            peak_bytes: AtomicUsize::new(0),
        }
    }

    /// How many allocations there have been.
    pub fn allocations(&self) -> usize {
        self.allocations.load(Relaxed)
    }

    /// The bytes that are allocated now.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes.load(Relaxed)
    }

    /// The most bytes that were allocated at once during `work`, beyond those at its start.
    pub fn peak_during(&self, work: impl FnOnce()) -> usize {
        let before = self.live_bytes();
        self.peak_bytes.store(before, Relaxed);
        work();
        self.peak_bytes.load(Relaxed) - before
    }
}

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocations.fetch_add(1, Relaxed);
        let live = self.live_bytes.fetch_add(layout.size(), Relaxed) + layout.size();
        self.peak_bytes.fetch_max(live, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.live_bytes.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn the_heap_counts_allocations_and_their_peak() {
    let (heap, layout) = (CountingHeap::new(), Layout::new::<[u8; 100]>());
    // SAFETY: the layout is not empty, and each block is freed once.
    unsafe {
        let kept = heap.alloc(layout);
        let peak = heap.peak_during(|| {
            for block in [heap.alloc(layout), heap.alloc(layout)] {
                heap.dealloc(block, layout);
            }
        });
        assert_eq!((peak, heap.live_bytes(), heap.allocations()), (200, 100, 3));
        heap.dealloc(kept, layout);
    }
}
