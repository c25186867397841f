//! Counting while a work-group runs, and adding up work-groups.

use std::collections::BTreeSet;

use super::footprint::LINE_BYTES;
use super::{Footprint, Pipe};
use crate::isa::Instruction;

/// Assumed: no source for the banks of local memory was found.
const BANKS: usize = 16;
const BANK_BYTES: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    Prefetch,
}

#[derive(Clone, Copy)]
pub enum Event {
    GlobalRead,
    GlobalWritten,
    GlobalPrefetched,
    CacheLine,
    LocalRead,
    LocalWritten,
    BankPass,
    IdealBankPass,
    Scratch,
    Idle,
    /// Clocks for which a pipe is occupied.
    Busy(Pipe),
}

const PLAIN_EVENTS: usize = 10;
const EVENTS: usize = PLAIN_EVENTS + Pipe::ALL.len();

impl Event {
    #[inline]
    fn index(self) -> usize {
        match self {
            Self::GlobalRead => 0,
            Self::GlobalWritten => 1,
            Self::GlobalPrefetched => 2,
            Self::CacheLine => 3,
            Self::LocalRead => 4,
            Self::LocalWritten => 5,
            Self::BankPass => 6,
            Self::IdealBankPass => 7,
            Self::Scratch => 8,
            Self::Idle => 9,
            Self::Busy(pipe) => PLAIN_EVENTS + pipe as usize,
        }
    }
}

/// The counts of one work-group.
#[derive(Default)]
pub struct Tally {
    /// How many threads executed each instruction.
    pub executions: Vec<u64>,
    pub longest_thread: u64,
    events: [u64; EVENTS],
    footprint: Footprint,
    /// Kept between messages, so that counting allocates nothing.
    units: Vec<u64>,
}

impl Tally {
    #[inline]
    fn add(&mut self, event: Event, count: usize) {
        self.events[event.index()] += count as u64;
    }

    /// `running` of the `threads` that share an instruction pointer needed the instruction.
    #[inline]
    pub fn issue(&mut self, instruction: &Instruction, index: usize, running: u64, threads: u64) {
        self.executions[index] += running;
        self.events[Event::Idle.index()] += threads - running;
        self.events[Event::Busy(instruction.pipe).index()] += threads * instruction.cycles;
    }

    /// Finds the distinct units of `size` bytes that `length` bytes at each address touch.
    fn find_units(&mut self, addresses: &[u64], length: usize, size: u64) {
        self.units.clear();
        for &address in addresses {
            self.units.extend(address / size..address.saturating_add(length as u64).div_ceil(size));
        }
        self.units.sort_unstable();
        self.units.dedup();
    }

    pub fn touch_global(&mut self, direction: Direction, addresses: &[u64], length: usize) {
        let bytes = addresses.len() * length;
        match direction {
            Direction::Prefetch => return self.add(Event::GlobalPrefetched, bytes),
            Direction::Read => self.add(Event::GlobalRead, bytes),
            Direction::Write => self.add(Event::GlobalWritten, bytes),
        }
        self.find_units(addresses, length, LINE_BYTES);
        self.add(Event::CacheLine, self.units.len());
        self.footprint.touch(&self.units);
    }

    /// A message's words may be served in any order, so its fullest bank decides.
    pub fn touch_local(&mut self, direction: Direction, addresses: &[u64], length: usize) {
        let event =
            if direction == Direction::Write { Event::LocalWritten } else { Event::LocalRead };
        self.add(event, addresses.len() * length);
        self.find_units(addresses, length, BANK_BYTES);
        let mut words_in_bank = [0; BANKS];
        self.units.iter().for_each(|&word| words_in_bank[word as usize % BANKS] += 1);
        self.add(Event::BankPass, words_in_bank.into_iter().max().unwrap_or(0));
        self.add(Event::IdealBankPass, self.units.len().div_ceil(BANKS));
    }

    pub fn touch_scratch(&mut self, bytes: usize) {
        self.add(Event::Scratch, bytes);
    }
}

/// The counts of many work-groups, each of which may stand for several.
pub struct Measurement {
    pub executions: Vec<f64>,
    pub longest_thread: u64,
    pub footprint: Footprint,
    pub notes: BTreeSet<&'static str>,
    totals: [f64; EVENTS],
    /// The least that any one work-group had.
    least: [u64; EVENTS],
}

impl Default for Measurement {
    fn default() -> Self {
        Self {
            executions: Vec::new(),
            longest_thread: 0,
            footprint: Footprint::default(),
            notes: BTreeSet::new(),
            totals: [0.0; EVENTS],
            least: [u64::MAX; EVENTS],
        }
    }
}

impl Measurement {
    pub fn add(&mut self, group: Tally, weight: f64) {
        let weighted = |&count: &u64| count as f64 * weight;
        self.merge(Self {
            executions: group.executions.iter().map(weighted).collect(),
            longest_thread: group.longest_thread,
            totals: group.events.each_ref().map(weighted),
            least: group.events,
            footprint: group.footprint,
            ..Self::default()
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.executions.resize(self.executions.len().max(other.executions.len()), 0.0);
        self.executions.iter_mut().zip(other.executions).for_each(|(sum, more)| *sum += more);
        self.longest_thread = self.longest_thread.max(other.longest_thread);
        self.footprint.merge(other.footprint);
        self.notes.extend(other.notes);
        for index in 0..EVENTS {
            self.totals[index] += other.totals[index];
            self.least[index] = self.least[index].min(other.least[index]);
        }
    }

    pub fn total(&self, event: Event) -> f64 {
        self.totals[event.index()]
    }

    pub fn least(&self, event: Event) -> f64 {
        self.least[event.index()] as f64
    }
}
