//! A work-group's barriers. A thread signals its arrival, and waits with a later instruction.

use std::collections::BTreeMap;

use super::thread::Thread;
use crate::Step;

#[derive(Default)]
pub struct Barriers {
    by_number: BTreeMap<u8, Barrier>,
    ended_threads: u32,
}

#[derive(Default)]
struct Barrier {
    completions: u64,
    /// Producers and consumers that have arrived, and that must.
    arrived: [u32; 2],
    expected: [u32; 2],
    /// Xe2 can leave out the threads that have ended.
    excuses_ended: bool,
}

impl Barrier {
    fn settle(&mut self, ended_threads: u32) {
        let excused = if self.excuses_ended { ended_threads } else { 0 };
        let is_full = |side: usize| self.arrived[side] + excused >= self.expected[side];
        if self.arrived != [0, 0] && is_full(0) && is_full(1) {
            self.completions += 1;
            self.arrived = [0, 0];
        }
    }
}

impl Barriers {
    /// The third word of the message at `payload` says which barrier, and for how many.
    pub fn signal(&mut self, thread: &mut Thread, payload: usize) -> Step {
        const PRODUCER: u8 = 1;
        const CONSUMER: u8 = 2;
        let [number, mode, producers, consumers] = thread.registers.get::<[u8; 4]>(payload + 8);
        let barrier = self.by_number.entry(number).or_default();
        if thread.arrivals.contains(&(number, barrier.completions)) {
            return Err("it arrives twice at a barrier that has not completed".into());
        }
        let role = mode >> 6;
        barrier.expected = [producers.into(), consumers.into()];
        barrier.excuses_ended = mode & 1 != 0;
        barrier.arrived[0] += u32::from(role != CONSUMER);
        barrier.arrived[1] += u32::from(role != PRODUCER);
        if role != PRODUCER {
            thread.arrivals.push((number, barrier.completions));
        }
        barrier.settle(self.ended_threads);
        Ok(())
    }

    /// Whether the barrier that `thread` arrived at first has completed.
    pub fn lets_pass(&self, thread: &Thread) -> bool {
        let has_completed =
            |(number, before): &(u8, u64)| self.by_number[number].completions > *before;
        thread.arrivals.first().is_some_and(has_completed)
    }

    pub fn end_thread(&mut self) {
        self.ended_threads += 1;
        self.by_number.values_mut().for_each(|barrier| barrier.settle(self.ended_threads));
    }
}
